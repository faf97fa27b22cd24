"""From the options of `train` to data that is read, checked, cached and split. Keras is not imported."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.extract import gather_cutouts, render_cutouts
from lizardseg.config import Config, load_config
from lizardseg.errors import ConfigError, ImageError, LabelError
from lizardseg.labels import LabelledImage
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.labels.sets import empty_images, labelled_set
from lizardseg.models.encoder import ENCODERS, Weights, encoder_weights
from lizardseg.models.folder import Model, load_model
from lizardseg.training.corpus import Corpus, build_corpus, resolve_gsd
from lizardseg.training.counter.calibration import Calibrator, expected_density
from lizardseg.training.counter.options import PasteOptions, TrainOptions

CUTOUT_OVERSAMPLING = 3  # cut-outs are kept at up to this many times the length at which they are pasted


@dataclass(frozen=True)
class TrainingData:
    """All that fitting a counter needs. Close `corpus.cache` when it is done with.

    `parent`: the model to fine-tune. `encoder`: the second look's pretrained weights. `density`: animals a megapixel
    in the survey to come, or None for the validation set's own. `rendered_only`: no animal is real.
    `validation_settings` override the config wherever validation data is chosen or made, so that runs with different
    configs are scored on the same.
    """

    corpus: Corpus
    config: Config
    parent: Model | None
    encoder: Weights | None
    density: float | None
    rendered_only: bool
    validation_settings: Mapping[str, Any]

    def identity(self) -> tuple[object, ...]:
        """What decides the outcome, besides the config and the time budget."""
        pasted = [(c.label, hashlib.sha256(c.rgba.tobytes()).hexdigest()) for c in self.corpus.everything.cutouts]
        return self.corpus.cache.key, pasted, self.parent and self.parent.fingerprint()

    def calibrator(self, config: Config) -> Calibrator:
        return Calibrator(config, self.corpus.length_px, self.density, self.rendered_only)


def prepare_data(
    options: TrainOptions,
    validation_settings: Mapping[str, Any] | None = None,
    downloading: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> TrainingData:
    """Raises a LizardsegError for bad input. The encoder is fetched within `downloading()`."""
    given, pasted, validation_settings = options.labelled, options.pasted, validation_settings or {}
    if not (given.sources or pasted.has_animals):
        raise ConfigError("give LABELS to train on, or --photos DIR or --animal lizard with --ground DIR")
    if pasted.has_animals and not pasted.ground:
        raise ConfigError("--photos and --animal need --ground DIR: animal-free pictures of the survey's ground")
    parent = load_model(options.configured.init, Model.kind) if options.configured.init else None
    config = merged_config(options, _inherited_settings(parent))

    labelled = [image for source in given.sources for image in labelled_set(source, given.images, given.bands).images]
    valid = list(labelled_set(given.valid, given.images, given.bands).images) if given.valid else []
    ground = empty_images(pasted.ground, given.bands) if pasted.ground else []
    require_empty_ground([image.path for image in ground], labelled)
    images = [*labelled, *valid, *ground]
    gsd_m, sizes = resolve_gsd(images, config, parent, given.bands)
    last_width, _ = sizes[-1]  # of the ground, if there is any
    config = with_lengths(config, pasted, gsd_m, scale=last_width / images[-1].width)
    split_config = load_config(config, validation_settings)

    cutouts: list[Cutout] = []
    if pasted.has_animals:
        longest_px = _longest_animal(config, ground, sizes[-len(ground) :])
        if pasted.photos:
            cutouts += gather_cutouts(pasted.photos, longest=round(CUTOUT_OVERSAMPLING * longest_px))
        if pasted.animal:
            cutouts += render_cutouts(pasted.animal, config.compose.rendered, split_config.seed)
    labelled, valid, cutouts = with_one_name(labelled, valid, cutouts)
    density = expected_density(config, gsd_m, sparse=bool(cutouts))

    source = config.second_look.encoder if config.second_look.enabled else None
    with downloading():
        encoder = {} if source and parent and parent.has_second_look else encoder_weights(source, ENCODERS)
    corpus = build_corpus(labelled, valid, ground, cutouts, (gsd_m, sizes), split_config, parent, given.bands)
    config = config if parent else with_shrink(config, corpus.length_px)
    rendered_only = not (given.sources or given.valid or pasted.photos)
    return TrainingData(corpus, config, parent, encoder, density, rendered_only, validation_settings)


def require_empty_ground(ground: Sequence[Path], labelled: Sequence[LabelledImage]) -> None:
    """Raise LabelError if a picture that is given as empty has a labelled animal on it."""
    occupied = {image.path.resolve() for image in labelled if image.annotations}
    if both := occupied & {path.resolve() for path in ground}:
        raise LabelError(f"{min(both)}: has labelled animals, but is also in --ground; give only empty pictures there")


def _inherited_settings(parent: Model | None) -> dict[str, Any]:
    """A fine-tuned model shares its parent's architecture, and the density that it expects."""
    shared: dict[str, Any] = {
        "preset": True,
        "model": True,
        "second_look": {"enabled", "encoder", "filters"},
        "validation": {"expected_per_ha", "expected_per_100_megapixels"},
    }
    if not parent:
        return {}
    inherited = parent.settings.model_dump(mode="json", include=shared)
    # A model that does not say where it dilates was trained when that could only be at stride 16.
    inherited["model"]["dilation_stride"] = parent.config["model"].get("dilation_stride", 16)
    return inherited


