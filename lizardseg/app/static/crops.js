// A small picture of one place, with its markers. One that fails is asked for again.
import { element } from "./dom.js";
import { request, windowQuery } from "./server.js";

const RETRY_MS = 2000;
const SVG = "http://www.w3.org/2000/svg";
export const CLOSE_UP_LENGTHS = 3.5;

function shape(name, attributes, ...children) {
  const made = document.createElementNS(SVG, name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

// The corners of a square about a place, as an SVG path. They leave the animal itself in plain view.
export function brackets({ x, y, span }) {
  const [half, arm] = [span * 0.7, span * 0.2];
  const corners = [
    [-1, -1],
    [1, -1],
    [-1, 1],
    [1, 1],
  ];
  return corners.map(([dx, dy]) => `M${x + dx * (half - arm)} ${y + dy * half}h${dx * arm}v${-dy * arm}`).join("");
}

function squareAbout({ x, y, span }) {
  const half = Math.ceil((span * CLOSE_UP_LENGTHS) / 2);
  return [Math.round(x) - half, Math.round(y) - half, Math.round(x) + half, Math.round(y) + half];
}

const address = (image, corners) => `crops/${image.id}?${windowQuery(corners)}`;

export function prefetchCloseUp(place) {
  new Image().src = address(place.image, squareAbout(place));
}

// `known`: the [x, y] of animals to dot. The element gets the class "ready" when its picture shows, and then calls `onReady`.
export function crop(image, corners, { path = "", known = [], onReady = () => {} }) {
  const [x0, y0, x1, y1] = corners;
  const dots = shape("path", { class: "known", d: known.map(([x, y]) => `M${x} ${y}h0`).join("") });
  const picture = element("img", { alt: "", draggable: false, src: address(image, corners) });
  const problem = element("p");
  const made = element(
    "div",
    { className: "crop" },
    picture,
    shape("svg", { viewBox: `${x0} ${y0} ${x1 - x0} ${y1 - y0}` }, shape("path", { d: path }), dots),
    problem,
  );
  picture.onload = () => {
    problem.textContent = "";
    made.classList.add("ready");
    onReady();
  };
  picture.onerror = async () => {
    await request(picture.src).catch(
      (error) => (problem.textContent = `This picture cannot be shown yet. ${error.message}`),
    );
    setTimeout(() => made.isConnected && (picture.src = address(image, corners)), RETRY_MS);
  };
  return made;
}

export const closeUp = (place, options) => crop(place.image, squareAbout(place), { path: brackets(place), ...options });
export const isReady = (made) => Boolean(made?.classList.contains("ready"));
