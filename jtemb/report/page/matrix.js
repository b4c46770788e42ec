// The confusion matrix. With too many classes for one, the commonest confusions as a list.

import { button, byId, counted, make, refill, some } from "jtemb/dom.js";
import { codesInUse } from "jtemb/labels.js";
import { classes, filter, filters, items, NONE, shown } from "jtemb/state.js";

const mostClasses = () => (byId("matrix").clientWidth < 420 ? 12 : 20);
const MOST_LISTED = 30;
const code = (label, predicted) => label * classes.length + predicted;
const heading = (name, scope) => make("th", { scope, title: name }, name);

export const cellName = ([label, predicted]) => `${classes[label]} → ${classes[predicted]}`;

function cellButton(cell, count, text, strength) {
  const chosen = String(filters.cell) === String(cell);
  const title = `${cellName(cell)}: ${counted(count)}`;
  const properties = { title, ariaLabel: title, ariaPressed: String(chosen) };
  const element = button(cell, () => filter({ cell: chosen ? null : cell }), properties, text);
  const tint = cell[0] === cell[1] ? "21 88 176" : "214 60 40";
  element.style.background = `rgb(${tint} / ${0.08 + 0.42 * Math.sqrt(strength)})`;
  return element;
}

function table(counts) {
  const codes = codesInUse();
  const row = (label) => {
    const own = codes.map((predicted) => counts.get(code(label, predicted)) ?? 0);
    const total = own.reduce((sum, count) => sum + count);
    const cell = (count, n) =>
      make("td", {}, count > 0 && cellButton([label, codes[n]], count, count, count / total));
    return total > 0 && make("tr", {}, heading(classes[label], "row"), ...own.map(cell));
  };
  const names = codes.map((code) => heading(classes[code], "col"));
  const head = make("thead", {}, make("tr", {}, heading("label ↓ said →", "col"), ...names));
  return make("table", {}, head, make("tbody", {}, ...codes.map(row)));
}

/** Each cell off the diagonal with its count, the largest first. */
function mistakes(counts) {
  const cells = [...counts].map(([n, count]) => [
    [Math.floor(n / classes.length), n % classes.length],
    count,
  ]);
  const wrong = cells.filter(([[label, predicted]]) => label !== predicted);
  return wrong.sort((a, b) => b[1] - a[1]);
}

/** The two classes that are most often taken for each other, either way round. */
function mostConfused(counts) {
  const times = ([label, predicted]) => counts.get(code(label, predicted)) ?? 0;
  const bothWays = ([a, b]) => times([a, b]) + times([b, a]);
  const [pair] = mistakes(counts)
    .map(([cell]) => cell)
    .sort((one, other) => bothWays(other) - bothWays(one));
  if (!pair) return "";
  const [a, b] = pair.map((code) => `“${classes[code]}”`);
  const [there, back] = [times(pair), times(pair.toReversed())];
  const reverse = back ? `, and ${b} for ${a} ${some(back, "time")}` : "";
  return `Most confused: ${a} is taken for ${b} ${some(there, "time")}${reverse}.`;
}

function list(counts) {
  const wrong = mistakes(counts);
  const entry = ([cell, n]) => cellButton(cell, n, `${cellName(cell)}: ${n}`, n / wrong[0][1]);
  if (!wrong.length) return "No mistake is shown.";
  return make("div", { className: "tools" }, ...wrong.slice(0, MOST_LISTED).map(entry));
}

export function drawMatrix() {
  const counts = new Map();
  byId("matrix-panel").hidden = Boolean(items.typical);
  if (items.typical) return;
  for (const i of shown("cell").filter((i) => items.label[i] !== NONE)) {
    const cell = code(items.label[i], items.predicted[i]);
    counts.set(cell, (counts.get(cell) ?? 0) + 1);
  }
  byId("confused").textContent = mostConfused(counts);
  const drawn = classes.length > mostClasses() ? list : table;
  refill(byId("matrix"), [counts.size ? drawn(counts) : "No labelled item is shown."]);
}
