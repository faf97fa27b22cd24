"""`lizardseg sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import lizardseg
from lizardseg.cli._training import Labels, with_train_options

SHOWN = 5


@with_train_options
def command(
    plan: Annotated[Path, typer.Argument(metavar="SWEEP.yaml", help="The sweep, in Comet Optimizer's format.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder. A killed sweep resumes in it.")],
    labels: Labels = None,
    jobs: Annotated[int, typer.Option(metavar="N", help="Trials to run side by side.")] = 1,
    prune: Annotated[bool, typer.Option(help="Stop trials that are behind the median.")] = True,
    join: Annotated[str | None, typer.Option(metavar="ID", help="Work on this sweep of Comet's Optimizer.")] = None,
    **options: Any,
) -> None:
    """Train many models on the same folds, and rank them. --minutes is for each trial."""
    sweep = lizardseg.sweep(plan, labels or (), out, jobs=jobs, prune=prune, join=join, **options)
    for trial in sweep.trials[:SHOWN]:
        score = f"{sweep.metric} {trial.metrics[sweep.metric]:.4f}" if trial.metrics else trial.error
        values = " ".join(f"{name}={value}" for name, value in trial.parameters.items())
        typer.echo(f"trial {trial.number:<3} {trial.state:<8}  {score}  {values}")
    typer.echo(f"All {len(sweep.trials)} trials are in {out / 'leaderboard.csv'}.")
    if sweep.best:
        typer.echo(f"The best model is {sweep.model(sweep.best)}; train it again with --config {out / 'best.yaml'}")
