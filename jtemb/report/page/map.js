// Drawing the map: Bokeh draws the dots, and the pictures and the names lie over them.

import { scheme } from "jtemb/colours.js";
import { byId, make } from "jtemb/dom.js";
import { nameClasses, placeNames } from "jtemb/names.js";
import { drawPicture, hasPicture } from "jtemb/pictures.js";
import { items, opened, shown } from "jtemb/state.js";
import { centre, fit, inView, projector, toPlane, view, zoom } from "jtemb/view.js";

const PICTURE = 44;
const PICTURE_ZOOM = 3;
// While the map moves, only a sample of this many dots is drawn.
const MOVING_DOTS = 3000;
const REST_MS = 180;
// A zoom tries this many dots as its middle, and goes to one that shows this many times the dots.
const [MOST_TARGETS, WORTH_A_MOVE] = [200, 1.25];

const [element, overlay] = [byId("map"), byId("overlay")];
const plot = Bokeh.Plotting.figure({
  x_range: new Bokeh.Range1d({ start: -1, end: 1 }),
  y_range: new Bokeh.Range1d({ start: -1, end: 1 }),
  x_axis_type: null,
  y_axis_type: null,
  tools: [],
  toolbar_location: null,
  min_border: 0,
  outline_line_color: null,
  sizing_mode: "stretch_both",
});

function layer() {
  const columns = ["x", "y", "size", "fill_color", "fill_alpha", "line_alpha"];
  const source = new Bokeh.ColumnDataSource({
    data: Object.fromEntries(columns.map((name) => [name, []])),
  });
  const fields = Object.fromEntries(columns.map((field) => [field, { field }]));
  return plot.scatter({ ...fields, source, line_color: "#111", line_width: 1.5 });
}
const [allDots, fewDots] = [layer(), layer()];
fewDots.visible = false;

let visible = [];
let sample = [];
let pictured = [];
let resting = 0;
let isMoving = false;
let waiting = false;
export const lasso = [];

function dots(chosen) {
  const [{ colour }, size] = [scheme(), Math.max(3, Math.min(8, 250 / visible.length ** 0.5))];
  return {
    x: chosen.map((i) => items.x[i]),
    y: chosen.map((i) => items.y[i]),
    size: chosen.map((i) => size + (items.wrong[i] ? 2 : 0) - (items.trained[i] ? 1 : 0)),
    fill_color: chosen.map(colour),
    fill_alpha: chosen.map((i) => (items.trained[i] && !items.wrong[i] ? 0.4 : 0.9)),
    line_alpha: chosen.map((i) => (items.wrong[i] ? 1 : 0)),
  };
}

/** As many pictures as fit without covering one another much. Mistakes come first. */
function choosePictures(toPixels) {
  const [cells, chosen] = [new Map(), []];
  for (let n = view.zoom >= PICTURE_ZOOM ? visible.length : 0; n--; ) {
    const item = visible[n];
    const [left, top] = toPixels(items.x[item], items.y[item]);
    const cell = Math.floor(left / PICTURE) + 1000 * Math.floor(top / PICTURE);
    if (!inView(left, top) || !hasPicture(item) || cells.has(cell)) continue;
    const near = [-1001, -1000, -999, -1, 1, 999, 1000, 1001].map((step) => cells.get(cell + step));
    const covers = (o) => o && Math.max(Math.abs(o[1] - left), Math.abs(o[2] - top)) < PICTURE;
    if (!near.some(covers)) {
      chosen.push([item, left, top]);
      cells.set(cell, chosen.at(-1));
    }
  }
  return chosen;
}

function drawOverlay() {
  waiting = false;
  const [toPixels, context] = [projector(), overlay.getContext("2d")];
  overlay.width = view.width * devicePixelRatio;
  overlay.height = view.height * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  pictured = choosePictures(toPixels);
  context.lineWidth = 3;
  for (const [item, x, y] of pictured) {
    const [left, top, side] = [x - PICTURE / 2 + 2, y - PICTURE / 2 + 2, PICTURE - 4];
    drawPicture(context, item, left, top, side, redraw);
    context.strokeStyle = scheme().colour(item);
    context.strokeRect(left, top, side, side);
    if (items.wrong[item]) {
      context.strokeStyle = "#111";
      context.strokeRect(left - 3, top - 3, side + 6, side + 6);
    }
  }
  context.strokeStyle = "#1558b0";
  context.beginPath();
  if (opened.item !== null) {
    const radius = pictured.some(([item]) => item === opened.item) ? PICTURE * 0.75 : 11;
    context.arc(...toPixels(items.x[opened.item], items.y[opened.item]), radius, 0, 2 * Math.PI);
  }
  context.stroke();
  context.stroke(outline());
  placeNames(toPixels, sample, isMoving);
  const [[x0, y1], [x1, y0]] = [toPlane(0, 0), toPlane(view.width, view.height)];
  plot.x_range.setv({ start: x0, end: x1 });
  plot.y_range.setv({ start: y0, end: y1 });
  const facts = { shown: visible.length, pictures: pictured.length, view: [x0, x1, y0, y1] };
  Object.assign(element.dataset, facts, { moving: isMoving });
}

