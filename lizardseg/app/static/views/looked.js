// The record of where the person has looked, in cells of one image.
import { get, request } from "../server.js";
import { colour } from "../viewer/markers.js";

export class Looked {
  #cells = new Map();
  #side;

  constructor(image, onLoad) {
    this.image = image;
    get(`looked/${image.id}`).then(({ view }) => {
      this.#side = view.cell;
      for (const cell of view.cells) this.#cells.set(String(cell), cell);
      onLoad();
    }, console.warn);
  }

  // A cell counts when its middle is in the window. Returns whether any is new.
  add([x0, y0, x1, y1]) {
    const within = (from, to, size) => {
      const middle = (at) => Math.min((at + 0.5) * this.#side, size);
      const cells = Array.from({ length: Math.ceil(size / this.#side) }, (_, at) => at);
      return cells.filter((at) => from <= middle(at) && middle(at) <= to);
    };
    const rows = within(y0, y1, this.image.height);
    const inView = within(x0, x1, this.image.width).flatMap((column) => rows.map((row) => [column, row]));
    const cells = inView.filter((cell) => !this.#cells.has(String(cell)));
    for (const cell of cells) this.#cells.set(String(cell), cell);
    if (cells.length) request("looked", { image: this.image.id, cells }).catch(console.warn);
    return cells.length > 0;
  }

  // In the image's pixels.
  draw(context) {
    context.save();
    Object.assign(context, { fillStyle: colour("looked"), globalAlpha: 0.4 }).beginPath();
    for (const [column, row] of this.#cells.values())
      context.rect(column * this.#side, row * this.#side, this.#side, this.#side);
    context.fill();
    context.restore();
  }
}
