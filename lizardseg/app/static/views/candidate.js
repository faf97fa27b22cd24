// One candidate of the review: close up, and in its surroundings.
import { hasSeveralClasses, onClassButton } from "../classes.js";
import { closeUp, isReady, prefetchCloseUp } from "../crops.js";
import { $ } from "../dom.js";
import { showScreen } from "../frame.js";
import { act } from "../history.js";
import { events, isSaving } from "../server.js";
import * as markers from "../viewer/markers.js";
import { viewer } from "../viewer/viewer.js";

const LEAST_LOOK_MS = 200; // A key that comes sooner was meant for the candidate before.
const WORDS = { confirmed: "said “animal”", rejected: "said “not an animal”", unsure: "said “unsure”" };

let shown;
let canAnswer = false;
let onUndo;

function surroundings({ x, y, span, surroundings: lengths }) {
  const scale = Math.min(viewer.size.width, viewer.size.height) / (span * lengths);
  const [across, down] = [viewer.size.width / scale / 2, viewer.size.height / scale / 2];
  return { scale, corners: [x - across, y - down, x + across, y + down] };
}

const layer = {
  home: () => viewer.fit(surroundings(shown).corners),
  draw(context) {
    if (markers.areHidden()) return;
    markers.drawBrackets(context, shown);
    markers.rings(
      context,
      shown.rivals.map(([x, y]) => ({ x, y })),
      0,
      "animal",
    );
  },
};

export function drawCandidate([candidate, ...upcoming], reveal) {
  const isNew = viewer.layer !== layer || JSON.stringify(candidate) !== JSON.stringify(shown);
  [shown, onUndo] = [candidate, reveal];
  const question = "Is there an animal between the yellow corners?";
  showScreen(
    "candidate",
    candidate.rivals.length
      ? `${question} Say no if it is the one with a blue dot: that is counted already.`
      : question,
  );
  const guess = hasSeveralClasses() ? `The model says ${candidate.label}. ` : "";
  $("caption").textContent =
    `${guess}${candidate.image.name} at ${Math.round(candidate.x)}, ${Math.round(candidate.y)}`;
  onClassButton((label) => decide("confirmed", label));
  viewer.show(candidate.image, layer);
  viewer.upcoming = upcoming.map((next) => ({ image: next.image, ...surroundings(next) }));
  upcoming.forEach(prefetchCloseUp);
  if (isNew) {
    markers.hideMarkers(false); // Nothing new is judged without its markers.
    $("close-up").replaceChildren(closeUp(candidate, { known: candidate.rivals, onReady: allowSoon }));
    layer.home();
  }
  allow(false);
  allowSoon();
}

function allowSoon() {
  const picture = $("close-up").firstChild;
  if (isReady(picture)) setTimeout(() => picture.isConnected && !isSaving() && allow(true), LEAST_LOOK_MS);
}

function allow(allowed) {
  canAnswer = allowed;
  for (const id of ["confirm", "reject", "unsure"]) $(id).disabled = !allowed;
}

function decide(verdict, label) {
  if (canAnswer) act("decide", { candidate: shown.id, verdict, label }, WORDS[verdict], onUndo);
}

$("confirm").onclick = () => decide("confirmed");
$("reject").onclick = () => decide("rejected");
$("unsure").onclick = () => decide("unsure");
events.addEventListener("saving", () => allow(false));
