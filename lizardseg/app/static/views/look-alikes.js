// Suggestions in the viewer's present view, asked for one view at a time.
import { $, plural } from "../dom.js";
import { get, status, windowQuery } from "../server.js";
import { viewer } from "../viewer/viewer.js";
import { LEAST_ANIMALS, canLearn } from "./tally.js";

const APART_LENGTHS = 0.7;

let found = [];
let asked; // The view and version that `found` is for.
let isBusy = false;

// Those in view that no mark has covered since.
export function lookAlikes(marks) {
  const [x0, y0, x1, y1] = viewer.corners;
  const isFree = ({ x, y, span }) => !marks.some((mark) => Math.hypot(mark.x - x, mark.y - y) < span * APART_LENGTHS);
  return found.filter(
    (one) => one.image.id === viewer.image.id && one.x > x0 && one.x < x1 && one.y > y0 && one.y < y1 && isFree(one),
  );
}

export function forgetLookAlikes() {
  [found, asked] = [[], undefined];
}

function note(text, canCheck = false) {
  $("in-view").textContent = text;
  $("check-in-view").hidden = !canCheck;
}

const presentRequest = () => `suggestions/${viewer.image.id}?${windowQuery(viewer.corners)}`;

export async function seekLookAlikes(isCloseEnough) {
  const path = presentRequest();
  if (!canLearn()) return note(`They appear once ${LEAST_ANIMALS} animals are marked, and one is measured.`);
  if (!isCloseEnough) {
    asked = undefined;
    return note("Zoom in to get some.");
  }
  if (isBusy || asked === `${path} ${status.version}`) return;
  [isBusy, asked] = [true, `${path} ${status.version}`];
  note("Looking for more like yours…");
  try {
    found = (await get(path)).view;
    const words = found.length ? `${plural(found.length, "look-alike")} here.` : "Nothing else here looks like yours.";
    // If the view or the marks have moved on, the redraw leads to another search.
    if (asked === `${presentRequest()} ${status.version}`) note(words, found.length > 0);
    else asked = undefined;
  } catch (error) {
    found = [];
    note(`None: ${error.message}`);
  }
  isBusy = false;
  viewer.redraw();
}
