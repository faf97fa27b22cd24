"""Non-maximum suppression (NMS) of detections, by the distance between their centres."""

from collections.abc import Sequence

import numpy as np
import shapely

from lizardseg.models.decoding import Decoding
from lizardseg.predict.detection import Detection


def suppress_duplicates(found: Sequence[Detection], decoding: Decoding) -> list[Detection]:
    """Drop each detection that has a surer one on the same animal. The rest come surest first."""
    ranked = sorted(found, key=lambda d: (-d.score, d.y, d.x))
    if len(ranked) < 2:
        return ranked
    xy, boxes = np.array([(d.x, d.y) for d in ranked]), np.array([d.box for d in ranked])
    reach = np.maximum(decoding.nms_distance * (boxes[:, 2:] - boxes[:, :2]), decoding.nms_least_px)
    surer, other = shapely.STRtree(shapely.points(xy)).query(shapely.points(xy), "dwithin", 2 * reach.max(1))
    apart = np.linalg.norm((xy[surer] - xy[other]) / ((reach[surer] + reach[other]) / 2), axis=1)
    close = (surer < other) & (apart < 1)
    kept = np.ones(len(ranked), bool)
    for i, j in sorted(zip(surer[close], other[close], strict=True)):
        kept[j] &= not kept[i]
    return [d for d, keep in zip(ranked, kept, strict=True) if keep]
