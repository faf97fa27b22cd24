"""Find and count very small animals in drone surveys.

Each public function is imported on first use, so that `import lizardseg` is instant and only training loads TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lizardseg.errors import LizardsegError

if TYPE_CHECKING:
    from lizardseg.app.server import label as label
    from lizardseg.app.server import review as review
    from lizardseg.compose.scenes import append as append
    from lizardseg.config import Config as Config
    from lizardseg.demo_survey import demo as demo
    from lizardseg.detection.detecting import detect as detect
    from lizardseg.detection.predictor import Predictor as Predictor
    from lizardseg.evaluation.evaluating import evaluate as evaluate
    from lizardseg.extraction import extract as extract
    from lizardseg.inspection import inspect as inspect
    from lizardseg.labels import read_labels as read_labels
    from lizardseg.models.folder import export as export
    from lizardseg.models.folder import load_model as load_model
    from lizardseg.models.losses import Jaccard as Jaccard
    from lizardseg.models.losses import centre_loss as centre_loss
    from lizardseg.models.losses import mask_loss as mask_loss
    from lizardseg.models.losses import masked_loss as masked_loss
    from lizardseg.models.unet import unet as unet
    from lizardseg.predict.tiled import predict_tiled as predict_tiled
    from lizardseg.survey.count.counting import count as count
    from lizardseg.survey.count.sites import count_each as count_each
    from lizardseg.survey.report.reporting import report as report
    from lizardseg.survey.results import load_results as load_results
    from lizardseg.survey.review.estimation import estimate as estimate
    from lizardseg.survey.review.visits import visits as visits
    from lizardseg.training.counter.datasets import datasets as datasets
    from lizardseg.training.counter.few_clicks.asking import save_answers as save_answers
    from lizardseg.training.counter.few_clicks.asking import suggest as suggest
    from lizardseg.training.counter.training import train as train
    from lizardseg.training.detector.darknet_import import import_darknet as import_darknet
    from lizardseg.training.detector.training import train_detector as train_detector
    from lizardseg.training.fit_stages import fit_stages as fit_stages
    from lizardseg.training.segmenter import train_segmenter as train_segmenter
    from lizardseg.training.sweeps.sweeping import sweep as sweep

__version__ = "0.1.0"

_HOMES = {
    "Config": "config",
    "Jaccard": "models.losses",
    "Predictor": "detection.predictor",
    "append": "compose.scenes",
    "centre_loss": "models.losses",
    "count": "survey.count.counting",
    "count_each": "survey.count.sites",
    "datasets": "training.counter.datasets",
    "demo": "demo_survey",
    "detect": "detection.detecting",
    "estimate": "survey.review.estimation",
    "evaluate": "evaluation.evaluating",
    "export": "models.folder",
    "extract": "extraction",
    "fit_stages": "training.fit_stages",
    "import_darknet": "training.detector.darknet_import",
    "inspect": "inspection",
    "label": "app.server",
    "load_model": "models.folder",
    "load_results": "survey.results",
    "mask_loss": "models.losses",
    "masked_loss": "models.losses",
    "predict_tiled": "predict.tiled",
    "read_labels": "labels",
    "report": "survey.report.reporting",
    "review": "app.server",
    "save_answers": "training.counter.few_clicks.asking",
    "suggest": "training.counter.few_clicks.asking",
    "sweep": "training.sweeps.sweeping",
    "train": "training.counter.training",
    "train_detector": "training.detector.training",
    "train_segmenter": "training.segmenter",
    "unet": "models.unet",
    "visits": "survey.review.visits",
}
__all__ = ["LizardsegError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lizardseg' has no attribute {name!r}")
    return getattr(import_module(f"lizardseg.{_HOMES[name]}"), name)
