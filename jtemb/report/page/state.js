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
  unseen: false,
  label: null,
  predicted: null,
  cell: null,
  area: null,
  ticked: null,
};
const unfiltered = { ...filters };
export const corrections = new Map();
export const opened = { item: null };

const listeners = { filter: [], open: [], correct: [] };
export const on = (event, listener) => listeners[event].push(listener);
const emit = (event) => {
  for (const listener of listeners[event]) listener();
};

export function filter(changes) {
  Object.assign(filters, changes);
  emit("filter");
}
export const showAll = () => filter(unfiltered);
export const isFiltered = () => Object.keys(filters).some((k) => filters[k] !== unfiltered[k]);

export function open(item) {
  opened.item = item;
  emit("open");
}

export const className = (code) => (code === NONE ? "(no label)" : classes[code]);
export const givenLabel = (i) => items.value?.[i] ?? classes[items.label[i]] ?? "";
export const labelOf = (i) => corrections.get(i) ?? givenLabel(i);
export const predictionOf = (i) => items.estimate?.[i] ?? classes[items.predicted[i]];

export function correct(item, label) {
  if (label === givenLabel(item)) corrections.delete(item);
  else corrections.set(item, label);
  emit("correct");
}

const searchable = items.name.map((name) => name.toLowerCase());
const passes = {
  search: (i, text) => searchable[i].includes(text),
  wrong: (i) => items.wrong[i],
  unseen: (i) => !items.trained[i],
  label: (i, code) => items.label[i] === code,
  predicted: (i, code) => items.predicted[i] === code,
  cell: (i, [label, predicted]) => items.label[i] === label && items.predicted[i] === predicted,
  area: (i, chosen) => chosen.has(i),
  ticked: (i, chosen) => chosen.has(i),
};

/** A view leaves out its `own` filter, so that the reader can choose again in it. */
export function shown(own) {
  const active = Object.keys(filters).filter((k) => k !== own && filters[k] !== unfiltered[k]);
  return everything.filter((i) => active.every((key) => passes[key](i, filters[key])));
}
