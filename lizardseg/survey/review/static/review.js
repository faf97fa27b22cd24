// The review page. Names from the survey are only ever set as text.
const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");

const DOT_PX = 3; // On screen: the radius of the dot that marks an animal's middle, as review.css draws it.
const SLOW_SAVE_MS = 500;

let state; // The server's last answer.
let mode = "candidates";
let clickClass = 0;
let saving = false; // The server has yet to store the last thing that the person did.
let shown; // The candidate or plot that is on screen with its picture; only that can be decided.
let closed = false;
let messageTimer;
const pictures = new Map(); // By address: { image, ready, error }.

function say(text, lasting = false) {
  $("message").textContent = text;
  $("message").hidden = false;
  clearTimeout(messageTimer);
  if (!lasting) messageTimer = setTimeout(() => ($("message").hidden = true), 4000);
}

async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// The page moves on only when an answer is on disk, and takes no other meanwhile.
async function send(path, body) {
  if (saving) return;
  saving = true;
  $("message").hidden = true;
  render();
  const slow = setTimeout(() => say("Saving…", true), SLOW_SAVE_MS);
  try {
    const answer = await ask(path, body).finally(() => clearTimeout(slow));
    $("message").hidden = true;
    if (path === "finish") close("Your decisions are saved, and report.html is being rebuilt. You can close this tab.");
    else state = answer;
  } catch (error) {
    say(`Not saved. ${error.message}`, true);
    await refresh();
  }
  saving = false;
  render();
}

async function refresh() {
  try {
    state = await ask("state");
  } catch {
    $("message").hidden = true;
    close("The review has stopped, so your last action was not saved. Run “lizardseg review” again to carry on.");
  }
}

function close(text) {
  closed = true;
  document.body.classList.add("finished");
  notice(text);
}

function notice(text) {
  $("notice").hidden = !text;
  $("notice").textContent = text;
  $("question").textContent = $("caption").textContent = "";
}

function picture(kind, item) {
  const address = `${kind}/${item.id}.png`;
  if (!pictures.has(address)) {
    const entry = { address, image: new Image() };
    entry.image.src = address;
    entry.image.decode().then(
      () => (entry.ready = true),
      () => ask(address).catch((error) => (entry.error = error.message)),
    ).then(() => !shown && render());
    pictures.set(address, entry);
    if (pictures.size > 40) pictures.delete(pictures.keys().next().value);
  }
  return pictures.get(address);
}

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// Keeps the picture's element while the item stays the same, so that nothing flickers.
function draw(svg, item, viewBox, markers) {
  const [x, y, x1, y1] = item.window;
  const href = picture(mode, item).address;
  if (svg.firstChild?.getAttribute("href") !== href) {
    const id = svg.id === "plot" ? "ground" : `${svg.id}-picture`;
    svg.replaceChildren(shape("image", { id, href, x, y, width: x1 - x, height: y1 - y, preserveAspectRatio: "none" }), shape("g", {}));
    $("hide").ariaPressed = $("stage").classList.toggle("bare", false); // Nothing new is judged without its markers.
    if (svg.id === "plot") magnify((x + x1) / 2, (y + y1) / 2, item.span);
  }
  svg.setAttribute("viewBox", viewBox.join(" "));
  svg.lastChild.replaceChildren(...markers);
}

const ring = (cx, cy, r, kind) => shape("circle", { cx, cy, r, class: `marker ${kind}` });
const dot = (x, y, kind) => shape("path", { d: `M${x} ${y}h0`, class: `marker dot ${kind}-dot` });
const ringRadius = (item) => item.span * 0.7;
const magnify = (x, y, span) => $("loupe").setAttribute("viewBox", `${x - 1.6 * span} ${y - 1.2 * span} ${3.2 * span} ${2.4 * span}`);

