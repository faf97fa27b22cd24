"""Where a review's next seconds narrow its interval most: in which stratum of candidates, or on a plot.

Arrays may have leading axes, for many surveys.
"""

from dataclasses import replace

import numpy as np

from lizardseg.survey.review.cumulants import ratio
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.misses import Misses
from lizardseg.survey.review.sampling import SCORE_BANDS
from lizardseg.survey.review.strata import Answers, Strata

ANSWER_S, PLOT_S = 2, 20  # Assumed: the time to judge a candidate, and to search a plot.
ANSWERS_BEFORE_PLOTS = 20  # After so many, the lack of an upper limit matters more.
PLOTS_PER_CROWD_CHECK, CROWD_CHECKS = 12, 4
PLOTS_BEFORE_CORE_CHECK = 3
CORE_RATE = 1.15  # Finds have a core if some plot is this many times as likely as another.
SWITCH_GAIN = 1.3  # The other task must be this many times as useful, so that a person is not sent to and fro.


def next_strata(strata: Strata, many: int) -> list[np.ndarray]:
    """For each of the next answers, a mask of the stratum to draw it from. A mask is empty when none is left.

    Each stratum first gets the least sample, the surest first. After that an answer goes where it takes most from the
    variance (Neyman's allocation), at shares that are kept from 0 and 1 so that a short run closes no stratum.
    """
    left, (asked, _, possible) = strata.left, strata.answers
    shares = (possible + 1) / (asked + 2)
    doubt = (left + asked) ** 2 * shares * (1 - shares)
    numbers = np.arange(left.shape[-1])
    first = doubt.max(-1, keepdims=True) * (2 + numbers % SCORE_BANDS)
    masks = []
    for _ in range(many):
        sampled = replace(strata, answers=strata.answers._replace(asked=asked)).sampled
        gain = np.where(sampled, doubt / ((asked + 1) * (asked + 2)), first) * (left > 0)
        masks.append((numbers == gain.argmax(-1)[..., None]) & (left > 0))
        left, asked = left - masks[-1], asked + masks[-1]
    return masks


def candidates_next(unseen: Unseen, on_candidates: np.ndarray | bool) -> np.ndarray:
    """Whether to ask candidates rather than search a plot. `on_candidates`: whether that was the last thing done."""
    strata = unseen.strata
    if unseen.misses is None:  # First learn whether the candidates are animals at all.
        unexplored = (strata.left * ~strata.sampled * strata.ceilings).any(-1)
        return unexplored & (strata.answers.asked.sum(-1) < ANSWERS_BEFORE_PLOTS)
    answers = np.sum(next_strata(strata, PLOT_S // ANSWER_S), axis=0)
    now = _width(unseen)
    by_answers = ratio(now - _width(_after_answers(unseen, answers)), answers.sum(-1) * ANSWER_S)
    by_plot = (now - _width(_after_plot(unseen, unseen.misses))) / PLOT_S
    better = by_answers > by_plot * np.where(on_candidates, 1 / SWITCH_GAIN, SWITCH_GAIN)
    return strata.left.any(-1) & (better | (unseen.misses.unsearched == 0))


def core_check_due(searched: np.ndarray | int, rates: np.ndarray) -> np.ndarray:
    """Whether to search the plot where the model's finds are thickest. If it merges crowds anywhere, it does there."""
    return (searched >= PLOTS_BEFORE_CORE_CHECK) & (
        rates.max(-1, initial=0) > CORE_RATE * rates.min(-1, initial=np.inf)
    )


def crowd_check_due(searched: np.ndarray | int, with_finds: np.ndarray | int, missed: np.ndarray | int) -> np.ndarray:
    """Whether to search the plot of a confirmed candidate, because too few of the plots `searched` have held one.

    A model may take a crowd for one animal. Where crowds are rare, random plots would never show that.
    Where they have shown many `missed` animals, they need no help.
    """
    wanted = np.minimum(searched // PLOTS_PER_CROWD_CHECK, CROWD_CHECKS)
    return (with_finds < wanted) & (missed < searched)


def _width(unseen: Unseen) -> np.ndarray:
    low, high = unseen.quantiles()
    return high - low


def _after_answers(unseen: Unseen, more: np.ndarray) -> Unseen:
    """As it would be after `more` answers in each stratum, if they turned out like those so far."""
    strata = unseen.strata
    asked, sure, possible = strata.answers
    guess = strata.shares(unseen.settled)
    sure, possible = (hits + more * np.where(asked > 0, ratio(hits, asked), guess) for hits in (sure, possible))
    left = strata.left - more
    plots_weight = ratio(asked.sum(-1), (asked + more).sum(-1)) * ratio(left.sum(-1), strata.left.sum(-1))
    prior, plot_variance = strata.prior * ratio(left, strata.left), strata.plot_variance * plots_weight**2
    return replace(unseen, strata=Strata(left, Answers(asked + more, sure, possible), prior, plot_variance))


def _after_plot(unseen: Unseen, misses: Misses) -> Unseen:
    """As it would be after one more plot, if it turned out like those so far."""
    share = ratio(1, misses.unsearched)
    lighter = (1 - share) * misses.searched / (misses.searched + 1)  # What each plot then stands for, against now.
    misses = replace(
        misses,
        sure_variance=misses.sure_variance * lighter,
        possible_variance=misses.possible_variance * lighter,
        extra=misses.extra * lighter,
        rarest_stands_for=misses.rarest_stands_for * lighter,
    )
    settled = unseen.strata.left * share[..., None] * misses.settled * unseen.strata.sampled
    strata = replace(_after_answers(unseen, settled).strata, plot_variance=unseen.strata.plot_variance * lighter)
    return Unseen(strata, misses)
