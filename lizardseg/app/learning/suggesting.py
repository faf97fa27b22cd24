"""Places to put to the person: look-alikes in view, and a dozen at a time from all over the survey."""

import itertools
import math
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2

import lizardseg
from lizardseg.app.learning.labelset import LabelSet, Places, label_set
from lizardseg.app.marking import animals, image_view
from lizardseg.app.session import Session
from lizardseg.config import Config, load_config
from lizardseg.errors import ConfigError, LizardsegError
from lizardseg.imagery import Window
from lizardseg.labels.decisions import Decision

if TYPE_CHECKING:
    from lizardseg.training.counter.few_clicks.asking import Suggestion
    from lizardseg.training.counter.few_clicks.look_alikes import LookAlikes

GRID = 12
LEAST_ANIMALS = 3
MODEL_UNTIL_ANIMALS = 12  # from then on, the marks know the survey better than a model from elsewhere
MODEL_SEARCH_S = 4
APART_LENGTHS = 0.7  # a second yes on one animal would count it twice
KNOWN_LENGTHS = 1.5  # marked animals this near a suggestion are shown with it
REFIT_GROWTH = 1.3  # look-alikes are learnt anew when the answers have grown by this factor
WARM_UP_AFTER_S = 2  # so that the first tiles come first


class Suggester:
    """Its methods take seconds, and hold the session only briefly. They raise a LizardsegError that the page shows."""

    def __init__(self, session: Session) -> None:
        self._session, self._project = session, session.require_project()
        self._warming, self._viewing, self._filling = (threading.Lock() for _ in range(3))
        # Starting Keras ends OpenCV's threads, which is unsafe while they resize a tile. So they never begin.
        cv2.setNumThreads(0)
        self._warm_up_timer: threading.Timer | None = None
        self._look_alikes: tuple[LookAlikes, dict[int, Decision]] | None = None
        self._pool: list[Suggestion] = []
        self._pool_length = self._project.given_length
        self._seeds = itertools.count()
        self._model_finds: Iterator[list[Suggestion]] | None = None

    @property
    def _config(self) -> Config:
        return load_config(settings={"second_look.encoder": self._project.encoder}, gsd_mm=self._project.gsd_mm)

    def warm_up_soon(self) -> None:
        def quietly() -> None:
            list(self._session.images.readable())  # Thousands of headers would otherwise be read with the session held.
            with suppress(LizardsegError):  # It is said when a suggestion is wanted.
                self.warm_up()

        if not self._warm_up_timer:
            self._warm_up_timer = threading.Timer(WARM_UP_AFTER_S, quietly)
            self._warm_up_timer.daemon = True
            self._warm_up_timer.start()

    def warm_up(self) -> None:
        with self._warming:
            from lizardseg.training.counter.few_clicks.look_alikes import warm_up

            warm_up(self._config)

    def _labels(self) -> LabelSet:
        with self._session.lock:
            return label_set(self._session)

    @contextmanager
    def _as_files(self, labels: LabelSet) -> Iterator[dict[str, Any]]:
        """Yield the keywords for `suggest`."""
        if len(labels.animals) < LEAST_ANIMALS and not self._project.animal:
            raise ConfigError(f"Mark at least {LEAST_ANIMALS} animals first.")
        if not labels.lengths and not self._project.animal:
            raise ConfigError("Drag from snout to tail on one animal first, so that their size is known.")
        self.warm_up()
        with tempfile.TemporaryDirectory() as folder:
            yield labels.write(Path(folder)) | {"bands": self._project.bands}

    def in_view(self, number: int, window: Window) -> list[dict[str, Any]]:
        item = self._session.images.item(number)
        window = window.clipped(item.width_px, item.height_px)
        if min(window.width, window.height) < 1:
            return []
        with self._viewing:
            found = self._fitted_look_alikes(self._labels()).within(Path(item.path).resolve(), window)
        return self._views(self._unanswered(self._on_imagery(found)))

    def _fitted_look_alikes(self, labels: LabelSet) -> "LookAlikes":
        from lizardseg.training.counter.few_clicks.look_alikes import LookAlikes

        now = {mark.id: mark for _, mark in (*labels.marks, *labels.answers)}
        if self._look_alikes:
            fitted, then = self._look_alikes
            if all(now.get(id) == mark for id, mark in then.items()) and len(now) < REFIT_GROWTH * len(then):
                return fitted
        with self._as_files(labels) as options:
            self._look_alikes = LookAlikes(self._config, **options), now
        return self._look_alikes[0]

    def grid(self) -> list[dict[str, Any]]:
        """The same dozen until they are answered. The next are sought meanwhile."""
        if (length := self._session.require_project().given_length) != self._pool_length:
            with self._filling:
                self._pool, self._pool_length = [], length
        if len(waiting := self._unanswered(self._pool)) < GRID:
            self._fill(GRID)
            waiting = self._unanswered(self._pool)
        if len(waiting) >= GRID:
            threading.Thread(target=self._fill_ahead, daemon=True).start()
        return self._views(waiting[:GRID])

    def _fill_ahead(self) -> None:
        with suppress(LizardsegError):  # It is said when those suggestions are wanted.
            self._fill(2 * GRID)

    def _fill(self, wanted: int) -> None:
        with self._filling:
            waiting = self._unanswered(self._pool)
            if len(waiting) >= wanted:
                return
            labels = self._labels()
            found = self._from_model() if self._project.model and len(labels.animals) < MODEL_UNTIL_ANIMALS else []
            if not found and (not self._project.model or len(labels.animals) >= LEAST_ANIMALS):
                found = self._from_marks(labels)
            self._pool = self._unanswered([*waiting, *self._on_imagery(found)])

    def _from_marks(self, labels: LabelSet) -> list["Suggestion"]:
        project = self._project
        with self._as_files(labels) as options:
            options |= {"animal": project.animal, "gsd_mm": project.gsd_mm, "encoder": project.encoder}
            found = lizardseg.suggest(count=2 * GRID, seed=next(self._seeds), **options)
        return [*found[::2], *found[1::2]]  # Each grid gets likely ones and doubtful ones.

    def _from_model(self) -> list["Suggestion"]:
        """The best of what the model finds in a few seconds more, or until it finds any."""
        from lizardseg.app.learning.first_finds import model_finds

        self._model_finds = self._model_finds or model_finds(self._project, self._session.images)
        found, until = [], time.monotonic() + MODEL_SEARCH_S
        for block in self._model_finds:
            found += self._unanswered(block[: 4 * GRID])
            if found and time.monotonic() > until:
                break
        return sorted(found, key=lambda one: -one.score)[: 2 * GRID]

    def _on_imagery(self, found: Iterable["Suggestion"]) -> list["Suggestion"]:
        """A find at the very edge can lie on nodata, where nothing may be marked."""
        images, pixels = self._session.images, self._session.tiles.pixels
        return [one for one in found if pixels.has_imagery_at(images.at(one.image), one.x, one.y)]

    def _unanswered(self, found: Iterable["Suggestion"]) -> list["Suggestion"]:
        """Those that lie apart from every answer, and from those before them."""
        with self._session.lock:
            answered, kept = Places(self._session.records(Decision)), list["Suggestion"]()
            for one in found:
                reach_px = APART_LENGTHS * one.length_px
                others = (other for other in kept if other.image == one.image)
                if not answered.any_near(self._session.images.at(one.image), one.x, one.y, reach_px) and all(
                    math.dist((one.x, one.y), (other.x, other.y)) > reach_px for other in others
                ):
                    kept.append(one)
        return kept

    def _views(self, found: Iterable["Suggestion"]) -> list[dict[str, Any]]:
        """`known`: the animals about each that have been marked already."""
        session, views = self._session, []
        with session.lock:
            marked = animals(session)
            for one in found:
                number = session.images.at(one.image)
                known = [mark.spot.xy for own, mark in marked if own == number]
                views.append(
                    {
                        "image": image_view(session, number),
                        "x": one.x,
                        "y": one.y,
                        "span": one.length_px,
                        "label": one.label if one.label in session.classes else session.classes[0],
                        "known": [xy for xy in known if math.dist(xy, (one.x, one.y)) < KNOWN_LENGTHS * one.length_px],
                    }
                )
        return views

    def close(self) -> None:
        if self._warm_up_timer:
            self._warm_up_timer.cancel()
        with self._warming, self._viewing, self._filling:  # Python must not exit while a network runs.
            pass
