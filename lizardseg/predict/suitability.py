"""Whether a model learned anything, and suits imagery in scale. `inspect`, `count` and `evaluate` all ask here."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lizardseg.errors import LizardsegError, ModelError

if TYPE_CHECKING:
    from lizardseg.models.folder import Model

# Ratios of the imagery's pixel size to the model's. Enlarging a picture restores an animal's size, but not its detail.
TOLERATED_RATIO = 1.5
COARSEST_RATIO = 2.2
MAX_ENLARGEMENT, MAX_REDUCTION = 8, 64
SMALLEST_ANIMAL_PX = 8
LEAST_F1 = 0.1  # below which a model has learned nothing of use


@dataclass(frozen=True)
class Suitability:
    """`coarse` imagery can be counted, at the cost of some animals. `reason` is a clause about the images."""

    verdict: Literal["suits", "coarse", "unsuited"]
    reason: str


def require_learned(model: "Model", error: type[LizardsegError] = ModelError) -> None:
    """Raise `error` if the model's training found, or its stored scores show, that it learned nothing."""
    scores = model.validation
    f1, animals = scores.get("f1"), scores.get("animals")
    if cause := scores.get("failure"):
        raise error(f"{model.folder}: the model learned nothing of use: {cause}")
    if animals and isinstance(f1, int | float) and f1 < LEAST_F1:
        raise error(
            f"{model.folder}: the model learned nothing of use (F1 {f1:.2f} on {animals} held-out animals); "
            "train again with more --minutes, and check that every animal in the labelled images is marked"
        )


def side_m(pixel_size_m: tuple[float, float]) -> float:
    """The side of a square pixel with the same area."""
    return math.sqrt(math.prod(pixel_size_m))


def judge_resolution(gsd_m: float, model_gsd_m: float, model_length_px: float) -> Suitability:
    """Finer imagery is shrunk, and loses nothing that the model needs. Coarser imagery may leave too few pixels."""
    ratio = gsd_m / model_gsd_m
    length_px = model_length_px / ratio
    sizes = f"the pixels are {1000 * gsd_m:.3g} mm and the model's {1000 * model_gsd_m:.3g} mm"
    if ratio < 1 / MAX_REDUCTION:
        return Suitability("unsuited", f"{sizes}, too far apart to resample")
    if ratio <= TOLERATED_RATIO:
        return Suitability("suits", f"{sizes}, and are resampled to match")
    shorter = f"so an animal is {length_px:.0f} px long, not {model_length_px:.0f}"
    if ratio <= COARSEST_RATIO and length_px >= SMALLEST_ANIMAL_PX:
        return Suitability("coarse", f"{sizes}, {shorter}; more are missed than in validation")
    return Suitability("unsuited", f"{sizes}, too coarse for it, {shorter}")


def judge_length(length_px: float, model_length_px: float) -> Suitability:
    """By the typical length of labelled animals, in the model's pixels."""
    suits = 1 / TOLERATED_RATIO <= length_px / model_length_px <= TOLERATED_RATIO
    reason = f"the model sees these animals {length_px:.0f} px long, and learned them at {model_length_px:.0f} px"
    return Suitability("suits" if suits else "unsuited", reason)


def require_suitable(model: "Model", path: Path | str, pixel_size_m: tuple[float, float] | None) -> None:
    """Raise ModelError if both resolutions are known and the model does not suit the image's."""
    if not (pixel_size_m and model.gsd_m):
        return
    judged = judge_resolution(side_m(pixel_size_m), model.gsd_m, model.length_px)
    if judged.verdict == "unsuited":
        remedy = "use a model trained at this resolution, or give the true one with --gsd-mm"
        if can_resample(pixel_size_m, model.gsd_m):
            remedy += "; --any-scale searches it regardless"
        raise ModelError(f"{path}: {judged.reason}; {remedy}")


def can_resample(pixel_size_m: tuple[float, float], gsd_m: float) -> bool:
    return all(1 / MAX_REDUCTION <= side / gsd_m <= MAX_ENLARGEMENT for side in pixel_size_m)
