"""Scored images as independent parts, and the scores with the intervals that those give."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from lizardseg.imagery import Window
from lizardseg.labels.bodies import centres
from lizardseg.metrics.intervals import LEAST_ANIMALS, effective_number, score_intervals
from lizardseg.metrics.scores import object_scores, outcomes, pool

if TYPE_CHECKING:
    from lizardseg.predict.evaluation import Case

STRIPS = 5  # into which a lone image is cut


def frame_of(case: "Case") -> str:
    return case.truth.group or str(case.truth.path)


def independent_parts(cases: Sequence["Case"]) -> list[list["Case"]]:
    """The cases by frame. If one frame has all the animals, by image; and if one image has, in strips of it."""
    by_frame = defaultdict(list)
    for case in cases:
        by_frame[frame_of(case)].append(case)
    any_animals = any(case.truth.annotations for case in cases)
    for parts in (list(by_frame.values()), [[case] for case in cases]):
        if sum(any(case.truth.annotations or not any_animals for case in part) for part in parts) > 1:
            return parts
    return [[strip] for case in cases for strip in _strips(case)]


def _strips(case: "Case") -> list["Case"]:
    """Upright strips with about as many animals in each. A detection goes with the animal that it matches."""
    truth, shares = case.truth, np.arange(1, STRIPS) / STRIPS
    animals_x = centres(truth.annotations)[:, 0]
    found_x = np.array([animals_x[own] if own >= 0 else d.x for d, own in zip(case.found, case.matches(), strict=True)])
    cuts = np.quantile(animals_x if len(animals_x) > 1 else [0, truth.width], shares).astype(int)
    cuts = np.unique(cuts[(cuts > 0) & (cuts < truth.width)])
    animal_strips, found_strips = (np.searchsorted(cuts, x, "right") for x in (animals_x, found_x))
    strips = []
    for number, (x0, x1) in enumerate(pairwise([0, *cuts.tolist(), truth.width])):
        strip = Window(x0, 0, x1, truth.height)
        searched = (strip.overlap(window) for window in ([strip] if truth.searched is None else truth.searched))
        own = replace(
            truth,
            annotations=tuple(compress(truth.annotations, animal_strips == number)),
            searched=tuple(window for window in searched if window.width > 0 and window.height > 0),
        )
        strips.append(replace(case, truth=own, found=list(compress(case.found, found_strips == number))))
    return strips


def sampled_scores(cases: Sequence["Case"], threshold: float, border_px: float) -> dict[str, Any]:
    """`object_scores`, with the `frames` that they rest on, `enough_animals` to quote them, and their `intervals`."""
    parts = independent_parts(cases)
    tallies = [pool([case.tally(border_px) for case in part]) for part in parts]
    scores: dict[str, Any] = object_scores(pool(tallies), threshold)
    counts = np.reshape([outcomes(tally, threshold) for tally in tallies], (-1, 3))
    by_frame = Counter[str]()
    for part, own in zip(parts, counts, strict=True):
        by_frame[frame_of(part[0])] += int(own.sum())
    frames = effective_number(np.array(list(by_frame.values())))
    intervals = score_intervals(counts, frames) if scores["animals"] else {}
    return scores | {
        "frames": len(by_frame),
        "enough_animals": scores["animals"] >= LEAST_ANIMALS,
        "intervals": {
            name: [min(low, scores[name]), max(high, scores[name])] for name, (low, high) in intervals.items()
        },
    }
