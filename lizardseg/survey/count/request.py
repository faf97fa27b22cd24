"""A count's options, checked and read once, however many surveys they are then used for."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

from lizardseg.errors import check_options
from lizardseg.files import PathLike
from lizardseg.models.folder import Model, load_model
from lizardseg.names import printable
from lizardseg.predict.blocks import check_search
from lizardseg.predict.suitability import require_learned
from lizardseg.survey.boundary import Boundary, read_boundary
from lizardseg.survey.count.blocks import SearchSettings
from lizardseg.survey.count.cluster import Cluster
from lizardseg.survey.report.habitats import Habitats, chosen_habitats


@dataclass(frozen=True, kw_only=True)
class CountRequest:
    """`settings` are the options as results store them. `boundary` is what the file `area` holds."""

    search: SearchSettings
    cluster: Cluster
    settings: dict[str, Any]
    gsd_m: float | None
    any_scale: bool
    area: PathLike | None
    boundary: Boundary | None
    habitats: Habitats | None
    overlays: bool
    replace: bool

    def close(self) -> None:
        self.cluster.close()


def prepare_count(
    model: PathLike | Model,
    *,
    threshold: float | None = None,
    gsd_mm: float | None = None,
    exhaustive: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    bands: Sequence[int] | None = None,
    any_scale: bool = False,
    keep_collar: bool = False,
    area: PathLike | None = None,
    habitats: PathLike | None = None,
    habitat_field: str | None = None,
    overlays: bool = False,
    probability: bool = False,
    replace: bool = False,
) -> CountRequest:
    """Takes the options of `count`. Raises a LizardsegError if one is bad."""
    check_options(threshold, gsd_mm)
    cluster = Cluster(workers, scheduler)
    model = load_model(model)
    require_learned(model)
    check_search(model, exhaustive, probability)
    model = changed(model, folder=model.folder.resolve())
    threshold = model.threshold if threshold is None else float(threshold)
    colours = tuple(bands) if bands else None
    settings: dict[str, Any] = {"threshold": threshold, "gsd_mm": gsd_mm, "exhaustive": exhaustive}
    settings |= {"bands": colours and list(colours), "probability": probability}
    settings |= {"area": area and printable(str(Path(area).absolute()))}
    settings |= {"any_scale": any_scale, "keep_collar": keep_collar}
    return CountRequest(
        search=SearchSettings(model, model.fingerprint(), threshold, exhaustive, colours, probability, keep_collar),
        cluster=cluster,
        settings=settings,
        gsd_m=gsd_mm / 1000 if gsd_mm else None,
        any_scale=any_scale,
        area=area,
        boundary=None if area is None else read_boundary(area),
        habitats=chosen_habitats(habitats, habitat_field),
        overlays=overlays,
        replace=replace,
    )
