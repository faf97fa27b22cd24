// How many animals are marked, and whether that is enough to learn from.
import { $, metres, plural } from "../dom.js";
import { events, status } from "../server.js";

export const LEAST_ANIMALS = 3;
export const GOOD_ANIMALS = 20;

export const animalsMarked = () => status.project.animals;
export const canLearn = () => animalsMarked() >= LEAST_ANIMALS && Boolean(status.project.length);

// What is still needed, as a notice's words and its way on.
export function whatIsMissing() {
  if (animalsMarked() < LEAST_ANIMALS) {
    const way = status.project.starter
      ? ["Find some among the suggestions", "#suggestions"]
      : ["Mark animals", "#mark"];
    return [`First mark at least ${LEAST_ANIMALS} animals, so that there is something to learn from.`, way];
  }
  return [
    "First drag from snout to tail on one animal, so that their size is known.",
    ["Measure an animal", "#mark/measure"],
  ];
}

events.addEventListener("status", () => {
  if (!status.project) return;
  const { length } = status.project;
  $("marked").textContent = `${plural(animalsMarked(), "animal")} marked`;
  $("length").textContent = !length
    ? "Size not yet measured"
    : `About ${length.gsd ? metres(length.px * length.gsd) : `${Math.round(length.px)} px`} long`;
  $("to-suggestions").classList.toggle("primary", canLearn() && animalsMarked() >= GOOD_ANIMALS);
});
