// The classes' names on the map, each where its class is thickest.

import { byId, make } from "jtemb/dom.js";
import { classes, items, NONE } from "jtemb/state.js";
import { extent, inView } from "jtemb/view.js";

const [MOST_NAMES, MOST_PLACES, CELLS_ACROSS] = [120, 8, 24];
let names = [];

/** For each class, items that could carry its name: one in each cell that it fills best. */
export function nameClasses(visible, codes) {
  const side = Math.max(...extent(visible).size, 1e-6) / CELLS_ACROSS;
  const cellOf = (i) => Math.floor(items.x[i] / side) * 1e7 + Math.floor(items.y[i] / side);
  const places = new Map();
  for (const cell of Map.groupBy(items.value ? [] : visible, cellOf).values()) {
    for (const [code, own] of Map.groupBy(cell, (i) => codes[i])) {
      if (!places.has(code)) places.set(code, []);
      places
        .get(code)
        .push({ item: own[own.length >> 1], worth: own.length ** 3 / cell.length ** 2 });
    }
  }
  places.delete(NONE);
  names = [...places].map(([code, own]) => ({
    span: make("span", {}, classes[code]),
    places: own.sort((a, b) => b.worth - a.worth).slice(0, MOST_PLACES),
  }));
  names = names.sort((a, b) => b.places[0].worth - a.places[0].worth).slice(0, MOST_NAMES);
  byId("names").replaceChildren(...names.map(({ span }) => span));
  for (const name of names) name.size = [name.span.offsetWidth, name.span.offsetHeight];
}

/** Each name takes the first free place that touches its class. With none, it waits for a zoom. */
export function placeNames(toPixels) {
  const taken = [];
  const pixelsOf = ({ item }) => toPixels(items.x[item], items.y[item]);
  const waiting = names.map(({ places }) => pixelsOf(places[0]));
  for (const { span, places, size } of names) {
    waiting.shift();
    const [w, h] = size;
    const centres = places.map(pixelsOf);
    const shifts = [-w / 2, 0, -w].flatMap((dx) => [-h / 2, -h, 0].map((dy) => [dx, dy]));
    const free = centres
      .flatMap(([left, top]) => shifts.map(([dx, dy]) => [left + dx, top + dy]))
      .filter(
        ([a, b]) =>
          inView(a, b) &&
          inView(a + w, b + h) &&
          taken.every((o) => a >= o[0] + o[2] || a + w <= o[0] || Math.abs(b - o[1]) >= h),
      );
    // A name that lay on a later class would leave that one no place.
    const spares = ([a, b]) => waiting.every(([x, y]) => x < a || x > a + w || y < b || y > b + h);
    const place = free.find(spares) ?? free[0];
    span.style.visibility = place ? "visible" : "hidden";
    if (place) {
      taken.push([...place, w]);
      span.style.translate = `${place[0]}px ${place[1]}px`;
    }
  }
}
