"""The hidden folder in which an unfinished training keeps its checkpoints."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lizardseg.errors import ConfigError, OutputError
from lizardseg.files import locked, require_unused, write_json

NAME = ".training"
SPARE_SHARE = 0.015  # of a time budget, kept back in case scoring runs slower than planned


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise ConfigError(f"--minutes must be above 0, got {minutes}")


def deadline_of(started: float, minutes: float | None) -> float | None:
    check_minutes(minutes)
    return minutes and started + 60 * minutes


def after_share(share: float, deadline: float | None) -> float | None:
    """When this share of the time left before `deadline` will have passed, on `time.monotonic`."""
    now = time.monotonic()
    return deadline and now + share * (deadline - now)


def check_model_out(out: Path) -> None:
    """Raise OutputError unless `out` is new, empty or an unfinished training."""
    if (out / "model.json").exists():
        raise OutputError(f"{out}: already holds a model; choose another --out (and --init {out} to continue from it)")
    if not (out / NAME).is_dir():
        require_unused(out)


@contextmanager
def checkpoint_folder(out: Path, identity: object, started: float) -> Iterator[tuple[Path, float]]:
    """Yield the checkpoint folder, and the seconds that earlier attempts spent on the work that is saved in it.

    `identity` is everything that decides the outcome. The folder goes when the block ends without an error.
    """
    folder, key = out / NAME, hashlib.sha256(repr(identity).encode()).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        check_model_out(out)
        ticket, spent = folder / "run.json", 0.0
        if saves := [path.stat().st_mtime for path in folder.rglob("[!.]*.npz")]:
            earlier = json.loads(ticket.read_bytes())
            if earlier["key"] != key:
                raise OutputError(
                    f"{out}: holds an unfinished training with other data or options; "
                    "repeat that command to resume it, or delete the folder"
                )
            spent = max(max(saves) - earlier["origin"], 0.0)
        write_json(ticket, {"key": key, "origin": time.time() - (time.monotonic() - started) - spent})
        yield folder, spent
    shutil.rmtree(folder)
