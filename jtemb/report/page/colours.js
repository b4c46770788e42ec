// What the dots' colours mean, and the legend that says so.

import { button, byId, make, refill, short } from "jtemb/dom.js";
import {
  className,
  everything,
  filter,
  filters,
  inOrder,
  items,
  NONE,
  report,
} from "jtemb/state.js";

const GREY = "#9aa1ab";
const choice = byId("colour");
const ofClass = (code) =>
  code === NONE ? GREY : (report.colours[code] ?? `hsl(${(code * 137.5) % 360} 70% 45%)`);

export function swatch(code) {
  const element = make("span", { className: "swatch" });
  element.style.background = ofClass(code);
  return element;
}

function byClass(key) {
  const present = inOrder(new Set(everything.map((i) => items[key][i])));
  const entry = (code) => {
    const chosen = filters[key] === code;
    const toggle = () => filter({ [key]: chosen ? null : code });
    return button(code, toggle, { ariaPressed: String(chosen) }, swatch(code), className(code));
  };
  return { key, colour: (i) => ofClass(items[key][i]), legend: () => present.map(entry) };
}

function byNumber(values, range) {
  const sorted = Float64Array.from(values.filter((value) => value !== null)).sort();
  // A few wild values must not wash out the rest.
  const [low, high] = range ?? [0.01, 0.99].map((q) => sorted[Math.floor(q * sorted.length)] ?? 0);
  const last = report.ramp.length - 1;
  const step = (value) => Math.round((last * (value - low)) / (high - low || 1));
  const ramp = make("span", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${report.ramp})`;
  return {
    colour: (i) =>
      values[i] === null ? GREY : report.ramp[Math.max(0, Math.min(last, step(values[i])))],
    legend: () => [short(low), ramp, short(high)],
  };
}

const numbers = (texts) => everything.map((i) => (texts[i] ? Number(texts[i]) : null));
const schemes = items.value
  ? [
      [report.target, () => byNumber(numbers(items.value))],
      ["prediction", () => byNumber(numbers(items.estimate))],
      ["size of the error", () => byNumber(items.suspect)],
    ]
  : [
      ["label", () => byClass("label")],
      ["prediction", () => byClass("predicted")],
      [report.sureness, () => byNumber(items.probability, [0, 1])],
      ["suspect label", () => byNumber(items.suspect, [0, 1])],
    ].slice(0, items.typical ? 1 : undefined);
for (const column of report.columns.filter(({ numbers }) => numbers)) {
  schemes.push([`column ${column.name}`, () => byNumber(column.numbers)]);
}
choice.append(...schemes.map(([name]) => make("option", {}, name)));
choice.selectedIndex = items.typical || everything.some((i) => items.label[i] !== NONE) ? 0 : 1;

const made = [];
export const forgetColours = () => made.splice(0);
export function scheme() {
  made[choice.selectedIndex] ??= schemes[choice.selectedIndex][1]();
  return made[choice.selectedIndex];
}

export const drawLegend = () => refill(byId("legend"), scheme().legend());
