// The markers that layers draw on the viewer, and finding the one under the pointer.
import { brackets } from "../crops.js";
import { $ } from "../dom.js";
import { say } from "../frame.js";
import { viewer } from "./viewer.js";

const RING_LENGTHS = 0.45;
const [LEAST_RING_PX, MOST_RING_PX] = [4, 14]; // On screen, so zooming in makes room between the animals of a crowd.
const styles = getComputedStyle(document.documentElement);

export const colour = (name) => styles.getPropertyValue(`--${name}`);
export const areHidden = () => $("stage").classList.contains("bare");

export function hideMarkers(hidden) {
  $("hide").ariaPressed = $("stage").classList.toggle("bare", hidden);
  viewer.redraw();
}

// For a click: nothing is added or removed while the markers are hidden.
export function revealIfHidden() {
  if (!areHidden()) return false;
  hideMarkers(false);
  say("The markers were hidden. Click again.");
  return true;
}

export const ringRadius = (span) =>
  Math.min(Math.max((span ?? 24) * RING_LENGTHS * viewer.scale, LEAST_RING_PX), MOST_RING_PX);

// The nearest of some places whose ring holds a point.
export function under(point, places, span) {
  const distance = ({ x, y }) => Math.hypot(x - point.x, y - point.y);
  const reach = (ringRadius(span) + 1) / viewer.scale;
  return places.filter((place) => distance(place) <= reach).sort((a, b) => distance(a) - distance(b))[0];
}

// Over a dark line, so that it shows on any ground.
export function stroke(context, path, kind, dashed = false) {
  context.setLineDash(dashed ? [4, 3] : []);
  for (const [strokeStyle, lineWidth] of [
    ["#000a", 3.5],
    [colour(kind), 1.75],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
}

export function rings(context, places, span, kind, dashed = false) {
  const [path, radius, [x0, y0, x1, y1]] = [new Path2D(), ringRadius(span), viewer.corners];
  for (const { x, y } of places.filter(({ x, y }) => x > x0 && x < x1 && y > y0 && y < y1)) {
    const [left, top] = viewer.toScreen(x, y);
    path.moveTo(left + radius, top);
    path.arc(left, top, radius, 0, 2 * Math.PI);
  }
  stroke(context, path, kind, dashed);
}

// An SVG path in the image's pixels, on screen.
export function onScreen(d) {
  const path = new Path2D();
  path.addPath(new Path2D(d), new DOMMatrix([viewer.scale, 0, 0, viewer.scale, ...viewer.toScreen(0, 0)]));
  return path;
}

export const boxPath = ([x0, y0, x1, y1]) => `M${x0} ${y0}H${x1}V${y1}H${x0}Z`;
export const drawBrackets = (context, place) => stroke(context, onScreen(brackets(place)), "found");

export function write(context, text, left, top) {
  context.setLineDash([]);
  Object.assign(context, {
    font: "600 12px system-ui",
    textAlign: "center",
    lineWidth: 3,
    strokeStyle: "#000",
    fillStyle: "#fff",
  });
  context.strokeText(text, left, top);
  context.fillText(text, left, top);
}

export function nameClasses(context, places, span) {
  const radius = ringRadius(span);
  for (const { x, y, label } of radius > LEAST_RING_PX ? places : []) {
    const [left, top] = viewer.toScreen(x, y);
    write(context, label, left, top - radius - 4);
  }
}

$("hide").onclick = () => hideMarkers(!areHidden());
