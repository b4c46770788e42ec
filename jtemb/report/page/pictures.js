// Thumbnails come in a few large sheets, which are far smaller than a JPEG for each.

import { make } from "jtemb/dom.js";
import { report } from "jtemb/state.js";

const { sheets, side, across, places } = report.pictures ?? {};
const loaded = new Map();

export const hasPicture = (item) => Boolean(places) && places[item] >= 0;

function sheetOf(item) {
  const number = Math.floor(places[item] / across ** 2);
  if (!loaded.has(number)) {
    const image = make("img");
    const ready = new Promise((resolve) => image.addEventListener("load", resolve));
    image.src = `data:image/jpeg;base64,${sheets[number]}`;
    loaded.set(number, { image, ready });
  }
  return loaded.get(number);
}

/** If the sheet is still being decoded, nothing is drawn, and `retry` is called once it is. */
export function drawPicture(context, item, x, y, size, retry) {
  const { image, ready } = sheetOf(item);
  if (!image.naturalWidth) {
    ready.then(retry);
    return;
  }
  const column = places[item] % across;
  const row = Math.floor(places[item] / across) % across;
  context.drawImage(image, column * side, row * side, side, side, x, y, size, size);
}

export function picture(item) {
  if (!hasPicture(item)) return null;
  const canvas = make("canvas", { width: side, height: side });
  const draw = () => drawPicture(canvas.getContext("2d"), item, 0, 0, side, draw);
  draw();
  return canvas;
}
