"""The results folder: what a count stores, and how everything after it reads that back."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import shapely

from lizardseg.errors import LaterFormatError, ResultsError
from lizardseg.files import PathLike, atomic, write_json, write_table
from lizardseg.imagery import Georef
from lizardseg.names import printable, safe_stems, without_suffix
from lizardseg.survey.warnings import SurveyWarning, gravest_first, input_warnings

FORMAT_VERSION = 2
_PROVENANCE = ("version", "model_digest")


@dataclass(frozen=True, slots=True)
class Candidate:
    """One thing that the model found, in its input's own pixels. It is `counted` when its score reaches the threshold.

    An animal seen in several overlapping frames appears once. Its lengths are None unless an outline measured them.
    """

    image: str
    x_px: float
    y_px: float
    score: float
    label: str
    xmin_px: float
    ymin_px: float
    xmax_px: float
    ymax_px: float
    length_px: float | None
    lon: float | None
    lat: float | None
    length_m: float | None
    counted: bool

    @property
    def span_px(self) -> float:
        """How much room it takes: its length, or else the long side of its box. This is no measurement."""
        return self.length_px or max(self.xmax_px - self.xmin_px, self.ymax_px - self.ymin_px)


@dataclass(frozen=True)
class Input:
    """One image of a survey.

    `image`: its name, unique in the survey. `error`: why some or all of it could not be searched.
    `searched`: the ground that it accounts for, in its own pixels: readable, not nodata, inside the boundary and, where
    inputs overlap, not given to another. So the inputs' shapes cover the survey once, and their areas add up.
    `placement`: how it was put on the ground: by its own georeferencing, as a raw frame, or not at all.
    A `matched` photo has its place among the others, but none on Earth.
    `preview`, `probability`: a small picture of all of it and any probability map, relative to the results folder.
    `file_bytes`, `file_sample`: the file's size and a digest of it when it was counted, if they were recorded.
    `taken`: when a frame was taken, by its camera's clock, in ISO 8601.
    """

    image: str
    path: str
    width_px: int
    height_px: int
    searched: shapely.Geometry
    area_ha: float | None
    gsd_m: float | None
    resampled: bool
    placement: Literal["georeferenced", "frame", "matched", "none"]
    georef: Georef | None
    preview: str | None = None
    error: str | None = None
    probability: str | None = None
    file_bytes: int | None = None
    file_sample: str = ""
    taken: str | None = None


@dataclass(frozen=True)
class Effort:
    """What one call of `count` searched, leaving out blocks that were already done, and how long it took in all."""

    megapixels: float
    seconds: float


@dataclass(frozen=True)
class Results:
    """A finished count. `model` holds the model's `name` and its model.json; `settings` the options of the count.

    `warnings`: what remains uncertain about it, the gravest first. `version`: of the lizardseg that counted.
    `seconds` and `estimate` are as in summary.json, the only file that holds them.
    """

    folder: Path
    inputs: tuple[Input, ...]
    candidates: tuple[Candidate, ...]
    classes: tuple[str, ...]
    threshold: float
    model: dict[str, Any]
    settings: dict[str, Any]
    warnings: tuple[SurveyWarning, ...] = ()
    effort: Effort | None = field(default=None, compare=False)
    version: str | None = None
    model_digest: str | None = None
    seconds: float | None = field(default=None, compare=False)
    estimate: dict[str, Any] | None = field(default=None, compare=False)

    @property
    def lengths_measured(self) -> bool:
        """Whether the model draws outlines. One that learned from points or boxes cannot measure an animal."""
        return bool(self.model.get("outlines", True))

    @property
    def complete(self) -> bool:
        return not any(item.error for item in self.inputs)

    @property
    def detections(self) -> tuple[Candidate, ...]:
        return tuple(found for found in self.candidates if found.counted)

    @property
    def count(self) -> int:
        return len(self.detections)

    @property
    def area_ha(self) -> float | None:
        """The area searched, or None unless it is known for every input that was searched."""
        areas = [item.area_ha for item in self.inputs if item.area_ha is not None or not item.searched.is_empty]
        return None if not areas or None in areas else sum(area or 0.0 for area in areas)

    @property
    def density_per_ha(self) -> float | None:
        return _density(self.count, self.area_ha)

    def to_geodataframe(self, near_misses: bool = False) -> Any:
        """The detections as points, with the columns of detections.csv. `near_misses` adds those, and `counted`."""
        from lizardseg.survey.geopackage import geodataframe

        frame = geodataframe(self, self.candidates if near_misses else self.detections)
        return frame.assign(counted=[found.counted for found in self.candidates]) if near_misses else frame


# What is written of a candidate for people and other programs: its fields, by their column names.
COLUMNS = {"class" if f.name == "label" else f.name: f.name for f in fields(Candidate) if f.name != "counted"}


def table_row(found: Candidate) -> list[Any]:
    return [getattr(found, name) for name in COLUMNS.values()]


def without_length(found: Candidate) -> Candidate:
    return replace(found, length_px=None, length_m=None)


def _density(count: int, area_ha: float | None) -> float | None:
    return count / area_ha if area_ha else None


def file_stems(inputs: Sequence[Input]) -> list[str]:
    """For each input, the start of the names of files about it."""
    return safe_stems(without_suffix(item.image) for item in inputs)


def save_results(results: Results) -> None:
    """Write detections.csv, survey.json and, last, summary.json."""
    rows = [table_row(found) for found in results.detections]
    write_table(results.folder / "detections.csv", list(COLUMNS), rows)
    save_survey(results)


def save_survey(results: Results) -> None:
    """Write survey.json, then summary.json."""
    names = [column.name for column in fields(Candidate)]
    inputs = [
        {**vars(item), "searched": item.searched.wkb_hex, "georef": item.georef and asdict(item.georef)}
        for item in results.inputs
    ]
    stored = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(results, name) for name in ("classes", "threshold", "model", "settings", *_PROVENANCE)},
        "warnings": [asdict(warning) for warning in results.warnings],
        "inputs": inputs,
        "candidates": {"columns": names, "rows": list(map(attrgetter(*names), results.candidates))},
    }
    with atomic(results.folder / "survey.json") as draft:
        draft.write_text(json.dumps(stored), encoding="utf-8")
    save_summary(results)


def save_summary(results: Results) -> None:
    write_json(results.folder / "summary.json", summarise(results))


def with_estimates(results: Results, estimates: Mapping[str | None, Any]) -> Results:
    """Put a review's Estimates, by class and under None for all, into the results and their summary.json."""
    estimate = None
    if total := estimates.get(None):
        by_class = {name: asdict(estimates.get(name) or total) for name in results.classes}
        estimate = asdict(total) | {"classes": by_class}
    if estimate != results.estimate:
        save_summary(results := replace(results, estimate=estimate))
    return results


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged, since it can be written again."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder / "summary.json").read_bytes()))
    return {}


