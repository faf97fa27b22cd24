"""The layer of reviewed animals in detections.gpkg, written in place so that whatever else the file holds stays."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

from lizardseg.survey.geopackage import add_points
from lizardseg.survey.results import Candidate, Results
from lizardseg.survey.warnings import SurveyWarning

LAYER = "reviewed_animals"
_LOCK_WAIT_S = 2


def write_reviewed_layer(results: Results, animals: Sequence[tuple[Candidate, str]]) -> list[SurveyWarning]:
    """Bring the layer up to date with the animals and what the review said of each, if the folder has a GeoPackage.

    A layer that was edited is left as it is, and the next free name is used.
    """
    path = results.folder / "detections.gpkg"
    if not path.is_file():
        return []
    try:
        layer = _update(path, results, animals)
    except (sqlite3.Error, OSError) as error:
        message = (
            f"{path.name} could not be given the reviewed animals ({error}). "
            "Close it in other programs, and run `lizardseg report` again."
        )
        return [SurveyWarning("geopackage-outdated", message)]
    if layer == LAYER:
        return []
    message = f"The layer {LAYER} of {path.name} was edited, and is left as it is. The present animals are in {layer}."
    return [SurveyWarning("reviewed-layer-edited", message)]


def _update(path: Path, results: Results, animals: Sequence[tuple[Candidate, str]]) -> str:
    """Returns the layer's name. Its description holds a checksum of its rows as written, and one of `animals`."""
    wanted = _checksum(animals)
    with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_S)) as database:
        described = dict(database.execute("SELECT table_name, description FROM gpkg_contents"))
        for number in count(1):
            layer = LAYER if number == 1 else f"{LAYER}_{number}"
            if layer not in described:
                break
            stored = _rows_checksum(database, layer)
            if described[layer] == _description(stored, wanted):
                return layer
            if stored in (described[layer] or "") or stored == _checksum([]):
                database.executescript(f"BEGIN IMMEDIATE; DELETE FROM {layer}; COMMIT")
                break
        database.executescript("BEGIN EXCLUSIVE; COMMIT")  # Fails sooner and more plainly than GDAL would.
    add_points(path, layer, results, [animal for animal, _ in animals], review=[said for _, said in animals])
    with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_S)) as database, database:
        description = _description(_rows_checksum(database, layer), wanted)
        database.execute("UPDATE gpkg_contents SET description = ? WHERE table_name = ?", (description, layer))
    return layer


def _description(rows_checksum: str, animals_checksum: str) -> str:
    return f"The animals after review (checksums {rows_checksum} {animals_checksum})"


def _rows_checksum(database: sqlite3.Connection, layer: str) -> str:
    return _checksum(database.execute(f"SELECT * FROM {layer} ORDER BY rowid").fetchall())


def _checksum(rows: Sequence[object]) -> str:
    return hashlib.sha256(repr(list(rows)).encode(errors="replace")).hexdigest()[:16]
