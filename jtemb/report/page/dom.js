// Users' text only ever becomes text nodes, through `make`.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** `key` names the button across redraws, so that it keeps the keyboard's focus. */
export function button(key, onclick, properties, ...children) {
  const element = make("button", { type: "button", onclick, ...properties }, ...children);
  element.dataset.key = key;
  return element;
}

export function refill(container, children) {
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.key;
  container.replaceChildren(...children);
  if (focused) {
    const again = [...container.querySelectorAll("[data-key]")];
    again.find((element) => element.dataset.key === focused)?.focus({ preventScroll: true });
  }
}

export const counted = (number) => number.toLocaleString("en");
export const some = (number, one, many = `${one}s`) =>
  `${counted(number)} ${number === 1 ? one : many}`;
export const short = (number) => String(Number(number.toPrecision(3)));
export const percent = (share) => `${Math.round(100 * share)}%`;
