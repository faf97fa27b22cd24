"""How long the animals are: by the lines that were dragged, or else by what the person or a model said."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lizardseg.app.session import Session
from lizardseg.labels.decisions import Decision
from lizardseg.models.folder import load_model

LEAST_SPREAD = 1.25  # a few lines understate how much the animals vary


@dataclass(frozen=True)
class Lengths:
    """The shortest, typical and longest animal in pixels of `gsd_m` metres, or in any image's if that is None."""

    shortest_px: float
    typical_px: float
    longest_px: float
    gsd_m: float | None

    def typical_at(self, gsd_m: float | None) -> float:
        """In the pixels of an image."""
        return self.typical_px * self.gsd_m / gsd_m if self.gsd_m and gsd_m else self.typical_px

    def as_option(self) -> dict[str, tuple[float, float]]:
        """The keyword for `train` and `suggest`."""
        name, scale = ("length_cm", 100 * self.gsd_m) if self.gsd_m else ("length_px", 1)
        return {name: (round(self.shortest_px * scale, 2), round(self.longest_px * scale, 2))}


def animal_lengths(session: Session) -> Lengths | None:
    lines = [
        (mark.length_px, session.images.item(number).gsd_m)
        for number, mark in session.records(Decision)
        if mark.length_px and mark.verdict == "confirmed"
    ]
    project = session.project
    if not lines and project and project.given_length:
        lines = [project.given_length]
    elif not lines and project and project.model:
        length_px, gsd_m = _model_length(project.model)
        # Where the survey's resolution is unknown, the model sees its pixels as they are.
        lines = [(length_px, gsd_m if session.images.usual_gsd_m else None)] if length_px else []
    if not lines:
        return None
    gsd_m = lines[0][1] if all(own for _, own in lines) else None
    lengths = [px * own / gsd_m if gsd_m and own else px for px, own in lines]
    short, typical, long = np.percentile(lengths, [10, 50, 90]).tolist()
    return Lengths(min(short, typical / LEAST_SPREAD), typical, max(long, typical * LEAST_SPREAD), gsd_m)


def typical_length_px(session: Session, number: int) -> float | None:
    lengths = animal_lengths(session)
    return lengths.typical_at(session.images.item(number).gsd_m) if lengths else None


@lru_cache(1)
def _model_length(folder: str) -> tuple[float, float | None]:
    model = load_model(folder)
    return model.length_px, model.gsd_m
