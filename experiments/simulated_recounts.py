"""Reviews of a small site, stored decisions and all, followed through a recount or a training."""

import shutil
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import shapely

from experiments.simulated_sites import CLUMPED, Detector, Site, simulate_count
from lizardseg.labels.decisions import Decision, Decisions, Spot
from lizardseg.survey.results import Candidate, Input, Results
from lizardseg.survey.review.estimation import estimate
from lizardseg.survey.review.ledger import OPEN, Ledger
from lizardseg.survey.sources import source_of

NEAR_MISS = 0.4  # The simulated count keeps candidates down to this share of its threshold.
SITE, DETECTOR = Site(80, CLUMPED, side=12), Detector(0.75, 0.3, (3, 2), (2, 3))
LENGTH_PX, PLOT_PX = 20, (600, 400)
TRAINED_RECALL = 0.5  # Of the animals that a trained model was not shown.
MARKS, SUGGESTIONS = 20, 40


class Recount(NamedTuple):
    """A second count, and how many more candidates and plots are reviewed after it.

    `model`: the "same", an "other", or one "trained" on all that is stored. `labelled`: whether that is marks and
    answers to suggestions, not a review. `disguised`: whether the model passes for the first, so that the plots which
    trained it stay in the sample.
    """

    threshold: float = 0.5
    model: str = "same"
    candidates: int = 0
    plots: int = 0
    labelled: bool = False
    disguised: bool = False


RECOUNTS = {
    "none": Recount(),
    "threshold 0.9": Recount(0.9),
    "threshold 0.1": Recount(0.1),
    "threshold 0.9, then 30 candidates and 10 plots": Recount(0.9, "same", 30, 10),
    "another model, then the same": Recount(0.5, "other", 30, 10),
    "a model trained on the review, then the same": Recount(0.5, "trained", 30, 10),
    "for contrast: the plots that trained it are kept in the sample": Recount(0.5, "trained", 30, 10, disguised=True),
    "a model trained on marks and suggestions, then the same": Recount(0.5, "trained", 30, 10, labelled=True),
}


class SmallSite:
    """A simulated count with a place for everything, and a person who never errs."""

    def __init__(self, rng: np.random.Generator) -> None:
        missed, plots, scores, real = simulate_count(rng, SITE, DETECTOR)
        plots = np.concatenate([plots, np.repeat(np.arange(SITE.side**2), missed)])
        corners = np.column_stack([plots % SITE.side, plots // SITE.side])
        self.places = ((corners + rng.uniform(0.01, 0.99, corners.shape)) * PLOT_PX).round(2)
        self.real = np.concatenate([real, np.ones(missed.sum(), bool)])
        self.animals = set(map(tuple, self.places[self.real].tolist()))
        # Another model has other luck with every animal and every false candidate.
        other = np.where(self.real, rng.beta(3, 2, len(plots)), rng.beta(2, 4, len(plots)))
        trained = other * (rng.random(len(plots)) < TRAINED_RECALL)
        self.scores = {"same": np.concatenate([scores, np.zeros(missed.sum())]), "other": other, "trained": trained}
        width, height = (SITE.side * side for side in PLOT_PX)
        ground = shapely.box(0, 0, width, height)
        self.input = Input("a.tif", "a.tif", width, height, ground, None, None, False, "none", None, file_bytes=1)

    def count(self, folder: Path, recount: Recount) -> Results:
        scores = self.scores[recount.model].tolist()
        if recount.model == "trained":  # It has learnt every answer by heart.
            shown = {entry.spot.xy for entry in Decisions(folder).read() if isinstance(entry, Decision)}
            places = map(tuple, self.places.tolist())
            scores = [0.99 * (xy in self.animals) if xy in shown else s for xy, s in zip(places, scores, strict=True)]
        unmeasured = (None, None, None, None)
        candidates = tuple(
            Candidate("a.tif", *xy, score, "animal", *_spot(*xy).box, *unmeasured, score >= recount.threshold)
            for xy, score in zip(self.places.tolist(), scores, strict=True)
            if score >= NEAR_MISS * recount.threshold
        )
        seed = "same" if recount.disguised else recount.model
        model = {"length_px": LENGTH_PX, "threshold": 0.5, "config": {"seed": seed}}
        settings = {"disguised": recount.disguised}  # Or it would pass for the first count at another threshold.
        return Results(folder, (self.input,), candidates, ("animal",), recount.threshold, model, settings)

    def label(self, folder: Path) -> None:
        """Mark the animals nearest to one side, then answer the surest suggestions: neither is a random sample."""
        marked = sorted(self.animals)[:MARKS]
        surest = map(tuple, self.places[np.argsort(-self.scores["same"])].tolist())
        suggested = [xy for xy in surest if xy not in marked][:SUGGESTIONS]
        source = source_of(self.input)
        Decisions(folder).add(
            *(
                Decision(source=source, count="", spot=_spot(*xy), verdict=self._verdict(xy), origin=origin)
                for origin, places in (("mark", marked), ("suggestion", suggested))
                for xy in places
            )
        )

    def _verdict(self, xy: tuple[float, float]) -> str:
        return "confirmed" if xy in self.animals else "rejected"

    def review(self, results: Results, candidates: int, plots: int) -> None:
        ledger = Ledger(results)
        while candidates and (ahead := ledger.next_candidates(1)):
            ledger.decide(self._verdict(ledger.candidate(ahead[0])[1].xy))
            candidates -= 1
        for _ in range(plots):
            [plot] = ledger.next_plots(1)
            own = {index: ledger.found.spot(index).xy for index in ledger.in_plot(plot)}
            x0, y0, x1, y1 = ledger.plots.place(plot)[1]
            for x, y in sorted(self.animals - {*own.values(), *(mark.spot.xy for mark in ledger.extras)}):
                if x0 <= x < x1 and y0 <= y < y1:
                    ledger.click(x, y, "animal", plot)
            ledger.finish_plot({i: self._verdict(xy) for i, xy in own.items() if ledger.verdicts[i] == OPEN})


def _spot(x: float, y: float) -> Spot:
    half = LENGTH_PX / 2
    return Spot(x, y, x - half, y - half, x + half, y + half, 0.0, "animal")


class Followed(NamedTuple):
    """Means over surveys: whether the interval `held` the truth, the estimate's `error`, how far it `moved` from the
    first review's, and the interval's `width`."""

    held: float
    error: float
    moved: float
    width: float


def follow_recounts(surveys: int, recounts: dict[str, Recount] = RECOUNTS) -> dict[str, Followed]:
    rng, rows = np.random.default_rng(3), defaultdict(list)
    for _ in range(surveys):
        with TemporaryDirectory() as scratch:
            site, reviewed, labelled = SmallSite(rng), Path(scratch, "reviewed"), Path(scratch, "labelled")
            reviewed.mkdir()
            labelled.mkdir()
            site.review(site.count(reviewed, Recount()), candidates=30, plots=20)
            site.label(labelled)
            before, truth = estimate(site.count(reviewed, Recount())), len(site.animals)
            for number, (name, recount) in enumerate(recounts.items()):
                folder = shutil.copytree(labelled if recount.labelled else reviewed, Path(scratch, str(number)))
                results = site.count(folder, recount)
                site.review(results, recount.candidates, recount.plots)
                after = estimate(results)
                held, moved = after.low <= truth <= after.high, abs(after.animals - before.animals)
                rows[name].append((held, after.animals - truth, moved, after.high - after.low))
    return {name: Followed._make(np.mean(own, axis=0)) for name, own in rows.items()}
