// The review: going through a list of items, one decision each. Only here do keys change labels.

import { button, counted } from "jtemb/dom.js";
import { decide, log, setQueue, standing, undo } from "jtemb/log.js";
import { isDecided, open, opened } from "jtemb/state.js";

function pending() {
  const done = new Map(standing(log.since));
  return log.queue.filter((item) => !done.has(item));
}

export const countDone = () => log.queue.length - pending().length;
export const progress = () => `${counted(countDone())} of ${counted(log.queue.length)}`;

/** Open the first item that waits for a decision. With none, the review is over. */
function goOn() {
  const [next = null] = pending();
  open(next, next !== null);
}

/** The way back into a review that was left, or null if there is none. */
export function goOnButton() {
  if (opened.inReview || !pending().length) return null;
  return button("go on", goOn, { className: "go-on" }, `Go on with the review: ${progress()} done`);
}

export function pauseReview() {
  if (opened.inReview) open(opened.item);
}

/** Items that have a decision are passed over, unless all have one. */
export function startReview(listed) {
  const [undecided, left] = [listed.filter((item) => !isDecided(item)), pending()];
  // Decided items leave the list of suspects, and what remains of it is still the same review.
  const isTheSame = countDone() > 0 && left.length > 0 && String(undecided) === String(left);
  if (!isTheSame) setQueue(listed, undecided.length ? 0 : log.steps.length);
  goOn();
}

/** Decide on the open item, and in a review go to the next. */
export function answer(label) {
  decide([[opened.item, label]]);
  if (opened.inReview) goOn();
}

/** Undo a step, and show its item. A review that the step ended begins again there. */
export function takeBack() {
  if (!log.steps.length) return;
  const wasReviewing = opened.inReview || !pending().length;
  const { decisions } = undo();
  if (decisions.length !== 1) return;
  const [[item]] = decisions;
  open(item, wasReviewing && log.queue.includes(item));
}
