"""What a sweep leaves: its trials ranked, as a table and a plot, and the best one's config."""

import shutil
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lizardseg.files import atomic, write_table
from lizardseg.training.sweeps.searches import Record
from lizardseg.training.sweeps.space import METRICS, SweepPlan


@dataclass(frozen=True)
class Sweep:
    """A sweep's `trials`, best first. `best` is the first, if it is complete."""

    folder: Path
    metric: str
    trials: list[Record]

    @property
    def best(self) -> Record | None:
        return next((trial for trial in self.trials if trial.state == "complete"), None)

    def model(self, trial: Record) -> Path:
        return trial_folder(self.folder, trial)


def trial_folder(out: Path, trial: Record) -> Path:
    return out / "trials" / f"{trial.number:03}"


def rank(plan: SweepPlan, records: Sequence[Record]) -> list[Record]:
    """Complete trials, then pruned ones, then the rest. Repeats of one combination are ranked by their mean."""
    sign, states = -1 if plan.spec.objective == "maximize" else 1, ["complete", "pruned", "running", "failed"]
    scores = defaultdict(list)
    for record in records:
        scores[record.state, *record.parameters.values()].append(sign * record.metrics.get(plan.spec.metric, 0))

    def place(record: Record) -> tuple[float, ...]:
        mean = statistics.fmean(scores[record.state, *record.parameters.values()])
        return states.index(record.state), mean, sign * record.metrics.get(plan.spec.metric, 0)

    return sorted(records, key=place)


def publish(out: Path, plan: SweepPlan, records: Sequence[Record]) -> Sweep:
    """Write leaderboard.csv, leaderboard.png and, once a trial is complete, best.yaml."""
    sweep = Sweep(out, plan.spec.metric, rank(plan, records))
    metrics = list(dict.fromkeys([sweep.metric, *METRICS, "val_count_error"]))
    rows = [
        [place, t.number, t.state, *t.parameters.values(), *map(t.metrics.get, metrics), t.seconds, t.error]
        for place, t in enumerate(sweep.trials, 1)
    ]
    columns = ["rank", "trial", "state", *plan.parameters, *metrics, "seconds", "error"]
    write_table(out / "leaderboard.csv", columns, rows)
    if sweep.best:
        with atomic(out / "best.yaml") as draft:
            shutil.copyfile(sweep.model(sweep.best) / "config.yaml", draft)
    with atomic(out / "leaderboard.png") as draft:
        _plot(draft, plan, sweep)
    return sweep


def _plot(path: Path, plan: SweepPlan, sweep: Sweep) -> None:
    """The metric against the trial's number, then against each parameter."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = [None, *plan.parameters]
    columns, rows = min(len(names), 4), -(-len(names) // 4)
    with rc_context({"text.parse_math": False}):
        figure = Figure((3.8 * columns, 3.4 * rows), layout="constrained")
        for number, name in enumerate(names, 1):
            panel = figure.add_subplot(rows, columns, number, xlabel=name or "trial", ylabel=sweep.metric)
            groups = [[t for t in sweep.trials if t.state == state] for state in ("complete", "pruned")]
            for trials, label, style in zip(
                [*groups, groups[0][:1]], ("complete", "pruned", "best"), ("oC0", "xC7", "*C3"), strict=True
            ):
                if trials:
                    x = [trial.parameters[name] if name else trial.number for trial in trials]
                    panel.plot(x, [trial.metrics[sweep.metric] for trial in trials], style, label=label, markersize=8)
            if name is None and any(groups):
                panel.xaxis.set_major_locator(MaxNLocator(integer=True))
                panel.legend()
            elif name and plan.parameters[name].scalingType.startswith("log") and any(groups):
                panel.set_xscale("log")
                panel.xaxis.set_major_formatter("{x:g}")
                panel.xaxis.set_minor_formatter("")
        figure.savefig(path)
