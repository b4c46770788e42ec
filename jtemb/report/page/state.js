// The report, what the reader has chosen in it, and which items each view then shows.

import { byId } from "jtemb/dom.js";

export const report = JSON.parse(byId("report").textContent);
/** Columns with an entry for each item. Stored items that are only neighbours come last. */
export const { items, classes } = report;
export const everything = Array.from(items.x.keys());
export const NONE = -1;

export const filters = {
  search: "",
  wrong: false,
  doubted: false,
  corrected: false,
  kept: false,
  ticked: false,
  unseen: false,
  label: null,
  predicted: null,
  cell: null,
  area: null,
};
const unfiltered = { ...filters };
/** As the log has them: the items with a new label, and those whose label was found right. */
export const [corrections, kept] = [new Map(), new Set()];
export const isDecided = (i) => corrections.has(i) || kept.has(i);
export const ticks = new Set();
export const opened = { item: null, inReview: false };

const listeners = { filter: [], open: [], correct: [], tick: [], store: [] };
export const on = (event, listener) => listeners[event].push(listener);
export function emit(event) {
  for (const listener of listeners[event]) listener();
}

export function filter(changes) {
  Object.assign(filters, changes);
  emit("filter");
}
export const showAll = () => filter(unfiltered);
export const isFiltered = () => Object.keys(filters).some((k) => filters[k] !== unfiltered[k]);

/** Opening an item in any other way than as the review's next one leaves the review. */
export function open(item, inReview = false) {
  Object.assign(opened, { item, inReview });
  emit("open");
}

export function tick(chosen, wanted) {
  for (const item of chosen) wanted ? ticks.add(item) : ticks.delete(item);
  if (filters.ticked) filter({ ticked: ticks.size > 0 });
  emit("tick");
}

export const className = (code) => (code === NONE ? "(no label)" : classes[code]);
export const labelOf = (i) => items.value?.[i] ?? classes[items.label[i]] ?? "";
export const predictionOf = (i) => items.estimate?.[i] ?? classes[items.predicted[i]] ?? "";
export const errorOf = (i) => Number((items.estimate[i] - items.value[i]).toPrecision(4));
export const isDoubted = (i) =>
  Boolean(items.wrong[i]) && !isDecided(i) && items.suspect[i] >= report.leastSuspect;

const naturally = new Intl.Collator("en", { numeric: true }).compare;
/** "object 2" comes before "object 10", and ranges of values stay as they are. */
export const inOrder = (codes) =>
  [...codes].sort(
    (a, b) =>
      (a === NONE) - (b === NONE) || (items.value ? a - b : naturally(classes[a], classes[b])),
  );

export const folded = (text) => text.trim().toLowerCase().replaceAll("\\", "/");
const keys = items.row ?? items.key;
const texts = [items.name, keys, ...report.columns.map(({ text }) => text)];
const worded = [
  ...texts.slice(0, 2),
  ...report.columns.flatMap((x) => (x.numbers ? [] : [x.text])),
];

/** The text is a whole name or cell, or a path that ends in the item's. */
export const isExact = (i, text) =>
  texts.some((own) => folded(own[i]) === text) || text.endsWith(`/${folded(keys[i])}`);

const passes = {
  search: (i, text) => worded.some((own) => folded(own[i]).includes(text)) || isExact(i, text),
  wrong: (i) => items.wrong[i],
  doubted: isDoubted,
  corrected: (i) => corrections.has(i),
  kept: (i) => kept.has(i),
  ticked: (i) => ticks.has(i),
  unseen: (i) => !items.trained[i],
  label: (i, code) => items.label[i] === code,
  predicted: (i, code) => items.predicted[i] === code,
  cell: (i, [label, predicted]) => items.label[i] === label && items.predicted[i] === predicted,
  area: (i, chosen) => chosen.has(i),
};
export const count = (key) => everything.filter(passes[key]).length;

/** A view leaves out its `own` filter, so that the reader can choose again in it. */
export function shown(own) {
  const active = Object.keys(filters).filter((k) => k !== own && filters[k] !== unfiltered[k]);
  return everything.filter((i) => active.every((key) => passes[key](i, filters[key])));
}