def merged_config(options: TrainOptions, inherited: Mapping[str, Any]) -> Config:
    """The options' config, with `inherited` in place of the defaults."""
    given = options.configured
    overrides: dict[str, Any] = {
        "preset": given.preset,
        "folds": 1 if options.labelled.valid and given.folds is None else given.folds,
        "gsd_mm": given.gsd_mm,
        "validation.expected_per_ha": given.expected_per_ha,
        "second_look.encoder": given.encoder and os.fspath(given.encoder),
    }
    return load_config(given.config, given.settings, inherited=inherited, **overrides)


def with_lengths(config: Config, pasted: PasteOptions, gsd_m: float | None, scale: float) -> Config:
    """The config with the animals' lengths in the model's pixels, of which the ground's are `scale`."""
    if pasted.length_cm:
        if pasted.length_px or not gsd_m:
            raise ConfigError("--length-cm replaces --length-px, and needs --gsd-mm or georeferenced ground")
        lengths = [cm / 100 / gsd_m for cm in pasted.length_cm]
    elif pasted.length_px:
        lengths = [scale * px for px in pasted.length_px]
    else:
        return config
    return load_config(config, {"compose.length_px": [round(px, 1) for px in lengths]})


def with_shrink(config: Config, length_px: float) -> Config:
    """The config with its first look as coarse as `model.shrink_to_px` allows for animals of this length."""
    least_px = config.model.shrink_to_px
    if not (least_px and config.can_shrink):
        return config
    allowed = [shrink for shrink in (2, 4) if length_px / shrink >= least_px]
    return load_config(config, {"model.shrink": max([config.model.shrink, *allowed])})


def _longest_animal(config: Config, ground: Sequence[LabelledImage], sizes: Sequence[tuple[int, int]]) -> float:
    """The length of the longest animal to paste, which must fit on each picture of ground."""
    if not config.compose.length_px:
        raise ConfigError("say how long the animals are in the survey: --length-px MIN MAX or --length-cm MIN MAX")
    _, longest_px = config.compose.length_px
    for image, (width, height) in zip(ground, sizes, strict=True):
        if min(width, height) < longest_px:
            raise ImageError(
                f"{image.path}: at {width}×{height} px it is smaller than an animal of {longest_px:g} px; "
                "use larger ground or check the lengths"
            )
    return longest_px


def with_one_name(
    labelled: Sequence[LabelledImage], held: Sequence[LabelledImage], cutouts: Sequence[Cutout]
) -> tuple[list[LabelledImage], list[LabelledImage], list[Cutout]]:
    """Masks and bare cut-outs name no class. Where everything else names one, they are that animal too."""
    names = {note.label for image in (*labelled, *held) for note in image.annotations} | {c.label for c in cutouts}
    if len(names) != 2 or UNNAMED not in names:
        return list(labelled), list(held), list(cutouts)
    (name,) = names - {UNNAMED}
    own, valid = (
        [replace(image, annotations=tuple(replace(note, label=name) for note in image.annotations)) for image in images]
        for images in (labelled, held)
    )
    return own, valid, [replace(cutout, label=name) for cutout in cutouts]
