"""Scores as lines for a person."""

from typing import Any

_ROWS = {
    "animals": ("Animals", ",d"),
    "detections": ("Detections", ",d"),
    "matched": ("Of them on an animal", ",d"),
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
_ALWAYS_SHOWN = ("animals", "matched", "detections", "threshold", "false_per_100_megapixels", "false_per_ha")


def describe_scores(scores: dict[str, Any]) -> str:
    """From too few animals, only what was counted."""
    enough, intervals = scores.get("enough_animals", True), scores.get("intervals", {})
    lines = []
    for key, (name, shape) in _ROWS.items():
        if scores.get(key) is not None and (enough or key in _ALWAYS_SHOWN):
            line = f"{name + ':':26}{scores[key]:{shape}}"
            if key == "animals" and (frames := scores.get("frames")):
                line += f" on {frames:,} frame{'s' * (frames > 1)}"
            if key in intervals:
                low, high = intervals[key]
                line += f"  ({low:{shape}} to {high:{shape}})"
            if folds := scores.get("folds", {}).get(key):
                line += f"  (folds: {folds['mean']:{shape}} ± {folds['std']:{shape.lstrip('+')}})"
            lines.append(line)
    if not enough:
        return "\n".join([*lines, "These are too few animals to give precision, recall or F1."])
    for name, values in scores.get("ap", {}).items():
        lines.append(f"{f'AP of {name}: ':26}{', '.join(f'{value:.3f}' for value in values.values())}")
    if intervals:
        lines.append("Each range is a 95% interval for the score on as many other frames of the same kind.")
    return "\n".join(lines)
