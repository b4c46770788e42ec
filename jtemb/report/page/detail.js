// One item: its facts under the pointer, and in full with its neighbours and its label to mend.

import { button, byId, make, percent, refill } from "jtemb/dom.js";
import { editor, knownClasses } from "jtemb/editor.js";
import { listed, tile } from "jtemb/grid.js";
import { correct, givenLabel } from "jtemb/labels.js";
import { picture } from "jtemb/pictures.js";
import {
  corrections,
  errorOf,
  items,
  labelOf,
  open,
  opened,
  predictionOf,
  report,
} from "jtemb/state.js";

const MOST_CELLS_IN_TOOLTIP = 8;
const DIGITS = "1234567890";
const [panel, tooltip] = [byId("detail"), byId("tooltip")];
let opener = null;
// The list as it was when the panel opened. A correction may take an item out of today's.
let queue = [];

const terms = (lines) =>
  make("dl", {}, ...lines.flatMap((x) => (x ? [make("dt", {}, x[0]), make("dd", {}, x[1])] : [])));
const cells = (item, most) =>
  terms(report.columns.slice(0, most).map((x) => [x.name, x.text[item]]));

function facts(item) {
  const [label, said] = [labelOf(item), predictionOf(item)];
  const was = corrections.has(item) ? ` (was ${givenLabel(item) || "none"})` : "";
  const ofClasses = said && !items.value;
  const lines = terms([
    [report.target, (label || "none") + was],
    said && ["prediction", said + (items.wrong[item] ? " (a mistake)" : "")],
    items.value && label && ["error", errorOf(item)],
    ofClasses && [report.sureness, percent(items.probability[item])],
    ofClasses &&
      items.suspect[item] !== null && ["doubt in the label", percent(items.suspect[item])],
    items.unfamiliar[item] && ["unfamiliar", "unlike any stored item"],
    items.trained[item] && ["trained on", "yes, so the prediction flatters"],
  ]);
  return make("div", { className: "facts" }, picture(item), lines);
}

export function hideTooltip() {
  tooltip.hidden = true;
}

export function showTooltip(item, { clientX, clientY }) {
  tooltip.hidden = item === null;
  if (item === null) return;
  const title = make("h2", {}, items.name[item]);
  tooltip.replaceChildren(title, facts(item), cells(item, MOST_CELLS_IN_TOOLTIP));
  const beside = (at, size, room) => Math.max(0, at + 16 + size < room ? at + 16 : at - 16 - size);
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}

/** Each key's title and label. All go on to the next item, and null leaves the label as it is. */
function answers(item) {
  const [said, known] = [items.value ? "" : predictionOf(item), knownClasses()];
  const numbered = known.length > DIGITS.length ? [] : known;
  const areDigits = known.every((name) => /^\d$/.test(name));
  return new Map([
    ...(said ? [["y", [`It is ${said}`, said]]] : []),
    ["n", ["Keep it", null]],
    ...numbered.map((name, n) => [areDigits ? name : DIGITS[n], [name, name]]),
  ]);
}

function answer(item, label) {
  if (label !== null) correct([[item, label]]);
  open(queue[queue.indexOf(item) + 1] ?? null);
}

export function fillDetail() {
  const { item } = opened;
  if (item === null) return;
  const close = button("close", () => open(null), {}, "Close");
  const quick = [...answers(item)].map(([key, [title, label]]) =>
    button(`key ${key}`, () => answer(item, label), {}, make("kbd", {}, key), title),
  );
  const nearest = items.neighbours[item].map((other) => make("li", {}, tile(other)));
  const hadFocus = panel.contains(document.activeElement);
  refill(panel, [
    make("div", { className: "tools title" }, make("h2", {}, items.name[item]), close),
    facts(item),
    editor("correction", "Correct to ", labelOf(item), (label) => correct([[item, label]])),
    make("div", { className: "tools" }, ...quick),
    cells(item),
    make("small", {}, report.voting),
    make("ul", { className: "neighbours" }, ...nearest),
  ]);
  if (hadFocus && !panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
}

export function drawDetail() {
  const inside = panel.contains(document.activeElement);
  hideTooltip();
  if (opened.item === null) {
    // The tile may have been drawn again since.
    const tiles = [...byId("grid").querySelectorAll(".tile")];
    const again = tiles.find((x) => x.dataset.key === opener?.dataset.key) ?? opener;
    if (inside) again?.focus({ preventScroll: true });
    panel.hidden = true;
    return;
  }
  if (!inside && (panel.hidden || document.activeElement !== byId("map"))) {
    [opener, queue] = [document.activeElement, listed()];
  }
  fillDetail();
  panel.hidden = false;
  panel.scrollTop = 0;
  // The arrow keys should go on moving the map.
  if (document.activeElement !== byId("map")) panel.focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), select");
  const taken = typing || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
  const chosen = opened.item !== null && !taken && answers(opened.item).get(event.key);
  if (chosen) answer(opened.item, chosen[1]);
});
