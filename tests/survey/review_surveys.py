"""Hand-built results folders whose true animals are known, and a person who reviews them without error."""

import math

import numpy as np
import shapely

from lizardseg.imagery import Georef, write_picture
from lizardseg.survey.results import Candidate, Input, Results, load_results, save_results
from lizardseg.survey.review import intervals, sampling
from lizardseg.survey.review.estimation import animals_from
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.misses import BesideFinds
from lizardseg.survey.review.plot_sample import PlotSample, patchiness
from lizardseg.survey.review.strata import Answers, Strata

LENGTH = 20  # So plots are at most 600 by 400 pixels.


def utm(east=500_000, north=4_000_000, gsd=0.01):
    return Georef("EPSG:32613", (gsd, 0, east, 0, -gsd, north, 0, 0, 1))


def image(folder, name="a.png", size=(1200, 800), georef=None, searched=None, pixels=None):
    path = folder / name
    if not path.exists():
        write_picture(path, np.full((8, 8, 3), 90, np.uint8) if pixels is None else pixels)
    shape = shapely.box(0, 0, *size) if searched is None else searched
    area_ha = georef and georef.area_m2(shape) / 10_000
    place = (georef and 0.01, False, "georeferenced" if georef else "none", georef)
    return Input(name, str(path), *size, shape, area_ha, *place, file_bytes=path.stat().st_size)


def count(folder, inputs, found, threshold=0.5, classes=("lizard",), model="first", length=LENGTH):
    """Save and load results. `found`: (x, y, score), then optionally a class and an input's number."""

    def candidate(x, y, score, label=classes[0], number=0):
        item, half = inputs[number], length / 2
        lon, lat = item.georef.to_ground(np.array([[x, y]]))[0].tolist() if item.georef else (None, None)
        box = (x - half, y - half, x + half, y + half)
        return Candidate(item.image, x, y, score, label, *box, length, lon, lat, None, score >= threshold)

    described = {"name": "model", "length_px": length, "gsd_m": None, "config": {"seed": model}}
    candidates = tuple(candidate(*row) for row in found)
    save_results(Results(folder / "results", tuple(inputs), candidates, classes, threshold, described, {}))
    return load_results(folder / "results")


def after_plots(rates, drawn, missed, confirmed=0):
    """What is inferred from the plots `drawn`, once every candidate is decided."""
    stands_for, none = 1 / sampling.inclusion_chances(rates, len(drawn)) - 1, np.zeros(sampling.SCORE_BANDS)
    whole = (stands_for.max(), np.array(len(rates) - len(drawn)), patchiness(rates))
    plots = PlotSample(np.ones(len(drawn), bool), stands_for[drawn], missed, missed, missed, None, *whole)
    strata = Strata(none, Answers(none, none, none), none)
    return intervals.infer(strata, plots, BesideFinds(*np.zeros(3)), confirmed)


def reviewed_animals(results):
    return [animal for animal, _ in animals_from(Ledger(results))]


def check(results, animals, many=math.inf):
    """Decide the next candidates by whether one of `animals`, (x, y), is there."""
    ledger = Ledger(results)
    while many > 0 and (ahead := ledger.next_candidates(1)):
        spot = ledger.candidate(ahead[0])[1]
        ledger.decide("confirmed" if any(math.dist(spot[:2], a) < 8 for a in animals) else "rejected")
        many -= 1
    return ledger


def search(results, animals, many=math.inf):
    """Search the next plots of a one-image survey, clicking the `animals` that are no candidates."""
    ledger = Ledger(results)
    while many > 0 and (ahead := ledger.next_plots(1)):
        for x, y in animals:
            if ledger.plots.at(0, x, y) == ahead[0] and all(math.dist((x, y), xy) >= 8 for xy in ledger.found.xy):
                ledger.click(x, y, results.classes[0])
        ledger.finish_plot()
        many -= 1
    return ledger
