// Keeping the log in the browser for the next visit, and hearing of another tab's.

import { emit, report } from "jtemb/state.js";

/** Whether the browser holds the log, so that closing the page loses nothing. */
export const storage = { works: false };
// A notebook's frame may store nothing, so the notebook does that for it, and then says so.
const isFramed = parent !== window && origin === "null";

export function store(text) {
  try {
    isFramed ? parent.postMessage(text, "*") : localStorage.setItem(report.identity, text);
    storage.works = !isFramed;
  } catch {
    storage.works = false;
  }
}

/** Calls `restore` with what is stored, and again whenever another tab changes that. */
export function watchStorage(restore) {
  if (isFramed) {
    addEventListener("message", ({ source, data }) => {
      if (source !== parent || data?.identity !== report.identity) return;
      storage.works = true;
      if ("kept" in data) restore(data.kept);
      emit("store");
    });
    return;
  }
  addEventListener("storage", ({ key, newValue }) => key === report.identity && restore(newValue));
  try {
    restore(localStorage.getItem(report.identity));
    storage.works = true;
  } catch {
    storage.works = false;
  }
}
