// One item: its facts under the pointer, and in full with its neighbours and its label to mend.

import { button, byId, make, percent, refill } from "jtemb/dom.js";
import { tile } from "jtemb/grid.js";
import { picture } from "jtemb/pictures.js";
import {
  classes,
  correct,
  corrections,
  givenLabel,
  items,
  labelOf,
  open,
  opened,
  predictionOf,
  report,
} from "jtemb/state.js";

const MOST_IN_TOOLTIP = 14;
const [panel, tooltip] = [byId("detail"), byId("tooltip")];
let opener = null;

function facts(item, most) {
  const was = corrections.has(item) ? ` (was ${givenLabel(item) || "none"})` : "";
  const lines = [
    [items.value ? "value" : "label", (labelOf(item) || "none") + was],
    ["prediction", predictionOf(item) + (items.wrong[item] ? " (a mistake)" : "")],
    !items.value && [report.sureness, percent(items.probability[item])],
    !items.value &&
      items.suspect[item] !== null && ["doubt in the label", percent(items.suspect[item])],
    items.suggested[item] >= 0 && ["suggested", classes[items.suggested[item]]],
    items.unfamiliar[item] && ["unfamiliar", "unlike any stored item"],
    items.trained[item] && ["trained on", "yes, so the prediction flatters"],
    ...report.columns.map(({ name, text }) => [name, text[item]]),
  ].filter(Boolean);
  const pairs = lines.slice(0, most).flatMap(([a, b]) => [make("dt", {}, a), make("dd", {}, b)]);
  return make("div", { className: "facts" }, picture(item), make("dl", {}, ...pairs));
}

export function hideTooltip() {
  tooltip.hidden = true;
}

export function showTooltip(item, { clientX, clientY }) {
  tooltip.hidden = item === null;
  if (item === null) return;
  tooltip.replaceChildren(make("h2", {}, items.name[item]), facts(item, MOST_IN_TOOLTIP));
  const beside = (at, size, room) => Math.max(0, at + 16 + size < room ? at + 16 : at - 16 - size);
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}

function labelEditor(item) {
  const field = make("input", { id: "correction", value: labelOf(item), autocomplete: "off" });
  Object.assign(field, items.value ? { type: "number", step: "any" } : {});
  field.setAttribute("list", "classes");
  field.dataset.key = "correction";
  field.onchange = () => correct(item, field.value.trim());
  const known = items.value ? [] : [...new Set([...classes, ...corrections.values()])];
  const offered = classes[items.suggested[item]] ?? (items.value ? null : predictionOf(item));
  return make(
    "div",
    { className: "tools" },
    make("label", {}, "Correct to ", field),
    make("datalist", { id: "classes" }, ...known.map((value) => make("option", { value }))),
    offered !== null && button("accept", () => correct(item, offered), {}, `It is ${offered}`),
  );
}

export function redrawFacts() {
  if (opened.item === null) return;
  panel.querySelector(".facts").replaceWith(facts(opened.item));
  byId("correction").value = labelOf(opened.item);
}

export function drawDetail() {
  const { item } = opened;
  hideTooltip();
  if (item === null) {
    if (panel.contains(document.activeElement)) opener?.focus({ preventScroll: true });
    panel.hidden = true;
    return;
  }
  if (!panel.contains(document.activeElement)) opener = document.activeElement;
  const close = button("close", () => open(null), {}, "Close");
  const nearest = items.neighbours[item].map((other) => make("li", {}, tile(other)));
  refill(panel, [
    make("div", { className: "tools" }, make("h2", {}, items.name[item]), close),
    facts(item),
    labelEditor(item),
    make("small", {}, report.voting),
    make("ul", { className: "neighbours" }, ...nearest),
  ]);
  panel.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  // The arrow keys should go on moving the map.
  if (opener !== byId("map")) panel.focus({ preventScroll: true });
}
