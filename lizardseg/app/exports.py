"""The person's labels as files for other programs."""

import tempfile
from pathlib import Path

import numpy as np

from lizardseg.app.learning.labelset import LabelSet, label_set
from lizardseg.app.session import Session
from lizardseg.files import write_json
from lizardseg.labels.decisions import Decision
from lizardseg.survey.geopackage import add_points, add_polygons
from lizardseg.survey.results import Candidate


def export_labels(session: Session, name: str) -> bytes:
    """The contents of labels.json (COCO) or labels.gpkg: every animal that was marked or confirmed."""
    labels = label_set(session)
    numbers = sorted({number for number, _ in (*labels.animals, *labels.searched)})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        if path.suffix == ".json":
            write_json(path, labels.coco({n: labels.images[n].image for n in numbers}, labels.animals))
        else:
            survey, animals = session.images.as_results(numbers), [_as_row(labels, *pair) for pair in labels.animals]
            add_points(path, "animals", survey, animals, origin=[mark.origin for _, mark in labels.animals])
            if labels.searched:
                add_polygons(path, "searched", survey, [(labels.images[n].image, a) for n, a in labels.searched])
        return path.read_bytes()


def _as_row(labels: LabelSet, number: int, mark: Decision) -> Candidate:
    item, (x, y), length_px = labels.images[number], mark.spot.xy, mark.length_px
    half = labels.box_side_px(number, mark) / 2
    lon, lat = item.georef.to_ground(np.array([[x, y]]))[0].tolist() if item.georef else (None, None)
    length_m = length_px * item.gsd_m if length_px and item.gsd_m else None
    box = (x - half, y - half, x + half, y + half)
    return Candidate(item.image, x, y, 1.0, mark.spot.label, *box, length_px, lon, lat, length_m, True)
