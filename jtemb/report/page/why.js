// Why an item got its answer: each class's total, and the stored items that weigh most.

import { swatch } from "jtemb/colours.js";
import { button, make } from "jtemb/dom.js";
import { picture } from "jtemb/pictures.js";
import { classes, items, labelOf, NONE, open, predictionOf, report } from "jtemb/state.js";

const { why } = report;
const hasVote = !items.typical;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const isOnMap = (item) => item < items.x.length;

function share(weight) {
  const percent = (100 * weight) / why.units;
  if (weight === 0) return "no vote";
  if (percent < 0.1) return "<0.1%";
  return `${percent.toFixed(percent < 10 || percent > 99 ? 1 : 0)}%`;
}

function totals(item) {
  const line = (mark, name, weight) =>
    make("li", {}, mark, `${name} `, make("b", {}, share(weight)));
  const weights = why.totals[item];
  const lines = why.classes[item].map(
    (code, n) => weights[n] > 0 && line(swatch(code), classes[code], weights[n]),
  );
  // Rounding leaves a little over even when there is no other class.
  const rest = why.units - sum(weights);
  const others = weights.length > 0 && rest > weights.length && line(null, "other classes", rest);
  return make("ul", { className: "totals tools" }, ...lines, others);
}

/** A voter counted with the label that the model stores, whatever it has on this page. */
function voteOf(voter) {
  const [stored, now] = [why.stored[voter], labelOf(voter)];
  if (!hasVote) return now || "(no label)";
  return stored === now ? stored : `${stored} (here: ${now || "no label"})`;
}

/** A stored item that is not on the map cannot be opened. */
function link(voter, className, ...children) {
  const properties = { className, title: items.name[voter] };
  return isOnMap(voter)
    ? button(`voter ${voter}`, () => open(voter), properties, ...children)
    : make("div", properties, ...children);
}

function tiles(voters) {
  const tile = ({ voter, weight }) => {
    const face = picture(voter) ?? make("span", {}, items.name[voter]);
    const heaviness = hasVote && make("b", {}, share(weight));
    const vote = make("span", {}, voteOf(voter));
    return make("li", {}, link(voter, "tile", face, vote, heaviness));
  };
  return make("ul", { className: "neighbours" }, ...voters.map(tile));
}

/** A long name may break after each underscore. */
function heading(name) {
  const words = name.split(/(?<=_)/).flatMap((word) => [word, make("wbr")]);
  return make("th", { scope: "col", title: name }, ...words);
}

function table(item, voters) {
  const cell = (text) => make("td", { title: text }, text);
  const row = (own, name, label, weight) => {
    const values = why.columns.map(({ text }) => cell(text[own]));
    const first = make("th", { scope: "row" }, name);
    return make("tr", {}, first, cell(label), hasVote && cell(weight), ...values);
  };
  const columns = why.columns.map(({ name }) => heading(name));
  const head = [heading(""), heading(report.target), hasVote && heading("vote"), ...columns];
  const rows = voters.map(({ voter, weight }) =>
    row(voter, link(voter, "", items.name[voter]), voteOf(voter), share(weight)),
  );
  const top = make("thead", {}, make("tr", {}, ...head), row(item, "this row", labelOf(item), ""));
  const whole = make("table", {}, top, make("tbody", {}, ...rows));
  return make("div", { className: "voters" }, whole);
}

function caption(item, voters) {
  const weight = Math.min(why.units, sum(voters.map(({ weight }) => weight)));
  const sentences = [
    why.exact[item]
      ? "The stored items that weigh most in this answer."
      : "A near guess: the model lacks the map that gave this answer. A new fit would keep it.",
    `They hold ${share(weight)} of the vote.`,
    voters.some(({ voter }) => voter === item) && "The item itself is one of them.",
    why.ranked && why.columns.length > 0 && "The columns are those that matter most.",
  ];
  return make("small", {}, sentences.filter(Boolean).join(" "));
}

export function reasons(item) {
  const voters = why.voters[item]
    .map((voter, n) => ({ voter, weight: why.weights[item][n] }))
    .filter(({ voter }) => voter !== NONE);
  const shown = why.columns.length ? table(item, voters) : tiles(voters);
  const parts = hasVote
    ? [make("h3", {}, `Why ${predictionOf(item)}`), totals(item), shown, caption(item, voters)]
    : [make("h3", {}, "Its nearest stored items"), shown];
  return make("div", { id: "why" }, ...parts);
}
