// What follows from the log's decisions: each item's label, the classes, and their keys.

import {
  classes,
  corrections,
  everything,
  inOrder,
  items,
  kept,
  labelOf,
  NONE,
  report,
} from "jtemb/state.js";

const DIGITS = [..."1234567890"];
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const given = everything.map(labelOf);
const [wasWrong, wasSuspect] = [[...items.wrong], [...items.suspect]];
const givenCodes = [...classes.keys()];

export const givenLabel = (item) => given[item];
/** 1e999 has the form of a number, but no value. */
export const isNumber = (text) => NUMBER.test(text) && Number.isFinite(Number(text));

/** A value that the item has or had keeps its spelling, so that 5.0 for 5 is no correction. */
export function spelled(item, label) {
  if (!items.value || label === "") return label;
  const isEqual = (text) => text !== "" && Number(text) === Number(label);
  return [given[item], labelOf(item)].find(isEqual) ?? label;
}

function codeOf(label) {
  if (label === "") return NONE;
  if (items.value) return report.edges.filter((edge) => edge < Number(label)).length;
  return classes.includes(label) ? classes.indexOf(label) : classes.push(label) - 1;
}

/** Whether the prediction is a mistake under this label, and the error or the doubt, if known. */
function judge(item, label) {
  if (label === given[item]) return [wasWrong[item], wasSuspect[item]];
  if (label === "" || items.predicted[item] === NONE) return [false, null];
  if (items.value) {
    const error = Math.abs(items.estimate[item] - label);
    return [error > report.tolerance, error];
  }
  const wrong = items.label[item] !== items.predicted[item];
  return [wrong, wrong ? null : 1 - items.probability[item]];
}

function setLabel(item, label) {
  items.label[item] = codeOf(label);
  if (items.value) items.value[item] = label;
  const [wrong, suspect] = judge(item, label);
  [items.wrong[item], items.suspect[item]] = [Number(wrong), suspect];
}

/** Begin again from the given labels. So a class whose step was undone is gone. */
export function applyDecisions(decisions) {
  for (const item of corrections.keys()) setLabel(item, given[item]);
  corrections.clear();
  kept.clear();
  classes.length = givenCodes.length;
  for (const [item, label] of decisions) setLabel(item, label);
  for (const [item, label] of new Map(decisions)) {
    label === given[item] ? kept.add(item) : corrections.set(item, label);
  }
}

/** The page's own classes, and those of the reader's that some item still has. */
export function codesInUse() {
  const used = new Set([...corrections.keys()].map((item) => items.label[item]));
  return inOrder(classes.keys()).filter((code) => code < givenCodes.length || used.has(code));
}
export const knownClasses = () => (items.value ? [] : codesInUse().map((code) => classes[code]));

/** Pairs of a digit and its class. Added classes take what is left, so no other's key moves. */
export function classKeys() {
  if (items.value || givenCodes.length > DIGITS.length) return [];
  const names = inOrder(givenCodes).map((code) => classes[code]);
  const areDigits = names.every((name) => DIGITS.includes(name));
  const keys = new Map(names.map((name, n) => [areDigits ? name : DIGITS[n], name]));
  for (const name of classes.slice(givenCodes.length)) {
    const free = DIGITS.filter((digit) => !keys.has(digit));
    if (free.length) keys.set(free.includes(name) ? name : free[0], name);
  }
  const known = knownClasses();
  return [...keys].filter(([, name]) => known.includes(name));
}
