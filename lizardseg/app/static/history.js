// Undo and redo of this tab's own steps, each by itself.
import { $ } from "./dom.js";
import { say } from "./frame.js";
import { change, isSaving } from "./server.js";

const done = [];
const undone = [];

// A change that can be undone. `words` say what it was, and `reveal` brings its place back on screen.
export async function act(name, parameters, words, reveal = () => {}) {
  const answer = await change(name, parameters);
  if (answer?.undoable) {
    done.push({ step: answer.version, words, reveal });
    undone.length = 0;
    drawButtons();
  }
  return Boolean(answer);
}

async function reverse(from, to, verb) {
  if (isSaving() || !from.length) return;
  const entry = from.pop();
  entry.reveal();
  const answer = await change("undo", { step: entry.step });
  if (answer) {
    to.push({ ...entry, step: answer.version });
    say(`${verb}: ${entry.words}.`);
  }
  drawButtons();
}

function drawButtons() {
  for (const [button, steps] of [
    [$("undo"), done],
    [$("redo"), undone],
  ]) {
    button.disabled = !steps.length;
    button.title = steps.at(-1)?.words ?? "";
  }
}

$("undo").onclick = () => reverse(done, undone, "Undone");
$("redo").onclick = () => reverse(undone, done, "Redone");
drawButtons();
