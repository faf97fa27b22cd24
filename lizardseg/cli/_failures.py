"""How a command says that it failed: one line for people and, with `--json`, one object for programs."""

import json
from dataclasses import asdict, dataclass

import typer

from lizardseg.errors import LizardsegError
from lizardseg.remote.addresses import without_secrets

# HDF5 and GDAL bury the system's words in errors of their own kinds, so these are looked for in the text.
_DISK_FULL = (
    *("No space left on device", "Disk quota exceeded", "File too large", "database or disk is full"),
    "not enough space on the disk",
)
_TRAINING_LIBRARIES = ("huggingface_hub", "keras", "nncf", "tensorflow", "tf2onnx")


@dataclass(frozen=True)
class Failure:
    """`code` is for programs, and `message` for people."""

    code: str
    message: str
    exit_status: int = 1

    def show(self, as_json: bool) -> None:
        message = without_secrets(" ".join(self.message.splitlines()))
        typer.echo(f"error: {message}", err=True)
        if as_json:
            typer.echo(json.dumps({"error": asdict(self) | {"message": message}}, indent=2))


def explain(error: Exception) -> Failure | None:
    """None for a bug."""
    if isinstance(error, typer.TyperException):
        return Failure("usage", error.format_message(), 2)
    if isinstance(error, LizardsegError):
        return Failure(error.code, str(error), error.exit_status)
    if isinstance(error, MemoryError):
        return Failure("memory", "out of memory; close other programs, lower --threads, or split the input")
    if isinstance(error, ModuleNotFoundError) and error.name in _TRAINING_LIBRARIES:
        return Failure("usage", f"this install only counts: it has no {error.name}; to train, run `pip install .`", 2)
    if cause := _disk_full(error):
        return Failure("write", f"cannot write ({cause}); make room for --out and the cache, then run it again")
    return Failure("system", str(error)) if isinstance(error, OSError) else None


def _disk_full(error: BaseException | None) -> str | None:
    """The system's words, if a full disk caused this error or one that led to it."""
    if error is None:
        return None
    return next((words for words in _DISK_FULL if words in str(error)), None) or _disk_full(error.__context__)
