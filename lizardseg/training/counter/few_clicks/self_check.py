"""Without validation scores, telling whether a model learned anything: it must at least give back its own marks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely

from lizardseg.imagery import Pixels, Window
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.metrics.scores import outcomes, pool
from lizardseg.models.folder import Model
from lizardseg.training.counter.diagnosis import has_learned, too_short
from lizardseg.training.counter.few_clicks.tiles import MARK_MARGIN_PX, TileSample
from lizardseg.training.counter.validation import Predictions, ValidationImage, predict_validation

CHECKED_MARKS, LEAST_FOUND = 20, 0.2
REACH = 1.5  # A click may be anywhere on its animal, so the disc about it is this many lengths across.


def self_check(model: Model, sample: TileSample, calibrated: Predictions, steps: int, timed: bool) -> dict[str, Any]:
    """The part of a model's `validation` that says whether it has `learned`, and the cause of any `failure`.

    `model` sees the sample's pixels as they are, and found `calibrated` on its own pseudo-labels. `steps` are its first
    look's.
    """
    sites = np.random.default_rng(0).permutation(sample.marks[sample.labels >= 0])[:CHECKED_MARKS]
    images = [ValidationImage(partial(_about_mark, sample, *site)) for site in sites.tolist()]
    cases = predict_validation(model, images, "checking the marks").cases
    found, _, _ = outcomes(pool([replace(c, length_px=REACH * c.length_px).tally() for c in cases]), model.threshold)
    if found < LEAST_FOUND * len(cases):
        symptom = f"it finds only {found} of {len(cases)} marked animals"
    elif not has_learned(calibrated.cases, model.threshold, border_px=0):
        symptom = "it finds far more than the marks suggest"
    else:
        return {"learned": True}
    cause = too_short(steps, timed) or "mark more animals, at their middles, and check their length"
    return {"learned": False, "failure": f"{symptom}; {cause}"}


def _about_mark(sample: TileSample, number: float, x: float, y: float) -> tuple[Pixels, LabelledImage]:
    tile = sample.tiles[int(number)]
    window = Window(int(x), int(y), int(x), int(y)).grown(MARK_MARGIN_PX).clipped(tile.truth.width, tile.truth.height)
    mark = Annotation("", "point", shapely.Point(x - window.x0, y - window.y0))
    truth = LabelledImage(tile.truth.path, window.width, window.height, (mark,))
    return Pixels(tile.pixels.rgb[window.slices], None), truth
