"""Find and count very small animals in drone surveys.

Each public function is imported on first use, so that `import lizardseg` is instant and only training loads TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lizardseg.errors import LizardsegError

if TYPE_CHECKING:
    pass

__version__ = "0.1.0"

_HOMES = {
    "Config": "config",
    "append": "compose.scenes",
    "count": "survey.counting",
    "demo": "demo_survey",
    "estimate": "survey.estimation",
    "evaluate": "predict.evaluation",
    "export": "models.folder",
    "extract": "training.extraction",
    "inspect": "survey.inspection",
    "load_model": "models.folder",
    "load_results": "survey.results",
    "read_labels": "labels",
    "report": "survey.reporting",
    "review": "survey.reviewing",
    "train": "training.trainer",
    "train_segmenter": "training.segmenter",
}
__all__ = ["LizardsegError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lizardseg' has no attribute {name!r}")
    return getattr(import_module(f"lizardseg.{_HOMES[name]}"), name)
