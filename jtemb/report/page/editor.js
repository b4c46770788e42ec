// A field for a label. Only Enter or its button sets one, and a new class is asked about first.

import { button, make } from "jtemb/dom.js";
import { isNumber, knownClasses } from "jtemb/labels.js";
import { folded, items } from "jtemb/state.js";

/** `set(label)` is called with the answer. */
export function editor(id, title, start, set) {
  const field = make("input", { id, defaultValue: start, autocomplete: "off" });
  const [list, question] = [make("datalist", { id: `${id}s` }), make("div", { role: "alert" })];
  question.className = "tools question";
  field.setAttribute("list", list.id);
  field.dataset.key = id;

  function settle(label) {
    question.replaceChildren();
    field.value = start;
    if (label !== null) set(label);
  }

  function enter() {
    const [label, known] = [field.value.trim(), knownClasses()];
    if (label === "" || (items.value ? isNumber(label) : known.includes(label))) {
      settle(label);
      return;
    }
    const near = (test) => known.find((name) => test(folded(name), folded(label)));
    const like = near((a, b) => a === b) ?? near((a, b) => a.startsWith(b));
    const answers = [
      like !== undefined && button("like", () => settle(like), {}, `Use “${like}”`),
      !items.value && button("new", () => settle(label), {}, "Add it as a new class"),
      button("cancel", () => settle(null), {}, "Cancel"),
    ].filter(Boolean);
    question.replaceChildren(`“${label}” is no ${items.value ? "number" : "class"}.`, ...answers);
    answers[0].focus();
  }

  field.onfocus = () =>
    list.replaceChildren(...knownClasses().map((value) => make("option", { value })));
  const setter = button(`set ${id}`, enter, {}, "Set");
  const whole = make(
    "div",
    { className: "tools" },
    make("label", {}, title, field),
    setter,
    list,
    question,
  );
  whole.onkeydown = (event) => {
    if (event.key === "Enter" && event.target === field && !event.isComposing) {
      // The key would otherwise press the answer that has just been given the focus.
      event.preventDefault();
      enter();
    } else if (event.key === "Escape" && field.value !== start) {
      event.stopPropagation();
      settle(null);
      field.focus();
    }
  };
  return whole;
}
