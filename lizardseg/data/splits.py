"""Folds that keep each group whole."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedKFold

from lizardseg.errors import LabelError


def assign_folds(groups: Sequence[str], animals: Sequence[int], folds: int, seed: int, what: str) -> np.ndarray:
    """The fold of each item. Groups with many, few and no animals are each spread evenly over the folds.

    With fewer groups than folds, each group is a fold. Raises LabelError if that leaves nothing to train on.
    """
    names, first, member = np.unique(groups, return_index=True, return_inverse=True)
    if len(names) < 2:
        raise LabelError(f"cannot hold out any {what} for validation: there is only one; add more, or pass --valid")
    # Groups are taken in order of appearance, so that moving the data to another folder changes nothing.
    member = np.argsort(np.argsort(first))[member]
    totals, folds = np.bincount(member, animals), min(folds, len(names))
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    if 0 < np.count_nonzero(totals) < folds:
        # The first fold is the one held out: give it animals, but not the most.
        return (ranks[member] - 1) % folds
    strata = np.minimum(ranks // folds, len(names) // folds - 1)
    assigned = np.empty(len(names), int)
    for fold, (_, held) in enumerate(StratifiedKFold(folds, shuffle=True, random_state=seed).split(strata, strata)):
        assigned[held] = fold
    return assigned[member]
