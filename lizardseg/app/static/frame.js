// What all screens share: which one shows, its instruction, notices, passing messages and questions.
import { $, all } from "./dom.js";

const MESSAGE_MS = 4000;
let messageTimer;

export function showScreen(name, instruction = "") {
  document.body.dataset.screen = name;
  for (const part of all("[data-for]")) part.classList.toggle("elsewhere", !part.dataset.for.split(" ").includes(name));
  $("instruction").textContent = instruction;
  $("notice").hidden = true;
}

// Words in the place of a screen's contents, with perhaps a way on: [words, address or function].
export function showNotice(screen, text, [words, target] = []) {
  showScreen(screen);
  const [paragraph, link] = $("notice").children;
  const isAction = typeof target === "function";
  paragraph.textContent = text;
  Object.assign(link, {
    hidden: !words,
    textContent: words,
    href: isAction ? location.hash : target,
    onclick: isAction ? target : null,
  });
  $("notice").hidden = false;
}

export function say(text, { lasting = false } = {}) {
  clearTimeout(messageTimer);
  Object.assign($("message"), { textContent: text, hidden: !text });
  if (text && !lasting) messageTimer = setTimeout(() => say(""), MESSAGE_MS);
}

// Resolves to false if the person cancels; otherwise to true, or to what they typed over `text`.
export function ask(question, yes, text) {
  const dialog = $("dialog");
  const [paragraph, input, buttons] = dialog.children;
  paragraph.textContent = question;
  Object.assign(input, { hidden: text === undefined, value: text ?? "" });
  buttons.firstChild.textContent = yes;
  for (const button of buttons.children) button.onclick = () => dialog.close(button.value);
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    dialog.close("yes");
  };
  dialog.returnValue = "";
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes" && (input.hidden || input.value.trim()));
  });
}
