"""A survey's ground cut into plots that each fill a screen."""

import math

import numpy as np
import shapely

from lizardseg.imagery import Window
from lizardseg.imagery.geometry import polygons
from lizardseg.survey.results import Input, Results
from lizardseg.survey.review.sampling import with_neighbours

PLOT_LENGTHS = (30, 20)
NO_PLOT = -1


def body_length_px(results: Results, item: Input) -> float:
    """A typical animal's length in this input's own pixels."""
    length, model_gsd = results.model.get("length_px") or 32, results.model.get("gsd_m")
    return length * model_gsd / item.gsd_m if item.resampled and model_gsd and item.gsd_m else length


class Plots:
    """The cells, of an even grid over each input, that hold searched ground. They are numbered from 0.

    `grids`: (columns, rows) by input number, where an earlier review has fixed them.
    """

    def __init__(self, results: Results, grids: dict[int, tuple[int, int]]) -> None:
        self._inputs = results.inputs
        self.grids = [grids.get(n) or _grid(item, body_length_px(results, item)) for n, item in enumerate(self._inputs)]
        self._starts = np.cumsum([0, *(columns * rows for columns, rows in self.grids)])
        kept = [_on_ground(item, grid) for item, grid in zip(self._inputs, self.grids, strict=True)]
        self._cells = np.flatnonzero(np.concatenate([np.zeros(0, bool), *kept]))

    def __len__(self) -> int:
        return len(self._cells)

    def place(self, plot: int) -> tuple[int, Window]:
        """A plot's input number and window."""
        number = int(np.searchsorted(self._starts, self._cells[plot], "right")) - 1
        window = _windows(self._inputs[number], self.grids[number], self._cells[plot] - self._starts[number])
        return number, Window(*map(int, window))

    def interiors(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """An input's plots, and the box of each less its very edge."""
        plots = np.arange(*np.searchsorted(self._cells, self._starts[number : number + 2]))
        return plots, _interiors(self._inputs[number], self.grids[number], self._cells[plots] - self._starts[number])

    def ground(self, plot: int) -> shapely.Geometry:
        number, window = self.place(plot)
        return polygons(self._inputs[number].searched & shapely.box(*window))

    def at(self, number: int, x: float, y: float) -> int | None:
        """The plot that holds a point of an input."""
        plots = self.holding(number, np.array([[x, y]]))
        return int(plots[0]) if len(plots) else None

    def holding(self, number: int, xy: np.ndarray) -> np.ndarray:
        """The plot of each point of an input that lies in one."""
        plots = self.of_points(number, xy)
        return plots[plots != NO_PLOT]

    def of_points(self, number: int, xy: np.ndarray) -> np.ndarray:
        """The plot of each point of an input, or NO_PLOT."""
        cells = self._starts[number] + self._cell(number, xy)
        before, after = (np.searchsorted(self._cells, cells, side) for side in ("left", "right"))
        return np.where(after > before, before, NO_PLOT)

    def _cell(self, number: int, xy: np.ndarray) -> np.ndarray:
        item, grid = self._inputs[number], np.array(self.grids[number])
        column, row = np.clip(np.floor(xy).astype(int) * grid // (item.width_px, item.height_px), 0, grid - 1).T
        return row * grid[0] + column

    def nearby(self, members: list[np.ndarray], xy: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each plot, the `values` of the points in and around it. `members`: each input's points."""
        sums = np.zeros(self._starts[-1])
        for number, ((columns, rows), own) in enumerate(zip(self.grids, members, strict=True)):
            if len(own):
                cells = np.bincount(self._cell(number, xy[own]), values[own], columns * rows).reshape(rows, columns)
                sums[self._starts[number] : self._starts[number + 1]] = with_neighbours(cells).ravel()
        return sums[self._cells]


def _grid(item: Input, length_px: float) -> tuple[int, int]:
    across, down = (lengths * max(length_px, 10) for lengths in PLOT_LENGTHS)
    return max(1, math.ceil(item.width_px / across)), max(1, math.ceil(item.height_px / down))


def _windows(item: Input, grid: tuple[int, int], cells: np.ndarray) -> list[np.ndarray]:
    row, column = np.divmod(cells, grid[0])
    axes = ((column, item.width_px, grid[0]), (row, item.height_px, grid[1]))
    return [-(-(index + end) * size // count) for end in (0, 1) for index, size, count in axes]


def _on_ground(item: Input, grid: tuple[int, int]) -> np.ndarray:
    cells = np.arange(grid[0] * grid[1])
    if item.searched.is_empty or item.searched.area >= item.width_px * item.height_px:
        return np.full(len(cells), not item.searched.is_empty)
    shapely.prepare(item.searched)
    return shapely.intersects(item.searched, _interiors(item, grid, cells))


def _interiors(item: Input, grid: tuple[int, int], cells: np.ndarray) -> np.ndarray:
    x0, y0, x1, y1 = _windows(item, grid, cells)
    return shapely.box(x0 + 0.5, y0 + 0.5, x1 - 0.5, y1 - 0.5)
