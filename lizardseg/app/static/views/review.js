// The review: the estimate, and the candidate or plot that comes next. #review/candidates and #review/plots keep to one.
import { $, number, plural } from "../dom.js";
import { showNotice } from "../frame.js";
import { get, status } from "../server.js";
import { drawCandidate } from "./candidate.js";
import { drawPlot } from "./plot.js";

let plotInHand; // Advice may change with every ring, but a plot that was begun is finished.
let undoneTask;

// What a screen that needs a count loads or shows without one.
export async function ifCounted(path) {
  const present = await get("status");
  return status.counted ? get(path) : { view: null, version: present.version };
}
export const showUncounted = () =>
  showNotice("none", status.why_no_review, status.project ? ["Go to “Train and count”", "#train"] : []);

export const reviewView = {
  load: () => ifCounted("review"),

  draw(review, [only]) {
    if (!review) return showUncounted();
    drawEstimate(review);
    const task = only ?? chooseTask(review);
    const onUndo = () => (undoneTask = task);
    [plotInHand, undoneTask] = [task === "plots" ? review.plots[0]?.id : undefined, undefined];
    if (!review[task]?.length) showNothingLeft(review);
    else if (task === "plots") drawPlot(review.plots[0], { onUndo });
    else drawCandidate(review.candidates, onUndo);
  },
};

// A plot that was searched before, opened from the list of answers.
export const searchedPlotView = {
  async load([plot]) {
    const review = await ifCounted("review");
    if (review.view) drawEstimate(review.view);
    return review.view ? get(`plots/${Number(plot)}`) : review;
  },
  draw: (plot) => (plot ? drawPlot(plot, { onDone: () => (location.hash = "answers/plots") }) : showUncounted()),
};

function chooseTask(review) {
  const isInHand = plotInHand !== undefined && plotInHand === review.plots[0]?.id;
  return [undoneTask, isInHand && "plots", review.advice, "candidates", "plots"].find((task) => review[task]?.length);
}

function showNothingLeft({ candidates, plots }) {
  if (plots.length)
    showNotice("reviewed", "No candidates are left to check.", ["Search plots for missed animals", "#review/plots"]);
  else if (candidates.length)
    showNotice("reviewed", "Every plot has been searched.", ["Check the candidates", "#review/candidates"]);
  else showNotice("reviewed", "Everything has been reviewed.", ["See the report", "#report"]);
}

function drawEstimate({ estimate, detections, progress }) {
  const hasInterval = estimate && estimate.high !== null;
  $("figure-title").textContent = estimate ? "Visible animals, estimated" : "Detections, not yet reviewed";
  $("figure").textContent = number(estimate ? estimate.animals : detections);
  $("interval").textContent = hasInterval
    ? `95% interval: ${number(estimate.low)} to ${number(estimate.high)}`
    : estimate
      ? `At least ${number(estimate.low)}; no upper limit until a plot is searched`
      : "No interval yet";
  const doubtful = progress.candidates[1] - detections;
  const candidates =
    doubtful > 0
      ? ` The candidates are the ${plural(detections, "detection")} and ${number(doubtful)} doubtful places.`
      : "";
  $("effort").textContent = `You see a random sample, so stop when the interval is narrow enough.${candidates}`;
  for (const [task, done] of Object.entries(progress)) $(`${task}-done`).textContent = done.map(number).join(" of ");
}
