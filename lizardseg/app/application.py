"""One open folder: its session, report, suggestions and job, and who holds it when."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lizardseg.app.images import Images
from lizardseg.app.learning import comparison, rounds
from lizardseg.app.learning.jobs import Jobs
from lizardseg.app.learning.suggesting import Suggester
from lizardseg.app.lengths import animal_lengths
from lizardseg.app.marking import animals, name_class
from lizardseg.app.project import WORK, Project
from lizardseg.app.reports import CurrentReport
from lizardseg.app.session import Session
from lizardseg.errors import ConfigError, LizardsegError, OutputError
from lizardseg.files import PathLike, locked
from lizardseg.imagery import find_images
from lizardseg.labels.decisions import Decisions
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.models.folder import load_model
from lizardseg.names import absolute, printable
from lizardseg.survey.results import Results, load_results, save_survey
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.sources import require_images, source_of, with_images_in
from lizardseg.survey.warnings import log_warnings

TICK_S = 0.5
_NOT_COUNTED = "There is nothing to review until the survey has been counted."
_BEING_COUNTED = "The review goes on when the new count is ready."


class Application:
    """It holds the folder against other jobs, except while its own job has it. `quit` is set by the page."""

    def __init__(self, session: Session) -> None:
        self.session, self.report, self.quit = session, CurrentReport(session), threading.Event()
        self.jobs = Jobs(session.folder) if session.project else None
        self.suggester = Suggester(session) if session.project else None
        self._holding = ExitStack()

    def take_folder(self, places: Sequence[PathLike] = ()) -> None:
        """Hold the folder and put its count, if it has one, up for review. `places`: where its images may be now."""
        session = self.session
        self._holding.enter_context(locked(session.folder))
        if session.project and not (session.folder / "survey.json").is_file():
            session.show_count(None, _NOT_COUNTED)
            return
        try:
            session.show_count(_open_ledger(load_results(session.folder), places))
            log_warnings(session.ledger.warnings)
        except LizardsegError as error:
            if not session.project:
                raise
            session.show_count(None, str(error))  # The person can still mark, and count again.

    def train_and_count(self, minutes: Annotated[float, Field(gt=0, le=600)] | None) -> None:
        """Without `minutes`, training takes the steps that its settings give."""
        self._idle_jobs()
        train = rounds.prepare_training(self.session, minutes)
        self._start(train, Path(train["out"]))

    def count_with(self, model: int) -> None:
        if not 0 <= model < len(known := rounds.models(self.session)):
            raise ConfigError("This project has no such model.")
        classes = load_model(known[model]).classes
        if self.session.classes == [UNNAMED] and len(classes) == 1:  # The person's animal is the model's.
            name_class(self.session, classes[0], instead_of=UNNAMED)
        self._start(None, known[model])

    def _idle_jobs(self) -> Jobs:
        self.session.require_project()
        assert self.jobs
        if self.jobs.is_running:
            raise ConfigError("A job is already running.")
        return self.jobs

    def _start(self, train: dict[str, Any] | None, model: Path) -> None:
        jobs = self._idle_jobs()
        comparison.remember_count(self.session)
        with self.report.lock:
            self.report.rebuild()
            self._holding.close()
            try:
                jobs.start(train, rounds.counting_options(self.session, model))
                self.session.show_count(None, _BEING_COUNTED)
            except OSError:
                self.take_folder()
                raise

    def stop_job(self) -> None:
        if self.jobs and self.jobs.is_running:
            self.jobs.stop()
            self.take_folder()

    def _keep_up(self, closing: threading.Event) -> None:
        """Notice the end of a job, and rebuild the report, whether or not a page is open."""
        while not closing.wait(TICK_S):
            with self.session.lock:
                if self.jobs and self.jobs.is_running:
                    self.jobs.poll()
                    if not self.jobs.is_running:
                        self._take_folder_back()
            self.report.rebuild_if_due()

    def _take_folder_back(self) -> None:
        try:
            self.take_folder()
        except LizardsegError as error:
            self.session.show_count(None, str(error))

    def status(self) -> dict[str, Any]:
        """What every view of the page needs. `project` is None in a plain review."""
        session, project = self.session, self.session.project
        status = {
            "version": session.version,
            "name": session.folder.resolve().name,
            "classes": session.classes,
            "counted": session.results is not None,
            "why_no_review": session.why_no_review,
            "report": {"path": printable(str(self.report.path)), "error": self.report.error},
            "project": None,
        }
        if project and self.jobs:
            lengths = animal_lengths(session)
            status["project"] = {
                "animals": len(animals(session)),
                "gsd": session.images.usual_gsd_m,
                "length": lengths and {"px": lengths.typical_px, "gsd": lengths.gsd_m},
                "starter": "model" if project.model else "animal" if project.animal else None,
                "minutes": project.minutes,
                "job": self.jobs.state and self.jobs.state.model_dump(include={"stage", "share", "left_s", "error"}),
            }
        return status

    def training_view(self) -> dict[str, Any]:
        results = self.session.results
        return {
            "models": [{"id": n, "name": model.name} for n, model in enumerate(rounds.models(self.session))],
            "count": results and {"model": results.model["name"], "detections": results.count},
            "warnings": [warning.message for warning in results.warnings] if results else [],
            "comparison": comparison.compare_counts(self.session),
        }

    @contextmanager
    def running(self, places: Sequence[PathLike] = ()) -> Iterator[None]:
        """On leaving, any job is paused and the report is brought up to date."""
        closing = threading.Event()
        keeper = threading.Thread(target=self._keep_up, args=[closing], daemon=True)
        with self._holding:
            if self.jobs and self.jobs.is_running:
                self.jobs.resume()
                self.session.show_count(None, _BEING_COUNTED)
            else:
                self.take_folder(places)
            keeper.start()
            try:
                yield
            finally:
                closing.set()
                keeper.join()
                if self.jobs:
                    self.jobs.pause()
                self.report.rebuild()
                if self.suggester:
                    self.suggester.close()
                self.session.tiles.close()


def _open_ledger(results: Results, places: Sequence[PathLike]) -> Ledger:
    """Check that the images are there, and record where, for `report` and `train`."""
    moved = with_images_in(results, places) if places else results
    ledger = Ledger(moved)
    require_images(moved, ledger.numbers)
    if moved.inputs != results.inputs:
        save_survey(moved)
    if links := {old: new for old, number in ledger.numbers.items() if (new := source_of(moved.inputs[number])) != old}:
        ledger.store.relink(links)
        return Ledger(moved)
    return ledger


@contextmanager
def opened_review(folder: PathLike, images: PathLike | None = None) -> Iterator[Application]:
    """Raises a LizardsegError if an image has gone or changed, or another job has the folder."""
    settings = load_results(folder).settings
    application = Application(Session(absolute(folder), Images([], settings)))
    with application.running([images] if images else []):
        yield application


@contextmanager
def opened_project(folder: Path, project: Project) -> Iterator[Application]:
    """Raises a LizardsegError, and changes nothing, if no input can be read or the folder holds another survey."""
    images = Images(find_images(project.inputs), project.model_dump(include={"bands", "gsd_mm"}))
    if next(images.readable(), None) is None:
        images.item(0)
    if inside := next((path for path in images.paths if Path(path).resolve().is_relative_to(folder.resolve())), None):
        raise OutputError(f"{folder}: holds the input {inside}; choose an --out away from the inputs")
    store = Decisions(folder)
    sources = list({record.source for record in store.read()})
    links = images.moved(sources)
    lost = [old for old in sources if images.number_of(links.get(old, old)) is None]
    if len(lost) > len(sources) / 2:
        raise OutputError(
            f"{folder}: holds marks on other imagery ({lost[0].path}); give that, or choose another --out"
        )
    with locked(folder / WORK):
        if links:
            store.relink(links)
        application = Application(Session(folder, images, project))
        with application.running(project.inputs):
            project.save(folder)
            yield application
