"""`count --each`: many surveys in one command, with one table and one page over them all."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lizardseg.errors import IncompleteError, LizardsegError
from lizardseg.files import PathLike
from lizardseg.imagery.inputs import parse_inputs
from lizardseg.models.folder import Model
from lizardseg.names import printable, some_of
from lizardseg.survey.count.counting import count_survey
from lizardseg.survey.count.request import CountRequest, prepare_count
from lizardseg.survey.count.site_folders import check_sites_folder, claim_folder, site_names, site_paths
from lizardseg.survey.report.overview import Site, write_overview

log = logging.getLogger(__name__)


def count_each(
    inputs: PathLike | Iterable[PathLike], model: PathLike | Model, out: PathLike, **options: Any
) -> list[Site]:
    """Count each input, or each file and subfolder of a lone folder, into `out`/NAME; write sites.csv and sites.html.

    The `options` are those of `count`. A site that fails does not stop the rest, and one that has not changed is left
    as it is. If every one fails, raises the first's LizardsegError and writes no table.
    """
    out, sites, errors = Path(out), [], []
    with closing(prepare_count(model, **options)) as request:
        check_sites_folder(out)
        paths, new = site_paths(parse_inputs(inputs)), not out.exists()
        for number, (path, name) in enumerate(zip(paths, site_names(paths, out), strict=True), 1):
            log.info("Site %d of %d: %s", number, len(paths), name)
            try:
                sites.append(_count_site(request, path, out / name))
            except LizardsegError as error:
                errors.append(type(error)(str(error)))  # Its traceback would keep the site's pixels alive.
                sites.append(Site(name, path, None, printable(str(error))))
                log.warning("%s failed: %s", name, sites[-1].error)
    if len(errors) == len(sites):
        if new:
            with suppress(OSError):
                out.rmdir()
        raise errors[0]
    write_overview(out, sites)
    counted = {path.parent.name for path in out.glob("*/survey.json")}
    if others := sorted(counted - {site.name for site in sites}):
        log.info("Counted here before, but not in this command or its table: %s", some_of(others))
    return sites


def _count_site(request: CountRequest, path: Path, folder: Path) -> Site:
    """Raises only LizardsegError, so that whatever goes wrong costs this site alone."""
    try:
        results = count_survey(request, [path], folder, keep_unchanged=True)
        claim_folder(folder, path)
    except LizardsegError:
        raise
    except MemoryError:
        raise IncompleteError(f"{path}: out of memory; lower --threads, or split it") from None
    except OSError as error:
        raise IncompleteError(f"{path}: {error}") from None
    except Exception as error:
        log.exception("%s: this is a bug in lizardseg", folder.name)
        raise IncompleteError(f"{path}: {type(error).__name__}: {error}; see the log") from None
    return Site(folder.name, path, results)
