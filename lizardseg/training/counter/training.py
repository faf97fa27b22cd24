"""`train`: labelled images, or photos and empty ground, to a model folder."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.extract import gather_cutouts, render_cutouts
from lizardseg.config import Config, Settings, load_config
from lizardseg.errors import ConfigError, ImageError
from lizardseg.files import PathLike
from lizardseg.labels import LabelledImage
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.labels.sets import empty_images, labelled_set
from lizardseg.models.encoder import encoder_weights
from lizardseg.models.folder import Model, load_model, save_model
from lizardseg.training.corpus import build_corpus, resolve_gsd
from lizardseg.training.counter.calibration import Tuner, expected_density
from lizardseg.training.tracking.runs import Run


def train(
    labels: PathLike | Sequence[PathLike] = (),
    out: PathLike | None = None,
    *,
    valid: PathLike | None = None,
    images: PathLike | None = None,
    photos: PathLike | None = None,
    animal: str | None = None,
    ground: PathLike | None = None,
    length_px: tuple[float, float] | None = None,
    length_cm: tuple[float, float] | None = None,
    expected_per_ha: float | None = None,
    preset: str | None = None,
    config: Config | PathLike | None = None,
    settings: Settings = (),
    minutes: float | None = None,
    folds: int | None = None,
    gsd_mm: float | None = None,
    encoder: PathLike | None = None,
    init: PathLike | Model | None = None,
    bands: Sequence[int] | None = None,
    comet: str | None = None,
) -> Model:
    """Train a model into the new folder `out`, or resume one that was killed there. The options are the command's.

    `settings` are the `--set` values, as `key=value` strings or a mapping. Raises a LizardsegError for bad input.
    """
    sources = [labels] if isinstance(labels, str | os.PathLike) else list(labels)
    if out is None:
        raise ConfigError("give `out`, the folder for the new model")
    run = Run(out, minutes, comet)
    if not (sources or photos or animal):
        raise ConfigError("give LABELS to train on, or --photos DIR or --animal lizard with --ground DIR")
    if (photos or animal) and not ground:
        raise ConfigError("--photos and --animal need --ground DIR: animal-free pictures of the survey's ground")
    parent = load_model(init, "counter") if init else None
    options: dict[str, Any] = {
        "preset": preset,
        "folds": 1 if valid and folds is None else folds,
        "gsd_mm": gsd_mm,
        "validation.expected_per_ha": expected_per_ha,
        "second_look.encoder": encoder and os.fspath(encoder),
    }
    chosen = load_config(config, settings, inherited=_architecture(parent), **options)

    labelled = [image for source in sources for image in labelled_set(source, images, bands).images]
    held = list(labelled_set(valid, images, bands).images) if valid else []
    bare = empty_images(ground, bands) if ground else []
    resolution = resolve_gsd([*labelled, *held, *bare], chosen, parent, bands)
    cutouts: list[Cutout] = []
    chosen = _with_lengths(
        chosen, length_cm, length_px, resolution[0], resolution[1][-1][0] / [*labelled, *held, *bare][-1].width
    )
    shared = load_config(chosen, run.trial.shared)
    if photos or animal:
        if not chosen.compose.length_px:
            raise ConfigError("say how long the animals are in the survey: --length-px MIN MAX or --length-cm MIN MAX")
        longest = chosen.compose.length_px[1]
        for image, size in zip(bare, resolution[1][-len(bare) :], strict=True):
            if min(size) < longest:
                raise ImageError(
                    f"{image.path}: at {size[0]}×{size[1]} px it is smaller than an animal of {longest:g} px; "
                    "use larger ground or check the lengths"
                )
        cutouts += gather_cutouts(photos, longest=round(3 * longest)) if photos else []
        cutouts += render_cutouts(animal, chosen.compose.rendered, shared.seed) if animal else []
    labelled, held, cutouts = _one_name(labelled, held, cutouts)
    density = expected_density(chosen, resolution[0], sparse=bool(cutouts))

    source = chosen.second_look.encoder if chosen.second_look.enabled else None
    with run.unclocked():
        weights = {} if source and parent and "second" in parent.precision else encoder_weights(source)
    corpus = build_corpus(labelled, held, bare, cutouts, resolution, shared, parent, bands)
    pasted = [(c.label, hashlib.sha256(c.rgba.tobytes()).hexdigest()) for c in cutouts]
    identity = (corpus.cache.key, pasted, parent and parent.fingerprint())
    with closing(corpus.cache), run.working(chosen, *identity) as chosen:
        from lizardseg.training.counter.fitting import Fitter

        tuner = partial(Tuner, length_px=corpus.length_px, density=density, rendered=not (sources or valid or photos))
        model = Fitter(corpus, chosen, tuner, weights, parent, run).fit()
        save_model(model)
    return model


def _one_name(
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


def _architecture(parent: Model | None) -> dict[str, object]:
    """The settings that a fine-tuned model shares with its parent."""
    if parent is None:
        return {}
    second = {key: parent.config["second_look"][key] for key in ("enabled", "encoder", "filters")}
    return {"preset": parent.config["preset"], "model": parent.config["model"], "second_look": second}


def _with_lengths(
    config: Config,
    length_cm: tuple[float, float] | None,
    length_px: tuple[float, float] | None,
    gsd_m: float | None,
    scale: float,
) -> Config:
    """The config with the animals' lengths in the model's pixels, of which the ground's are `scale`."""
    if length_cm and (length_px or not gsd_m):
        raise ConfigError("--length-cm replaces --length-px, and needs --gsd-mm or georeferenced ground")
    lengths = [cm / 100 / gsd_m for cm in length_cm] if length_cm and gsd_m else [scale * px for px in length_px or ()]
    return load_config(config, {"compose.length_px": [round(px, 1) for px in lengths]}) if lengths else config
