"""Pictures of a training: its curves, and previews of its predictions."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from lizardseg.metrics.scores import Tally

PREVIEW_PX = 512
TRUE_RGB, FOUND_RGB = (0, 255, 255), (255, 0, 255)


@dataclass(frozen=True)
class Preview:
    """A held-out picture, with the shapes (boxes, outlines or points) that are `true` and those `found`, in pixels."""

    rgb: np.ndarray
    true: Sequence[shapely.Geometry]
    found: Sequence[shapely.Geometry]


def draw_preview(preview: Preview) -> np.ndarray:
    """The labels in cyan and the predictions in magenta. A large picture is cut down to the first of them."""
    shapes = [*preview.true, *preview.found]
    low, high = np.reshape(shapes[0].bounds if shapes else (0, 0, 0, 0), (2, 2))
    side = int(max(PREVIEW_PX, *(1.5 * (high - low))))
    x, y = np.clip((low + high - side) / 2, 0, np.maximum(np.subtract(preview.rgb.shape[1::-1], side), 0)).astype(int)
    picture = preview.rgb[y : y + side, x : x + side].copy()
    for group, colour in ((preview.true, TRUE_RGB), (preview.found, FOUND_RGB)):
        rings = shapely.get_exterior_ring(shapely.get_parts([shape.buffer(1) for shape in group]))
        lines = [(shapely.get_coordinates(ring) - (x, y)).astype(np.int32) for ring in rings]
        cv2.polylines(picture, lines, True, colour)
    return picture


def precision_recall(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall as the threshold falls, at up to 200 places; both 0 where nothing was found."""
    scores = np.concatenate([tally.hits, tally.false])
    if not len(scores):
        return np.zeros(1), np.zeros(1)
    thresholds = np.unique(np.quantile(scores, np.linspace(0, 1, 200), method="lower"))[::-1]
    hits, found = ((part >= thresholds[:, None]).sum(1) for part in (tally.hits, scores))
    return hits / found, hits / max(tally.animals, 1)


def draw_curves(
    path: Path,
    history: Sequence[Mapping[str, Any]],
    curve: tuple[np.ndarray, np.ndarray] | None,
    scores: Mapping[str, Any],
) -> None:
    """A panel of losses for each network, with a line for each fold and stage, then precision against recall."""
    from matplotlib.figure import Figure

    networks, folds = (list(dict.fromkeys(row[key] for row in history)) for key in ("network", "run"))
    count = len(networks) + bool(curve)
    figure = Figure((4.6 * count, 3.8))
    panels = figure.subplots(1, count, squeeze=False, gridspec_kw={"wspace": 0.3, "bottom": 0.14, "left": 0.18 / count})
    for panel, network in zip(panels[0], networks, strict=False):
        for number, fold in enumerate(folds):
            rows, steps = [row for row in history if (row["network"], row["run"]) == (network, fold)], 0
            for _, stage in itertools.groupby(rows, lambda row: row["stage"]):
                taken, losses = np.transpose([(row["steps"], row["loss"]) for row in stage])
                panel.plot(steps + taken.cumsum(), losses, f".-C{number}", label=None if steps else fold)
                steps += taken.sum()
        panel.set(title=network, xlabel="steps (a line for each stage)", ylabel="training loss", ylim=0)
        panel.legend()
    if curve:
        panel = panels[0, -1]
        panel.plot(curve[1], curve[0])
        if "recall" in scores:
            panel.plot(scores["recall"], scores["precision"], "o", label="chosen threshold")
            panel.legend(loc="lower left")
        panel.set(title="validation", xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    figure.savefig(path)
