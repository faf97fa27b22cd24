"""The `lizardseg` command. Each public module of this package is a subcommand: its `command` function or Typer app."""

import atexit
import gc
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

import lizardseg
from lizardseg import cli
from lizardseg.errors import LizardsegError

# HDF5 and GDAL bury the system's words in errors of their own kinds, so these are looked for in the text.
_DISK_FULL = ("No space left on device", "Disk quota exceeded", "File too large", "database or disk is full")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(lizardseg.__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Find and count very small animals in drone surveys. Try `lizardseg demo` first."""


def build_app() -> typer.Typer:
    plain: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None, "pretty_exceptions_enable": False}
    app = typer.Typer(callback=_root, context_settings={"help_option_names": ["-h", "--help"]}, **plain)
    for module in pkgutil.iter_modules(cli.__path__):
        if not module.name.startswith("_"):
            command = import_module(f"{cli.__name__}.{module.name}").command
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=module.name)
            else:
                app.command(module.name, short_help=command.__doc__)(command)
    return app


def _disk_full(error: BaseException | None) -> str | None:
    """The system's words, if a full disk caused this error or one that led to it."""
    if error is None:
        return None
    return next((words for words in _DISK_FULL if words in str(error)), None) or _disk_full(error.__context__)


def main(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status: 0 done, 1 done in part, 2 refused with nothing changed."""
    atexit.register(gc.freeze)  # Python would spend 0.15 s of its exit collecting the libraries' objects.
    log = logging.getLogger("lizardseg")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        return build_app()(arguments, prog_name="lizardseg", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except LizardsegError as error:
        message, status = str(error), error.exit_status
    except MemoryError:
        message, status = "out of memory; close other programs, or split the input", 1
    except Exception as error:
        if cause := _disk_full(error):
            message, status = f"cannot write ({cause}); make room for --out and the cache, then run it again", 1
        elif isinstance(error, OSError):
            message, status = str(error), 1
        else:
            raise
    typer.echo(f"error: {' '.join(message.splitlines())}", err=True)
    return status
