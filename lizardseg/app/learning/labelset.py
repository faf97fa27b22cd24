"""A person's marks and answers at one moment, as the label files that `train` and `suggest` read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import shapely

from lizardseg.app.lengths import Lengths, animal_lengths
from lizardseg.app.session import Session
from lizardseg.files import write_json, write_table
from lizardseg.labels.decisions import AreaSearch, Decision, PlotSearch
from lizardseg.labels.formats.answers import COLUMNS, WORDS
from lizardseg.survey.results import Input

_ANSWERS = {"confirmed": WORDS[True], "rejected": WORDS[False], "unsure": WORDS[None]}
_BEFORE_A_COUNT = ("mark", "suggestion")
SAME_ANIMAL_LENGTHS = 0.4


@dataclass(frozen=True)
class LabelSet:
    """Records come with their image's number in `images`.

    `marks` are animals as they come, and `answers` what was said of places that a model chose.
    `searched`: the ground on which every animal is marked. `plots`: the ids of the searches among it.
    """

    images: Mapping[int, Input]
    marks: Sequence[tuple[int, Decision]]
    answers: Sequence[tuple[int, Decision]]
    searched: Sequence[tuple[int, shapely.Polygon]]
    plots: Sequence[int]
    lengths: Lengths | None

    @property
    def animals(self) -> list[tuple[int, Decision]]:
        return [*self.marks, *(pair for pair in self.answers if pair[1].verdict == "confirmed")]

    def length_px(self, number: int) -> float:
        """A typical animal in one image; 0 until one has been measured."""
        return self.lengths.typical_at(self.images[number].gsd_m) if self.lengths else 0.0

    def box_side_px(self, number: int, animal: Decision) -> float:
        return animal.length_px or self.length_px(number) or animal.spot.length

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the files, and return the keywords that name them and the lengths."""
        paths = {number: item.path for number, item in self.images.items()}
        write_json(folder / "marks.json", self.coco(paths, self.marks))
        options: dict[str, Any] = {"labels": [str(folder / "marks.json")]}
        if self.answers:
            rows = [[paths[n], *one.spot.xy, _ANSWERS[one.verdict], one.spot.label] for n, one in self.answers]
            write_table(folder / "answers.csv", list(COLUMNS), rows)
            options["labels"].append(str(folder / "answers.csv"))
        if self.searched:
            notes = [(n, {"segmentation": [shapely.get_coordinates(a).ravel().tolist()]}) for n, a in self.searched]
            write_json(folder / "searched.json", self._coco_file(paths, notes, []))
            options["searched"] = str(folder / "searched.json")
        return options | (self.lengths.as_option() if self.lengths else {})

    def coco(self, names: Mapping[int, str], animals: Sequence[tuple[int, Decision]]) -> dict[str, Any]:
        """The images in `names`, and animals on them. Each has a square box of its own length or the typical one.

        An animal that was not measured is also a keypoint, since only its middle is known.
        """
        classes, notes = sorted({mark.spot.label for _, mark in animals}), []
        for number, mark in animals:
            side, (x, y) = round(self.box_side_px(number, mark), 2), mark.spot.xy
            box, category = [round(x - side / 2, 2), round(y - side / 2, 2), side, side], classes.index(mark.spot.label)
            note = {"category_id": category + 1, "bbox": box, "area": round(side**2, 2), "iscrowd": 0}
            notes.append((number, note if mark.ends else note | {"keypoints": [x, y, 2], "num_keypoints": 1}))
        return self._coco_file(names, notes, classes)

    def _coco_file(
        self, names: Mapping[int, str], notes: Sequence[tuple[int, Mapping[str, Any]]], classes: Sequence[str]
    ) -> dict[str, Any]:
        return {
            "images": [
                {"id": n + 1, "file_name": name, "width": self.images[n].width_px, "height": self.images[n].height_px}
                for n, name in names.items()
            ],
            "annotations": [{"id": at, "image_id": n + 1, **note} for at, (n, note) in enumerate(notes, 1)],
            "categories": [
                {"id": at, "name": name, "keypoints": ["middle"], "skeleton": []} for at, name in enumerate(classes, 1)
            ],
        }


def label_set(session: Session, held_out: Collection[int] = ()) -> LabelSet:
    """`held_out`: the ids of searched plots to leave out, along with what the review said of anything in them."""
    searches = session.records(PlotSearch)
    grounds = [shapely.from_wkb(search.ground) for _, search in searches]
    plots, lengths = shapely.STRtree(grounds), animal_lengths(session)
    marks, answers = [], []
    for number, mark in session.records(Decision):
        under = [searches[at] for at in plots.query(shapely.Point(mark.spot.xy), "intersects")]
        in_plots = [search.id for own, search in under if own == number]
        if mark.origin not in _BEFORE_A_COUNT and any(plot in held_out for plot in in_plots):
            continue
        if mark.verdict == "confirmed" and (mark.origin == "mark" or in_plots):
            marks.append((number, mark))
        elif mark.origin != "plot" or not in_plots:  # The rest of a searched plot is known to be ground.
            answers.append((number, mark))
    used = [
        (n, search.id, ground)
        for (n, search), ground in zip(searches, grounds, strict=True)
        if search.id not in held_out
    ]
    searched = [(number, shapely.box(*area.window)) for number, area in session.records(AreaSearch)]
    searched += [(n, part) for n, _, ground in used for part in shapely.get_parts(ground) if not part.interiors]
    labels = LabelSet(dict(session.images.readable()), marks, answers, searched, [id for _, id, _ in used], lengths)
    return replace(labels, answers=_without_noes_on_animals(labels))


def _without_noes_on_animals(labels: LabelSet) -> list[tuple[int, Decision]]:
    """A second candidate on an animal gets a no, but it is no example of ground."""
    animals = Places(labels.animals)
    return [
        (number, answer)
        for number, answer in labels.answers
        if answer.verdict == "confirmed"
        or not animals.any_near(number, *answer.spot.xy, SAME_ANIMAL_LENGTHS * labels.length_px(number))
    ]


class Places:
    """Where some records are."""

    def __init__(self, records: Sequence[tuple[int, Decision]]) -> None:
        self._numbers = [number for number, _ in records]
        self._tree = shapely.STRtree([shapely.Point(mark.spot.xy) for _, mark in records])

    def any_near(self, number: int, x: float, y: float, reach_px: float) -> bool:
        near = self._tree.query(shapely.Point(x, y), "dwithin", reach_px)
        return any(self._numbers[at] == number for at in near)
