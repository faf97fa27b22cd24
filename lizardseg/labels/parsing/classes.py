"""Which column, field or attribute holds the class, and the files that name numbered classes."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from lizardseg.labels.parsing.documents import read_text
from lizardseg.labels.parsing.limits import MAX_FILE_BYTES, require_within

_CERTAIN = (
    *("species", "label", "labelname", "classname", "class", "categoryname", "category", "labels", "classes"),
    *("speciesname", "commonname", "scientificname", "toollabel"),
    *("especie", "espécie", "espèce", "espece", "specie", "soort", "tierart", "clase", "classe", "klasse", "osztály"),
)
_POSSIBLE = ("name", "type", "animal", "object", "taxon", "cls", "classid", "categoryid", "classvalue")
_PEOPLE = (
    "classificationid",
    "username",
    "userid",
    "user",
    "volunteer",
    "observer",
    "annotator",
    "labeller",
    "labeler",
)
# Headings that say where, when or by whom, and so are no class.
_NOT_A_CLASS = re.compile(
    r".*(id|date|time|path|file|filename)|(image|photo|frame|tile|site|plot|transect|flight|survey|group|split|fold)s?"
    r"|year|month|day|slice|answer|count|area|mean|min|max|value|[czt]pos|[xy]µm|z.*|wkt|geom(etry)?|confidence|scores?"
)
_MOST_CLASSES = 30
BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_YAML = (".yaml", ".yml")
_NAME_FILES = (
    *("labelmap.txt", "classes.txt", "class_names.txt", "_classes.csv"),
    *("*.names", "*.labels", "data*.y*ml", "*.y*ml"),
)


def key(heading: str) -> str:
    """A heading without case, spacing, punctuation or a unit: `X (px)` and `x_px` are both `x`."""
    return re.sub(r"[\W_]+", "", re.sub(r"[\s_.(\[]+(px|pixels?|m|deg|dd)[)\].]?\s*$", "", heading[:100].casefold()))


def as_name(value: Any) -> str:
    if isinstance(value, dict):  # VIA's check boxes
        return " ".join(sorted(option for option, ticked in value.items() if ticked))
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return "" if text.lower() in BLANKS else text


def class_column(columns: Mapping[str, Any], count: int, notes: list[str], lone: bool = False) -> list[str]:
    """The class of each of `count` rows, or "". With `lone`, a column of any name serves if it is the only one.

    Any other column that might tell classes apart is named in `notes`.
    """
    by_key = {key(name): name for name in columns}
    labels = [""] * count
    for wanted in (*_CERTAIN, *_POSSIBLE, *(by_key if lone and len(by_key) == 1 else ())):
        if wanted in by_key and any(values := [as_name(value) for value in columns[by_key[wanted]]]):
            if wanted in _CERTAIN or not _are_identifiers(values):
                labels = values
                break
            notes.append(f"{by_key[wanted]!r} tells animals apart, not classes; rename it 'class' if it is the class")
    known = (*_CERTAIN, *_POSSIBLE)
    others = [
        name
        for wanted, name in by_key.items()
        if wanted not in _PEOPLE and (wanted in known or not _NOT_A_CLASS.fullmatch(wanted))
        if _divides(columns[name], labels)
    ]
    if others:
        rename = "make it the only column of classes" if any(labels) else "rename it 'class'"
        notes.append(f"{', '.join(map(repr, others[:10]))} may hold classes but is not read; to count by one, {rename}")
    return labels


def _divides(column: Sequence[Any], labels: list[str]) -> bool:
    """Whether a column has a few words or codes, and parts rows of one class."""
    if len(set(map(as_name, islice(column, 20 * _MOST_CLASSES)))) > _MOST_CLASSES:  # spares reading a long one
        return False
    values = [as_name(value) for value in column]
    numbers = [value for value in set(values) if re.fullmatch(r"[-+\d.,e ]+", value)]
    is_measured = any(not value.isdigit() or len(value) > 2 for value in numbers)
    if is_measured or _are_identifiers(values):
        return False
    return len(set(zip(labels, values, strict=True))) > len(set(labels))


def person_column(columns: Mapping[str, Any], count: int) -> list[str]:
    """Who marked each of `count` rows, or ""."""
    by_key = {key(name): name for name in columns}
    found = next((by_key[wanted] for wanted in _PEOPLE if wanted in by_key), None)
    return [""] * count if found is None else [as_name(value) for value in columns[found]]


def _are_identifiers(values: Sequence[str]) -> bool:
    distinct = set(values)
    numbered = len(distinct) == len(values) > 1 and all(re.search(r"\d", value) for value in distinct)
    return numbered or len(distinct) > max(_MOST_CLASSES, len(values) / 2)


def names_files(folder: Path, given: Path | None) -> list[Path]:
    """The lists of class names for a folder of YOLO labels or masks: the one `given`, then up to two folders above."""
    found = [given] if given and given.suffix.lower() != ".data" else []
    for above in [folder, *folder.resolve().parents[:2]]:
        if not any(map(_lists_names, found)):
            names = {path.name.lower(): path for path in sorted(above.glob("*"))}
            found = [names[name] for pattern in _NAME_FILES for name in names if fnmatchcase(name, pattern)]
    return list(filter(_lists_names, found))


def _lists_names(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() not in _YAML or bool(re.search(r"(?m)^\W*names\b", read_text(path))))


def read_names(path: Path) -> dict[int | str, str]:
    """Class names by number and, from a VOC label map, by colour as `#rrggbb`."""
    if path.suffix.lower() in _YAML:
        return _yaml_names(path)
    if path.suffix.lower() == ".csv":  # Roboflow's
        return {int(number): name.strip() for number, name in re.findall(r"(?m)^(\d+)[,;](.*)", read_text(path))}
    names: dict[int | str, str] = {}
    lines = (line.strip() for line in read_text(path).splitlines())
    for number, line in enumerate(line for line in lines if line and not line.startswith(("#", "__ignore__"))):
        names[number] = line
        if coloured := re.match(r"([^:]*):(\d+),(\d+),(\d+)", line):
            names[number] = names["#{:02x}{:02x}{:02x}".format(*map(int, coloured.groups()[1:]))] = coloured[1]
    return names


def _yaml_names(path: Path) -> dict[int | str, str]:
    import yaml

    require_within(path.stat().st_size, MAX_FILE_BYTES // 512, f"bytes in {path.name}")
    try:
        # The base loader makes only strings, lists and mappings: no tag is run, and a class called `no` stays a word.
        names = yaml.load(read_text(path), yaml.BaseLoader)["names"]
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not valid YAML ({error}); correct it") from None
    if not isinstance(names, dict | list):
        raise ValueError(f"`names` in {path} must be a list of class names")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not all(isinstance(name, str) for _, name in pairs):
        raise ValueError(f"`names` in {path} must hold one plain name for each class")
    return {int(number): name for number, name in pairs}
