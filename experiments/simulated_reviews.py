"""Many reviews at once, by the product's own allocation and intervals. The first axis of every array is the survey."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from experiments.simulated_sites import Count
from lizardseg.survey.review import allocation, intervals, sampling
from lizardseg.survey.review.allocation import ANSWER_S, PLOT_S
from lizardseg.survey.review.cumulants import TAIL
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.misses import BesideFinds
from lizardseg.survey.review.plot_sample import PlotSample, patchiness
from lizardseg.survey.review.sampling import SCORE_BANDS
from lizardseg.survey.review.strata import Answers, Strata

THRESHOLD = 0.5
LEAST_STEP_S, STEP_SHARE = 10, 0.12  # The advice is asked again after this long, or this share of the time so far.


class Outcome(NamedTuple):
    guess: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Surveys(NamedTuple):
    """By plot: the `missed` animals, the model's `rates`, and each one's random `wait`. By plot and stratum: the `real`
    and `false` candidates. By stratum: the share that is `counted`. `luck` rounds time to whole plots without bias."""

    missed: np.ndarray
    real: np.ndarray
    false: np.ndarray
    counted: np.ndarray
    rates: np.ndarray
    wait: np.ndarray
    luck: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return self.missed + self.real.sum(-1)


def stack(rng: np.random.Generator, counts: Sequence[Count]) -> Surveys:
    rows = []
    for missed, plots, scores, real in counts:
        size, side, bands = len(missed), round(len(missed) ** 0.5), sampling.bands(scores)
        cells = plots * SCORE_BANDS + bands
        by_truth = [np.bincount(cells[own], minlength=size * SCORE_BANDS).reshape(size, -1) for own in (real, ~real)]
        counted = np.bincount(bands, scores >= THRESHOLD, SCORE_BANDS) / np.bincount(bands, None, SCORE_BANDS).clip(1)
        weights = sampling.find_weights(scores)
        nearby = sampling.with_neighbours(np.bincount(plots, weights, size).reshape(side, side))
        rates = sampling.plot_rates(nearby.ravel(), weights)
        rows.append((missed, *map(np.int16, by_truth), counted, rates, rng.exponential(size=size), rng.random()))
    return Surveys._make(map(np.array, zip(*rows, strict=True)))


class _Plots:
    """Each survey's plots in the order of their draw, as far as `most`."""

    def __init__(self, surveys: Surveys, rates: np.ndarray, most: int) -> None:
        self.total, self.luck = rates.shape[1], surveys.luck
        self.order = np.argsort(surveys.wait / rates)[:, :most]
        self.rates, self.least_rate, self.patchiness = self.take(rates), rates.min(-1), patchiness(rates)
        # Rosén's time for each size of sample, interpolated: solving for each would take longer than all the rest.
        longest = -np.log1p(-min(most, self.total - 0.01) / self.total) / self.least_rate
        times = longest[:, None] * np.linspace(0, 1, 12) ** 2
        sizes = np.array([-np.expm1(np.float32(-rates * time[:, None])).sum(-1) for time in times.T]).T
        self.times = np.array([np.interp(np.arange(most + 1), *own) for own in zip(sizes, times, strict=True)])

    def take(self, by_plot: np.ndarray) -> np.ndarray:
        return by_plot[np.arange(len(by_plot))[:, None], self.order]

    def searched_in(self, seconds: np.ndarray, costs_s: np.ndarray) -> np.ndarray:
        done_at = costs_s.cumsum(-1) - costs_s * self.luck[:, None]
        return (done_at <= seconds[:, None]).sum(-1).clip(1)

    def sample(self, sizes: np.ndarray, missed: np.ndarray, settled: Answers | None) -> PlotSample:
        most = sizes.max()
        time = np.where(sizes == self.total, np.inf, self.times[np.arange(len(sizes)), sizes])
        return PlotSample(
            np.arange(most) < sizes[:, None],
            1 / np.expm1(self.rates[:, :most] * time[:, None]),
            *[missed[:, :most]] * 3,
            settled and Answers._make(counts[:, :most] for counts in settled),
            1 / np.expm1(self.least_rate * time),
            self.total - sizes,
            self.patchiness,
        )


