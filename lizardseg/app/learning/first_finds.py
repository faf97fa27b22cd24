"""The first candidates from a model that the user brought, for a survey whose animals are too rare to find by eye."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lizardseg.app.images import Images
from lizardseg.app.project import Project
from lizardseg.models.folder import load_model
from lizardseg.predict.blocks import make_searcher, plan_searches
from lizardseg.training.counter.few_clicks.asking import Suggestion

THRESHOLD_SHARE = 0.5  # of the model's own, as it is a stranger to this ground


def model_finds(project: Project, images: Images) -> Iterator[list[Suggestion]]:
    """The finds in each block of the survey, in random order. Raises a LizardsegError if the model does not suit it."""
    assert project.model
    model, rng = load_model(project.model), np.random.default_rng(0)
    searcher, items = make_searcher(model, THRESHOLD_SHARE * model.threshold), dict(images.readable())
    for number in rng.permutation(list(items)).tolist():
        item = items[number]
        with images.open(number) as raster:
            pixel_size_m = (project.gsd_mm / 1000,) * 2 if project.gsd_mm else raster.pixel_size_m
            searches = plan_searches(searcher, raster, pixel_size_m)
            for at in rng.permutation(len(searches)):
                yield [
                    Suggestion(
                        Path(item.path),
                        round(one.x, 1),
                        round(one.y, 1),
                        one.length,
                        model.classes[one.label],
                        one.score,
                    )
                    for one in searches[at](raster)
                ]
