// CSV files of the selection, and of every label with the corrections.

import { byId, counted, make } from "jtemb/dom.js";
import { ordered } from "jtemb/grid.js";
import {
  corrections,
  everything,
  items,
  labelOf,
  predictionOf,
  report,
  shown,
} from "jtemb/state.js";

let unsaved = false;

/** A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. */
function cell(value) {
  const text = String(value ?? "");
  const risky = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]\d+(\.\d+)?$/.test(text);
  return `"${risky ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function save(name, rows) {
  // The mark at the start tells a spreadsheet that this is UTF-8.
  const text = `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const keyOf = (item) => items.row?.[item] ?? items.name[item];

byId("save-items").onclick = () => {
  const scores = items.value
    ? { error: items.suspect }
    : { [report.sureness]: items.probability, suspect: items.suspect };
  const others = [...Object.values(scores), ...report.columns.map(({ text }) => text)];
  const names = [...Object.keys(scores), ...report.columns.map(({ name }) => name)];
  const row = (i) => [keyOf(i), labelOf(i), predictionOf(i), ...others.map((own) => own[i])];
  save("items.csv", [[report.key, "label", "predicted", ...names], ...ordered(shown()).map(row)]);
};

byId("save-labels").onclick = () => {
  save("labels.csv", [[report.key, "label"], ...everything.map((i) => [keyOf(i), labelOf(i)])]);
  unsaved = false;
};

export function noteCorrections() {
  unsaved = corrections.size > 0;
  byId("save-labels").hidden = !unsaved;
  byId("save-labels").textContent = `Save labels (${counted(corrections.size)} corrected)`;
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
