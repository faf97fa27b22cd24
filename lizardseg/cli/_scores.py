"""Scores as lines for a person."""

from typing import Any

_ROWS = {
    "animals": ("Animals", ",d"),
    "detections": ("Detections", ",d"),
    "threshold": ("Threshold", ".3f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "f1": ("F1", ".3f"),
    "count_error": ("Count error", "+.1%"),
    "jaccard": ("Jaccard", ".3f"),
    "accuracy": ("Pixel accuracy", ".4f"),
    "false_per_100_megapixels": ("False per 100 megapixels", ",.1f"),
    "false_per_ha": ("False per hectare", ",.0f"),
    "map30": ("mAP at IoU 0.3", ".3f"),
    "map50": ("mAP at IoU 0.5", ".3f"),
    "map70": ("mAP at IoU 0.7", ".3f"),
}


def describe_scores(scores: dict[str, Any]) -> str:
    lines = []
    for key, (name, shape) in _ROWS.items():
        if scores.get(key) is not None:
            folds = scores.get("folds", {}).get(key)
            spread = f"  (folds: {folds['mean']:{shape}} ± {folds['std']:{shape.lstrip('+')}})" if folds else ""
            lines.append(f"{name + ':':26}{scores[key]:{shape}}{spread}")
    for name, values in scores.get("ap", {}).items():
        lines.append(f"{f'AP of {name}: ':26}{', '.join(f'{value:.3f}' for value in values.values())}")
    return "\n".join(lines)
