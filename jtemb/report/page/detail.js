// One item: its facts under the pointer, and in full with its reasons and its label to mend.

import { drawAnswers } from "jtemb/answers.js";
import { button, byId, make, percent, refill } from "jtemb/dom.js";
import { editor } from "jtemb/editor.js";
import { givenLabel, spelled } from "jtemb/labels.js";
import { decide } from "jtemb/log.js";
import { picture } from "jtemb/pictures.js";
import { goOnButton, progress } from "jtemb/review.js";
import {
  corrections,
  errorOf,
  items,
  kept,
  labelOf,
  open,
  opened,
  predictionOf,
  report,
} from "jtemb/state.js";
import { reasons } from "jtemb/why.js";

const MOST_CELLS_IN_TOOLTIP = 8;
const [panel, tooltip] = [byId("detail"), byId("tooltip")];
let opener = null;

const terms = (lines) =>
  make("dl", {}, ...lines.flatMap((x) => (x ? [make("dt", {}, x[0]), make("dd", {}, x[1])] : [])));
const cells = (item, most) =>
  terms(report.columns.slice(0, most).map((x) => [x.name, x.text[item]]));

function history(item) {
  if (corrections.has(item)) return ` (was ${givenLabel(item) || "none"})`;
  return kept.has(item) ? " (kept)" : "";
}

function facts(item) {
  const [label, said] = [labelOf(item), predictionOf(item)];
  const stored = report.why.stored[item];
  const ofClasses = said && !items.value;
  const lines = terms([
    [report.target, (label || "none") + history(item)],
    stored && stored !== givenLabel(item) && ["in the model", stored],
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

function setTyped(item, label) {
  decide([[item, spelled(item, label)]]);
  // The review's keys would otherwise go on into the field.
  if (opened.inReview) panel.focus({ preventScroll: true });
}

export function fillDetail() {
  const { item, inReview } = opened;
  if (item === null) return;
  const hadFocus = panel.contains(document.activeElement);
  const mode = inReview ? make("b", {}, `Reviewing: ${progress()} done`) : goOnButton();
  const close = button("close", () => open(null), {}, inReview ? "Pause" : "Close");
  refill(byId("progress"), mode ? [mode] : []);
  refill(byId("title"), [make("h2", {}, items.name[item]), close]);
  refill(byId("about"), [
    facts(item),
    editor("correction", "Correct to ", labelOf(item), (label) => setTyped(item, label)),
    reasons(item),
    cells(item),
  ]);
  drawAnswers();
  if (hadFocus && !panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
}

function closeDetail() {
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = true;
  // The tile may have been drawn again since.
  const tiles = [...byId("grid").querySelectorAll(".tile")];
  const again = tiles.find((x) => x.dataset.key === opener?.dataset.key) ?? opener;
  if (hadFocus) again?.focus({ preventScroll: true });
}

export function drawDetail() {
  const focused = document.activeElement;
  hideTooltip();
  document.body.classList.toggle("reviewing", opened.inReview);
  if (opened.item === null) {
    closeDetail();
    return;
  }
  if (!panel.contains(focused)) opener = focused;
  fillDetail();
  panel.hidden = false;
  byId("about").scrollTop = 0;
  // Outside a review, the map's keys go on moving the map, and a search goes on being typed.
  if (opened.inReview || !focused.matches("#map, #search")) panel.focus({ preventScroll: true });
}