function drawCandidate(item) {
  const pad = item.span / 5;
  const [x0, y0, x1, y1] = [item.xmin - pad, item.ymin - pad, item.xmax + pad, item.ymax + pad];
  const corners = [[x0, y0, 1, 1], [x1, y0, -1, 1], [x0, y1, 1, -1], [x1, y1, -1, -1]];
  const d = corners.map(([x, y, dx, dy]) => `M${x + dx * pad} ${y}H${x}v${dy * pad}`).join("");
  for (const [id, lengths] of [["close", 3.5], ["wide", item.surroundings]]) {
    const side = item.span * lengths;
    const rivals = item.rivals.map(([x, y]) => ring(x, y, item.span / 12, "confirmed"));
    draw($(id), item, [item.x - side / 2, item.y - side / 2, side, side], [shape("path", { d, class: "marker target" }), ...rivals]);
  }
  $("question").textContent = item.rivals.length
    ? "Is the marked thing an animal? Say no if it is the same one as under a small blue ring."
    : "Is the marked thing an animal?";
  const under = item.counted ? "" : " (under the threshold)";
  $("caption").textContent = `Model: ${item.label}, score ${item.score.toFixed(2)}${under} · ${item.image} at ${Math.round(item.x)}, ${Math.round(item.y)}`;
}

function drawPlot(item) {
  const [x0, y0, x1, y1] = item.window;
  const d = `M${x0} ${y0}H${x1}V${y1}H${x0}Z` + item.rings.map((points) => `M${points.join(" ")}Z`).join("");
  const radius = ringRadius(item);
  const name = ({ x, y, label }) => shape("text", { x, y: y - radius * 1.2, "font-size": item.span * 0.45 }, label);
  draw($("plot"), item, [x0, y0, x1 - x0, y1 - y0], [
    shape("path", { d, class: "outside" }),
    ...item.found.map(([x, y, confirmed]) => ring(x, y, radius, confirmed ? "confirmed" : "open")),
    ...item.clicks.map(({ x, y }) => ring(x, y, radius, "click")),
    ...item.found.map(([x, y, confirmed]) => dot(x, y, confirmed ? "confirmed" : "open")),
    ...item.clicks.map(({ x, y }) => dot(x, y, "click")),
    ...(state.classes.length > 1 ? item.clicks.map(name) : []),
  ]);
  $("question").textContent = "Click the middle of every animal that has no dot of its own, then press Enter. Each dot stands for one animal.";
  $("caption").textContent = `${item.clicks.length} missed here · ${item.image} at ${x0}, ${y0}`;
}

function drawEstimate({ estimate, detections }) {
  $("figure-title").textContent = estimate ? "Visible animals, estimated" : "Detections, not yet reviewed";
  $("figure").textContent = number(estimate ? estimate.animals : detections);
  $("basis").textContent = estimate?.basis ?? "Things come up in random order, so you can stop at any point. Each decision is saved as you make it.";
  $("interval").textContent = !estimate ? "No interval yet"
    : estimate.high === null ? `At least ${number(estimate.low)}; no upper limit yet`
    : `95% interval: ${number(estimate.low)} to ${number(estimate.high)}`;
  const advice = { candidates: "Checking candidates now narrows the interval fastest.", plots: "Searching plots now narrows the interval fastest." };
  $("advice").textContent = advice[estimate?.narrow_by] ?? "";
}

function render() {
  shown = undefined;
  if (!state) return;
  drawEstimate(state);
  if (closed) return;
  document.body.dataset.mode = mode;
  const [item] = state[mode];
  const loaded = item && picture(mode, item);
  if (!saving && (loaded?.ready || loaded?.error)) shown = item;
  notice(loaded?.error ? `This picture cannot be shown: ${loaded.error}` : item ? "" : allDone());
  if (loaded?.ready) (mode === "plots" ? drawPlot : drawCandidate)(item);
  else for (const id of ["close", "wide", "plot"]) $(id).replaceChildren();

  for (const kind of ["candidates", "plots"]) {
    state[kind].forEach((next) => picture(kind, next));
    $(`tab-${kind}`).ariaPressed = kind === mode;
    $(`tab-${kind}`).querySelector("small").textContent = state.progress[kind].map(number).join(" of ");
  }
  const blind = !shown || !loaded.ready;
  $("confirm").disabled = $("reject").disabled = $("searched").disabled = blind;
  $("unsure").disabled = !shown;
  $("undo").disabled = saving || !state.undo[mode];
  [...$("classes").children].forEach((button, at) => {
    button.ariaPressed = mode === "plots" ? at === clickClass : state.classes[at] === item?.label;
    button.disabled = blind;
  });
}

