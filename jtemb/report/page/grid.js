// The items as pictures or rows, the most telling first, and what is done with the ticked ones.

import { button, byId, counted, make, refill, some } from "jtemb/dom.js";
import { editor } from "jtemb/editor.js";
import { givenLabel, spelled } from "jtemb/labels.js";
import { decide } from "jtemb/log.js";
import { picture } from "jtemb/pictures.js";
import { startReview } from "jtemb/review.js";
import {
  corrections,
  errorOf,
  filters,
  isDoubted,
  isExact,
  items,
  kept,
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

function tile(item) {
  const [label, said] = [labelOf(item), predictionOf(item)];
  const line = (text, className = "") => make("span", { className }, text);
  const values = report.columns.slice(0, MOST_VALUES).map(({ text }) => text[item]);
  const tint = items.wrong[item] ? "wrong" : "";
  const verb = !items.value && isDoubted(item) ? "suggested" : "said";
  const parts = [
    picture(item) ?? line(items.name[item], "name"),
    line(items.value && label ? `${report.target} ${label}` : label || "(no label)"),
    corrections.has(item) && line(`was ${givenLabel(item) || "none"}`, "was"),
    kept.has(item) && line("kept", "was"),
    said && (items.value || tint || !label) && line(`${verb} ${said}`, tint),
    said && items.value && label && line(`error ${errorOf(item)}`, tint),
    values.length > 0 && line(values.join(" · "), "cells"),
  ].filter(Boolean);
  return button(item, () => open(item), { className: "tile", title: items.name[item] }, ...parts);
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
const listed = () => ordered(shown());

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
  const decisions = [...ticks].map((item) => [item, spelled(item, label)]);
  decide(decisions, `${some(ticks.size, "ticked item")} → “${label}”`);
  tick([...ticks], false);
}

byId("ticked").append(
  // An empty field must not wipe every ticked label.
  editor("batch", "Label the ticked ", "", (label) => label && labelTicked(label)),
  button("untick", () => tick([...ticks], false), {}, "Untick all"),
);
byId("tick-all").onclick = () => tick(shown(), true);
byId("review").onclick = () => startReview(listed());
choice.onchange = drawGrid;
byId("more").onclick = () => {
  length += PAGE;
  drawGrid();
};
