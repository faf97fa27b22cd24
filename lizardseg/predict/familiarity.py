"""Whether ground is like that which a model learned on. `inspect`, `count` and `evaluate` all ask here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lizardseg.imagery import Pixels
from lizardseg.models.folder import Model
from lizardseg.models.ground import GroundDescription
from lizardseg.predict.activations import read_stem
from lizardseg.predict.patches import patch_features, patches_of, patches_of_files, sample_patches

DESCRIBED_PATCHES, KINDS = 1500, 64
# The radius takes in this much of the model's own ground. A few pictures of one place vary less than that place does.
OWN_PERCENTILE, LEAST_RADIUS = 95, 1.5
UNFAMILIAR_SHARE = 0.5  # of a survey's ground
# Without a description: the root mean square of `Stem.shifts` up to which ground is familiar, and from which it is not.
FAMILIAR_SHIFT, UNFAMILIAR_SHIFT = 0.3, 0.4
CHECKED_PATCHES = 200  # from files
PATCHES_PER_MEGAPIXEL, FEWEST_PATCHES, MOST_PATCHES = 8, 6, 32  # from one block of a count


@dataclass(frozen=True)
class Familiarity:
    """`reason` is a clause about the ground."""

    verdict: Literal["familiar", "unfamiliar", "unknown"]
    reason: str


def describe_images(areas: Sequence[int], read: Callable[[int], Pixels]) -> GroundDescription | None:
    """`describe_ground` for images of these areas, which `read` gives by number."""
    return describe_ground(sample_patches(areas, lambda n, wanted: patches_of(read(n), wanted), DESCRIBED_PATCHES))


def describe_ground(patches: np.ndarray) -> GroundDescription | None:
    """From about `DESCRIBED_PATCHES` of the training imagery, as the networks see it. None if there are none."""
    from sklearn.cluster import KMeans

    if not len(patches):
        return None
    features = patch_features(patches)
    kinds = min(KINDS, len(np.unique(features, axis=0)))
    centres = KMeans(kinds, n_init=1, random_state=0).fit(features).cluster_centers_
    radius = float(np.percentile(_distances(features, centres), OWN_PERCENTILE))
    return GroundDescription.from_centres(centres, max(radius, LEAST_RADIUS))


def _distances(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """To the nearest centre."""
    return np.linalg.norm(features[:, None] - centres, axis=2).min(1)


def unfamiliar_share(description: GroundDescription, patches: np.ndarray) -> float:
    return float((_distances(patch_features(patches), description.centres) > description.radius).mean())


def measure_ground(model: Model, patches: np.ndarray) -> list[float]:
    """Means over the patches, for `judge_ground`: those of several samples may be averaged. Empty if there are none."""
    if not len(patches):
        return []
    if model.ground:
        return [unfamiliar_share(model.ground, patches)]
    return stem.shifts(patches).tolist() if (stem := read_stem(model)) else []


def measure_block(model: Model, pixels: Pixels) -> list[float]:
    """`measure_ground` on a few patches of pixels that are at the model's scale."""
    wanted = np.clip(PATCHES_PER_MEGAPIXEL * pixels.rgb[..., 0].size / 1e6, FEWEST_PATCHES, MOST_PATCHES)
    return measure_ground(model, patches_of(pixels, int(wanted)))


def judge_ground(model: Model, samples: Sequence[tuple[Sequence[float], float]]) -> Familiarity:
    """From what `measure_ground` gave for each of some samples, with the area that it stands for."""
    measured = [(measures, area) for measures, area in samples if len(measures) and area]
    if not measured:
        cause = "there is too little of it to compare" if model.ground else "the model keeps no description of its own"
        return Familiarity("unknown", f"the ground cannot be checked, as {cause}")
    means = np.average([measures for measures, _ in measured], axis=0, weights=[area for _, area in measured])
    if model.ground:
        (share,) = means
        reason = f"about {round(share, 1):.0%} of the ground is unlike any that the model learned on"
        return Familiarity("unfamiliar" if share > UNFAMILIAR_SHARE else "familiar", reason)
    shift = np.sqrt(np.mean(means**2))
    if shift <= FAMILIAR_SHIFT:
        return Familiarity("familiar", "on average the ground is like that which the model learned on")
    if shift >= UNFAMILIAR_SHIFT:
        return Familiarity("unfamiliar", "on average the ground is unlike that which the model learned on")
    return Familiarity("unknown", "the ground may be unlike the model's, of which it keeps only an average")


def judge_files(model: Model, sizes: Mapping[Path, tuple[int, int]], bands: Sequence[int] | None) -> Familiarity:
    """By a sample of some images. `sizes` are theirs as the networks see them."""
    if not (model.ground or read_stem(model)):
        return judge_ground(model, [])
    return judge_ground(model, [(measure_ground(model, patches_of_files(sizes, bands, CHECKED_PATCHES)), 1)])
