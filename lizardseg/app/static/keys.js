// A key presses the visible button that has it as its data-key.
import { $, all } from "./dom.js";
import { viewer } from "./viewer/viewer.js";

const SAME_KEYS = { "=": "+", backspace: "z" };
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

// Where a layout has no Latin letter or digit on a key, its place on the keyboard counts.
function keyOf(event) {
  const typed = event.key.toLowerCase();
  const [, placed] = event.code.match(/^(?:Key|Digit)(.)$/) ?? [];
  return SAME_KEYS[typed] ?? (/^[a-z\d+-]$/.test(typed) || !placed ? typed : placed.toLowerCase());
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || $("dialog").open) return;
  let key = keyOf(event);
  if (event.ctrlKey || event.metaKey) key = { z: event.shiftKey ? "r" : "z", y: "r" }[key];
  if (event.altKey || (key === "enter" && event.target.matches("button, a"))) return;
  if (key in ARROWS && $("viewer").offsetParent) {
    event.preventDefault();
    viewer.step(...ARROWS[key]);
  }
  const button = all("[data-key]").find((one) => one.dataset.key === key && one.offsetParent);
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click(); // A held key must not decide things that nobody saw.
});

// A clicked button would keep the focus, and take the next Enter for itself.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, a, canvas")) return;
  event.preventDefault();
  document.activeElement.blur();
});
// The second click of a double click would answer the next thing, unseen.
function dropSecondClick(event) {
  if (event.detail > 1 && event.target.closest(".yes, .no, .primary, #unsure")) event.stopPropagation();
}
$("actions").addEventListener("click", dropSecondClick, { capture: true });
