// Which action a key means, and the slips of the hand that mean none.

import { answerKey } from "jtemb/answers.js";
import { byId } from "jtemb/dom.js";
import { MOVES, pressOnMap, ZOOMS } from "jtemb/gestures.js";
import { takeBack } from "jtemb/review.js";
import { open, opened, showAll } from "jtemb/state.js";

const isField = (element) => element.matches("input:not([type=checkbox]), select");
const isAsking = () => byId("asking").open;

/** Ctrl-Z belongs to a field only while there is typing in it to take back. */
function isUndo({ key, ctrlKey, metaKey, shiftKey, target }) {
  const isTyping =
    target.matches("#search") || (target.list && target.value !== target.defaultValue);
  return key.toLowerCase() === "z" && (ctrlKey || metaKey) && !shiftKey && !isTyping;
}

/** What changes a label, which a held key must do only once. */
function decisionOf(event) {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (isUndo(event)) return takeBack;
  const isForMap = target === byId("map") && ZOOMS.has(key);
  return ctrlKey || metaKey || altKey || isField(target) || isForMap ? undefined : answerKey(key);
}

/** The arrows move the map, unless they are needed to scroll. */
function mapActionOf({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || isField(target)) return undefined;
  if (key === "Enter" && target === byId("map")) return pressOnMap;
  return ZOOMS.get(key) ?? (target.closest("#map-panel") ? MOVES.get(key) : undefined);
}

function onKey(event) {
  if (event.repeat && event.key === "Enter") {
    // A held Enter would press whichever button gets the focus next.
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  if (isAsking()) return;
  const decision = decisionOf(event);
  const action = decision ?? mapActionOf(event);
  if (!action) return;
  event.preventDefault();
  if (!(decision && event.repeat)) action();
}
addEventListener("keydown", onKey, { capture: true });

// A field that is being typed in takes Escape first.
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || isAsking()) return;
  opened.item === null ? showAll() : open(null);
});

/** The second half of a double click lands on whatever the first half has put there. */
function dropSecondClick(event) {
  if (event.detail > 1 && event.target.closest(":is(#side, #log, #asking) button")) {
    event.stopPropagation();
  }
}
addEventListener("click", dropSecondClick, { capture: true });
