"""`count --each`: many surveys in one command, and a table with a row for each."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lizardseg.errors import ConfigError, ImageError, LizardsegError, OutputError
from lizardseg.files import PathLike, require_unused, write_table
from lizardseg.imagery import find_images
from lizardseg.imagery.discovery import is_ours, skipped_imagery
from lizardseg.models.folder import Model, load_model
from lizardseg.names import absolute, distinct_names, printable, safe_stems, without_suffix
from lizardseg.survey.count.counting import count
from lizardseg.survey.count.publishing import WORK
from lizardseg.survey.results import Results

log = logging.getLogger(__name__)

TABLE = "sites.csv"
COLUMNS = ["site", "path", "complete", "count", "area_ha", "density_per_ha", "warnings", "error"]


@dataclass(frozen=True)
class Site:
    """One survey of several. `name` is its results folder's. It has `results`, or else the `error` that refused it."""

    name: str
    path: Path
    results: Results | None
    error: str | None = None

    @property
    def complete(self) -> bool:
        return self.results is not None and self.results.complete


def count_each(
    inputs: PathLike | Iterable[PathLike], model: PathLike | Model, out: PathLike, **options: Any
) -> list[Site]:
    """Count each input, or each file and subfolder of a lone folder, into `out`/NAME, and write `out`/sites.csv.

    The `options` are those of `count`. A site that fails does not stop the rest. If every one fails, raises the first's
    LizardsegError and writes no table.
    """
    out, model = Path(out), load_model(model)
    _check_folder(out)
    paths = site_paths([Path(given) for given in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)])
    sites, errors, new = [], [], not out.exists()
    for path, name in zip(paths, _site_names(paths), strict=True):
        log.info("Counting %s", name)
        try:
            sites.append(Site(name, path, count(path, model, out / name, **options)))
        except LizardsegError as error:
            errors.append(error.with_traceback(None))
            sites.append(Site(name, path, None, printable(str(error))))
    if len(errors) == len(sites):
        if new and out.is_dir() and not any(out.iterdir()):
            out.rmdir()
        raise errors[0]
    write_table(out / TABLE, COLUMNS, [_row(site) for site in sites])
    return sites


def site_paths(inputs: Sequence[Path]) -> list[Path]:
    """A glob stands for its matches. One folder alone stands for what is directly in it."""
    if len(inputs) == 1 and inputs[0].is_dir():
        return _with_imagery(inputs[0], inputs[0].iterdir())
    paths = []
    for given in inputs:
        matches = [] if given.exists() else glob.glob(str(given), recursive=True)  # noqa: PTH207
        paths += _with_imagery(given, map(Path, matches)) if matches else [given]
    if not paths:
        raise ConfigError("no inputs were given; name pictures, mosaics or folders of them")
    return list({absolute(path): path for path in paths}.values())


def _with_imagery(given: Path, entries: Iterable[Path]) -> list[Path]:
    """Those of a folder's or a glob's entries that hold imagery, even of a kind that will fail to be counted."""
    imagery = skipped_imagery([given])
    try:
        imagery += find_images([given])
    except ImageError:
        if not imagery:
            raise
    holders = {holder for path in imagery for holder in (path, *path.parents)}
    return sorted(entry for entry in entries if entry in holders)


def _site_names(paths: Sequence[Path]) -> list[str]:
    names = distinct_names(paths)
    return safe_stems(name if path.is_dir() else without_suffix(name) for path, name in zip(paths, names, strict=True))


def _check_folder(out: Path) -> None:
    """Raise OutputError unless `out` is new or empty, or an earlier `count_each` wrote or began it."""
    if is_ours(out):
        raise OutputError(f"{out}: holds one survey or a model, and --each writes several; choose another --out")
    if not any(out.glob(f"*/{WORK}")) and not any(out.glob("*/survey.json")):
        require_unused(out)


def _row(site: Site) -> list[Any]:
    path, results = printable(str(absolute(site.path))), site.results
    if results is None:
        return [site.name, path, False, None, None, None, None, site.error]
    codes = " ".join(warning.code for warning in results.warnings)
    error = next((printable(item.error) for item in results.inputs if item.error), None)
    return [site.name, path, results.complete, results.count, results.area_ha, results.density_per_ha, codes, error]
