// Saving the chosen items, and every label with the decision on it.

import { saveCsv } from "jtemb/csv.js";
import { byId } from "jtemb/dom.js";
import { ordered } from "jtemb/grid.js";
import {
  corrections,
  emit,
  errorOf,
  everything,
  isDoubted,
  items,
  kept,
  labelOf,
  predictionOf,
  report,
  shown,
  ticks,
} from "jtemb/state.js";
import { storage } from "jtemb/storage.js";

const stateOfLabels = () => JSON.stringify([[...corrections], [...kept]]);
let saved = "";
export const hasDecisions = () => corrections.size + kept.size > 0;
export const isAtRisk = () => hasDecisions() && !storage.works && stateOfLabels() !== saved;

// A column is a pair of its name and a function that gives an item's cell.
const naming = [
  ...(items.row ? [["row", (i) => items.row[i]]] : []),
  [report.key, (i) => items.key[i]],
  ["label", labelOf],
];
const scores = items.value
  ? [["error", (i) => (labelOf(i) ? errorOf(i) : "")]]
  : [
      ["suggested", (i) => (isDoubted(i) ? predictionOf(i) : "")],
      [report.sureness, (i) => items.probability[i]],
      ["suspect", (i) => items.suspect[i]],
    ];
const cells = report.columns
  .filter(({ name }) => name !== report.key)
  .map(({ name, text }) => [name, (i) => text[i]]);

function save(file, columns, chosen) {
  const rows = chosen.map((i) => columns.map(([, cellOf]) => cellOf(i)));
  saveCsv(file, [columns.map(([name]) => name), ...rows]);
}

function decisionOn(item) {
  if (corrections.has(item)) return "corrected";
  return kept.has(item) ? "kept" : "";
}

byId("save-items").onclick = () => {
  const chosen = ordered(ticks.size ? [...ticks] : shown());
  save("items.csv", [...naming, ["predicted", predictionOf], ...scores, ...cells], chosen);
};

byId("save-labels").onclick = () => {
  save("labels.csv", [...naming, ["decision", decisionOn]], everything);
  saved = stateOfLabels();
  emit("store");
};

addEventListener("beforeunload", (event) => isAtRisk() && event.preventDefault());
