// The header and the filters, and which view is drawn again after what.

import "jtemb/gestures.js";
import { drawLegend } from "jtemb/colours.js";
import { drawDetail, redrawFacts } from "jtemb/detail.js";
import { button, byId, counted, make, refill } from "jtemb/dom.js";
import { drawGrid } from "jtemb/grid.js";
import { drawMap, isInView, redraw, showMap } from "jtemb/map.js";
import { cellName, drawMatrix } from "jtemb/matrix.js";
import { noteCorrections } from "jtemb/saving.js";
import {
  className,
  everything,
  filter,
  filters,
  isFiltered,
  items,
  on,
  open,
  opened,
  report,
  showAll,
  shown,
} from "jtemb/state.js";
import { centre, fit } from "jtemb/view.js";

const CHIPS = {
  label: (code) => `Label: ${className(code)}`,
  predicted: (code) => `Said: ${className(code)}`,
  cell: cellName,
  area: () => "An area",
  ticked: (chosen) => `${counted(chosen.size)} ticked`,
};
const [search, onlyWrong, onlyUnseen] = ["search", "only-wrong", "only-unseen"].map(byId);

function drawFilters() {
  const chip = ([key, name]) =>
    button(key, () => filter({ [key]: null }), { title: "Remove" }, `${name(filters[key])} ×`);
  const active = Object.entries(CHIPS).filter(([key]) => filters[key] !== null);
  refill(byId("chips"), active.map(chip));
  [onlyWrong.checked, onlyUnseen.checked] = [filters.wrong, filters.unseen];
  if (search.value.trim().toLowerCase() !== filters.search) search.value = filters.search;
  byId("show-all").disabled = !isFiltered();
  byId("count").value = `${counted(shown().length)} of ${counted(everything.length)} items`;
}

byId("headline").textContent = report.headline;
byId("remarks").append(...report.remarks.map((remark) => make("li", {}, remark)));
const nWrong = everything.filter((i) => items.wrong[i]).length;
byId("wrong-count").textContent = `Mistakes only (${counted(nWrong)})`;
onlyUnseen.parentElement.hidden = !everything.some((i) => items.trained[i]);

search.oninput = () => filter({ search: search.value.trim().toLowerCase() });
onlyWrong.onchange = () => filter({ wrong: onlyWrong.checked });
onlyUnseen.onchange = () => filter({ unseen: onlyUnseen.checked });
byId("show-all").onclick = () => {
  showAll();
  fit();
  byId("map").focus({ preventScroll: true });
};
byId("colour").onchange = () => {
  drawLegend();
  drawMap();
};
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") (opened.item === null ? showAll : () => open(null))();
});

for (const draw of [drawFilters, drawLegend, drawMatrix, drawGrid, drawMap]) {
  on("filter", draw);
  draw();
}
on("open", drawDetail);
on("open", () => (opened.item === null || isInView(opened.item) ? redraw() : centre(opened.item)));
for (const draw of [noteCorrections, redrawFacts, drawGrid]) on("correct", draw);

await showMap();
requestAnimationFrame(() => requestAnimationFrame(() => document.body.classList.add("ready")));
