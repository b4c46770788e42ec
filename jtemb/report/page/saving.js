// CSV files: the chosen items, and every label, which can be loaded again.

import { byId, counted, make } from "jtemb/dom.js";
import { ordered } from "jtemb/grid.js";
import { canUndo, correct, storage, undo } from "jtemb/labels.js";
import {
  corrections,
  everything,
  isDoubted,
  items,
  labelOf,
  predictionOf,
  report,
  shown,
  ticks,
} from "jtemb/state.js";

const stateOfLabels = () => JSON.stringify([...corrections]);
let saved = "[]";
const isAtRisk = () => corrections.size > 0 && !storage.works && stateOfLabels() !== saved;

/** A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. */
function cell(value) {
  const text = String(value ?? "");
  const risky = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]\d+([.,]\d+)?(e[+-]?\d+)?$/i.test(text);
  return `"${risky ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function save(name, rows) {
  // The mark at the start tells a spreadsheet that this is UTF-8.
  const text = `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function parse(text) {
  const separator = text.match(/^(?:"[^"]*"|[^,;\t\n]*)([,;\t])/)?.[1] ?? ",";
  const field = new RegExp(
    `(?:"((?:[^"]|"")*)"|([^${separator}\r\n]*))(${separator}|\r?\n|$)`,
    "g",
  );
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(field)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).replace(/^'('*[=+\-@\t\r])/, "$1"));
    if (end !== separator) rows.push([]);
  }
  return rows.filter((row) => row.length > 1);
}

/** Returns what to tell the reader. */
function load(text) {
  if (text.includes("\ufffd")) return "That file is not UTF-8. Save it as CSV UTF-8.";
  const [head = [], ...rows] = parse(text);
  const [key, label] = [head.indexOf(report.key), head.indexOf("label")];
  if (key < 0 || label < 0) return `That file needs the columns ${report.key} and label.`;
  const places = new Map(everything.map((i) => [items.key[i], i]));
  const known = rows.filter((row) => places.has(row[key]));
  const changes = known.map((row) => [places.get(row[key]), (row[label] ?? "").trim()]);
  const odd = changes.find(([, value]) => items.value && !Number.isFinite(Number(value)));
  if (odd) return `“${odd[1]}” is no number, so nothing was loaded.`;
  correct(changes);
  return `Loaded the labels of ${counted(known.length)} of that file's ${counted(rows.length)} items.`;
}

const naming = [...(items.row ? [["row", items.row]] : []), [report.key, items.key]];
const [heads, namesOf] = [naming.map(([head]) => head), (i) => naming.map(([, own]) => own[i])];

byId("save-items").onclick = () => {
  const suggested = (i) => (isDoubted(i) ? predictionOf(i) : "");
  const scores = items.value
    ? { error: items.suspect }
    : {
        suggested: everything.map(suggested),
        [report.sureness]: items.probability,
        suspect: items.suspect,
      };
  const cells = report.columns.filter(({ name }) => name !== report.key);
  const others = [...Object.values(scores), ...cells.map(({ text }) => text)];
  const names = [
    ...heads,
    "label",
    "predicted",
    ...Object.keys(scores),
    ...cells.map((x) => x.name),
  ];
  const row = (i) => [...namesOf(i), labelOf(i), predictionOf(i), ...others.map((own) => own[i])];
  save("items.csv", [names, ...ordered(ticks.size ? [...ticks] : shown()).map(row)]);
};

byId("save-labels").onclick = () => {
  save("labels.csv", [[...heads, "label"], ...everything.map((i) => [...namesOf(i), labelOf(i)])]);
  saved = stateOfLabels();
  noteCorrections();
};

byId("load-labels").onclick = () => byId("labels-file").click();
byId("labels-file").onchange = async ({ target }) => {
  byId("notice").value = load(await target.files[0].text());
  target.value = "";
};
byId("undo").onclick = undo;

export function noteCorrections() {
  byId("save-labels").hidden = !corrections.size;
  byId("save-labels").textContent = `Save labels (${counted(corrections.size)} corrected)`;
  byId("undo").hidden = !canUndo();
  byId("notice").value = isAtRisk() ? "This browser keeps nothing here: save the labels." : "";
}

addEventListener("beforeunload", (event) => isAtRisk() && event.preventDefault());
