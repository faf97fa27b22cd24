"""The options of `train` that decide what is learnt, in groups."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from lizardseg.config import Config, Settings
from lizardseg.files import PathLike
from lizardseg.models.folder import Model


@dataclass(frozen=True)
class LabelOptions:
    """Where the labelled images are, and how to read them."""

    labels: PathLike | Sequence[PathLike] = ()
    valid: PathLike | None = None
    images: PathLike | None = None
    bands: Sequence[int] | None = None
    searched: PathLike | None = None

    @property
    def sources(self) -> list[PathLike]:
        return [self.labels] if isinstance(self.labels, str | os.PathLike) else list(self.labels)


@dataclass(frozen=True)
class PasteOptions:
    """Photographed or rendered animals, the empty ground to paste them on, and their lengths there."""

    photos: PathLike | None = None
    animal: str | None = None
    ground: PathLike | None = None
    length_px: tuple[float, float] | None = None
    length_cm: tuple[float, float] | None = None

    @property
    def has_animals(self) -> bool:
        return bool(self.photos or self.animal)


@dataclass(frozen=True)
class ConfigOptions:
    """What the config is merged from, earliest first."""

    preset: str | None = None
    init: PathLike | Model | None = None
    config: Config | PathLike | None = None
    settings: Settings = ()
    folds: int | None = None
    gsd_mm: float | None = None
    expected_per_ha: float | None = None
    encoder: PathLike | None = None


@dataclass(frozen=True)
class OwnParts:
    """Keras objects that replace or join the product's own, not yet checked."""

    network: Any = None
    loss: Any = None
    callbacks: Sequence[Any] = ()


@dataclass(frozen=True)
class TrainOptions:
    labelled: LabelOptions = LabelOptions()
    pasted: PasteOptions = PasteOptions()
    configured: ConfigOptions = ConfigOptions()

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Sort `train`'s keywords, less `out`, `minutes` and `comet`, into their groups."""
        groups: list[Any] = []
        for group in (LabelOptions, PasteOptions, ConfigOptions):
            groups.append(group(**{own.name: keywords.pop(own.name) for own in fields(group) if own.name in keywords}))
        if keywords:
            raise TypeError(f"train() got an unexpected keyword argument {min(keywords)!r}")
        return cls(*groups)
