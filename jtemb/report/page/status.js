// The line under the filters: what happened last, and what can be done with the log.

import { byId, counted, refill } from "jtemb/dom.js";
import { discard, latest, log } from "jtemb/log.js";
import { countDone, goOnButton, pauseReview, progress, takeBack } from "jtemb/review.js";
import { hasDecisions, isAtRisk } from "jtemb/saving.js";
import { corrections, kept, opened } from "jtemb/state.js";

byId("undo").onclick = takeBack;
byId("discard").onclick = () => {
  pauseReview();
  discard();
};

/** While an item is open, its panel says this. */
const reviewSoFar = () => goOnButton() ?? `The review is done: ${progress()}.`;

export function drawStatus() {
  const counts = `${counted(corrections.size)} corrected, ${counted(kept.size)} kept`;
  Object.assign(byId("status"), {
    value: latest.text || "No label has been changed.",
    title: latest.text,
  });
  byId("last").classList.toggle("idle", !latest.text);
  byId("undo").hidden = !log.steps.length;
  byId("save-labels").hidden = byId("discard").hidden = !hasDecisions();
  byId("save-labels").textContent = `Save labels (${counts})`;
  byId("notice").value = isAtRisk() ? "This browser keeps nothing here: save the labels." : "";
  refill(byId("resume"), opened.item === null && countDone() > 0 ? [reviewSoFar()] : []);
}
