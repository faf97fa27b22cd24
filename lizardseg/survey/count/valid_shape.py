"""A mask of valid pixels as a polygon of the same area and bounded size."""

import numpy as np
import shapely

_PIXELS_PER_MIXED_CELL = 60_000
_LEAST_MIXED_CELLS = 48


def valid_shape(valid: np.ndarray) -> shapely.Geometry:
    """A polygon, in pixels, with exactly the area of an (H, W) bool mask.

    Tracing speckle would take millions of corners. So the mask is cut into the smallest square cells of which few are
    mixed, and each of those becomes a rectangle with the area of its valid pixels, on the side where most of them lie.
    """
    height, width = valid.shape
    most = max(valid.size // _PIXELS_PER_MIXED_CELL, _LEAST_MIXED_CELLS)
    counts: np.ndarray = valid.view(np.uint8)
    side = 1
    while True:
        side *= 2
        finer = counts.astype(np.int32) if side == 16 else counts
        if finer.shape[0] % 2 or finer.shape[1] % 2:
            finer = np.pad(finer, [(0, length % 2) for length in finer.shape])
        counts = finer[::2] + finer[1::2]
        counts = counts[:, ::2] + counts[:, 1::2]
        if side >= min(16, valid.size**0.5 / 64):
            xs, ys = (np.append(np.arange(0, length, side), length) for length in (width, height))
            full = counts == np.outer(np.diff(ys), np.diff(xs))
            rows, columns = np.nonzero((counts > 0) & ~full)
            if len(rows) <= most:
                break
    mixed = np.column_stack([xs[columns], ys[rows], xs[columns + 1], ys[rows + 1]]).astype(float)
    sizes, totals = mixed[:, 2:] - mixed[:, :2], counts[rows, columns]
    corner = finer[2 * rows, 2 * columns].astype(int)
    left, top = corner + finer[2 * rows + 1, 2 * columns], corner + finer[2 * rows, 2 * columns + 1]
    # Positive where the left or the top half holds less than its share.
    lean = totals[:, None] * np.minimum(side / 2 / sizes, 1) - np.column_stack([left, top])
    each, axis = np.arange(len(mixed)), np.abs(lean).argmax(1)
    far, missing = lean[each, axis] > 0, sizes[each, axis] - totals / sizes[each, 1 - axis]
    mixed[each, np.where(far, axis, axis + 2)] += np.where(far, missing, -missing)
    run_rows, run_ends = np.nonzero(np.diff(full, axis=1, prepend=False, append=False))
    runs = np.column_stack([xs[run_ends[::2]], ys[run_rows[::2]], xs[run_ends[1::2]], ys[run_rows[::2] + 1]])
    return shapely.simplify(shapely.union_all(shapely.box(*np.vstack([runs, mixed]).T)), 0) or shapely.Polygon()
