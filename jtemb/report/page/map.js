// Drawing the map: Bokeh draws the dots, and the pictures and the names lie over them.

import { scheme } from "jtemb/colours.js";
import { byId, make } from "jtemb/dom.js";
import { drawPicture, hasPicture } from "jtemb/pictures.js";
import { classes, items, NONE, opened, shown } from "jtemb/state.js";
import { fit, projector, toPlane, view } from "jtemb/view.js";

const PICTURE = 44;
const PICTURE_ZOOM = 3;
const MOST_NAMES = 120;
// While the map moves, only a sample of this many dots is drawn.
const MOVING_DOTS = 3000;
const REST_MS = 180;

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
let names = [];
let pictured = [];
let resting = 0;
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

const median = (values) => Float64Array.from(values).sort()[values.length >> 1];

function nameClasses() {
  const codes = items[scheme().key ?? "label"];
  const members = Map.groupBy(items.value ? [] : visible, (i) => codes[i]);
  members.delete(NONE);
  const largest = [...members].sort((a, b) => b[1].length - a[1].length).slice(0, MOST_NAMES);
  names = largest.map(([code, own]) => ({
    span: make("span", {}, classes[code]),
    x: median(own.map((i) => items.x[i])),
    y: median(own.map((i) => items.y[i])),
  }));
  byId("names").replaceChildren(...names.map(({ span }) => span));
  for (const name of names) name.size = [name.span.offsetWidth, name.span.offsetHeight];
}

/** Each name takes the first free place around its class. With none, it waits for a zoom. */
function placeNames(toPixels) {
  const taken = [];
  for (const { span, x, y, size } of names) {
    const [[left, top], [w, h]] = [toPixels(x, y), size];
    const around = [-w / 2, 6, -w - 6].flatMap((dx) =>
      [-h - 6, 6, -h / 2, -2 * h - 6, h + 6].map((dy) => [left + dx, top + dy]),
    );
    const place = around.find(
      ([a, b]) =>
        inView(a, b) &&
        inView(a + w, b + h) &&
        taken.every((o) => a >= o[0] + o[2] || a + w <= o[0] || Math.abs(b - o[1]) >= h),
    );
    span.style.visibility = place ? "visible" : "hidden";
    if (place) {
      taken.push([...place, w]);
      span.style.translate = `${place[0]}px ${place[1]}px`;
    }
  }
}

const inView = (left, top) => left >= 0 && top >= 0 && left <= view.width && top <= view.height;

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
  placeNames(toPixels);
  const [[x0, y1], [x1, y0]] = [toPlane(0, 0), toPlane(view.width, view.height)];
  plot.x_range.setv({ start: x0, end: x1 });
  plot.y_range.setv({ start: y0, end: y1 });
  const facts = { shown: visible.length, pictures: pictured.length, view: [x0, x1, y0, y1] };
  Object.assign(element.dataset, facts);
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

export function isInView(item) {
  return inView(...projector()(items.x[item], items.y[item]));
}

export function drawMap() {
  const rank = (i) => 2 * items.wrong[i] + !items.trained[i];
  visible = shown().sort((a, b) => rank(a) - rank(b));
  const step = Math.ceil(visible.length / MOVING_DOTS);
  allDots.data_source.data = dots(visible);
  fewDots.data_source.data = dots(step > 1 ? visible.filter((_, n) => n % step === 0) : []);
  nameClasses();
  if (visible.length && !visible.some(isInView)) fit();
  redraw();
}

function moving(isMoving) {
  [allDots.visible, fewDots.visible] = [!isMoving, isMoving];
}

view.onchange = () => {
  clearTimeout(resting);
  moving(visible.length > MOVING_DOTS);
  resting = setTimeout(moving, REST_MS, false);
  redraw();
};

export const showMap = () => Bokeh.Plotting.show(plot, byId("dots"));
