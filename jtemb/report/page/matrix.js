// The confusion matrix. With too many classes for one, the commonest confusions as a list.

import { button, byId, counted, make, refill } from "jtemb/dom.js";
import { classes, filter, filters, inOrder, items, NONE, shown } from "jtemb/state.js";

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
  const codes = inOrder(classes.keys());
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

function list(counts) {
  const cells = [...counts].map(([n, count]) => [
    [Math.floor(n / classes.length), n % classes.length],
    count,
  ]);
  const wrong = cells.filter(([[label, predicted]]) => label !== predicted);
  wrong.sort((a, b) => b[1] - a[1]);
  const entry = ([cell, n]) => cellButton(cell, n, `${cellName(cell)}: ${n}`, n / wrong[0][1]);
  if (!wrong.length) return "No mistake is shown.";
  return make(
    "div",
    { className: "tools" },
    "Most confused:",
    ...wrong.slice(0, MOST_LISTED).map(entry),
  );
}

export function drawMatrix() {
  const counts = new Map();
  byId("matrix-panel").hidden = Boolean(items.typical);
  if (items.typical) return;
  for (const i of shown("cell").filter((i) => items.label[i] !== NONE)) {
    const cell = code(items.label[i], items.predicted[i]);
    counts.set(cell, (counts.get(cell) ?? 0) + 1);
  }
  const drawn = classes.length > mostClasses() ? list : table;
  refill(byId("matrix"), [counts.size ? drawn(counts) : "No labelled item is shown."]);
}
