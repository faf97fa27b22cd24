"""Animals by image or by class."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from lizardseg.survey.results import Candidate


def grouped(animals: Iterable[Candidate], by: Literal["image", "label"]) -> defaultdict[str, list[Candidate]]:
    """Lists in the order given; an image or class with no animals gives an empty one."""
    groups = defaultdict(list)
    for animal in animals:
        groups[getattr(animal, by)].append(animal)
    return groups
