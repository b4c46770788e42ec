// The classes' names on the map, each beside its class's dots and clear of the others.

import { byId, make } from "jtemb/dom.js";
import { classes, items, NONE } from "jtemb/state.js";
import { extent, inView } from "jtemb/view.js";

const [MOST_NAMES, MOST_CELLS, CELLS_ACROSS] = [120, 32, 24];
// All the names together may lie over this share of the dots.
const MOST_COVERED = 0.1;
// A name beside a stray dot would mislead, so its cell must have this share of the best's worth.
const LEAST_WORTH = 0.2;
const ROW = 1e7;
const AROUND = [-ROW, 0, ROW].flatMap((step) => [step - 1, step, step + 1]);
// How far out a dot lies towards each side, and a name's corners there, in its widths and heights.
const SIDES = [
  { reach: (i) => items.y[i], across: [-0.5, 0, -1], down: -1 },
  { reach: (i) => -items.y[i], across: [-0.5, 0, -1], down: 0 },
  { reach: (i) => items.x[i], across: [0], down: -0.5 },
  { reach: (i) => -items.x[i], across: [-1], down: -0.5 },
];
let names = [];
let arePlaced = false;

/** For each class, its items in each cell of a grid. A cell is worth most amid many of them alone. */
function cellsOfClasses(visible, codes) {
  const side = Math.max(...extent(visible).size, 1e-6) / CELLS_ACROSS;
  const cellOf = (i) => Math.floor(items.x[i] / side) * ROW + Math.floor(items.y[i] / side);
  const countAround = (cells, cell) =>
    AROUND.reduce((sum, step) => sum + (cells.get(cell + step)?.length ?? 0), 0);
  const [all, byClass] = [Map.groupBy(visible, cellOf), Map.groupBy(visible, (i) => codes[i])];
  byClass.delete(NONE);
  const found = [...byClass].map(([code, members]) => {
    const own = Map.groupBy(members, cellOf);
    const cells = [...own].map(([cell, inside]) => ({
      inside,
      worth: countAround(own, cell) ** 3 / countAround(all, cell) ** 2,
    }));
    return { code, cells: cells.sort((a, b) => b.worth - a.worth).slice(0, MOST_CELLS) };
  });
  return found.sort((a, b) => b.cells[0].worth - a.cells[0].worth);
}

/** Where a name could go: against the outermost dots of each cell, on their outer sides. */
function spotsOf(cells, [width, height]) {
  const spots = cells.flatMap(({ inside, worth }) =>
    SIDES.map(({ reach, across, down }) => ({
      worth: worth / cells[0].worth,
      item: inside.reduce((a, b) => (reach(b) > reach(a) ? b : a)),
      shifts: across.map((share) => [share * width, down * height]),
    })),
  );
  return spots.filter(({ worth }) => worth >= LEAST_WORTH);
}

export function nameClasses(visible, codes) {
  const found = cellsOfClasses(items.value ? [] : visible, codes).slice(0, MOST_NAMES);
  const spans = found.map(({ code }) => make("span", {}, classes[code]));
  byId("names").replaceChildren(...spans);
  names = spans.map((span, n) => {
    const size = [span.offsetWidth, span.offsetHeight];
    return { span, size, spots: spotsOf(found[n].cells, size), place: null };
  });
  arePlaced = false;
}

const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const covers = (box, [x, y]) =>
  x > box.left + 1 && x < box.right - 1 && y > box.top + 1 && y < box.bottom - 1;

/** A free place of much worth that covers few `dots`, and no more than `allowed`; or null. */
function bestPlace({ spots, size: [width, height] }, pixelsOf, dots, taken, allowed) {
  let best = null;
  for (const { worth, item, shifts } of spots) {
    const [x, y] = pixelsOf(item);
    const near = dots.filter(
      (dot) => Math.abs(dot[1] - y) < height && Math.abs(dot[0] - x) < width,
    );
    for (const shift of shifts) {
      const [left, top] = [x + shift[0], y + shift[1]];
      const box = { left, top, right: left + width, bottom: top + height };
      const isInside = inView(left, top) && inView(box.right, box.bottom);
      if (!isInside || taken.some((other) => overlap(box, other))) continue;
      const covered = near.filter((dot) => covers(box, dot)).length;
      const cost = covered / (allowed + 1) - worth;
      if (covered <= allowed && (!best || cost < best.cost)) best = { item, shift, box, cost };
    }
  }
  return best;
}

/** A name with no place waits for a zoom. While the map moves, each follows its dot. */
export function placeNames(toPixels, sample, isMoving) {
  const pixelsOf = (item) => toPixels(items.x[item], items.y[item]);
  if (!(isMoving && arePlaced)) {
    const [dots, taken] = [sample.map(pixelsOf).filter((dot) => inView(...dot)), []];
    const allowed = (MOST_COVERED * dots.length) / names.length;
    for (const name of names) {
      name.place = bestPlace(name, pixelsOf, dots, taken, allowed);
      if (name.place) taken.push(name.place.box);
    }
    arePlaced = true;
  }
  for (const { span, place } of names) {
    span.style.visibility = place ? "visible" : "hidden";
    if (!place) continue;
    const [x, y] = pixelsOf(place.item);
    span.style.translate = `${x + place.shift[0]}px ${y + place.shift[1]}px`;
  }
}
