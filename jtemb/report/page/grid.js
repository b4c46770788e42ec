// The items as pictures or rows, the most telling first, and what is done with the ticked ones.

import { button, byId, counted, make, refill } from "jtemb/dom.js";
import { editor } from "jtemb/editor.js";
import { correct, givenLabel } from "jtemb/labels.js";
import { picture } from "jtemb/pictures.js";
import {
  corrections,
  errorOf,
  filters,
  isDoubted,
  isExact,
  items,
  labelOf,
  open,
  predictionOf,
  report,
  shown,
  tick,
  ticks,
} from "jtemb/state.js";

const PAGE = 60;
const MOST_VALUES = 6;
const choice = byId("order");
const ofAnswers = [
  [items.value ? "largest error" : "most suspect label", (i) => -(items.suspect[i] ?? -1)],
  ...(items.value ? [] : [["least sure", (i) => items.probability[i]]]),
];
const orders = new Map([
  ...(items.typical ? [["one of each kind first", (i) => items.typical[i]]] : ofAnswers),
  ["as read", (i) => i],
]);
choice.append(...[...orders.keys()].map((name) => make("option", {}, name)));
let length = PAGE;

/** A neighbour that is not on the map cannot be opened. */
export function tile(item) {
  const [label, onMap] = [labelOf(item), item < items.x.length];
  const line = (text, className = "") => make("span", { className }, text);
  const values = onMap ? report.columns.slice(0, MOST_VALUES).map(({ text }) => text[item]) : [];
  const [said, tint] = [onMap && predictionOf(item), items.wrong[item] ? "wrong" : ""];
  const verb = !items.value && isDoubted(item) ? "suggested" : "said";
  const parts = [
    picture(item) ?? line(items.name[item], "name"),
    line(items.value && label ? `${report.target} ${label}` : label || "(no label)"),
    corrections.has(item) && line(`was ${givenLabel(item) || "none"}`, "was"),
    said && (items.value || tint || !label) && line(`${verb} ${said}`, tint),
    said && items.value && label && line(`error ${errorOf(item)}`, tint),
    values.length > 0 && line(values.join(" · "), "cells"),
  ].filter(Boolean);
  const properties = { className: "tile", title: items.name[item] };
  return onMap
    ? button(item, () => open(item), properties, ...parts)
    : make("div", properties, ...parts);
}

function box(item) {
  const element = make("input", { type: "checkbox", ariaLabel: `Tick ${items.name[item]}` });
  element.checked = ticks.has(item);
  element.dataset.key = `tick ${item}`;
  element.onchange = () => tick([item], element.checked);
  return element;
}

export function ordered(chosen) {
  const key = orders.get(choice.value);
  const exact = new Set(filters.search ? chosen.filter((i) => isExact(i, filters.search)) : []);
  return chosen.sort((a, b) => exact.has(b) - exact.has(a) || key(a) - key(b));
}
export const listed = () => ordered(shown());

export function drawGrid() {
  const chosen = listed();
  const entries = chosen.slice(0, length).map((item) => make("li", {}, tile(item), box(item)));
  refill(byId("grid"), entries);
  byId("grid").classList.toggle("rows", !report.pictures);
  byId("more").hidden = chosen.length <= length;
  byId("review").disabled = byId("tick-all").disabled = !chosen.length;
  byId("tick-all").textContent = `Tick all ${counted(chosen.length)}`;
  byId("ticked").hidden = !ticks.size;
  byId("save-items").textContent =
    `Save ${ticks.size ? `the ${counted(ticks.size)} ticked` : "these"} as CSV`;
}

function labelTicked(label) {
  correct([...ticks].map((item) => [item, label]));
  tick([...ticks], false);
}

byId("ticked").append(
  // An empty field must not wipe every ticked label.
  editor("batch", "Label the ticked ", "", (label) => label && labelTicked(label)),
  button("untick", () => tick([...ticks], false), {}, "Untick all"),
);
byId("tick-all").onclick = () => tick(shown(), true);
byId("review").onclick = () => open(listed()[0]);
choice.onchange = drawGrid;
byId("more").onclick = () => {
  length += PAGE;
  drawGrid();
};
