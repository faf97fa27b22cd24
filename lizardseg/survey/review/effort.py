"""What was done in a review, as a methods section must state it."""

from dataclasses import dataclass

import numpy as np

from lizardseg.survey.review.ledger import Ledger


@dataclass(frozen=True)
class Effort:
    """Of all `candidates`, those `drawn` at random one by one, those `settled` in the sample of plots, and those
    decided `otherwise`, which stand only for themselves. Likewise the `sampled_plots` and the `other_plots` searched.

    `plot_size`: a typical sampled plot's width and height, in `unit`. `unequal`: whether plots had unequal chances.
    """

    candidates: int
    least_score: float
    drawn: int
    settled: int
    otherwise: int
    sampled_plots: int
    other_plots: int
    plot_size: list[float]
    unit: str
    unequal: bool


def effort_of(ledger: Ledger) -> Effort:
    samples = ledger.design.samples()
    drawn, settled = int(samples.asked.sum()), int(samples.settled.sum())
    places = [ledger.plots.place(plot) for plot in samples.plots]
    sizes = np.reshape([(window.width, window.height) for _, window in places], (-1, 2))
    gsds_m = [ledger.results.inputs[number].gsd_m for number, _ in places]
    if all(gsds_m):
        sizes = sizes * np.reshape(np.array(gsds_m), (-1, 1))
    return Effort(
        candidates=len(ledger.found),
        least_score=float(ledger.found.scores.min(initial=1)),
        drawn=drawn,
        settled=settled,
        otherwise=len(ledger.marks) - drawn - settled,
        sampled_plots=len(samples.plots),
        other_plots=len(ledger.searches) - len(samples.plots),
        plot_size=np.median(sizes, axis=0).tolist() if places else [],
        unit="m" if all(gsds_m) else "px",
        unequal=bool(places and np.ptp(ledger.design.rates)),
    )
