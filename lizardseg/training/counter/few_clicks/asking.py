"""`suggest`: the places whose yes or no would teach a model the most; and keeping the answers as labels."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from lizardseg.config import load_config
from lizardseg.errors import ConfigError, OutputError
from lizardseg.files import PathLike, as_text
from lizardseg.labels.formats.answers import COLUMNS, WORDS
from lizardseg.training.counter.few_clicks.abundance import estimate_abundance
from lizardseg.training.counter.few_clicks.clicks import read_clicks
from lizardseg.training.counter.few_clicks.probe import Scan, probe_sample
from lizardseg.training.counter.few_clicks.tiles import TileSample, sample_tiles
from lizardseg.training.counter.options import LabelOptions, PasteOptions

SEARCHED_MEGAPIXELS = 10  # by each call, as the networks see them
MOST_MARKS = 40  # of each of clicks, yeses and noes; more would slow a call down
# The ranks to ask about, in multiples of the estimated animals: above, finds are mostly right, and below, wrong.
FIRST_RANK, LAST_RANK = 0.3, 1.4
MOST_NOES_FOR_A_YES = 2


@dataclass(frozen=True)
class Suggestion:
    """A place that may be an animal of the class `label`, in the pixels of the file `image`.

    `length_px` is the typical animal's length there. `score` orders the suggestions of one call; it is no probability.
    """

    image: Path
    x: float
    y: float
    length_px: float
    label: str
    score: float

    def is_same_place(self, other: "Suggestion") -> bool:
        return self.image == other.image and math.dist((self.x, self.y), (other.x, other.y)) < self.length_px / 3


def suggest(
    labels: PathLike | Sequence[PathLike] = (),
    images: PathLike | None = None,
    *,
    count: int = 12,
    animal: str | None = None,
    length_px: tuple[float, float] | None = None,
    length_cm: tuple[float, float] | None = None,
    searched: PathLike | None = None,
    gsd_mm: float | None = None,
    encoder: PathLike = "imagenet",
    bands: Sequence[int] | None = None,
    seed: int = 0,
) -> list[Suggestion]:
    """Up to `count` unmarked places that are most worth a yes or no, likeliest first.

    `labels` are the clicks and any answers so far; the other options are those of `train`. Nothing is stored: the same
    labels give the same suggestions, and each new answer moves the search to another sample of a large survey.
    With `animal`, rendered ones stand in for the marks until there are three.
    Raises a LizardsegError for bad input.
    """
    if count < 1:
        raise ConfigError(f"count must be 1 or more, not {count}")
    config = load_config(settings={"second_look.encoder": str(encoder)}, gsd_mm=gsd_mm, seed=seed)
    given = LabelOptions(labels, images=images, bands=bands, searched=searched)
    clicks = read_clicks(given, PasteOptions(animal=animal, length_px=length_px, length_cm=length_cm), config)
    marks = sum(len(image.annotations) + len(image.rejected) + len(image.ignored) for image in clicks.marked)
    rng = np.random.default_rng([seed, marks])
    sample = sample_tiles(clicks, SEARCHED_MEGAPIXELS, rng, MOST_MARKS)
    _, found = probe_sample(sample, config, rng, clicks.stand_in)

    suggestions: list[Suggestion] = []
    # Mostly noes show that the estimate counts look-alikes, and that even the best finds are in doubt.
    yeses = sum(note.suggested for image in clicks.marked for note in image.annotations)
    noes = sum(len(image.rejected) for image in clicks.marked)
    all_in_doubt = clicks.stand_in or noes > MOST_NOES_FOR_A_YES * yeses
    animals = 0 if all_in_doubt else estimate_abundance(found, sample).animals
    for rank in doubtful_ranks(len(found.finds), animals, count):
        new = suggestion_from(sample, found, rank)
        # A mark's own tile can overlap another.
        if not any(new.is_same_place(earlier) for earlier in suggestions):
            suggestions.append(new)
    return suggestions


def suggestion_from(sample: TileSample, found: Scan, rank: int) -> Suggestion:
    """One of a scan's finds, in its file's pixels."""
    number, *xy, logit, _ = found.finds[rank]
    tile, label = sample.tiles[int(number)], sample.classes[found.labels[rank]]
    x, y = tile.to_file(np.array(xy)).round(1).tolist()
    length = round(sample.length_px / float(tile.scale.mean()), 1)
    return Suggestion(tile.truth.path, x, y, length, label, round(float(logit), 3))


def doubtful_ranks(finds: int, animals: int, count: int) -> np.ndarray:
    """Up to `count` different ranks below `finds`, spread over those where true finds give way to false ones.

    Where animals are so few that all can be asked about, the ranks start at the top.
    """
    first = round(FIRST_RANK * animals) if animals > 2 * count else 0
    end = min(max(round(LAST_RANK * animals), first + count), finds)
    first = max(min(first, end - count), 0)
    return np.linspace(first, end - 1, min(count, end - first)).round().astype(int)


def save_answers(path: PathLike, answers: Iterable[tuple[Suggestion, bool | None]]) -> Path:
    """Add answers (True for an animal, False for none, None for unsure) to a CSV file that `train` takes as labels.

    A later answer about a place replaces an earlier one. Raises OutputError if the file holds anything else.
    """
    path = Path(path)
    rows = [(s.image, s.x, s.y, WORDS[answer], as_text(s.label)) for s, answer in answers]
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        earlier = path.read_bytes() if path.exists() else b""
        if earlier and earlier.splitlines()[0] != ",".join(COLUMNS).encode():
            raise OutputError(f"{path}: not as save_answers wrote it; save to another file, and train from both")
        with path.open("a", newline="", encoding="utf-8") as file:
            if earlier and not earlier.endswith(b"\n"):
                file.write("\r\n")
            csv.writer(file).writerows(rows if earlier else [COLUMNS, *rows])
    return path
