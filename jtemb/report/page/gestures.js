// The map under a mouse, fingers and the keyboard.

import { hideTooltip, showTooltip } from "jtemb/detail.js";
import { byId } from "jtemb/dom.js";
import { fitShown, itemAt, lasso, redraw, withinLasso, zoomToDots } from "jtemb/map.js";
import { filter, open } from "jtemb/state.js";
import { pan, view, zoom } from "jtemb/view.js";

const REACH = { mouse: 12, pen: 16, touch: 28 };
const TAP_SLACK = 8;
const [STEP, ZOOM_STEP] = [60, 1.6];
const [element, selector] = [byId("map"), byId("lasso")];
const pointers = new Map();
let travelled = 0;

const isSelecting = () => selector.ariaPressed === "true";
function select(wanted) {
  selector.ariaPressed = String(wanted);
  element.classList.toggle("selecting", wanted);
}

function placeOf({ clientX, clientY }) {
  const { left, top } = element.getBoundingClientRect();
  return [clientX - left - element.clientLeft, clientY - top - element.clientTop];
}

element.addEventListener("pointerdown", (event) => {
  element.setPointerCapture(event.pointerId);
  element.focus({ preventScroll: true });
  travelled = pointers.size ? Number.POSITIVE_INFINITY : 0;
  pointers.set(event.pointerId, placeOf(event));
  lasso.length = 0;
  hideTooltip();
});

element.addEventListener("pointermove", (event) => {
  const [now, before] = [placeOf(event), pointers.get(event.pointerId)];
  if (!before) {
    showTooltip(itemAt(...now, REACH.mouse), event);
    return;
  }
  const [right, down] = [now[0] - before[0], now[1] - before[1]];
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  pointers.set(event.pointerId, now);
  travelled += Math.hypot(right, down);
  if (other) {
    const gap = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    pan(right / 2, down / 2);
    zoom(gap(now) / gap(before), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
  } else if (isSelecting()) {
    lasso.push(...(lasso.length ? [now] : [before, now]));
    redraw();
  } else {
    pan(right, down);
  }
});

function release(event) {
  if (!pointers.delete(event.pointerId)) return;
  if (event.type === "pointerup" && travelled <= TAP_SLACK) {
    open(itemAt(...placeOf(event), REACH[event.pointerType] ?? REACH.mouse));
  } else if (lasso.length > 2) {
    const inside = withinLasso();
    if (inside.length) filter({ area: new Set(inside) });
    select(false);
  }
  lasso.length = 0;
  redraw();
}
element.addEventListener("pointerup", release);
element.addEventListener("pointercancel", release);
element.addEventListener("pointerleave", hideTooltip);
// A tap's click would land on whatever the tap has just opened under the finger.
element.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());

element.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    hideTooltip();
    // Lines are some 16 pixels, and a touchpad's pinch comes as a small turn with Ctrl.
    const pixels = event.deltaY * (event.deltaMode ? 16 : 1) * (event.ctrlKey ? 4 : 1);
    zoom(Math.exp(-pixels / 400), ...placeOf(event));
    view.isAimed = true;
  },
  { passive: false },
);

function selectView() {
  const { width, height } = view;
  lasso.push([0, 0], [width, 0], [width, height], [0, height]);
  filter({ area: new Set(withinLasso()) });
  lasso.length = 0;
  select(false);
}

export function pressOnMap() {
  isSelecting() ? selectView() : open(itemAt(view.width / 2, view.height / 2, Infinity));
}

export const MOVES = new Map([
  ["ArrowLeft", () => pan(STEP, 0)],
  ["ArrowRight", () => pan(-STEP, 0)],
  ["ArrowUp", () => pan(0, STEP)],
  ["ArrowDown", () => pan(0, -STEP)],
]);
export const ZOOMS = new Map([
  ["+", () => zoomToDots(ZOOM_STEP)],
  ["=", () => zoomToDots(ZOOM_STEP)],
  ["-", () => zoom(1 / ZOOM_STEP)],
  ["0", fitShown],
]);

selector.onclick = () => select(!isSelecting());
byId("zoom-in").onclick = ZOOMS.get("+");
byId("zoom-out").onclick = ZOOMS.get("-");
byId("fit").onclick = fitShown;
