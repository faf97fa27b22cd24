"""Named habitat polygons: read from a GIS file, and kept with the results."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lizardseg.errors import ConfigError, ResultsError
from lizardseg.files import PathLike, write_json
from lizardseg.imagery import Georef
from lizardseg.survey.boundary import Boundary, field_text, read_polygons

FORMAT_VERSION = 1
OUTSIDE = "(no habitat)"
UNNAMED = "(unnamed)"
_USUAL_FIELDS = ("name", "class", "type", "cover", "landcover", "vegetation")


@dataclass(frozen=True)
class Habitats:
    """Polygons, smallest first, and the habitat's name for each. `source` says which file and field they came from."""

    polygons: Boundary
    names: tuple[str, ...]
    source: str

    def divide(self, georef: Georef, width: int, height: int) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The polygons in an image: their names, their shapes in pixels, and those less what smaller ones cover."""
        index, whole = self.polygons.cut(georef, width, height)
        own = whole.copy()
        above, below = shapely.STRtree(whole).query(whole, "intersects")
        above, below = above[below < above], below[below < above]
        for i in np.unique(above):
            own[i] = whole[i].difference(shapely.union_all(whole[below[above == i]]))
        return [self.names[i] for i in index], whole, own


def first_holding(shapes: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """For each point, the index of the first shape that holds it, edges included, or `len(shapes)`."""
    shape, point = shapely.STRtree(shapely.points(xy)).query(shapes, "dwithin", 0.001)
    first = np.full(len(xy), len(shapes))
    np.minimum.at(first, point, shape)
    return first


def read_habitats(path: PathLike, field: str | None = None) -> Habitats:
    """Read polygons in any CRS. Those that share a value of `field` are one habitat.

    Raises a LizardsegError if the file cannot be used, or if `field` is missing, or is not given and not obvious.
    """
    polygons, fields = read_polygons(path)
    field = _choose_field(path, fields, field)
    names = (
        [field_text(value) or UNNAMED for value in fields[field]]
        if field
        else [f"Polygon {i + 1}" for i in range(len(polygons.shapes))]
    )
    order = np.argsort(shapely.area(polygons.shapes), kind="stable")
    source = Path(path).name + (f", field {field}" if field else "")
    return Habitats(
        Boundary(polygons.crs, tuple(polygons.shapes[i] for i in order)), tuple(names[i] for i in order), source
    )


def chosen_habitats(source: Habitats | PathLike | None, field: str | None) -> Habitats | None:
    """What the options --habitats and --habitat-field ask for."""
    if source is None and field is not None:
        raise ConfigError(f"--habitat-field {field}: needs --habitats FILE")
    return source if source is None or isinstance(source, Habitats) else read_habitats(source, field)


def _choose_field(path: PathLike, fields: dict[str, list[Any]], asked: str | None) -> str | None:
    filled = [name for name, values in fields.items() if any(map(field_text, values))]
    if asked is None:
        guesses = (
            [name for name in filled if name.casefold().startswith("habitat")],
            [name for name in filled if name.casefold() in _USUAL_FIELDS],
            [name for name in filled if any(isinstance(value, str) for value in fields[name])],
            filled,
        )
        matches = next(filter(None, guesses), [])
        if not matches:
            return None
    else:
        matches = [name for name in filled if name.casefold() == asked.casefold()]
    exact = [name for name in matches if name == asked or name.casefold() == "habitat"]
    if exact or len(matches) == 1:
        return (exact or matches)[0]
    problem = f"no field {asked!r} with values" if asked else "several fields could name the habitats"
    raise ConfigError(f"{path}: {problem}; pass --habitat-field with one of: {', '.join(filled) or '(it has none)'}")


def save_habitats(path: Path, habitats: Habitats) -> None:
    shapes = shapely.to_wkb(habitats.polygons.shapes, hex=True).tolist()
    stored = {"source": habitats.source, "crs": habitats.polygons.crs, "names": habitats.names, "shapes": shapes}
    write_json(path, {"format_version": FORMAT_VERSION, **stored})


def load_habitats(path: Path) -> Habitats:
    """Read what `save_habitats` wrote. Raises ResultsError if it is damaged or from a later release."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise ValueError("it is from a later release")
        polygons = Boundary(stored["crs"], tuple(shapely.from_wkb(stored["shapes"])))
        return Habitats(polygons, tuple(stored["names"]), stored["source"])
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise ResultsError(f"{path}: cannot be read ({error}); delete it, or pass --habitats again") from None
