// The one button that trains and counts, its progress, and whether the model got better.
import { $, element, number, plural } from "../dom.js";
import { ask, showNotice, showScreen } from "../frame.js";
import { change, events, get, status } from "../server.js";
import { animalsMarked, canLearn, whatIsMissing } from "./tally.js";

const VERDICTS = {
  better: "The model got better",
  worse: "The model got worse",
  unclear: "No clear difference between the two models",
};

export const isWorking = () => ["training", "counting"].includes(status.project?.job?.stage);

export const trainingView = {
  load: () => get("training"),

  draw({ models, count, warnings, comparison }) {
    if (!canLearn() && !models.length && !isWorking()) return showNotice("none", ...whatIsMissing());
    showScreen("train");
    const { job } = status.project;
    const problem = { failed: `That did not work. ${job?.error}`, stopped: "You stopped the last job." }[job?.stage];
    Object.assign($("job-problem"), { hidden: !problem, textContent: problem });
    $("counted").hidden = !count;
    if (count) $("counted-title").textContent = `${plural(count.detections, "detection")}, by “${count.model}”`;
    $("count-warnings").replaceChildren(...warnings.map((warning) => element("li", { className: "warning" }, warning)));
    drawComparison(comparison);
    drawStart(models, count);
  },
};

function drawComparison(comparison) {
  $("comparison").hidden = !comparison;
  if (!comparison) return;
  const { plots, counts, verdict } = comparison;
  $("comparison-title").textContent = plots ? VERDICTS[verdict] : "Did the model get better?";
  $("comparison-basis").textContent = plots
    ? `In ${plural(plots, "searched plot")} that neither model learnt from. Each further plot that you search is added.`
    : "Search some plots in the review, and this will compare the two models there.";
  const row = ({ model, found, missed, false: wrong }, at) =>
    element(
      "tr",
      {},
      ...[`${at ? "Now" : "Before"}: ${model}`, ...[found, missed, wrong].map(number)].map((cell) =>
        element("td", {}, cell),
      ),
    );
  $("comparison-rows").replaceChildren(...counts.map(row));
  $("comparison-rows").parentElement.hidden = !plots;
}

function drawStart(models, count) {
  $("start").hidden = isWorking();
  $("start-title").textContent = count ? "Improve the model" : "Train a model, and count the whole survey";
  const learning = `It learns from your ${plural(animalsMarked(), "animal")} and from what you turned down.`;
  const afterwards = count
    ? " Your answers are kept, but the interval then needs new ones, so do this early in the review."
    : "";
  $("start-basis").textContent = canLearn() ? learning + afterwards : whatIsMissing()[0];
  Object.assign($("train"), {
    textContent: count ? "Train again with my answers" : "Train and count",
    className: count ? "" : "primary",
    disabled: !canLearn(),
  });
  $("minutes").defaultValue = status.project.minutes;
  const others = models.filter((model) => model.name !== count?.model);
  $("other-models").replaceChildren(
    ...others.map(({ id, name }) =>
      element(
        "button",
        { onclick: () => change("count_with", { model: id }) },
        `Count with “${name}”, without training`,
      ),
    ),
  );
}

function timeLeft(seconds) {
  if (seconds === null) return "The time left is not known yet.";
  if (seconds < 5) return "Nearly done.";
  return `About ${seconds < 55 ? `${Math.ceil(seconds / 5) * 5} seconds` : plural(Math.round(seconds / 60), "minute")} left.`;
}

events.addEventListener("status", () => {
  const { stage, share, left_s: left } = status.project?.job ?? {};
  $("job").hidden = !isWorking();
  $("job-badge").textContent = isWorking()
    ? `${stage}${left === null ? "…" : ` ${Math.round(100 * share)}%`}`
    : stage === "failed"
      ? "failed"
      : "";
  if (!isWorking()) return;
  $("job-title").textContent =
    stage === "training" ? "Training a model, before the count" : "Counting the whole survey";
  if (left === null) $("job-progress").removeAttribute("value");
  else $("job-progress").value = share;
  $("job-time").textContent = timeLeft(left);
});

$("train").onclick = () =>
  $("minutes").reportValidity() && change("train_and_count", { minutes: $("minutes").valueAsNumber || null });
$("stop-job").onclick = async () =>
  (await ask("Stop? Your marks are kept, but an unfinished training is lost.", "Stop")) && change("stop_job");
