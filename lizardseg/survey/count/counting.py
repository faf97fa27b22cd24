"""Counting a survey: plan the blocks, search those that are not in the journal, and publish the result."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from dataclasses import replace as changed
from pathlib import Path

from lizardseg.errors import ConfigError, ImageError
from lizardseg.files import PathLike
from lizardseg.imagery.discovery import skipped_elevation_models, skipped_imagery
from lizardseg.imagery.identity import image_version
from lizardseg.imagery.inputs import find_inputs, local, parse_inputs
from lizardseg.imagery.repeats import without_repeats
from lizardseg.models.folder import Model
from lizardseg.names import printable, some_of
from lizardseg.survey.count.assembly import AssembledSurvey, assemble
from lizardseg.survey.count.blocks import SearchSettings
from lizardseg.survey.count.cluster import Cluster
from lizardseg.survey.count.finished import finished_result, note_finished, recipe_digest
from lizardseg.survey.count.journal import Journal
from lizardseg.survey.count.planning import InputPlan, Planner
from lizardseg.survey.count.progress import progress
from lizardseg.survey.count.publishing import check_folder, staged, workspace
from lizardseg.survey.count.request import CountRequest, prepare_count
from lizardseg.survey.count.rescaling import scale_corrections
from lizardseg.survey.geopackage import write_geopackage
from lizardseg.survey.overlap.frames import check_flights
from lizardseg.survey.report.reporting import write_report
from lizardseg.survey.results import Effort, Input, Results, file_stems, read_summary, save_results, save_summary
from lizardseg.survey.warnings import SurveyWarning, gravest_first, input_warnings, log_warnings, skipped_warnings

log = logging.getLogger(__name__)


def count(
    inputs: PathLike | Iterable[PathLike],
    model: PathLike | Model,
    out: PathLike,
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
) -> Results:
    """Search images (files, folders, globs or addresses) with a model, and write the results folder `out`.

    The options are those of `lizardseg count`. A second call searches only what is new, changed or unfinished.
    An input that cannot be read does not stop the rest: it has an `error`, and the result is not `complete`.
    Raises a LizardsegError, and leaves any earlier result as it was, if an option is bad, nothing can be read, the
    model suits none of the inputs, or they show the same ground at different times.
    """
    request = prepare_count(
        model,
        threshold=threshold,
        gsd_mm=gsd_mm,
        exhaustive=exhaustive,
        workers=workers,
        scheduler=scheduler,
        bands=bands,
        any_scale=any_scale,
        keep_collar=keep_collar,
        area=area,
        habitats=habitats,
        habitat_field=habitat_field,
        overlays=overlays,
        probability=probability,
        replace=replace,
    )
    with closing(request):
        return count_survey(request, parse_inputs(inputs), Path(out))


def count_survey(request: CountRequest, inputs: Sequence[Path], out: Path, keep_unchanged: bool = False) -> Results:
    """`count`, with its options already checked.

    With `keep_unchanged`, a complete result that was made from these same inputs and options is only read back.
    """
    started, search, model = time.monotonic(), request.search, request.search.model
    sifted = without_repeats(find_inputs(inputs), search.bands)
    paths, given = sifted.paths, local(inputs)
    check_folder(out, paths, request.replace)
    planner = Planner(paths, search, request.gsd_m, request.boundary, request.any_scale)
    plans = planner.plan({})
    _require_work(plans, request.area)
    check_flights([plan.item for plan in plans])
    skipped = skipped_warnings([printable(path.name) for path in skipped_imagery(given)])
    skipped += [SurveyWarning("ground-repeated", sifted.message)] if sifted.left_out else []
    if elevation := [printable(path.name) for path in skipped_elevation_models(given) if path not in paths]:
        log.info("Left out as an elevation model: %s. To count such a file, name it as an input", some_of(elevation))
    recipe = recipe_digest(request, plans, skipped)
    if keep_unchanged and (results := finished_result(out, recipe)):
        return changed(results, effort=Effort(0, time.monotonic() - started))
    description = {"name": model.folder.name, **model.describe()}
    with workspace(out) as journal:
        job = _Job(planner, journal, request)
        plans, survey = job.survey(plans)
        planned = [plan.item for plan in plans]
        if not request.gsd_m and (corrections := scale_corrections(planned, survey.inputs, model)):
            log.info("Searching %d photos again, at the scale that their overlaps show", len(corrections))
            plans, survey = job.survey(planner.plan(corrections))
        warnings = gravest_first([*input_warnings(survey.inputs, description), *survey.warnings, *skipped])
        note_finished(out, None)
        with staged(out) as stage:
            items = _write_pictures(stage, survey, plans, journal, search.probability)
            found, settings = tuple(survey.candidates), request.settings
            results = Results(stage, items, found, model.classes, search.threshold, description, settings, warnings)
            results = changed(results, version=search.release, model_digest=search.fingerprint)
            if request.boundary and not results.area_ha:
                _require_work([InputPlan(item) for item in items], request.area)
            write_geopackage(stage / "detections.gpkg", results, survey.outlines)
            save_results(results)
            results = write_report(results, request.habitats, request.overlays, survey.crops)
            earlier_s = None if job.megapixels else read_summary(out).get("seconds")
            results = changed(results, seconds=earlier_s or round(time.monotonic() - started, 3))
            save_summary(results)
        if results.complete:  # Otherwise an input may only be out of reach, and its blocks still good.
            journal.keep_only(job.keys)
            note_finished(out, recipe)
    _warn(results)
    return changed(results, folder=out, effort=Effort(job.megapixels, time.monotonic() - started))


@dataclass
class _Job:
    """Searches into an open journal. `keys` are the blocks that it used, and `megapixels` what it newly searched."""

    planner: Planner
    journal: Journal
    request: CountRequest
    keys: set[str] = field(default_factory=set)
    megapixels: float = 0.0

    def survey(self, plans: list[InputPlan]) -> tuple[list[InputPlan], AssembledSurvey]:
        """Returns the plans less the tasks that failed, and what the rest found."""
        search = self.planner.search
        plans, megapixels = _search(plans, search, self.journal, self.request.cluster)
        _require_work(plans, self.request.area)
        self.keys.update(task.key for plan in plans for task in plan.tasks)
        self.megapixels += megapixels
        return plans, assemble(plans, self.journal, search, self.planner.area)


def _require_work(plans: list[InputPlan], area: PathLike | None) -> None:
    if any(plan.tasks for plan in plans):
        return
    if errors := [plan.item.error for plan in plans if plan.item.error]:
        raise ImageError(errors[0] + (f" ({len(errors) - 1} more inputs failed too)" if errors[1:] else ""))
    if plans:
        raise ConfigError(f"{area}: covers none of the inputs; check its CRS and the inputs' positions")
    raise ConfigError("no inputs were given; name a picture, a mosaic or a folder of them")


def _search(
    plans: list[InputPlan], search: SearchSettings, journal: Journal, cluster: Cluster
) -> tuple[list[InputPlan], float]:
    """Fill the journal. Returns the plans less the tasks that failed, and the megapixels that were newly searched."""
    done, errors = journal.done(), {}
    sizes = {task.key: plan.megapixels(task) for plan in plans for task in plan.tasks}
    todo = [task for plan in plans for task in plan.tasks if task.key not in done]
    if len(todo) < len(sizes):
        log.info("%d of %d blocks are already searched", len(sizes) - len(todo), len(sizes))
    if todo:
        total_mp, todo_mp = sum(sizes.values()), sum(sizes[task.key] for task in todo)
        outcomes = cluster.run(search, todo)
        with closing(outcomes), progress(total_mp, total_mp - todo_mp) as advance:
            for task, outcome in outcomes:
                if isinstance(outcome, ImageError):
                    errors[task.key] = str(outcome)
                else:
                    journal.add(task.key, outcome)
                advance(sizes[task.key])
    return [_settled(plan, errors) for plan in plans], sum(sizes[task.key] for task in todo if task.key not in errors)


def _settled(plan: InputPlan, errors: dict[str, str]) -> InputPlan:
    item, good = plan.item, tuple(task for task in plan.tasks if task.key not in errors)
    error = next((errors[task.key] for task in plan.tasks if task.key in errors), item.error)
    if good and error:
        error += f" ({len(plan.tasks) - len(good)} of its {len(plan.tasks)} blocks were not searched)"
    if good and image_version(good[0].path) != good[0].version:
        good, error = (), f"{item.path}: changed while it was being searched; run the same command again"
    return changed(plan, item=changed(item, error=error), tasks=good) if error else plan


def _write_pictures(
    folder: Path, survey: AssembledSurvey, plans: list[InputPlan], journal: Journal, probability: bool
) -> tuple[Input, ...]:
    """Write the previews and any probability maps. Returns the inputs, which then name their maps."""
    (folder / "previews").mkdir()
    for name, jpeg in survey.previews.items():
        (folder / name).write_bytes(jpeg)
    if not probability:
        return tuple(survey.inputs)
    from lizardseg.survey.count.probability import write_probability  # Photos are otherwise counted without GDAL.

    (folder / "probability").mkdir()
    items = []
    for item, plan, stem in zip(survey.inputs, plans, file_stems(survey.inputs), strict=True):
        name = f"probability/{stem}-probability.tif"
        if plan.tasks:
            write_probability(folder / name, plan, journal)
        items.append(changed(item, probability=name if plan.tasks else None))
    return tuple(items)


def _warn(results: Results) -> None:
    log_warnings(results.warnings)
    for item in results.inputs:
        if item.error:
            log.warning("Not counted in full: %s", item.error)
