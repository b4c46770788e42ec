// Which part of the plane the map shows, and how that turns into pixels.

import { byId } from "jtemb/dom.js";
import { items } from "jtemb/state.js";

const MARGIN = 0.92;
const [LEAST_ZOOM, MOST_FITTED_ZOOM, MOST_ZOOM] = [0.25, 8, 1e5];
const element = byId("map");

/** `isAimed` is whether the reader has moved the map since it was last fitted. */
export const view = { x: 0, y: 0, zoom: 1, width: 1, height: 1, isAimed: false, onchange() {} };

/** Pixels for a unit of the plane, in which the points lie between -1 and 1. */
const scale = () =>
  (view.zoom * MARGIN * Math.min(view.width / items.reach[0], view.height / items.reach[1])) / 2;
export const toPlane = (left, top) => [
  view.x + (left - view.width / 2) / scale(),
  view.y - (top - view.height / 2) / scale(),
];
export function projector() {
  const [factor, { x, y, width, height }] = [scale(), view];
  return (px, py) => [width / 2 + (px - x) * factor, height / 2 - (py - y) * factor];
}

function change(changes) {
  Object.assign(view, changes);
  // The centre stays among the points, so the map cannot be lost.
  view.x = Math.max(-items.reach[0], Math.min(items.reach[0], view.x));
  view.y = Math.max(-items.reach[1], Math.min(items.reach[1], view.y));
  view.onchange();
}

export const inView = (left, top) =>
  left >= 0 && top >= 0 && left <= view.width && top <= view.height;

export function extent(chosen) {
  const ends = [items.x, items.y].map((own) =>
    [Math.min, Math.max].map((end) => chosen.reduce((x, i) => end(x, own[i]), own[chosen[0]] ?? 0)),
  );
  return { middle: ends.map(([a, b]) => (a + b) / 2), size: ends.map(([a, b]) => b - a) };
}

export function fit(chosen) {
  if (!chosen.length) return;
  const { middle, size } = extent(chosen);
  const room = ([across, down]) => Math.min(view.width / across, view.height / down);
  const zoom = Math.min(MOST_FITTED_ZOOM, (2 * room(size)) / room(items.reach));
  change({ x: middle[0], y: middle[1], zoom, isAimed: false });
}

export const centre = (item) => change({ x: items.x[item], y: items.y[item] });
export const pan = (right, down) =>
  change({ x: view.x - right / scale(), y: view.y + down / scale(), isAimed: true });

/** The point under (left, top) stays there. */
export function zoom(factor, left = view.width / 2, top = view.height / 2) {
  const next = Math.max(LEAST_ZOOM, Math.min(MOST_ZOOM, view.zoom * factor));
  const [[x, y], kept] = [toPlane(left, top), view.zoom / next];
  change({ zoom: next, x: x + (view.x - x) * kept, y: y + (view.y - y) * kept });
}

const measure = () => change({ width: element.clientWidth, height: element.clientHeight });
measure();
new ResizeObserver(measure).observe(element);
