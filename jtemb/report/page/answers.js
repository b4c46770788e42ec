// The open item's answers, as buttons and, in a review, as keys.

import { button, byId, make, refill } from "jtemb/dom.js";
import { classKeys, givenLabel } from "jtemb/labels.js";
import { answer } from "jtemb/review.js";
import { items, labelOf, on, opened, predictionOf } from "jtemb/state.js";

// No one judges an item this soon after it appears, so such a click was meant for something else.
const UNSEEN_MS = 400;
let shownAt = 0;
on("open", () => {
  shownAt = performance.now();
});

/** For each key: its button's `title`, and the `label` that it gives, or null if it is idle. */
function answers(item) {
  const said = items.value ? "" : predictionOf(item);
  return new Map([
    ...classKeys().map(([key, name]) => [key, { title: name, label: name }]),
    ["y", { title: said ? `It is ${said}` : "No suggestion", label: said || null }],
    ["n", { title: "Keep it", label: labelOf(item) }],
  ]);
}

function answerButton([key, { title, label }]) {
  const onclick = ({ detail, timeStamp }) => {
    const byPointer = detail > 0;
    if (!byPointer || timeStamp - shownAt > UNSEEN_MS) answer(label);
  };
  const properties = { title, disabled: label === null };
  const hint = opened.inReview && make("kbd", {}, key);
  return button(`key ${key}`, onclick, properties, hint, title);
}

/** A review has the same buttons in the same places for every item. Elsewhere a dispute has two. */
export function drawAnswers() {
  const { item, inReview } = opened;
  const buttons = [...answers(item)].map(answerButton);
  const isDisputed = !items.value && ![givenLabel(item), ""].includes(predictionOf(item));
  refill(byId("class-keys"), inReview ? buttons.slice(0, -2) : []);
  refill(byId("verdict"), inReview || isDisputed ? buttons.slice(-2) : []);
}

/** What this key does to the open item, or undefined. */
export function answerKey(key) {
  const label = opened.inReview ? answers(opened.item).get(key.toLowerCase())?.label : null;
  return typeof label === "string" ? () => answer(label) : undefined;
}
