// Making elements and words. Names from the survey are only ever set as text.
export const $ = (id) => document.getElementById(id);
export const all = (selector) => [...document.querySelectorAll(selector)];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function metres(value) {
  const [unit, size] = [
    ["km", 1000],
    ["m", 1],
    ["cm", 0.01],
  ].find(([, size]) => value >= size * 0.999) ?? ["mm", 0.001];
  return `${Number((value / size).toPrecision(2))} ${unit}`;
}
