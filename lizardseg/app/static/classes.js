// The list of classes: choosing one, and naming them.
import { $, element } from "./dom.js";
import { ask } from "./frame.js";
import { change, events, status } from "./server.js";

let chosen = 0;
let drawn;
let onChoice;

export const chosenClass = () => status.classes[chosen] ?? status.classes[0];
export const hasSeveralClasses = () => status.classes.length > 1;

// While there is a `handler`, a class's button calls it and chooses nothing.
export function onClassButton(handler) {
  onChoice = handler;
  if (status) draw();
}

function draw() {
  const isNaming = status.project && ["mark", "suggestions"].includes(document.body.dataset.screen);
  $("class-choice").hidden = !hasSeveralClasses() && !isNaming;
  $("class-hint").hidden = !hasSeveralClasses();
  if (drawn !== JSON.stringify(status.classes)) $("classes").replaceChildren(...status.classes.map(button));
  drawn = JSON.stringify(status.classes);
  [...$("classes").children].forEach((one, at) => (one.ariaPressed = !onChoice && at === chosen));
}

function button(label, at) {
  const key = hasSeveralClasses() && at < 9 ? [element("kbd", {}, at + 1)] : [];
  const made = element("button", {}, element("span", {}, label), ...key);
  made.dataset.key = at + 1;
  made.onclick = (event) => {
    if (!onChoice) chosen = at;
    else if (event.detail < 2) onChoice(label); // A second click would answer the next candidate, unseen.
    draw();
  };
  return made;
}

$("rename-class").onclick = async () => {
  const name = await ask(`A new name for “${chosenClass()}”:`, "Rename", chosenClass());
  if (name) change("name_class", { name, instead_of: chosenClass() });
};
$("add-class").onclick = async () => {
  const name = await ask("The name of the new class:", "Add", "");
  if (name && (await change("name_class", { name }))) chosen = status.classes.length;
};
events.addEventListener("status", draw);
