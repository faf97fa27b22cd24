"""A person who works the page in a real browser, and answers from the truth. Their seconds are added up, not slept."""

import functools
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import shapely
from playwright.sync_api import Browser, Page, expect, sync_playwright
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

SCREEN = {"width": 1366, "height": 768}
ANSWER_S, PLOT_S = 2, 20
PATIENCE_MS = 600_000
COMFORTABLE_PX = 60  # an animal's length on screen
OUT_OF_REACH = 1e9
_VIEWER = "(await import('./static/viewer/viewer.js')).viewer"


class Animal(NamedTuple):
    x: float
    y: float
    length_px: float


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def open_browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium())


class Screen:
    """The page, in the pixels of the image that it shows. `waited_s`: how long it has kept the person waiting."""

    def __init__(self, page: Page) -> None:
        self.page, self.waited_s = page, 0.0

    def settle(self) -> None:
        """Wait until all is saved and drawn."""
        began = time.monotonic()
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false", timeout=PATIENCE_MS)
        self.waited_s += time.monotonic() - began

    def go(self, address: str) -> None:
        arrival = "new Promise((done) => { addEventListener('hashchange', () => done()); location.hash = to })"
        self.page.evaluate(f"(to) => location.hash === to || {arrival}", f"#{address}")
        self.settle()

    def get(self, path: str) -> Any:
        return self.page.evaluate("async (path) => (await fetch(path)).json()", path)

    def viewer(self, expression: str) -> Any:
        """After the next frame, so that the viewer has been drawn."""
        return self.page.evaluate(
            f"async () => {{ const viewer = {_VIEWER}; await new Promise(requestAnimationFrame); return {expression} }}"
        )

    def look_at(self, x: float, y: float, scale: float = 1) -> None:
        self.viewer(f"viewer.lookAt({x}, {y}, {scale})")

    def on_screen(self, x: float, y: float) -> tuple[float, float]:
        corner = "viewer.canvas.getBoundingClientRect()"
        left, top = self.viewer(f"viewer.toScreen({x}, {y}).map((at, axis) => at + {corner}[axis ? 'top' : 'left'])")
        return left, top

    def click(self, x: float, y: float, shift: bool = False) -> None:
        place = self.on_screen(x, y)
        if shift:
            self.page.keyboard.down("Shift")
        self.page.mouse.click(*place)
        self.page.keyboard.up("Shift")
        self.settle()

    def drag(self, x0: float, y0: float, x1: float, y1: float) -> None:
        start, end = self.on_screen(x0, y0), self.on_screen(x1, y1)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
        self.settle()

    def press(self, button: str) -> None:
        self.page.locator(button).click(timeout=PATIENCE_MS)
        self.settle()

    @property
    def name(self) -> str | None:
        return self.page.locator("body").get_attribute("data-screen")