class _Candidates:
    """The real and the false, by stratum: those `outside` the searched plots, and those of them that were `asked`."""

    def __init__(self, rng: np.random.Generator, surveys: Surveys) -> None:
        self.rng, self.counted = rng, surveys.counted
        self.outside = np.array([surveys.real.sum(1), surveys.false.sum(1)])
        self.asked = np.zeros_like(self.outside)
        self.all_real = self.outside[0].sum(-1)

    @property
    def strata(self) -> Strata:
        left = (self.outside - self.asked).sum(0)
        return Strata(left, Answers(self.asked.sum(0), self.asked[0], self.asked[0]), left * self.counted)

    @property
    def confirmed(self) -> np.ndarray:
        return self.all_real - (self.outside - self.asked)[0].sum(-1)

    def ask(self, strata: Strata, many: np.ndarray) -> np.ndarray:
        """Returns the seconds that it took."""
        masks = np.array(allocation.next_strata(strata, max(many.max(), 1)))
        more = (masks & (np.arange(len(masks))[:, None] < many)[..., None]).sum(0)
        real = self.rng.hypergeometric(*(self.outside - self.asked), more)
        self.asked += [real, more - real]
        return more.sum(-1) * ANSWER_S

    def settle(self, in_plots: np.ndarray) -> None:
        self.asked -= self.rng.hypergeometric(self.asked, self.outside - self.asked, in_plots)
        self.outside -= in_plots


class _Checks:
    """The plots that are searched out of turn, for crowds: the core of the finds, then those of confirmed candidates,
    which are in effect drawn in proportion to their finds. Each is paid for, even if its turn comes later."""

    def __init__(self, rng: np.random.Generator, surveys: Surveys, rates: np.ndarray, click_s: int) -> None:
        found = surveys.real.sum(-1)
        by_finds = np.argsort(rng.exponential(size=found.shape) / (found + 1e-9))[:, : allocation.CROWD_CHECKS]
        plots = np.column_stack([rates.argmax(-1), by_finds])
        self.found, self.missed = (np.take_along_axis(counts, plots, -1) for counts in (found, surveys.missed))
        self.costs_s = np.take_along_axis(_plot_costs_s(surveys, click_s), plots, -1)
        self.extreme_rates = np.column_stack([rates.min(-1), rates.max(-1)])
        self.done = np.zeros(plots.shape, bool)

    def do_those_due(self, searched: np.ndarray, found: np.ndarray, missed: np.ndarray, confirmed: np.ndarray) -> None:
        self.done[:, 0] = allocation.core_check_due(searched, self.extreme_rates)
        due = allocation.crowd_check_due(searched, self.beside_finds(found, missed).plots, missed.sum(-1))
        many = np.minimum(self.done[:, 1:].sum(-1) + due, confirmed)
        self.done[:, 1:] |= np.arange(allocation.CROWD_CHECKS) < many[:, None]

    def beside_finds(self, found: np.ndarray, missed: np.ndarray) -> BesideFinds:
        """With the random plots, given the animals in each."""
        found, missed = np.hstack([found, self.found * self.done]), np.hstack([missed, self.missed])
        return BesideFinds((found > 0).sum(-1), found.sum(-1), (missed * (found > 0)).sum(-1))


def _plot_costs_s(surveys: Surveys, click_s: int) -> np.ndarray:
    """A click marks an animal that was not counted, or removes a false detection."""
    if not click_s:
        return np.full(surveys.missed.shape, PLOT_S)
    counted = surveys.counted[:, None]
    return PLOT_S + click_s * (surveys.missed + (surveys.real * (1 - counted) + surveys.false * counted).sum(-1))


