"""`extract`: photos to a folder of RGBA cut-outs, with contact sheets for weeding them."""

from pathlib import Path

import cv2
import numpy as np

from lizardseg.compose.cutouts import shrink
from lizardseg.compose.extract import SHEET_PREFIX, iter_cutouts
from lizardseg.files import PathLike, atomic, require_unused
from lizardseg.imagery import write_picture
from lizardseg.predict.segmenting import load_segmenter

CELL_PX, CAPTION_PX, COLUMNS, PER_SHEET = 200, 30, 10, 200


def extract(
    photos: PathLike, out: PathLike, *, segmenter: PathLike | None = None, images: PathLike | None = None
) -> list[Path]:
    """Cut the animals out of `photos` into the new folder `out`, and return the files.

    Masks and outlines are used as they are. Boxes go to the `segmenter`, or to GrabCut without one. Points need the
    `segmenter`, which is a trained one's folder or `sam`; photos with no labels need a trained one.
    """
    out = Path(out)
    require_unused(out)
    segment = load_segmenter(segmenter) if segmenter else None
    names, cells = [], []
    with atomic(out.resolve()) as draft:
        for cutout in iter_cutouts(photos, segment, images):
            path = draft / cutout.file_name()
            while path.exists():  # photos of one name, from different folders
                path = path.with_stem(path.stem + "+")
            write_picture(path, cutout.rgba)
            names.append(path.name)
            cells.append(_cell(cutout.rgba, path.stem))
            if len(cells) == PER_SHEET:
                _write_sheet(draft, len(names), cells)
        if cells:
            _write_sheet(draft, len(names), cells)
    return [out / name for name in names]


def _cell(rgba: np.ndarray, caption: str) -> np.ndarray:
    """The cut-out on a chequerboard, which shows up holes and stray background alike, above its file's name."""
    y, x = np.ogrid[: CELL_PX + CAPTION_PX, :CELL_PX]
    cell = np.where(y < CELL_PX, 190 + 30 * ((x // 10 + y // 10) % 2), 255).astype(np.uint8)[..., None].repeat(3, 2)
    small = shrink(rgba, CELL_PX - 8)
    top, left = ((CELL_PX - side) // 2 for side in small.shape[:2])
    place, alpha = cell[top : top + small.shape[0], left : left + small.shape[1]], small[..., 3:] / 255
    place[:] = small[..., :3] * alpha + place * (1 - alpha)
    for line, text in enumerate((caption[:-28][-28:], caption[-28:])):
        cv2.putText(
            cell, text, (3, CELL_PX + 12 + 13 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.36, (0, 0, 0), 1, cv2.LINE_AA
        )
    return cell


def _write_sheet(folder: Path, written: int, cells: list[np.ndarray]) -> None:
    """Write the cells as the next sheet, and empty the list."""
    page, columns = (written - 1) // PER_SHEET + 1, min(COLUMNS, len(cells))
    cells += [np.full_like(cells[0], 255)] * (-len(cells) % columns)
    sheet = np.vstack([np.hstack(cells[i : i + columns]) for i in range(0, len(cells), columns)])
    write_picture(folder / f"{SHEET_PREFIX}{f'-{page}' if page > 1 else ''}.jpg", sheet)
    cells.clear()