class Person:
    """`truth`: each image's animals, by its name. `spent_s`: their own seconds, by what they did.

    A mark or an answer takes 2 s, also within a plot, and a plot takes 20 s besides.
    """

    def __init__(self, page: Page, truth: Mapping[str, Sequence[Animal]], seed: int = 0) -> None:
        self.screen, self._page, self._truth = Screen(page), page, truth
        self._rng, self.spent_s = np.random.default_rng(seed), Counter[str]()
        self._names = [image["name"] for image in self.screen.get("images")["view"]]

    def mark(self, many: int, measured: int) -> None:
        """Animals taken at random, the first few of them from snout to tail."""
        animals = [(self._names.index(name), animal) for name, own in self._truth.items() for animal in own]
        for done, at in enumerate(self._rng.permutation(len(animals))[:many]):
            self._mark(*animals[at], measure=done < measured)

    def measure_marked(self, many: int) -> None:
        """Drag from snout to tail on some of the animals that suggestions have found."""
        marked = []
        for number, name in enumerate(self._names):
            places = [(mark["x"], mark["y"]) for mark in self.screen.get(f"marks/{number}")["view"]["marks"]]
            animals = self._truth.get(name, ())
            marked += [
                (number, Animal(*places[at], animals[own].length_px)) for at, own in pair_up(places, animals).items()
            ]
        for number, animal in marked[:many]:
            self._mark(number, animal, measure=True)

    def _mark(self, number: int, animal: Animal, measure: bool) -> None:
        x, y, length_px = animal
        self.screen.go(f"mark/{number}")
        self.screen.look_at(x, y, max(COMFORTABLE_PX / length_px, 1))
        self._page.keyboard.press("m" if measure else "c")
        if measure:
            self.screen.drag(x - length_px / 2, y, x + length_px / 2, y)
        else:
            self.screen.click(x, y, shift=True)
        self.spent_s["marks"] += ANSWER_S

    @property
    def elapsed_s(self) -> float:
        return self.spent_s.total() + self.screen.waited_s

    def _is_new_animal(self, image: str, xy: Sequence[float], counted: Sequence[Sequence[float]]) -> bool:
        """Whether a place adds an animal to those that the `counted` places stand for."""
        animals = self._truth.get(image, ())
        return len(pair_up([*counted, xy], animals)) > len(pair_up(counted, animals))

    def answer_grid(self) -> int:
        """Returns how many suggestions there were."""
        self.screen.go("suggestions")
        if self._page.locator("#notice").is_visible():
            return 0
        places = self.screen.get("suggestions")["view"]
        for at, place in enumerate(places):
            if self._is_new_animal(place["image"]["name"], (place["x"], place["y"]), place["known"]):
                self._page.locator("#grid .crop").nth(at).click(timeout=PATIENCE_MS)
        self.screen.press("#save-grid")
        self.spent_s["suggestions"] += ANSWER_S * len(places)
        return len(places)

    def train_and_count(self, minutes: float | None) -> None:
        self.screen.go("train")
        self._page.fill("#minutes", str(minutes or ""))
        self.screen.press("#train")
        self.await_count()

    def await_count(self) -> None:
        began = time.monotonic()
        while (job := self.screen.get("status")["status"]["project"]["job"])["stage"] in ("training", "counting"):
            time.sleep(0.5)
        if job["stage"] != "done":
            raise RuntimeError(job["error"])
        expect(self._page.locator("#counted")).to_be_visible(timeout=PATIENCE_MS)
        self.screen.waited_s += time.monotonic() - began

    def review_next(self) -> bool:
        """Do what the page shows next. Returns whether there was anything."""
        self.screen.go("review")
        if self.screen.name not in ("candidate", "plot"):
            return False
        review = self.screen.get("review")["view"]
        if self.screen.name == "plot":
            self._search(review["plots"][0])
        else:
            one = review["candidates"][0]
            is_animal = self._is_new_animal(one["image"]["name"], (one["x"], one["y"]), one["rivals"])
            self.screen.press("#confirm" if is_animal else "#reject")
            self.spent_s["candidates"] += ANSWER_S
        return True

    def _search(self, plot: Mapping[str, Any]) -> None:
        ground = functools.reduce(shapely.symmetric_difference, map(shapely.Polygon, plot["outline"]))
        rings = [(ring["x"], ring["y"]) for ring in plot["rings"] if ring["verdict"] != "rejected"]
        animals = self._truth.get(plot["image"]["name"], ())
        pairs = pair_up([*rings, *plot["others"]], animals)
        wrong = [ring for at, ring in enumerate(rings) if at not in pairs]
        unringed = [animal[:2] for at, animal in enumerate(animals) if at not in pairs.values()]
        missed = [place for place in unringed if shapely.contains_xy(ground, *place)]
        for place in (*wrong, *missed):
            self.screen.look_at(*place, 4)
            self.screen.click(*place, shift=place not in wrong)
        self.screen.viewer("viewer.layer.home()")
        while not self._page.locator("#searched").inner_text().startswith("Plot searched"):
            self.screen.press("#searched")
        self.screen.press("#searched")
        self.spent_s["plots"] += PLOT_S
        self.spent_s["rings"] += ANSWER_S * (len(wrong) + len(missed))


def pair_up(places: Sequence[Sequence[float]], animals: Sequence[Animal]) -> dict[int, int]:
    """As many places as can be to an animal each, within half its length; by their indices."""
    table = np.reshape(animals, (-1, 3))
    distances = cdist(np.reshape(places, (-1, 2)), table[:, :2])
    in_reach = distances <= table[:, 2] / 2
    rows, columns = linear_sum_assignment(np.where(in_reach, distances, OUT_OF_REACH))
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if in_reach[row, column]}