def summarise(results: Results) -> dict[str, Any]:
    """The contents of summary.json."""
    by_class, by_image = (Counter(getattr(d, key) for d in results.detections) for key in ("label", "image"))
    shown = ("image", "width_px", "height_px", "area_ha", "gsd_m", "resampled", "placement", "taken")
    return {
        "format_version": FORMAT_VERSION,
        "warnings": [asdict(warning) for warning in results.warnings],
        "complete": results.complete,
        "count": results.count,
        "classes": {name: by_class[name] for name in results.classes},
        "area_ha": results.area_ha,
        "density_per_ha": results.density_per_ha,
        "estimate": results.estimate,
        "threshold": results.threshold,
        "model": results.model.get("name"),
        "model_digest": results.model_digest,
        "version": results.version,
        "seconds": results.seconds,
        "settings": results.settings,
        "inputs": [
            {
                **{name: getattr(item, name) for name in shown},
                "path": printable(item.path),
                "error": item.error and printable(item.error),
                "count": None if item.error and item.searched.is_empty else by_image[item.image],
                "density_per_ha": _density(by_image[item.image], item.area_ha),
            }
            for item in results.inputs
        ],
    }


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise LaterFormatError(f"{path}: format {version} is from a later release; upgrade lizardseg")


def load_results(folder: PathLike) -> Results:
    """Read a results folder. Raises ResultsError if it is not one, or is from a later release."""
    path = Path(folder) / "survey.json"
    try:
        stored = json.loads(path.read_bytes())
        require_known_format(path, stored["format_version"])
        for item in stored["inputs"]:
            item["searched"] = shapely.from_wkb(item["searched"])
            item["georef"] = item["georef"] and Georef(item["georef"]["crs"], tuple(item["georef"]["matrix"]))
        inputs = tuple(Input(**item) for item in stored["inputs"])
        candidates = tuple(Candidate(*row) for row in stored["candidates"]["rows"])
        rest = (tuple(stored["classes"]), stored["threshold"], stored["model"], stored["settings"])
        summary = read_summary(Path(folder))
        extra = {name: stored.get(name) for name in _PROVENANCE}
        extra |= {name: summary.get(name) for name in ("seconds", "estimate")}
        results = Results(Path(folder), inputs, candidates, *rest, **extra)
        if stored["format_version"] == 1:
            return _from_format_1(results)
        return replace(results, warnings=tuple(SurveyWarning(**warning) for warning in stored["warnings"]))
    except (FileNotFoundError, NotADirectoryError):
        raise ResultsError(f"{folder}: not a finished results folder; make one with `lizardseg count`") from None
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise ResultsError(f"{path}: damaged ({error}); run `lizardseg count` again") from None


def _from_format_1(results: Results) -> Results:
    """Format 1 stored no warnings, and gave every candidate a length whether or not it had been measured."""
    if not results.lengths_measured:
        results = replace(results, candidates=tuple(map(without_length, results.candidates)))
    return replace(results, warnings=gravest_first(input_warnings(results.inputs, results.model)))
