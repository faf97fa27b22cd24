// The small map of the whole image, with the present view on it.
import { $ } from "../dom.js";
import { stateOf, tilesOver, topLevel } from "./tiles.js";

const [WIDTH_PX, HEIGHT_PX] = [240, 170];
const LEAST_FRAME_PX = 5;

// Returns the tiles that it needs.
export function drawMinimap(viewer) {
  const canvas = $("minimap");
  if (!canvas.offsetParent) return [];
  const { image } = viewer;
  const scale = Math.min(WIDTH_PX / image.width, HEIGHT_PX / image.height);
  const [width, height] = [image.width, image.height].map((side) => Math.max(Math.round(side * scale), 1));
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.onpointerdown = canvas.onpointermove = (event) =>
    event.buttons && viewer.lookAt(event.offsetX / scale, event.offsetY / scale);

  const context = canvas.getContext("2d");
  const tiles = tilesOver(image, topLevel(image), [0, 0, image.width, image.height]);
  const { bitmap } = stateOf(tiles[0]);
  context.scale(scale * devicePixelRatio, scale * devicePixelRatio);
  if (bitmap) context.drawImage(bitmap, 0, 0, image.width, image.height);
  viewer.layer.drawOnMap?.(context, 1 / scale);

  const [x0, y0, x1, y1] = viewer.corners;
  const [across, down] = [x1 - x0, y1 - y0].map((side) => Math.max(side, LEAST_FRAME_PX / scale));
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 1.5 / scale });
  context.strokeRect(viewer.centre.x - across / 2, viewer.centre.y - down / 2, across, down);
  return tiles;
}
