"""The `lizardseg` command. Each public module of this package is a subcommand: its `command` function or Typer app."""

import atexit
import copy
import gc
import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

import lizardseg
from lizardseg import cli
from lizardseg.cli._failures import Failure, explain
from lizardseg.cli._logs import set_up_logging
from lizardseg.cli._options import Threads
from lizardseg.machine import limit_threads


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(lizardseg.__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Find and count very small animals in drone surveys. Try `lizardseg demo` first."""


def _with_threads(command: Callable[..., None]) -> Callable[..., None]:
    """The command with `--threads`, which every one takes."""

    @wraps(command)
    def limited(*arguments: Any, threads: int | None = None, **options: Any) -> None:
        if threads is not None:
            limit_threads(threads)
        command(*arguments, **options)

    own = inspect.signature(command, eval_str=True).parameters.values()
    added = inspect.Parameter("threads", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Threads)
    limited.__signature__ = inspect.Signature([*own, added])  # type: ignore[attr-defined]
    return limited


def _group_with_threads(group: typer.Typer) -> typer.Typer:
    group = copy.deepcopy(group)
    for subcommand in group.registered_commands:
        subcommand.callback = subcommand.callback and _with_threads(subcommand.callback)
    return group


def build_app() -> typer.Typer:
    plain: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None, "pretty_exceptions_enable": False}
    app = typer.Typer(callback=_root, context_settings={"help_option_names": ["-h", "--help"]}, **plain)
    for module in pkgutil.iter_modules(cli.__path__):
        if not module.name.startswith("_"):
            command = import_module(f"{cli.__name__}.{module.name}").command
            if isinstance(command, typer.Typer):
                app.add_typer(_group_with_threads(command), name=module.name)
            else:
                app.command(module.name, short_help=command.__doc__)(_with_threads(command))
    return app


def main(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status: 0 done, 1 done in part, 2 refused with nothing changed."""
    atexit.register(gc.freeze)  # Python would spend 0.15 s of its exit collecting the libraries' objects.
    set_up_logging()
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in arguments
    try:
        return build_app()(arguments, prog_name="lizardseg", standalone_mode=False) or 0
    except Exception as error:
        if failure := explain(error):
            failure.show(as_json)
            return failure.exit_status
        Failure("internal", f"{type(error).__name__}: {error}; this is a bug in lizardseg").show(as_json)
        raise
