"""The tables of `evaluate --out`: a row for each animal, and for each detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lizardseg.evaluation.outcomes import Outcomes, Placed
from lizardseg.files import write_table

PLACE = ["id", "image", "class", "x_px", "y_px", "xmin_px", "ymin_px", "xmax_px", "ymax_px"]


def write_tables(folder: Path, names: Sequence[str], model: Outcomes, against: Outcomes | None) -> None:
    """`names` are those of the cases' images."""

    def place(thing: Placed) -> list[Any]:
        return [thing.id, names[thing.case], thing.label, *(round(float(v), 2) for v in (thing.x, thing.y, *thing.box))]

    columns, rows = list(PLACE), [place(animal) for animal in model.animals]
    for prefix, outcomes in [("", model), *([("against_", against)] if against else [])]:
        columns += [prefix + name for name in ("outcome", "score", "detection_id")]
        for row, animal in zip(rows, outcomes.animals, strict=True):
            row += [animal.outcome, animal.score and round(animal.score, 6), animal.detection]
        write_table(
            folder / f"{prefix}detections.csv",
            [*PLACE, "outcome", "score", "animal_id"],
            [[*place(found), found.outcome, round(found.score, 6), found.animal] for found in outcomes.detections],
        )
    write_table(folder / "animals.csv", columns, rows)
