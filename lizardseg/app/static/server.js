// Talking to the server. Each change names the version that was on screen, so a stale tab can change nothing.
import { say } from "./frame.js";

const SLOW_SAVE_MS = 500;
const UNREACHABLE = "lizardseg is no longer running. Start it again with the same command to carry on.";

// Tells of "status" (it has arrived), "saving" (begun or ended) and "stale" (the screen needs loading again).
export const events = new EventTarget();
export let status;
const tell = (name) => events.dispatchEvent(new Event(name));

let versionShown = -1;
let queue = Promise.resolve();
let waiting = 0;
let failures = 0;

export const isSaving = () => waiting > 0;
export const isStale = () => status.version > versionShown;
export const windowQuery = (corners) => corners.map((corner) => `window=${Math.round(corner)}`).join("&");

export async function request(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// Resolves to { view, version }.
export async function get(path) {
  const answer = await (await request(path)).json();
  if (!status || answer.status.version >= status.version) status = answer.status;
  tell("status");
  return { view: answer.view, version: answer.status.version };
}

export function nowShowing(version) {
  versionShown = Math.max(versionShown, version);
}

// Changes go one by one, and those behind one that failed are dropped. Resolves to the server's answer once it is on disk.
export function change(name, parameters = {}) {
  const failuresBefore = failures;
  waiting += 1;
  tell("saving");
  queue = queue.then(async () => {
    const answer = failures === failuresBefore ? await send(name, parameters) : undefined;
    waiting -= 1;
    if (!waiting) tell("stale");
    return answer;
  });
  return queue;
}

async function send(name, parameters) {
  const slow = setTimeout(() => say("Saving…", { lasting: true }), SLOW_SAVE_MS);
  try {
    const answer = await (await request(`do/${name}/${versionShown}`, parameters)).json();
    nowShowing(answer.version);
    say("");
    return answer;
  } catch (error) {
    failures += 1;
    say(`Not saved. ${error.message}`, { lasting: true });
  } finally {
    clearTimeout(slow);
  }
}
