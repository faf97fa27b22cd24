// Marking animals wherever the person looks. Its addresses: #mark/IMAGE/X/Y, and #mark/measure. A plain review only looks.
import { chosenClass, hasSeveralClasses } from "../classes.js";
import { $, all, element, plural } from "../dom.js";
import { showScreen } from "../frame.js";
import { act } from "../history.js";
import { get, status } from "../server.js";
import * as markers from "../viewer/markers.js";
import { viewer } from "../viewer/viewer.js";
import { forgetLookAlikes, lookAlikes, seekLookAlikes } from "./look-alikes.js";
import { Looked } from "./looked.js";
import { answerInGrid } from "./suggestions.js";
import { GOOD_ANIMALS, LEAST_ANIMALS, animalsMarked, canLearn } from "./tally.js";

// An animal's length on screen: enough to mark it, to have looked for it, and to zoom to.
const VISIBLE_PX = 10;
const RECOGNISABLE_PX = 20;
const COMFORTABLE_PX = 40;
const UNMEASURED_SPAN_PX = 40;
const PLACE_KEY = `place ${location.pathname}`;

let shown; // { image, span, marks, areas }
let looked;
let tool; // The person's choice; until they make one, it is whichever is needed next.
let sketch; // What is being dragged, as an SVG path in the image's pixels.
let sought; // The place that the address points at.
let isNewlyOpened;

const span = () => shown.span ?? UNMEASURED_SPAN_PX;
const showsAnimalsAt = (px) => viewer.scale * span() >= px || viewer.scale >= 1;
const isCloseEnough = () => showsAnimalsAt(VISIBLE_PX);
const presentTool = () => tool ?? (status.project && animalsMarked() && !status.project.length ? "measure" : "click");
const lastPlace = () => JSON.parse(sessionStorage.getItem(PLACE_KEY));

export const markView = {
  open([image, x, y]) {
    sought = x && { x: Number(x), y: Number(y) };
    isNewlyOpened = true;
    if (image === "measure") tool = undefined;
    forgetLookAlikes();
  },

  async load([image]) {
    const images = (await get("images")).view;
    const named = image === "measure" ? images.findIndex((one) => one.animals) : Number(image);
    const id = named >= 0 ? named : (lastPlace()?.image ?? 0);
    drawImageChoice(images, id);
    return get(`marks/${id}`).catch((error) => Promise.reject(Object.assign(error, { screen: "mark" })));
  },

  draw(view, [image]) {
    shown = view;
    showScreen("mark", instruction());
    for (const button of all("[data-tool]")) button.ariaPressed = button.dataset.tool === presentTool();
    if (looked?.image.id !== view.image.id) looked = new Looked(view.image, () => viewer.redraw());
    viewer.show(view.image, layer);
    if (!isNewlyOpened) return;
    isNewlyOpened = false;
    const [place, last] = [sought || (image === "measure" && view.marks[0]), lastPlace()];
    if (place) viewer.lookAt(place.x, place.y, (2 * COMFORTABLE_PX) / span());
    else if (last?.image === view.image.id) viewer.lookAt(last.x, last.y, last.scale);
    else layer.home();
  },
};

function drawImageChoice(images, id) {
  const words = ({ name, animals, looked }) => name + (animals ? ` (${animals})` : looked ? " (seen)" : "");
  $("image-choice").hidden = images.length < 2;
  $("image").replaceChildren(
    ...images.map((image, value) => element("option", { value, selected: value === id }, words(image))),
  );
  $("image").onchange = () => {
    location.hash = `mark/${$("image").value}`;
    $("image").blur(); // or it would take the keys
  };
  for (const [button, to] of [
    [$("previous-image"), id - 1],
    [$("next-image"), id + 1],
  ]) {
    Object.assign(button, { disabled: !images[to], onclick: () => (location.hash = `mark/${to}`) });
  }
}

function instruction() {
  if (!status.project) return "Scroll to zoom, and drag to move. To change an answer, go back to “My answers”.";
  const missing = LEAST_ANIMALS - animalsMarked();
  if (presentTool() === "area")
    return "Drag a box over ground where you have marked every animal. Click a box to remove it.";
  if (presentTool() === "measure") {
    const why = status.project.length ? "to mark and measure it" : "so that their size is known";
    return `Drag from the snout to the tail of an animal, ${why}. The right button moves the picture.`;
  }
  if (!animalsMarked()) return "Scroll to zoom in, and drag to move. When you see an animal, click its middle.";
  if (missing > 0)
    return `Click the middle of ${plural(missing, "more animal")}, and others like them will be suggested.`;
  if (animalsMarked() < GOOD_ANIMALS)
    return `Click more animals as they come, faint ones too, in several places. About ${GOOD_ANIMALS} is good.`;
  return "That is enough to go on with. Next, answer some suggestions from all over the survey.";
}

function record(name, parameters, words) {
  const [{ image }, { x, y }, { scale }] = [shown, viewer.centre, viewer];
  return act(
    name,
    parameters,
    words,
    () => viewer.layer === layer && viewer.image.id === image.id && viewer.lookAt(x, y, scale),
  );
}

