// The header and the filters, and which view is drawn again after what.

import "jtemb/keys.js";
import "jtemb/loading.js";
import { drawLegend, forgetColours } from "jtemb/colours.js";
import { drawDetail, fillDetail } from "jtemb/detail.js";
import { button, byId, counted, make, refill, short } from "jtemb/dom.js";
import { drawGrid } from "jtemb/grid.js";
import { codesInUse, givenLabel } from "jtemb/labels.js";
import { drawMap, fitShown, reveal, showMap } from "jtemb/map.js";
import { cellName, drawMatrix } from "jtemb/matrix.js";
import { pauseReview } from "jtemb/review.js";
import {
  className,
  corrections,
  count,
  everything,
  filter,
  filters,
  folded,
  isFiltered,
  items,
  NONE,
  on,
  report,
  showAll,
  shown,
} from "jtemb/state.js";
import { drawStatus } from "jtemb/status.js";

const CHIPS = {
  label: (code) => `Label: ${className(code)}`,
  predicted: (code) => `Said: ${className(code)}`,
  cell: cellName,
  area: () => "An area",
};
const SWITCHES = {
  wrong: "Mistakes",
  doubted: items.value ? "Suspect values" : "Suspect labels",
  corrected: "Corrected",
  kept: "Kept",
  ticked: "Ticked",
  unseen: "Not trained on",
};
const search = byId("search");

function toggle([key, title]) {
  const [n, box] = [count(key), make("input", { type: "checkbox", id: `only-${key}` })];
  Object.assign(box, { checked: filters[key], onchange: () => filter({ [key]: box.checked }) });
  box.dataset.key = key;
  const idle = !filters[key] && n === (key === "unseen" ? everything.length : 0);
  return make("label", { hidden: idle }, box, ` ${title} (${counted(n)})`);
}

function drawFilters() {
  const chip = ([key, name]) =>
    button(key, () => filter({ [key]: null }), { title: "Remove" }, `${name(filters[key])} ×`);
  const active = Object.entries(CHIPS).filter(([key]) => filters[key] !== null);
  refill(byId("chips"), active.map(chip));
  refill(byId("switches"), Object.entries(SWITCHES).map(toggle));
  if (folded(search.value) !== filters.search) search.value = filters.search;
  byId("show-all").disabled = !isFiltered();
  byId("count").value = `${counted(shown().length)} of ${counted(everything.length)} items`;
}

/** The second figure is of the headline's own items, and of none that the reader labelled. */
function drawHeadline() {
  const isScored = (i) => givenLabel(i) !== "" && items.label[i] !== NONE && !items.trained[i];
  byId("headline").textContent = report.headline;
  if (items.value || items.typical || ![...corrections.keys()].some(isScored)) return;
  const scored = everything.filter(isScored);
  const right = scored.filter((i) => !items.wrong[i]).length / scored.length;
  const figure = `${(100 * right).toFixed(1)}% with your corrections`;
  byId("headline").append(make("small", {}, ` ${figure}. Taking the model's answers flatters it.`));
}

/** A filter must not outlast a class that was undone. */
function dropGoneClasses() {
  const isGone = (code) => code !== NONE && !codesInUse().includes(code);
  if (filters.label !== null && isGone(filters.label)) filters.label = null;
  if (filters.cell?.some(isGone)) filters.cell = null;
}

const remarks = [...report.remarks];
if (items.value && report.tolerance > 0) {
  remarks.push(
    "An error is the prediction less the value. " +
      `A mistake is off by over ${short(report.tolerance)}, which is twice the mean error, ` +
      `and a suspect value by over ${short(report.leastSuspect)}.`,
  );
}
byId("remarks").append(...remarks.map((remark) => make("li", {}, remark)));
search.oninput = () => filter({ search: folded(search.value) });
byId("show-all").onclick = () => {
  showAll();
  byId("map").focus({ preventScroll: true });
};
byId("colour").onchange = () => {
  drawLegend();
  drawMap();
};

const maps = [{ x: items.x, y: items.y, reach: items.reach }, report.unlearned];
byId("view").parentElement.hidden = !report.unlearned;
byId("view").onchange = ({ target }) => {
  Object.assign(items, maps[target.selectedIndex]);
  drawMap();
  fitShown();
};

const views = [drawFilters, drawLegend, drawMatrix, drawGrid, drawMap];
const ofLabels = [dropGoneClasses, forgetColours, ...views, drawHeadline, drawStatus, fillDetail];
for (const draw of [pauseReview, ...views, fitShown]) on("filter", draw);
for (const draw of ofLabels) on("correct", draw);
for (const draw of [drawFilters, drawGrid]) on("tick", draw);
for (const draw of [drawDetail, drawStatus, reveal]) on("open", draw);
on("store", drawStatus);
for (const draw of [...ofLabels, fitShown]) draw();

await showMap();
requestAnimationFrame(() => requestAnimationFrame(() => document.body.classList.add("ready")));