export function redraw() {
  if (!waiting) requestAnimationFrame(drawOverlay);
  waiting = true;
}

function outline() {
  const path = new Path2D();
  for (const corner of lasso) path.lineTo(...corner);
  path.closePath();
  return path;
}

export function withinLasso() {
  const [toPixels, path] = [projector(), outline()];
  const context = make("canvas").getContext("2d");
  return visible.filter((i) => context.isPointInPath(path, ...toPixels(items.x[i], items.y[i])));
}

/** The picture under this place, or else the nearest dot within `reach` pixels. */
export function itemAt(left, top, reach) {
  const under = ([, x, y]) => Math.max(Math.abs(x - left), Math.abs(y - top)) < PICTURE / 2;
  let [best, least] = [pictured.find(under)?.[0] ?? null, reach ** 2];
  const toPixels = projector();
  for (const item of best === null ? visible : []) {
    const [x, y] = toPixels(items.x[item], items.y[item]);
    const squared = (x - left) ** 2 + (y - top) ** 2;
    if (squared <= least) [best, least] = [item, squared];
  }
  return best;
}

function isInView(item) {
  return inView(...projector()(items.x[item], items.y[item]));
}

export function drawMap() {
  const rank = (i) => 2 * items.wrong[i] + !items.trained[i];
  visible = shown().sort((a, b) => rank(a) - rank(b));
  const step = Math.ceil(visible.length / MOVING_DOTS);
  sample = visible.filter((_, n) => n % step === 0);
  allDots.data_source.data = dots(visible);
  fewDots.data_source.data = dots(step > 1 ? sample : []);
  nameClasses(visible, items[scheme().key ?? "label"]);
  redraw();
}

export const fitShown = () => fit(visible);

/** The item with most of the others round it after a zoom, if that beats the view's middle. */
function thickest(chosen, factor) {
  const toPixels = projector();
  const places = chosen.map((i) => toPixels(items.x[i], items.y[i]));
  const [across, down] = [view.width / factor / 2, view.height / factor / 2];
  const around = ([left, top]) =>
    places.filter(([x, y]) => Math.abs(x - left) < across && Math.abs(y - top) < down).length;
  const step = Math.ceil(chosen.length / MOST_TARGETS);
  const counts = places.map((place, n) => (n % step === 0 ? around(place) : 0));
  const most = Math.max(...counts);
  const inMiddle = around([view.width / 2, view.height / 2]);
  return most > inMiddle * WORTH_A_MOVE ? chosen[counts.indexOf(most)] : null;
}

/** Zoom in on the open item, or else where the reader has aimed, or else where the dots are. */
export function zoomToDots(factor) {
  const { item } = opened;
  if (item !== null && isInView(item)) {
    zoom(factor, ...projector()(items.x[item], items.y[item]));
    return;
  }
  const target = view.isAimed ? null : thickest(sample.filter(isInView), factor);
  zoom(factor);
  if (target !== null) centre(target);
  const nearest = itemAt(view.width / 2, view.height / 2, Number.POSITIVE_INFINITY);
  if (nearest !== null && !visible.some(isInView)) centre(nearest);
}

/** Bring the open item's dot into view, and on a phone out from under the sheet. */
export function reveal() {
  const { item } = opened;
  if (item !== null && !isInView(item)) centre(item);
  const sheet = byId("detail");
  if (item !== null && !opened.inReview && getComputedStyle(sheet).position === "fixed") {
    const { top, bottom } = element.getBoundingClientRect();
    const dot = top + projector()(items.x[item], items.y[item])[1];
    const covered = dot + PICTURE - sheet.getBoundingClientRect().top;
    if (covered > 0 && bottom > 0 && dot < innerHeight) scrollBy(0, covered);
  }
  redraw();
}

function setMoving(wanted) {
  isMoving = wanted;
  fewDots.visible = isMoving && visible.length > MOVING_DOTS;
  allDots.visible = !fewDots.visible;
  redraw();
}

view.onchange = () => {
  clearTimeout(resting);
  setMoving(true);
  resting = setTimeout(setMoving, REST_MS, false);
};

export const showMap = () => Bokeh.Plotting.show(plot, byId("dots"));