def reviews(rng: np.random.Generator, surveys: Surveys, efforts_s: Sequence[int], click_s: int) -> Iterator[Outcome]:
    """After each of these times, spent as the page advises. `click_s`: the time to add or remove a mark in a plot."""
    candidates = _Candidates(rng, surveys)
    answers_s = np.zeros(len(surveys.luck), int)
    while (asking := allocation.candidates_next(Unseen(candidates.strata), True)).any():
        answers_s += candidates.ask(candidates.strata, asking.astype(int))
    useless = sampling.finds_look_false(candidates.asked.sum((0, 2)), candidates.confirmed)
    rates = np.where(useless[:, None], 1, surveys.rates)
    plots, checks = _Plots(surveys, rates, _most_plots(surveys, efforts_s)), _Checks(rng, surveys, rates, click_s)
    missed, real, false = map(plots.take, (surveys.missed, surveys.real, surveys.false))
    found, costs_s = real.sum(-1), plots.take(_plot_costs_s(surveys, click_s))
    settled_by = np.pad(np.array([real, false]).cumsum(2), [(0, 0), (0, 0), (1, 0), (0, 0)])
    settled = Answers(*map(np.float64, (real + false, real, real)))
    rows, searched = np.arange(len(missed)), np.zeros(len(missed), int)

    def in_searched(counts: np.ndarray) -> np.ndarray:
        return counts * (np.arange(counts.shape[1]) < searched[:, None])

    def search_until(clock_s: int) -> Unseen:
        checks.do_those_due(searched, in_searched(found), in_searched(missed), candidates.asked[0].sum(-1))
        plots_s = clock_s - answers_s - (checks.costs_s * checks.done).sum(-1)
        sizes = np.maximum(searched, plots.searched_in(plots_s, costs_s))
        candidates.settle(settled_by[:, rows, sizes] - settled_by[:, rows, searched])
        searched[:] = sizes
        sample, beside = plots.sample(searched, missed, settled), checks.beside_finds(in_searched(found), missed)
        return intervals.infer(candidates.strata, sample, beside, candidates.confirmed)

    clock_s = int(answers_s.max()) + PLOT_S
    unseen = search_until(clock_s)
    for effort_s in efforts_s:
        while clock_s < effort_s:
            step_s = min(max(LEAST_STEP_S, ANSWER_S * round(STEP_SHARE * clock_s / ANSWER_S)), effort_s - clock_s)
            asking = allocation.candidates_next(unseen, asking)
            answers_s += candidates.ask(
                unseen.strata, asking * np.minimum(step_s, LEAST_STEP_S + answers_s // 3) // ANSWER_S
            )
            clock_s += step_s
            unseen = search_until(clock_s)
        seen = candidates.confirmed + in_searched(missed).sum(-1)
        yield Outcome._make(seen + part for part in (unseen.guess, *unseen.limits()))


def _most_plots(surveys: Surveys, efforts_s: Sequence[int]) -> int:
    return min(max(efforts_s) // PLOT_S + 1, surveys.missed.shape[1])


def random_plots(surveys: Surveys, efforts_s: Sequence[int], click_s: int) -> Iterator[tuple[Outcome, Outcome]]:
    """With no model: by the review's own formula, and by the textbook's (the mean, give or take t standard errors)."""
    plots = _Plots(surveys, np.ones_like(surveys.rates), _most_plots(surveys, efforts_s))
    present, none = plots.take(surveys.present), np.zeros_like(surveys.counted)
    for effort_s in efforts_s:
        sizes = plots.searched_in(np.full(len(present), effort_s), PLOT_S + click_s * present)
        sample = plots.sample(sizes, present, None)
        unseen = intervals.infer(Strata(none, Answers(none, none, none), none), sample, BesideFinds(*np.zeros(3)), 0)
        seen = (sample.drawn * sample.sure).sum(-1)
        guess, margin = seen + unseen.guess, special.ndtri(1 - TAIL) * np.sqrt(sample.variance(sample.sure))
        low, high = unseen.limits()
        yield Outcome(guess, seen + low, seen + high), Outcome(guess, (guess - margin).clip(0), guess + margin)
