// The one record of the reader's work. Labels, counts, Undo and the saved file all follow from it.

import { some } from "jtemb/dom.js";
import { applyDecisions } from "jtemb/labels.js";
import { emit, items, labelOf } from "jtemb/state.js";
import { store, watchStorage } from "jtemb/storage.js";

/**
 * A step has a `name` and `decisions`, which are pairs of an item and its label, changed or not.
 * One that `discards` cancels those before it. `queue` holds the items of the last review, for
 * which the steps from number `since` count.
 */
const empty = () => ({ steps: [], queue: [], since: 0 });
export const log = empty();
/** What happened last, in words. */
export const latest = { text: "" };

/** The decisions that stand, in the order they were made, from step number `since`. */
export function standing(since = 0) {
  const first = Math.max(since, log.steps.findLastIndex((step) => step.discards) + 1);
  return log.steps.slice(first).flatMap((step) => step.decisions);
}

function follow(text) {
  latest.text = text;
  applyDecisions(standing());
  emit("correct");
}

function commit(text) {
  store(JSON.stringify(log));
  follow(text);
}

function nameOf([item, label]) {
  const [before, after] = [labelOf(item), label].map((x) => (x === "" ? "no label" : `“${x}”`));
  const change = before === after ? `kept ${after}` : `${before} → ${after}`;
  return `${items.name[item]}: ${change}`;
}

/** One step, which one undo takes back. Several decisions need a `name`. */
export function decide(decisions, name = nameOf(decisions[0])) {
  log.steps.push({ name, decisions });
  commit(name);
}

/** A step like any other, so that it can be undone. */
export function discard() {
  const name = `Discarded ${some(new Map(standing()).size, "decision")}`;
  log.steps.push({ name, decisions: [], discards: true });
  commit(name);
}

/** Returns the step that was taken back. */
export function undo() {
  const step = log.steps.pop();
  log.since = Math.min(log.since, log.steps.length);
  commit(`Undone: ${step.name}`);
  return step;
}

export function setQueue(queue, since) {
  Object.assign(log, { queue, since });
  store(JSON.stringify(log));
}

watchStorage((text) => {
  Object.assign(log, empty(), JSON.parse(text));
  follow(log.steps.length ? `Last step: ${log.steps.at(-1).name}` : "");
});
