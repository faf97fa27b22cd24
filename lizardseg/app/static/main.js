// Which view shows, by the address after #; keeping it current; and quitting.
// A view has load(parts), which resolves to { view, version }; draw(view, parts); and perhaps open(parts).
import "./keys.js";
import { onClassButton } from "./classes.js";
import { $, all } from "./dom.js";
import { ask, say, showNotice } from "./frame.js";
import { events, get, isSaving, isStale, nowShowing, request, status } from "./server.js";
import { viewer } from "./viewer/viewer.js";
import { answersView } from "./views/answers.js";
import { markView } from "./views/mark.js";
import { reportView } from "./views/report.js";
import { reviewView, searchedPlotView } from "./views/review.js";
import { suggestionsView } from "./views/suggestions.js";
import { animalsMarked } from "./views/tally.js";
import { isWorking, trainingView } from "./views/training.js";

const POLL_MS = 1000;
const VIEWS = { mark: markView, answers: answersView, review: reviewView, plot: searchedPlotView, report: reportView };
const PROJECT_VIEWS = { suggestions: suggestionsView, train: trainingView };

let loads = 0; // Only the latest is drawn.
let isLoading = false;
let isClosed = false;

function route() {
  const [name, ...parts] = location.hash.slice(1).split("/");
  const views = new Map(Object.entries({ ...VIEWS, ...(status.project && PROJECT_VIEWS) }));
  return { name, view: views.get(name), parts };
}

function firstStep() {
  if (isWorking()) return "train";
  if (status.counted || !status.project) return "review";
  return status.project.starter && !animalsMarked() ? "suggestions" : "mark";
}

function open() {
  const { name, view, parts } = route();
  if (!view) return location.replace(`#${firstStep()}`);
  for (const link of all("header a")) link.ariaCurrent = link.hash === `#${name}`;
  for (const link of all("aside .column a"))
    link.ariaCurrent = link.hash === `#${[name, parts[0]].filter((part) => part && part !== "all").join("/")}`;
  say("");
  viewer.layer = {};
  view.open?.(parts);
  load();
}

async function load() {
  const { view, parts } = route();
  if (!view || isClosed) return;
  const own = ++loads;
  isLoading = true;
  document.body.ariaBusy = true;
  try {
    const loaded = await view.load(parts);
    if (own !== loads || isSaving()) return;
    onClassButton(undefined);
    view.draw(loaded.view, parts);
    nowShowing(loaded.version);
  } catch (error) {
    if (own !== loads) return;
    showNotice(error.screen ?? "none", error.message, ["Try again", load]);
    nowShowing(status.version);
  } finally {
    if (own === loads) isLoading = false;
    if (own === loads && !isSaving()) document.body.ariaBusy = false;
  }
  events.dispatchEvent(new Event("status"));
}

// Another tab, or a job that has ended, may have changed what this one shows.
async function poll() {
  if (isClosed || isSaving()) return;
  try {
    await get("status");
  } catch (error) {
    return $("message").hidden && say(error.message);
  }
  if (isStale() && !isSaving() && !isLoading) load();
}

async function quit() {
  const paused = isWorking() ? " The job that is running is paused." : "";
  if (!(await ask(`Quit lizardseg? Your work is saved, and the same command brings you back.${paused}`, "Quit")))
    return;
  say("Finishing…", { lasting: true });
  let report = status.counted ? `\nThe report is ${status.report.path}` : "";
  try {
    await request("quit", {});
  } catch (error) {
    say("");
    if (!(await ask(`The report could not be brought up to date. ${error.message}`, "Quit anyway"))) return;
    await request("quit", { anyway: true }).catch(console.warn);
    report = "\nThe report lacks your latest answers: run “lizardseg report” on the folder.";
  }
  [isClosed, loads] = [true, loads + 1];
  say("");
  document.body.classList.add("closed");
  showNotice("none", `Your work is saved. You can close this tab.${report}`);
}

await get("status");
$("name").textContent = status.name;
document.title = `${status.name} · lizardseg`;
document.body.className = status.project ? "" : "reviewing-only";
showNotice("none", "Opening…");
$("quit").onclick = quit;
events.addEventListener("stale", load);
events.addEventListener("saving", () => (document.body.ariaBusy = true));
addEventListener("hashchange", open);
addEventListener("focus", poll);
addEventListener("beforeunload", (event) => isSaving() && event.preventDefault());
setInterval(poll, POLL_MS);
open();
