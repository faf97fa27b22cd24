// The one viewer: an image of any size, a view of it, and a layer that the present screen draws and handles.
import { $, metres, number } from "../dom.js";
import { followGestures } from "./gestures.js";
import { drawMinimap } from "./minimap.js";
import { levelFor, stateOf, tilesOver, topLevel, want } from "./tiles.js";

const MOST_SCALE = 32;
const SHARP_PIXELS_FROM = 8;
const SCALE_BAR_PX = 130;
const REST_MS = 300;
const STEP_SHARE = 0.4; // of the view, for an arrow key

// `scale` is screen pixels to one of the image's. A layer may have:
//   draw(context) in screen pixels, drawOnMap(context) in the image's, home() for the first view, atRest(), drawn(),
//   cursor(point), click(point, event), and drag(point, event), which returns { move(point), end(point) } or nothing to pan.
class Viewer {
  image;
  layer = {};
  centre = { x: 0, y: 0 };
  scale = 1;
  upcoming = []; // Views to fetch tiles for in advance: { image, scale, corners }.
  isSharp = false; // Every tile in view has arrived.
  #origin = { x: 0, y: 0 }; // The top-left corner as last drawn.
  #isDue = false;
  #restTimer;

  constructor(root) {
    this.root = root;
    this.canvas = root.querySelector(".picture");
    new ResizeObserver(() => this.redraw()).observe(root);
    const zooms = { in: () => this.zoom(2), out: () => this.zoom(0.5), home: () => this.layer.home?.() };
    for (const button of root.querySelectorAll("[data-zoom]")) button.onclick = zooms[button.dataset.zoom];
    followGestures(this);
  }

  get size() {
    return { width: this.root.clientWidth, height: this.root.clientHeight };
  }

  get corners() {
    const [{ x: x0, y: y0 }, { x: x1, y: y1 }] = [this.toImage(0, 0), this.toImage(this.size.width, this.size.height)];
    return [x0, y0, x1, y1];
  }

  toImage(left, top) {
    const { width, height } = this.size;
    return { x: this.centre.x + (left - width / 2) / this.scale, y: this.centre.y + (top - height / 2) / this.scale };
  }

  toScreen(x, y) {
    return [(x - this.#origin.x) * this.scale, (y - this.#origin.y) * this.scale];
  }

  show(image, layer) {
    Object.assign(this, { image, layer, upcoming: [] });
    this.redraw();
  }

  scaleToFit([x0, y0, x1, y1]) {
    return Math.min(this.size.width / (x1 - x0), this.size.height / (y1 - y0));
  }

  fit(corners) {
    this.lookAt((corners[0] + corners[2]) / 2, (corners[1] + corners[3]) / 2, this.scaleToFit(corners));
  }

  lookAt(x, y, scale = this.scale) {
    const { width, height } = this.image;
    this.scale = this.#allowed(scale);
    this.centre = { x: Math.min(Math.max(x, 0), width), y: Math.min(Math.max(y, 0), height) };
    this.isSharp = false;
    this.redraw();
  }

  #allowed(scale) {
    return Math.min(
      Math.max(scale, Math.min(this.scaleToFit([0, 0, this.image.width, this.image.height]) * 0.8, 1)),
      MOST_SCALE,
    );
  }

  // The point `about` stays where it is on screen.
  zoom(factor, about = this.centre) {
    const scale = this.#allowed(this.scale * factor);
    const kept = this.scale / scale;
    this.lookAt(about.x + (this.centre.x - about.x) * kept, about.y + (this.centre.y - about.y) * kept, scale);
  }

  step(across, down) {
    const reach = STEP_SHARE / this.scale;
    this.lookAt(this.centre.x + across * reach * this.size.width, this.centre.y + down * reach * this.size.height);
  }

  redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      if (this.image && this.size.width) this.#draw();
      else want([], () => {});
    });
  }

  #draw() {
    const { image, canvas, corners } = this;
    const context = canvas.getContext("2d");
    [canvas.width, canvas.height] = [this.size.width, this.size.height].map((side) =>
      Math.round(side * devicePixelRatio),
    );
    this.#origin = this.toImage(0, 0);
    const level = levelFor(image, this.scale);
    const tiles = tilesOver(image, level, corners);
    this.isSharp = tiles.every((tile) => stateOf(tile).final);
    context.imageSmoothingEnabled = this.scale < SHARP_PIXELS_FROM;
    // Coarser tiles stand in until these arrive.
    const coarsest = tiles.every((tile) => stateOf(tile).bitmap) ? level : topLevel(image);
    for (let own = coarsest; own >= level; own--)
      for (const tile of tilesOver(image, own, corners)) this.#drawTile(context, tile);

    context.scale(devicePixelRatio, devicePixelRatio);
    this.layer.draw?.(context);
    const ahead = this.upcoming.flatMap((view) =>
      tilesOver(view.image, levelFor(view.image, view.scale), view.corners),
    );
    want([...tiles, ...drawMinimap(this), ...ahead], () => this.redraw());
    this.#drawScaleBar();
    this.#drawNote(tiles.map(stateOf));
    this.layer.drawn?.();
    clearTimeout(this.#restTimer);
    this.#restTimer = setTimeout(() => this.isSharp && this.size.width && this.layer.atRest?.(), REST_MS);
  }

  #drawTile(context, tile) {
    const { bitmap } = stateOf(tile);
    const [x0, y0, x1, y1] = tile.corners;
    // On whole pixels, so that no seam shows.
    const [left, top, right, bottom] = [...this.toScreen(x0, y0), ...this.toScreen(x1, y1)].map((at) =>
      Math.round(at * devicePixelRatio),
    );
    if (bitmap) context.drawImage(bitmap, left, top, right - left, bottom - top);
  }

  #drawScaleBar() {
    const perScreenPixel = (this.image.gsd ?? 1) / this.scale;
    const decade = 10 ** Math.floor(Math.log10(SCALE_BAR_PX * perScreenPixel));
    const length = decade * [5, 2, 1].find((times) => times * decade <= SCALE_BAR_PX * perScreenPixel * 1.001);
    const bar = this.root.querySelector(".scale-bar");
    bar.textContent = this.image.gsd ? metres(length) : `${number(length)} px`;
    bar.style.width = `${length / perScreenPixel}px`;
  }

  #drawNote(states) {
    const { error } = states.find((state) => state.error) ?? {};
    const isSketched = states.some((state) => state.bitmap && !state.final);
    const text = error
      ? `This cannot be shown yet. ${error}`
      : isSketched
        ? "The picture is getting sharper. You can zoom in already."
        : "Loading…";
    Object.assign(this.root.querySelector(".note"), { textContent: text, hidden: this.isSharp });
  }
}

export const viewer = new Viewer($("viewer"));