function clickAnimal(point, event) {
  const mark = !event.shiftKey && markers.under(point, shown.marks, shown.span);
  const suggested = !event.shiftKey && markers.under(point, lookAlikes(shown.marks), shown.span);
  const [image, label] = [shown.image.id, chosenClass()];
  if (mark && mark.label !== label && hasSeveralClasses()) {
    record("change_answer", { id: mark.id, verdict: "confirmed", label }, `changed a class to ${label}`);
  } else if (mark) {
    record("change_answer", { id: mark.id, verdict: "rejected" }, "removed a mark");
  } else if (suggested) {
    const answers = [{ image, x: suggested.x, y: suggested.y, label, verdict: "confirmed" }];
    record("answer_suggestions", { answers }, "accepted a suggestion");
  } else {
    record("add_mark", { image, ...point, label }, "marked an animal");
  }
}

// A drag that shows `path(point)` as it goes, and calls `end(point)`.
function sketching(path, end) {
  return {
    move(point) {
      sketch = path(point);
      viewer.redraw();
    },
    end(point) {
      sketch = undefined;
      viewer.redraw();
      end(point);
    },
  };
}

const layer = {
  home: () => viewer.fit([0, 0, shown.image.width, shown.image.height]),

  cursor(point) {
    if (!status.project) return "grab";
    if (presentTool() !== "area" && !isCloseEnough()) return "zoom-in";
    return markers.under(point, [...shown.marks, ...lookAlikes(shown.marks)], shown.span) ? "pointer" : "crosshair";
  },

  click(point, event) {
    if (!status.project) return;
    if (presentTool() === "area") {
      const area = shown.areas.findLast(
        ({ window: [x0, y0, x1, y1] }) => point.x > x0 && point.x < x1 && point.y > y0 && point.y < y1,
      );
      if (area) record("remove_area", { id: area.id }, "removed a searched area");
    } else if (!isCloseEnough()) {
      viewer.lookAt(point.x, point.y, Math.max(COMFORTABLE_PX / span(), 1));
    } else if (!markers.revealIfHidden()) {
      clickAnimal(point, event);
    }
  },

  drag(from, event) {
    if (!status.project) return;
    const image = shown.image.id;
    if (presentTool() === "area") {
      const box = (to) =>
        [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.max(from.x, to.x), Math.max(from.y, to.y)].map(
          Math.round,
        );
      return sketching(
        (to) => markers.boxPath(box(to)),
        (to) => record("add_area", { image, window: box(to) }, "boxed a searched area"),
      );
    }
    if (!isCloseEnough()) return;
    const line = (to) => `M${from.x} ${from.y}L${to.x} ${to.y}`;
    if (presentTool() === "measure" || event.shiftKey) {
      return sketching(line, (to) =>
        record("add_line", { image, ends: [from.x, from.y, to.x, to.y], label: chosenClass() }, "measured an animal"),
      );
    }
    const mark = markers.under(from, shown.marks, shown.span);
    if (mark?.movable) return sketching(line, (to) => record("move_mark", { id: mark.id, ...to }, "moved a mark"));
  },

  draw(context) {
    if (sketch) markers.stroke(context, markers.onScreen(sketch), "animal");
    if (markers.areHidden()) return;
    for (const { window: corners } of shown.areas) {
      const [left, top] = viewer.toScreen(corners[0], corners[1]);
      markers.stroke(context, markers.onScreen(markers.boxPath(corners)), "looked");
      markers.write(context, "searched", left + 30, top + 15);
    }
    const lines = shown.marks
      .filter((mark) => mark.ends)
      .map(({ ends }) => `M${ends[0]} ${ends[1]}L${ends[2]} ${ends[3]}`);
    markers.stroke(context, markers.onScreen(lines.join("")), "animal");
    markers.rings(context, lookAlikes(shown.marks), shown.span, "found", true);
    markers.rings(context, shown.marks, shown.span, "animal");
    if (hasSeveralClasses()) markers.nameClasses(context, shown.marks, shown.span);
    if (sought) markers.drawBrackets(context, { ...sought, span: span() });
  },

  drawOnMap(context, pixel) {
    looked.draw(context);
    context.fillStyle = markers.colour("animal");
    for (const { x, y } of shown.marks) context.fillRect(x - pixel, y - pixel, 2 * pixel, 2 * pixel);
  },

  drawn() {
    sessionStorage.setItem(PLACE_KEY, JSON.stringify({ image: shown.image.id, ...viewer.centre, scale: viewer.scale }));
    if (status.project && !(canLearn() && isCloseEnough())) seekLookAlikes(false);
  },

  atRest() {
    if (!status.project) return;
    if (showsAnimalsAt(RECOGNISABLE_PX) && looked.add(viewer.corners)) viewer.redraw();
    seekLookAlikes(isCloseEnough());
  },
};

for (const button of all("[data-tool]")) {
  button.onclick = () => {
    tool = button.dataset.tool;
    markView.draw(shown, []);
  };
}
$("check-in-view").onclick = () => answerInGrid(lookAlikes(shown.marks));
