"""Less of a crowded sample. Each round of self-training searches all of it, which takes time from the training."""

from dataclasses import replace

import numpy as np

from lizardseg.training.counter.few_clicks.probe import Scan
from lizardseg.training.counter.few_clicks.tiles import TileSample

ENOUGH_ANIMALS = 600
LEAST_SHARE = 0.35  # of the tiles, so that rare kinds of ground are still seen


def thinned(sample: TileSample, scan: Scan, animals: int, rng: np.random.Generator) -> tuple[TileSample, Scan, int]:
    """Random tiles with enough animals, and those with marks; their finds; and how many of the `animals` they hold."""
    kept = rng.random(len(sample.tiles)) < max(ENOUGH_ANIMALS / max(animals, 1), LEAST_SHARE)
    kept[sample.marks[:, 0].astype(int)] = True
    new_numbers = np.cumsum(kept) - 1

    def on_kept(sites: np.ndarray) -> np.ndarray:
        return kept[sites[:, 0].astype(int)]

    def renumbered(sites: np.ndarray) -> np.ndarray:
        sites = sites[on_kept(sites)]
        return np.column_stack([new_numbers[sites[:, 0].astype(int)], sites[:, 1:]])

    tiles = tuple(tile for tile, is_kept in zip(sample.tiles, kept, strict=True) if is_kept)
    return (
        replace(sample, tiles=tiles, marks=renumbered(sample.marks)),
        Scan(renumbered(scan.finds), scan.labels[on_kept(scan.finds)], renumbered(scan.false), scan.held_out),
        int(on_kept(scan.finds[:animals]).sum()),
    )
