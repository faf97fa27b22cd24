"""A job that trains and counts, as the application and its worker both see it: one file, replaced whole."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lizardseg.app.project import WORK
from lizardseg.files import write_json

Stage = Literal["training", "counting", "done", "stopped", "failed"]


class JobState(BaseModel):
    """`train` and `count` are the keywords of those functions; there is no training where `train` is None.

    `share` of the present stage is done, and `left_s` is its time left, if that is known.
    `spent_s`: the time trained so far, over all restarts. `pid`: the worker's, valid while it holds its lock.
    """

    stage: Stage
    train: dict[str, Any] | None
    count: dict[str, Any]
    share: float = 0
    left_s: float | None = None
    spent_s: float = 0
    pid: int | None = None
    error: str = ""

    @property
    def is_running(self) -> bool:
        return self.stage in ("training", "counting")

    def save(self, project_folder: Path) -> None:
        write_json(job_folder(project_folder) / "state.json", self.model_dump(mode="json"))


def job_folder(project_folder: Path) -> Path:
    return project_folder / WORK / "job"


def load_job(project_folder: Path) -> JobState | None:
    try:
        return JobState.model_validate_json((job_folder(project_folder) / "state.json").read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
