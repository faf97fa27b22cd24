"""The animals that are no candidate, on the ground that was not searched.

Misses come in groups that a small sample seldom lands on. The allowances for that were set by simulation: see
experiments/interval_coverage.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from lizardseg.survey.review.cumulants import TAIL, ratio
from lizardseg.survey.review.plot_sample import PlotSample

WHOLE_GROUPS = 0.8  # From 0 (animals are missed one by one) to 1 (by whole groups).
WHOLE_PLOTS = 0.4  # The share of a group that is missed is at most this power of the share of plots wholly missed.
MERGED_CROWDS = 6  # How many times patchier the animals may be than the finds of a model that merges crowds.
MERGING_MISSES, MOST_MERGING = 0.2, 2  # That is for so many misses beside each find; it grows with them, up to twice.
CROWD_MISSES = 0.5  # With so many misses beside each find, they are taken to come wholly in crowds.
UNSEEN_COLONY = 18  # Over the root of the sample's size: by how many times a colony may exceed the largest seen.
COLONY_CLUMPING = 0.5  # Animals come in colonies if more than this share of their variance is beyond chance.
# That one more animal would be a miss, however good the model has looked so far. After no miss at all, the upper limit
# is then the number of misses that such a sample overlooks 7 times in 100.
LEAST_MISS_CHANCE = 0.55
_LEAST_SHAPE = 3  # For fewer plots, the limit on crowds would swamp everything else.


class BesideFinds(NamedTuple):
    """The searched `plots` that hold an animal which the model found, and the animals `found` and `missed` in them."""

    plots: np.ndarray
    found: np.ndarray
    missed: np.ndarray

    @property
    def per_find(self) -> np.ndarray:
        return ratio(self.missed, self.found)

    def most_per_find(self) -> np.ndarray:
        """An upper limit for the misses that go with each found animal.

        Many are a sign of crowds that the model takes for single animals. Crowds differ widely in size, so a few plots
        can understate them severalfold: the limit is that for the mean of a gamma distribution of shape one half.
        """
        shape = np.maximum(self.plots / 2 + 1, _LEAST_SHAPE)
        as_crowds = shape / special.gammaincinv(shape, TAIL)
        return self.per_find * as_crowds ** np.minimum(self.per_find / CROWD_MISSES, 1)


@dataclass(frozen=True)
class Misses:
    """A `guess`, and the mean and variance of the `sure` and of the `possible` ones.

    One more observation is a miss with the chance `miss_chance`, and then adds `extra` animals in groups of
    `group_size`. One animal stands for at most `rarest_stands_for`. Beside each of the `unsearched_finds` there may
    be `most_per_find`. `searched` and `unsearched` count plots; `settled`: whether they settled their candidates.
    """

    guess: np.ndarray
    sure: np.ndarray
    sure_variance: np.ndarray
    possible: np.ndarray
    possible_variance: np.ndarray
    extra: np.ndarray
    group_size: np.ndarray
    miss_chance: np.ndarray
    rarest_stands_for: np.ndarray
    unsearched_finds: np.ndarray
    most_per_find: np.ndarray
    searched: np.ndarray
    unsearched: np.ndarray
    settled: bool


def infer_misses(plots: PlotSample, beside: BesideFinds, found: np.ndarray, any_candidates: np.ndarray) -> Misses:
    """`found`: the animals among all the candidates."""
    searched, missed = plots.drawn.sum(-1), plots.total(plots.possible)
    missed_per_plot = ratio(missed, plots.unsearched)
    animals_per_plot = missed_per_plot + ratio(found, searched + plots.unsearched)
    group_size, settled = _group_size(plots, beside, missed_per_plot, animals_per_plot), plots.settled is not None

    # The extra observation is a group, or the fullest plot again. Where the model finds few of the animals, only the
    # sample tells of colonies, and the next may be larger than any in it.
    missed_share = np.where(_fails_in_colonies(plots), 1, ratio(missed_per_plot, animals_per_plot))
    larger_by = UNSEEN_COLONY * missed_share * np.sqrt(ratio(plots.clumping(plots.possible), searched))
    fullest = (plots.drawn * plots.stands_for * plots.possible).max(-1, initial=0)
    return Misses(
        guess=plots.total(plots.likely),
        sure=plots.total(plots.sure),
        sure_variance=np.maximum(plots.variance(plots.sure), plots.poisson_variance(plots.sure)),
        possible=missed,
        possible_variance=np.maximum(
            plots.variance(plots.possible), group_size * plots.poisson_variance(plots.possible)
        ),
        extra=np.maximum(group_size * plots.rarest_stands_for, fullest * (1 + larger_by)),
        group_size=group_size,
        miss_chance=np.where(settled & any_candidates, np.maximum(missed_share, LEAST_MISS_CHANCE), 1),
        rarest_stands_for=plots.rarest_stands_for,
        unsearched_finds=(found - beside.found).clip(0),
        most_per_find=settled * (plots.unsearched > 0) * beside.most_per_find(),
        searched=searched,
        unsearched=plots.unsearched,
        settled=settled,
    )


def _group_size(plots: PlotSample, beside: BesideFinds, missed: np.ndarray, animals: np.ndarray) -> np.ndarray:
    """How many animals are missed together, from the `missed` and all `animals` per plot.

    A small sample seldom lands on a colony, so it understates how patchy the misses are. The model's finds show the
    groups that animals are in. A model may miss a few of each group, or whole groups: this is between the two, and less
    the more plots have shown that it does not. A model that takes a crowd for a few animals flattens it, so slight
    patchiness may stand for much more, above all where there are misses beside its finds.
    """
    missed_share = ratio(missed, animals)
    share_of_group, merging = missed_share ** (1 - WHOLE_GROUPS), np.ones(())
    if plots.settled is not None:
        occupied, all_missed = plots.animals > 0, (plots.animals > 0) & (plots.animals == plots.possible)
        wholly = ((all_missed.sum(-1) + 1) / (occupied.sum(-1) + 2)) ** WHOLE_PLOTS
        share_of_group = np.minimum(share_of_group, np.maximum(wholly, missed_share))
        merging = np.minimum(beside.per_find / MERGING_MISSES, MOST_MERGING)
    merged = MERGED_CROWDS * merging * np.minimum(plots.patchiness * merging**2, 1)
    return 1 + np.maximum(plots.patchiness, merged) * animals * share_of_group


def _fails_in_colonies(plots: PlotSample) -> np.ndarray:
    """Whether the animals are clumped, and the model missed most of them in the plot where it missed most."""
    worst = (plots.drawn * plots.possible).argmax(-1)[..., None]
    missed, animals = (np.take_along_axis(counts, worst, -1)[..., 0] for counts in (plots.possible, plots.animals))
    return (plots.settled is not None) & (plots.clumping(plots.animals) > COLONY_CLUMPING) & (2 * missed > animals)
