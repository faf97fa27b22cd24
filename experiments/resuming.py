"""For experiments that go on from where they were stopped."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import lizardseg
from lizardseg.errors import TrainingError
from lizardseg.files import write_json
from lizardseg.models.folder import Model


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """What `measure` gives, from the JSON file `path` if it has been measured before."""
    if not path.exists():
        write_json(path, measure())
    return json.loads(path.read_bytes())


def trained(labels: Path, out: Path, **options: Any) -> Model:
    if not (out / "model.json").exists():
        with suppress(TrainingError):  # a model that learned nothing is a result too
            lizardseg.train(labels, out, **options)
    return lizardseg.load_model(out)


def mean_and_spread(values: Sequence[float], decimals: int) -> str:
    """A table's cell for repeated runs: their mean and, if there are several, their standard deviation."""
    spread = f" ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{decimals}f}{spread}"
