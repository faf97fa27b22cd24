// One plot: every animal in it gets one ring. Where animals would be too small to see, it is shown part by part.
import { chosenClass, hasSeveralClasses, onClassButton } from "../classes.js";
import { $, plural } from "../dom.js";
import { showScreen } from "../frame.js";
import { act } from "../history.js";
import { events, isSaving } from "../server.js";
import * as markers from "../viewer/markers.js";
import { viewer } from "../viewer/viewer.js";

const VISIBLE_PX = 40; // An animal's least length on screen, unless the image itself gives it fewer pixels.
const LEAST_LOOK_MS = 300;
const MOST_PARTS = 6; // along a side

let shown;
let parts = [];
let part = 0;
let shownSince;
let isCurrent = false; // What is drawn is what is stored.
let hooks; // { onUndo, onDone }

const animals = () => shown.rings.filter((ring) => ring.verdict !== "rejected");
const withVerdict = (verdict) => shown.rings.filter((ring) => ring.verdict === verdict);
const record = (name, parameters, words) => act(name, { plot: shown.id, ...parameters }, words, hooks.onUndo);

// The fewest equal parts, row by row, that each fit the viewer with the animals visible.
function split({ window: [x0, y0, x1, y1], margin, span }) {
  const scale = 0.95 * Math.min(VISIBLE_PX / span, 1);
  const needed = (extent, screen) => Math.min(Math.ceil(extent / Math.max(screen / scale - 2 * margin, 1)), MOST_PARTS);
  const [columns, rows] = [needed(x1 - x0, viewer.size.width), needed(y1 - y0, viewer.size.height)];
  const [width, height] = [(x1 - x0) / columns, (y1 - y0) / rows];
  return Array.from({ length: columns * rows }, (_, at) => {
    const [x, y] = [x0 + (at % columns) * width, y0 + Math.floor(at / columns) * height];
    return [x - margin, y - margin, x + width + margin, y + height + margin];
  });
}

function goToPart(to) {
  [part, shownSince] = [to, undefined];
  markers.hideMarkers(false); // Nothing new is judged without its markers.
  layer.home();
  drawButtons();
}

const layer = {
  home: () => viewer.fit(parts[part]),
  cursor: (point) => (markers.under(point, animals(), shown.span) ? "pointer" : "crosshair"),

  click(point, event) {
    if (markers.revealIfHidden()) return;
    const ring = event.shiftKey ? undefined : markers.under(point, shown.rings, shown.span);
    const label = chosenClass();
    if (!ring) return record("click_plot", { ...point, label }, "ringed an animal");
    const isOtherClass = hasSeveralClasses() && ring.label !== label;
    const isAnimal = isOtherClass || ["rejected", "unsure"].includes(ring.verdict);
    const answer = isAnimal ? { verdict: "confirmed", label } : { verdict: "rejected" };
    const words = isAnimal ? `ringed one as ${label}` : "removed a ring";
    if (ring.mark) act("change_answer", { id: ring.mark, ...answer }, words, hooks.onUndo);
    else record("settle", { candidate: ring.candidate, ...answer }, words);
  },

  draw(context) {
    const outline = shown.outline.map((points) => `M${points.join(" ")}Z`).join("");
    context.fillStyle = "#0008";
    context.fill(markers.onScreen(markers.boxPath(viewer.corners) + outline), "evenodd");
    markers.stroke(context, markers.onScreen(outline), "other");
    if (markers.areHidden()) return;
    markers.rings(
      context,
      shown.others.map(([x, y]) => ({ x, y })),
      shown.span,
      "other",
      true,
    );
    for (const [verdict, kind] of [
      ["", "found"],
      ["confirmed", "animal"],
      ["unsure", "unsure"],
    ])
      markers.rings(context, withVerdict(verdict), shown.span, kind);
    const arm = 3 / viewer.scale;
    const crosses = withVerdict("rejected").map(
      ({ x, y }) => `M${x - arm} ${y - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`,
    );
    markers.stroke(context, markers.onScreen(crosses.join("")), "rejected");
    const named = animals().map((ring) => ({
      ...ring,
      label: ring.verdict === "unsure" ? "unsure" : hasSeveralClasses() ? ring.label : "",
    }));
    markers.nameClasses(context, named, shown.span);
  },

  drawn() {
    if (viewer.isSharp && !shownSince) {
      shownSince = performance.now();
      setTimeout(drawButtons, LEAST_LOOK_MS + 10);
    }
  },
};

export function drawPlot(plot, ownHooks) {
  const isNew = viewer.layer !== layer || plot.id !== shown.id;
  [shown, hooks, isCurrent] = [plot, ownHooks, true];
  showScreen(
    "plot",
    "Give every animal in the bright area one ring: click an animal that has none, and click a wrong ring to remove it.",
  );
  $("caption").textContent = `${plot.image.name} at ${plot.window[0]}, ${plot.window[1]}`;
  onClassButton(undefined);
  viewer.show(plot.image, layer);
  if (isNew) parts = split(plot);
  viewer.upcoming = parts.map((corners) => ({ image: plot.image, scale: viewer.scaleToFit(corners), corners }));
  if (isNew) goToPart(0);
  drawButtons();
}

function drawButtons() {
  if (!shown) return;
  const isLast = part === parts.length - 1;
  $("searched").firstChild.textContent = isLast
    ? `Plot searched: ${plural(animals().length, "animal")}`
    : `Part ${part + 1} of ${parts.length} searched`;
  $("searched").disabled = isSaving() || !isCurrent || !(performance.now() - shownSince >= LEAST_LOOK_MS);
  Object.assign($("previous-part"), { hidden: parts.length === 1, disabled: !part });
  $("clear-plot").disabled = !withVerdict("").length;
}

$("searched").onclick = async () => {
  if (part < parts.length - 1) goToPart(part + 1);
  else if (await record("finish_plot", {}, "finished a plot")) hooks.onDone?.();
};
$("previous-part").onclick = () => goToPart(part - 1);
$("clear-plot").onclick = () => record("clear_plot", {}, "removed all yellow rings");
events.addEventListener("saving", () => {
  isCurrent = false;
  drawButtons();
});
