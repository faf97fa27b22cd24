"""Rendered animals on the survey's own ground, which stand in for marks until real ones have been found."""

from dataclasses import replace

import numpy as np
import shapely

from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import render_cutouts
from lizardseg.config import Compose
from lizardseg.errors import ImageError
from lizardseg.imagery import Pixels, Window
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.predict.blending import cut
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample

STAND_INS, TILE_PX = 120, 160
PLAIN_SIGHT = {"clutter": 0, "cover_share": 0, "sun_share": 0.8}  # the first animals to be found lie in the open
SIZE_RANGE = (0.8, 1.25)  # in typical lengths


def with_stand_ins(sample: TileSample, animal: str, rng: np.random.Generator) -> TileSample:
    """The sample with further tiles, each of which has a marked, rendered animal of the first class in its middle.

    They are for fitting a probe only. Raises a LizardsegError if `animal` cannot be rendered, or there is no ground.
    """
    if not sample.tiles:
        raise ImageError("the imagery holds nothing but nodata; check it with `lizardseg inspect`")
    seed, lengths = int(rng.integers(2**31)), tuple(share * sample.length_px for share in SIZE_RANGE)
    cutouts = render_cutouts(animal, STAND_INS, seed, whole=True)
    compositor = Compositor(cutouts, Compose(length_px=lengths, **PLAIN_SIGHT))
    middle = (TILE_PX / 2, TILE_PX / 2)
    note, tiles = Annotation(sample.classes[0], "point", shapely.Point(middle)), []
    for index in range(STAND_INS):
        under = sample.tiles[rng.integers(len(sample.tiles))]
        x, y = rng.integers((under.truth.width, under.truth.height)).tolist()
        scene = compositor.begin(rng, cut(under.pixels.rgb, Window(x, y, x, y).grown(TILE_PX // 2)))
        compositor.add(rng, scene, index, compositor.pose(rng, index), middle)
        truth = LabelledImage(under.truth.path, TILE_PX, TILE_PX, (note,))
        tiles.append(Tile(Pixels(scene.rgb, None), under.source, truth, shapely.Polygon()))
    marks = [(len(sample.tiles) + index, *middle) for index in range(STAND_INS)]
    return replace(
        sample,
        tiles=(*sample.tiles, *tiles),
        marks=np.vstack([sample.marks, marks]),
        labels=np.append(sample.labels, np.zeros(STAND_INS, int)),
        suggested=np.append(sample.suggested, np.zeros(STAND_INS, bool)),
    )
