"""For experiments that go on from where they were stopped."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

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
