// Fetching and keeping tiles. At level n, one of a tile's pixels stands for 2**n of the image's along each side.
import { request } from "../server.js";

const TILE_PX = 512;
const MOST_KEPT = 200;
const AT_ONCE = 3; // A browser has six connections, and answers must not wait for pictures.
const ASK_AGAIN_MS = 1200; // for a tile that failed, or that is only sketched so far

const kept = new Map(); // By address, least lately used first: { bitmap, final, error, busy }.
let wanted = [];
let onArrival;
let underWay = 0;

export const topLevel = (image) => Math.max(0, Math.ceil(Math.log2(Math.max(image.width, image.height) / TILE_PX)));

export function levelFor(image, scale) {
  const level = Math.floor(Math.log2(1 / (scale * devicePixelRatio)) + 0.25);
  return Math.min(Math.max(level, 0), topLevel(image));
}

// The tiles of a level that touch a window, from the middle outwards, each with its own window in the image's pixels.
export function tilesOver(image, level, [x0, y0, x1, y1]) {
  const side = TILE_PX * 2 ** level;
  const tiles = [];
  for (let y = Math.max(0, Math.floor(y0 / side)) * side; y < Math.min(y1, image.height); y += side) {
    for (let x = Math.max(0, Math.floor(x0 / side)) * side; x < Math.min(x1, image.width); x += side) {
      const corners = [x, y, Math.min(x + side, image.width), Math.min(y + side, image.height)];
      const offCentre = Math.hypot(2 * x + side - x0 - x1, 2 * y + side - y0 - y1);
      tiles.push({ address: `tiles/${image.id}/${level}/${x / side}/${y / side}`, corners, offCentre });
    }
  }
  return tiles.sort((a, b) => a.offCentre - b.offCentre);
}

export const stateOf = (tile) => kept.get(tile.address) ?? {};

// Fetch these, in order, and no longer any that were wanted before.
export function want(tiles, arrived) {
  wanted = tiles.map((tile) => tile.address);
  onArrival = arrived;
  for (const address of wanted) {
    const entry = kept.get(address) ?? {};
    kept.delete(address);
    kept.set(address, entry);
  }
  for (const address of [...kept.keys()].slice(0, Math.max(kept.size - MOST_KEPT, 0))) {
    kept.get(address).bitmap?.close();
    kept.delete(address);
  }
  fetchMore();
}

function fetchMore() {
  for (const address of wanted) {
    const entry = kept.get(address);
    if (entry && underWay < AT_ONCE && !entry.final && !entry.busy) fetchTile(address, entry);
  }
}

async function fetchTile(address, entry) {
  entry.busy = true;
  underWay += 1;
  try {
    const response = await request(address);
    const bitmap = await createImageBitmap(await response.blob());
    entry.bitmap?.close();
    Object.assign(entry, { bitmap, final: !response.headers.has("X-Sketch"), error: "" });
  } catch (error) {
    entry.error = error.message;
  }
  underWay -= 1;
  onArrival();
  fetchMore();
  if (entry.final) return;
  await new Promise((resolve) => setTimeout(resolve, ASK_AGAIN_MS));
  entry.busy = false;
  fetchMore();
}
