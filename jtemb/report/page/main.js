// The header and the filters, and which view is drawn again after what.

import "jtemb/gestures.js";
import { drawLegend, forgetColours } from "jtemb/colours.js";
import { drawDetail, fillDetail } from "jtemb/detail.js";
import { button, byId, counted, make, refill } from "jtemb/dom.js";
import { drawGrid } from "jtemb/grid.js";
import { undo } from "jtemb/labels.js";
import { drawMap, fitShown, reveal, showMap } from "jtemb/map.js";
import { cellName, drawMatrix } from "jtemb/matrix.js";
import { noteCorrections } from "jtemb/saving.js";
import {
  className,
  count,
  everything,
  filter,
  filters,
  folded,
  isFiltered,
  items,
  on,
  open,
  opened,
  report,
  showAll,
  shown,
} from "jtemb/state.js";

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

function drawHeadline() {
  const scored = everything.filter((i) => items.label[i] >= 0 && !items.trained[i]);
  const right = scored.filter((i) => !items.wrong[i]).length / scored.length;
  const changed = count("corrected") && scored.length && !(items.value || items.typical);
  const now = changed ? `; ${(100 * right).toFixed(1)}% with your corrections` : "";
  byId("headline").textContent = report.headline + now;
}

byId("remarks").append(...report.remarks.map((remark) => make("li", {}, remark)));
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

addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Escape") (opened.item === null ? showAll : () => open(null))();
  if (key === "z" && (ctrlKey || metaKey) && !target.matches("input:not([type=checkbox])")) undo();
});

const views = [drawFilters, drawLegend, drawMatrix, drawGrid, drawMap];
const ofLabels = [forgetColours, ...views, drawHeadline, noteCorrections, fillDetail];
for (const draw of [...views, fitShown]) on("filter", draw);
for (const draw of ofLabels) on("correct", draw);
for (const draw of [drawFilters, drawGrid]) on("tick", draw);
for (const draw of [drawDetail, reveal]) on("open", draw);
for (const draw of [...ofLabels, fitShown]) draw();

await showMap();
requestAnimationFrame(() => requestAnimationFrame(() => document.body.classList.add("ready")));
