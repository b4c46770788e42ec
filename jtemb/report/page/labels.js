// Correcting labels: what follows from a correction, undoing it, and keeping it for the next visit.

import {
  classes,
  corrections,
  emit,
  everything,
  items,
  labelOf,
  NONE,
  report,
} from "jtemb/state.js";

const given = everything.map(labelOf);
const [wasWrong, wasSuspect] = [[...items.wrong], [...items.suspect]];
const history = [];
export const givenLabel = (item) => given[item];
export const canUndo = () => history.length > 0;
/** Whether the browser holds the corrections, so that closing the page loses nothing. */
export const storage = { works: false };

function codeOf(label) {
  if (label === "") return NONE;
  if (items.value) return report.edges.filter((edge) => edge < Number(label)).length;
  return classes.includes(label) ? classes.indexOf(label) : classes.push(label) - 1;
}

function judge(item, label) {
  if (label === "" || items.predicted[item] === NONE) return [false, null];
  if (items.value) {
    const error = Math.abs(items.estimate[item] - label);
    return [error > report.tolerance, error];
  }
  const [wrong, sure] = [items.label[item] !== items.predicted[item], items.probability[item]];
  return [wrong, wrong ? sure : 1 - sure];
}

function apply(changes) {
  for (const [item, label] of changes) {
    items.label[item] = codeOf(label);
    if (items.value) items.value[item] = label;
    const asGiven = label === given[item];
    asGiven ? corrections.delete(item) : corrections.set(item, label);
    const [wrong, suspect] = asGiven ? [wasWrong[item], wasSuspect[item]] : judge(item, label);
    [items.wrong[item], items.suspect[item]] = [Number(wrong), suspect];
  }
}

const isFramed = parent !== window && origin === "null";

function keep() {
  const text = JSON.stringify([...corrections].map(([i, label]) => [i, given[i], label]));
  try {
    // A notebook's frame may store nothing, so the notebook does that for it.
    isFramed ? parent.postMessage(text, "*") : localStorage.setItem(report.identity, text);
    storage.works = !isFramed;
  } catch {
    storage.works = false;
  }
  emit("correct");
}

/** Take the corrections that are stored, apart from those whose label has changed since. */
function restore(text) {
  const kept = JSON.parse(text ?? "[]").filter(([item, was]) => given[item] === was);
  const undone = [...corrections.keys()].map((item) => [item, given[item]]);
  apply([...undone, ...kept.map(([item, , label]) => [item, label])]);
  storage.works = true;
  emit("correct");
}

/** `changes` are pairs of an item and its label. One undo takes them all back. */
export function correct(changes) {
  const real = changes.filter(([item, label]) => label !== labelOf(item));
  if (!real.length) return;
  history.push(real.map(([item]) => [item, labelOf(item)]));
  apply(real);
  keep();
}

export function undo() {
  apply(history.pop() ?? []);
  keep();
}

if (isFramed) {
  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.identity !== report.identity) return;
    if ("kept" in data) restore(data.kept);
    storage.works = true;
    emit("correct");
  });
} else {
  // Another tab's corrections must not be written over.
  addEventListener("storage", ({ key, newValue }) => key === report.identity && restore(newValue));
  try {
    restore(localStorage.getItem(report.identity));
  } catch {
    storage.works = false;
  }
}
