// Every answer so far, newest first, each to be changed by itself. Its addresses: #answers/KIND/PAGE.
import { hasSeveralClasses } from "../classes.js";
import { closeUp, crop } from "../crops.js";
import { $, element, number, plural } from "../dom.js";
import { showNotice, showScreen } from "../frame.js";
import { act } from "../history.js";
import { get, status } from "../server.js";

const VERDICTS = { confirmed: ["Animal", "Yes"], rejected: ["Not an animal", "No"], unsure: ["Unsure", "?"] };
let kept = []; // A card stays on its page when its answer changes.

export const answersView = {
  open() {
    kept = [];
  },

  load([kind = "all", page = 0]) {
    const query = new URLSearchParams([
      ["page", page],
      ["kind", kind === "all" ? "" : kind],
      ...kept.map((id) => ["kept", id]),
    ]);
    return get(`answers?${query}`);
  },

  draw({ items, pages, counts }, [kind = "all", at = 0]) {
    const page = Number(at);
    counts.all = counts.confirmed + counts.rejected + counts.unsure;
    for (const [name, count] of Object.entries(counts)) $(`${name}-answers`).textContent = number(count);
    if (!items.length) return showNotice("answers", "There are no such answers yet.");
    if (kind !== "plots") kept = [...new Set([...kept, ...items.map((item) => item.id)])];
    showScreen(
      "answers",
      kind === "plots"
        ? "Click a plot to look at it again, and to change its rings."
        : "Change any answer under its picture. Click a picture to see the place.",
    );
    $("answers").replaceChildren(...items.map(kind === "plots" ? plotCard : answerCard));
    $("page-number").textContent = `Page ${page + 1} of ${Math.max(pages, page + 1)}`;
    for (const [button, to] of [
      [$("newer"), page - 1],
      [$("older"), page + 1],
    ]) {
      Object.assign(button, {
        disabled: to < 0 || to >= pages,
        onclick: () => (location.hash = `answers/${kind}/${to}`),
      });
    }
  },
};

function answerCard(answer) {
  const { id, image, x, y, verdict, label, origin } = answer;
  const changeTo = (change) => act("change_answer", { id, verdict, ...change }, "changed an answer");
  const button = (to, words) =>
    element(
      "button",
      { ariaPressed: to === verdict, onclick: (event) => event.detail < 2 && changeTo({ verdict: to }) },
      words,
    );
  // What the person pointed out can only be taken away.
  const buttons = ["mark", "click"].includes(origin)
    ? [button("rejected", "Remove")]
    : Object.entries(VERDICTS).map(([to, [, words]]) => button(to, words));
  const options = [...new Set([...status.classes, label])].map((name) =>
    element("option", { selected: name === label, value: name }, name),
  );
  const classes = element(
    "select",
    { ariaLabel: "Class", onchange: (event) => changeTo({ label: event.target.value }) },
    ...options,
  );
  const card = element(
    "div",
    { className: `card ${verdict}` },
    element(
      "a",
      { href: `#mark/${image.id}/${x}/${y}`, title: `${image.name} at ${Math.round(x)}, ${Math.round(y)}` },
      closeUp(answer),
    ),
    element("span", { className: "said" }, VERDICTS[verdict][0]),
    element("p", { className: "row" }, ...buttons),
    ...(hasSeveralClasses() && verdict === "confirmed" ? [element("p", { className: "row" }, classes)] : []),
  );
  card.dataset.id = id;
  return card;
}

function plotCard({ id, image, window: corners, animals }) {
  const link = element(
    "a",
    { href: `#plot/${id}`, title: `${image.name} at ${corners[0]}, ${corners[1]}` },
    crop(image, corners, { known: animals }),
  );
  return element(
    "div",
    { className: "card confirmed" },
    link,
    element("span", { className: "said" }, plural(animals.length, "animal")),
  );
}
