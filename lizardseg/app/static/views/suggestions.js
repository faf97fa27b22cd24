// A dozen suggested places, answered at once: from all over the survey, or at #suggestions/here those that were in view.
import { chosenClass, hasSeveralClasses } from "../classes.js";
import { closeUp, isReady } from "../crops.js";
import { $, element, plural } from "../dom.js";
import { showNotice, showScreen } from "../frame.js";
import { act } from "../history.js";
import { change, events, get, isSaving, status } from "../server.js";
import { GOOD_ANIMALS, animalsMarked, canLearn, whatIsMissing } from "./tally.js";

const DOZEN = 12;
const ENOUGH_GRIDS = 3;

let cards = []; // { place, verdict, label, root, picture }
let inView = { places: [] }; // With the version that they were suggested at.
let gridsAnswered = 0;

export function answerInGrid(places) {
  inView = { places: places.slice(0, DOZEN), version: status.version };
  location.hash = "suggestions/here";
}

export const suggestionsView = {
  open() {
    cards = [];
  },

  async load([here]) {
    const present = await get("status");
    if (here) return { view: inView.version === present.version ? inView.places : [], version: present.version };
    const { starter, length, gsd } = status.project;
    $("give-length").hidden = starter !== "animal" || !gsd || Boolean(length && animalsMarked());
    if (!starter && !canLearn()) return { view: null, version: present.version };
    if (!cards.length) showNotice("suggestions", "Searching the survey…\nThe first time takes longest.");
    return get("suggestions").catch((error) => Promise.reject(Object.assign(error, { screen: "suggestions" })));
  },

  draw(places, [here]) {
    if (here && !places.length) return location.replace("#mark");
    if (!places) return showNotice("none", ...whatIsMissing());
    if (!places.length)
      return showNotice(
        "suggestions",
        "Nothing more was found.",
        canLearn() ? ["Train and count", "#train"] : ["Look by eye", "#mark"],
      );
    const same = (a, b) => a.image.id === b.image.id && a.x === b.x && a.y === b.y;
    cards = places.map((place) => cards.find((card) => same(card.place, place)) ?? newCard(place));
    const isEnough = !here && gridsAnswered >= ENOUGH_GRIDS && animalsMarked() >= GOOD_ANIMALS;
    $("to-train").classList.toggle("primary", isEnough);
    const marked = places.some((place) => place.known.length) ? " (one with a blue dot is marked already)" : "";
    const task = `Click each picture that has an animal between the yellow corners${marked}`;
    showScreen(
      "suggestions",
      isEnough
        ? "You have answered enough to train and count. More answers still help where animals are rare."
        : `${task}, then save.`,
    );
    $("grid").replaceChildren(...cards.map((card) => card.root));
    drawCards();
  },
};

function newCard(place) {
  const card = {
    place,
    verdict: "rejected",
    label: place.label,
    picture: closeUp(place, { known: place.known, onReady: drawCards }),
  };
  const toggle = (verdict) => () => {
    const isSame = card.verdict === verdict && (verdict === "unsure" || card.label === chosenClass());
    Object.assign(card, { verdict: isSame ? "rejected" : verdict, label: chosenClass() });
    drawCards();
  };
  card.root = element(
    "div",
    {},
    element("button", { onclick: toggle("confirmed"), ariaLabel: "This is an animal" }, card.picture),
    element("span", { className: "said" }),
    element("button", { onclick: toggle("unsure"), className: "doubt", title: "Unsure" }, "?"),
  );
  return card;
}

function drawCards() {
  for (const { root, verdict, label } of cards) {
    root.className = `card ${verdict}`;
    root.firstChild.ariaPressed = verdict === "confirmed";
    root.querySelector(".said").textContent =
      { confirmed: `✓ ${hasSeveralClasses() ? label : "Animal"}`, unsure: "Unsure" }[verdict] ?? "";
  }
  const count = (verdict) => cards.filter((card) => card.verdict === verdict).length;
  $("save-grid").firstChild.textContent = `Save: ${plural(count("confirmed"), "animal")}, ${count("rejected")} not`;
  $("save-grid").disabled = isSaving() || !cards.length || !cards.every((card) => isReady(card.picture));
}

$("all-animals").onclick = () => {
  for (const card of cards) Object.assign(card, { verdict: "confirmed", label: chosenClass() });
  drawCards();
};
$("save-grid").onclick = async () => {
  const answers = cards.map(({ place: { image, x, y }, verdict, label }) => ({
    image: image.id,
    x,
    y,
    verdict,
    label,
  }));
  const answered = cards;
  cards = [];
  if (await act("answer_suggestions", { answers }, `answered ${plural(answers.length, "suggestion")}`))
    gridsAnswered += 1;
  else cards = answered;
};
$("give-length").onsubmit = (event) => {
  event.preventDefault();
  cards = [];
  change("give_length", { length_cm: $("length-cm").valueAsNumber });
};
events.addEventListener("saving", drawCards);