function allDone() {
  if (mode === "plots") return `Every plot has been searched. Press ${state.candidates.length ? "C to check the candidates" : "Finish"}.`;
  return `No candidates are left to check. Press ${state.plots.length ? "P to search plots for missed animals" : "Finish"}.`;
}

function decide(verdict, label) {
  if (shown && mode === "candidates") send("decide", { id: shown.id, verdict, label });
}

const place = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform($("plot").getScreenCTM().inverse());

$("plot").onpointermove = (event) => shown && magnify(place(event).x, place(event).y, shown.span);
// The nearest of some points to a pointer event, if it is within `reach`.
function nearest(event, points, reach) {
  const { x, y } = place(event);
  const distance = (point) => Math.hypot(point.x - x, point.y - y);
  return points.filter((point) => distance(point) <= reach).sort((a, b) => distance(a) - distance(b))[0];
}

// Only a dot itself is in the way of a new mark: in a crowd, animals may be far closer than the model's body length.
$("plot").onclick = (event) => {
  if (!shown || event.detail > 1) return; // A double click is one animal.
  const reach = DOT_PX / $("plot").getScreenCTM().a;
  const mark = nearest(event, shown.clicks, reach);
  const { x, y } = place(event);
  if (mark) send("unclick", { id: shown.id, mark: mark.id });
  else if (nearest(event, shown.found.map(([x, y]) => ({ x, y })), reach)) say("That one has a dot, so it is already accounted for.");
  else send("click", { id: shown.id, x, y, label: state.classes[clickClass] });
};
$("plot").oncontextmenu = (event) => {
  event.preventDefault();
  const mark = shown && nearest(event, shown.clicks, ringRadius(shown));
  if (mark) send("unclick", { id: shown.id, mark: mark.id });
};
$("confirm").onclick = () => decide("confirmed");
$("reject").onclick = () => decide("rejected");
$("unsure").onclick = () => decide("unsure");
$("searched").onclick = () => send("searched", { id: shown.id });
$("undo").onclick = () => send("undo", { mode });
$("finish").onclick = () => send("finish", {});
$("hide").onclick = () => ($("hide").ariaPressed = $("stage").classList.toggle("bare"));
for (const kind of ["candidates", "plots"]) $(`tab-${kind}`).onclick = () => ((mode = kind), render());

const SAME_KEYS = { arrowright: "y", arrowleft: "n", arrowdown: "u", backspace: "z" };
addEventListener("keydown", (event) => {
  const key = SAME_KEYS[event.key.toLowerCase()] ?? event.key.toLowerCase();
  const chord = (event.ctrlKey || event.metaKey || event.altKey) && key !== "z";
  if (chord || (key === "enter" && event.target.matches("button"))) return;
  const button = [...document.querySelectorAll("[data-key]")].find((b) => b.dataset.key === key && b.offsetParent);
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click(); // A held key must not decide things that nobody saw.
});
// A clicked button would keep the focus, and take the next Enter for itself.
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
addEventListener("beforeunload", (event) => saving && event.preventDefault());

await refresh();
if (state) {
  $("class-choice").hidden = state.classes.length < 2;
  state.classes.forEach((label, at) => {
    const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
    const button = $("classes").appendChild(make("button", ""));
    button.append(make("span", label), ...(at < 9 ? [make("kbd", at + 1)] : []));
    button.dataset.key = at + 1;
    button.onclick = () => (mode === "plots" ? ((clickClass = at), render()) : decide("confirmed", label));
  });
  if (!state.candidates.length && state.plots.length) mode = "plots";
  render();
}
