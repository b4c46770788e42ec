// Loading a file of labels. If it would undo work, add a class or drop a label, the reader is asked.

import { parseCsv } from "jtemb/csv.js";
import { button, byId, counted, make, some } from "jtemb/dom.js";
import { isNumber, knownClasses, spelled } from "jtemb/labels.js";
import { decide } from "jtemb/log.js";
import { everything, folded, isDecided, items, labelOf, report } from "jtemb/state.js";

const MOST_NAMED = 3;
const dialog = byId("asking");

class Refusal extends Error {}

/** For each of the page's items that the file names: its `label`, and whether it `wasDecided`. */
function read(text) {
  if (text.includes("\ufffd")) throw new Refusal("That file is not UTF-8. Save it as CSV UTF-8.");
  const [head = [], ...rows] = parseCsv(text);
  const [key, labels, decisions] = [report.key, "label", "decision"].map((x) => head.indexOf(x));
  if (key < 0 || labels < 0) {
    throw new Refusal(`That file needs the columns ${report.key} and label.`);
  }
  const [places, found] = [new Map(everything.map((i) => [items.key[i], i])), new Map()];
  for (const row of rows.filter((row) => places.has(row[key]))) {
    const [item, written] = [places.get(row[key]), (row[labels] ?? "").trim()];
    if (items.value && written !== "" && !isNumber(written)) {
      throw new Refusal(`“${written}” is no number, so nothing was loaded.`);
    }
    const label = spelled(item, written);
    if (found.has(item) && found.get(item).label !== label) {
      throw new Refusal(`That file gives ${items.name[item]} two labels, so nothing was loaded.`);
    }
    found.set(item, { item, label, wasDecided: ["kept", "corrected"].includes(row[decisions]) });
  }
  if (!found.size) throw new Refusal("That file names none of these items.");
  return { entries: [...found.values()], nRows: rows.length };
}

const isChange = ({ item, label }) => label !== labelOf(item);

function examples(names) {
  const more = names.length > MOST_NAMED ? `, and ${counted(names.length - MOST_NAMED)} more` : "";
  return names.slice(0, MOST_NAMED).join(", ") + more;
}

function describeClass(name, known) {
  const like = known.find((other) => folded(other) === folded(name));
  return like === undefined ? `“${name}”` : `“${name}” (beside “${like}”)`;
}

/** The changes that may not be meant, in kinds, each with a line that tells of them. */
function risksOf(changes) {
  const known = knownClasses();
  const overruling = changes.filter(({ item }) => isDecided(item));
  const blank = changes.filter(({ label }) => label === "");
  const novel = changes.filter(({ label }) => !items.value && label && !known.includes(label));
  const namesOf = (entries) => examples(entries.map(({ item }) => items.name[item]));
  const added = [...new Set(novel.map(({ label }) => label))].map((x) => describeClass(x, known));
  return [
    [
      overruling,
      `overrules ${counted(overruling.length)} of your decisions: ${namesOf(overruling)}`,
    ],
    [novel, `adds ${some(added.length, "class", "classes")}: ${examples(added)}`],
    [blank, `leaves ${some(blank.length, "item")} with no label: ${namesOf(blank)}`],
  ].filter(([entries]) => entries.length);
}

function ask(question, lines, choices) {
  const choice = ([title, action]) => {
    const onclick = () => {
      dialog.close();
      action();
    };
    return button(title, onclick, { autofocus: title === "Cancel" }, title);
  };
  dialog.replaceChildren(
    make("h2", { id: "asked" }, question),
    make("ul", {}, ...lines.map((line) => make("li", {}, `It ${line}.`))),
    make("div", { className: "tools" }, ...choices.map(choice)),
  );
  dialog.showModal();
}

function load(name, text) {
  const { entries, nRows } = read(text);
  const news = entries.filter((x) => isChange(x) || (x.wasDecided && !isDecided(x.item)));
  const matched = `${counted(entries.length)} of its ${some(nRows, "row")} are on this page`;
  if (!news.length) throw new Refusal(`${name} changes nothing: ${matched}.`);
  const take = (chosen) => {
    const changed = some(chosen.filter(isChange).length, "label");
    const decisions = chosen.map(({ item, label }) => [item, label]);
    decide(decisions, `Loaded ${name}, which changed ${changed}; ${matched}`);
  };
  const changes = news.filter(isChange);
  const risks = risksOf(changes);
  if (!risks.length) {
    take(news);
    return;
  }
  const risky = new Set(risks.flatMap(([own]) => own));
  const rest = news.filter((entry) => !risky.has(entry));
  ask(
    `${name} would change ${some(changes.length, "label")}`,
    risks.map(([, line]) => line),
    [
      ["Load all of it", () => take(news)],
      ...(rest.length ? [["Load it without these", () => take(rest)]] : []),
      ["Cancel", () => {}],
    ],
  );
}

byId("load-labels").onclick = () => byId("labels-file").click();
byId("labels-file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  try {
    load(file.name, await file.text());
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    byId("notice").value = error.message;
  } finally {
    target.value = "";
  }
};
