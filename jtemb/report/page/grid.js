// The items as pictures or rows, the most telling first.

import { button, byId, make, refill } from "jtemb/dom.js";
import { picture } from "jtemb/pictures.js";
import {
  corrections,
  filter,
  filters,
  items,
  labelOf,
  open,
  predictionOf,
  report,
  shown,
} from "jtemb/state.js";

const PAGE = 60;
const MOST_VALUES = 6;
const choice = byId("order");
const orders = new Map([
  [items.value ? "largest error" : "most suspect label", (i) => -(items.suspect[i] ?? -1)],
  ...(items.value ? [] : [["least sure", (i) => items.probability[i]]]),
  ["as read", (i) => i],
]);
choice.append(...[...orders.keys()].map((name) => make("option", {}, name)));
let length = PAGE;

/** A neighbour that is not on the map cannot be opened. */
export function tile(item) {
  const [label, onMap] = [labelOf(item), item < items.x.length];
  const line = (text, className = "") => make("span", { className }, text);
  const values = onMap ? report.columns.slice(0, MOST_VALUES).map(({ text }) => text[item]) : [];
  const parts = [
    picture(item) ?? line(items.name[item]),
    line(`${label || "(no label)"}${corrections.has(item) ? " (corrected)" : ""}`),
    onMap &&
      (items.wrong[item] || !label) &&
      line(`said ${predictionOf(item)}`, items.wrong[item] ? "wrong" : ""),
    values.length > 0 && line(values.join(" · ")),
  ].filter(Boolean);
  const properties = { className: "tile", title: items.name[item] };
  return onMap
    ? button(item, () => open(item), properties, ...parts)
    : make("div", properties, ...parts);
}

function tick(item) {
  const box = make("input", { type: "checkbox", ariaLabel: `Select ${items.name[item]}` });
  box.checked = Boolean(filters.ticked?.has(item));
  box.dataset.key = `tick ${item}`;
  box.onchange = () => {
    const ticked = new Set(filters.ticked);
    if (!ticked.delete(item)) ticked.add(item);
    filter({ ticked: ticked.size ? ticked : null });
  };
  return box;
}

export function ordered(chosen) {
  const key = orders.get(choice.value);
  return chosen.sort((a, b) => key(a) - key(b));
}

export function drawGrid() {
  const chosen = ordered(shown("ticked"));
  const entries = chosen.slice(0, length).map((item) => make("li", {}, tile(item), tick(item)));
  refill(byId("grid"), entries);
  byId("grid").classList.toggle("rows", !report.pictures);
  byId("more").hidden = chosen.length <= length;
}

choice.onchange = drawGrid;
byId("more").onclick = () => {
  length += PAGE;
  drawGrid();
};
