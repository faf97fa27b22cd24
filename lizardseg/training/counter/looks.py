"""Training the first and the second look, each on its own hard negatives too."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lizardseg.compose.append import Compositor
from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.extract import MIN_PIXELS, box_of
from lizardseg.config import Augment, Compose, Config, Stage, load_config
from lizardseg.data.cache import Cache
from lizardseg.data.dataset import CropDataset
from lizardseg.data.generator import Generator
from lizardseg.errors import ModelError
from lizardseg.imagery import Window
from lizardseg.labels import rasterise
from lizardseg.models.backbones import encoder_in
from lizardseg.models.decoding import Decoding
from lizardseg.models.encoder import RESNET18, Weights
from lizardseg.models.folder import Look, Model
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.unet import build_second_look, build_unet
from lizardseg.predict.first_look import crop_side_px
from lizardseg.training.corpus import Corpus, Part
from lizardseg.training.counter.calibration import LOWEST_GATE
from lizardseg.training.counter.hard_negatives import keep_hardest, mine_hard_negatives, sites_of
from lizardseg.training.counter.own_network import OwnNetwork
from lizardseg.training.counter.parts import Parts
from lizardseg.training.engine.backend import load_keras
from lizardseg.training.engine.callbacks import Callback
from lizardseg.training.engine.stages import Batch, Outcome, Task, planned_steps, train_stages

LEAST_WINDOW_PX, MOST_WINDOW_PX = 80, 320
DILATED_HALO_PX = 48  # a rate of 12 at stride 4
MOST_VALIDATION_BATCHES = 16  # after each epoch, for a user's callbacks
CLOSE_CALL = 0.6  # logits from the threshold within which another view is likely to change a call
FLOOD_ALLOWANCES, LEAST_FLOOD = 4, 16  # a flood is so many times the false candidates allowed, and so many in a tile
MINING_EVERY = 3  # epochs
MINING_PIXELS = {"first": 48e6, "second": 8e6}  # the most in one search
MINING_SHARE = 0.25  # of the pixels trained on so far in the stage, so that short trainings search less
FIRST_CLUTTER = 0.15  # telling animals from clutter is the second look's job, so the first sees less of it
MOST_OWN_CUTOUTS = 2000
SHIFT_ONLY = Augment(
    rotation_deg=0,
    flip_horizontal=False,
    flip_vertical=False,
    sharp_share=1,
    desaturation=0,
    brightness=0,
    colour_cast=0,
    motion_blur_share=0,
)


def window_side(config: Config, corpus: Corpus) -> int:
    """Large enough for nearly every animal. A network that looks again at its own candidates gets its crop size."""
    if config.second_look.window_px or not config.second_look.enabled:
        return config.second_look.window_px or config.data.crop_px
    return int(np.clip(math.ceil(corpus.longest_px / 16) * 16, LEAST_WINDOW_PX, MOST_WINDOW_PX))


def decoding_for(config: Config) -> Decoding:
    """How a new model searches. A tile's halo holds all that the dilated taps of its core reach."""
    reaches_far = config.model.own or (config.preset == "fast" and config.model.dilates_finely)
    flood_from = max(math.ceil(FLOOD_ALLOWANCES * config.predict.false_candidates), LEAST_FLOOD)
    return Decoding(
        halo_px=DILATED_HALO_PX if reaches_far else Decoding().halo_px,
        tta_below=CLOSE_CALL,
        tta_above=CLOSE_CALL,
        tta_margins=(CLOSE_CALL / 2, CLOSE_CALL / 4),
        flood_from=flood_from,
    )


def uncalibrated_model(folder: Path, corpus: Corpus, config: Config) -> Model:
    """The model whose networks `train_look` is to write to `folder`."""
    return Model(
        folder=folder,
        classes=corpus.classes,
        threshold=0.5,
        gate=LOWEST_GATE,
        gsd_m=corpus.gsd_m,
        gsd_by_height=corpus.gsd_by_height,
        length_px=round(corpus.length_px, 1),
        window_px=window_side(config, corpus),
        outlines=corpus.outlines,
        precision={"first": "f32", "second": "f32"} if config.second_look.enabled else {"first": "f32"},
        config=config.model_dump(mode="json"),
        decoding=decoding_for(config),
    )


def make_generator(train: Part, corpus: Corpus, config: Config) -> Generator:
    compositor = make_compositor(train, corpus.cache, config)
    return Generator(corpus.cache, train.pieces, corpus.classes, config.augment, compositor)


def held_out_dataset(
    valid: Part, corpus: Corpus, config: Config, shape: tuple[int, int], strides: dict[str, int], **options: Any
) -> CropDataset:
    """Samples that are only shifted, and the same in every epoch. `options` are those of `CropDataset`."""
    compositor = make_compositor(valid, corpus.cache, config, for_training=False)
    generator = Generator(corpus.cache, valid.pieces, corpus.classes, SHIFT_ONLY, compositor)
    return CropDataset(generator, config.stages[-1], shape, strides, config.seed, fixed=True, **options)


def output_strides(look: Look, names: Iterable[str], config: Config) -> dict[str, int]:
    return {name: 1 if name == "mask" else 4 if look == "second" else 8 * config.model.shrink for name in names}


def make_compositor(part: Part, cache: Cache, config: Config, for_training: bool = True) -> Compositor | None:
    """For the part's cut-outs or, in training without any, for the animals that are outlined in its own pieces."""
    cutouts, compose = part.cutouts, config.compose
    if not cutouts and for_training and compose.own_outlines:
        cutouts = tuple(itertools.islice(_outlined_animals(part, cache, config.seed), MOST_OWN_CUTOUTS))
        lengths = np.percentile([max(c.rgba.shape[:2]) for c in cutouts] or [0], [3, 97]) * (1, 1.1)
        compose = for_own_animals(compose, tuple(lengths.tolist()))
    if not cutouts:
        return None
    chosen = part.pieces[:: -(-len(part.pieces) // 64)]
    textures = [cache.read(p, Window(0, 0, 192, 192).clipped(p.truth.width, p.truth.height))[0] for p in chosen]
    return Compositor(cutouts, compose, config.seed, textures)


def for_own_animals(compose: Compose, length_px: tuple[float, float]) -> Compose:
    """The survey's own animals need less changing than those of photos."""
    shares = {"bend": 0.6, "recolour": 0.3, "blur_px": 0.25}
    gentler = {key: share * getattr(compose, key) for key, share in shares.items()}
    return compose.model_copy(update={**gentler, "length_px": length_px})


def _outlined_animals(part: Part, cache: Cache, seed: int) -> Iterator[Cutout]:
    for index in np.random.default_rng(seed).permutation(len(part.pieces)):
        piece = part.pieces[index]
        for note in piece.truth.annotations:
            box = box_of(note, piece.truth)
            whole = box.grown(2).clipped(piece.truth.width, piece.truth.height) == box.grown(2)
            if note.kind == "outline" and whole and note.shape.area >= MIN_PIXELS:
                alpha = (rasterise([note.shape], box) * 255).astype(np.uint8)
                yield Cutout(np.dstack([cache.read(piece, box)[0], alpha]), note.label, piece.group)


def build_networks(
    config: Config, corpus: Corpus, encoder: Weights | None, init: Model | None, own: OwnNetwork | None = None
) -> dict[Look, keras.Model]:
    """Fresh networks from the seed, with the weights of `init` wherever they fit. `own` is the first look."""
    classes, outlines = len(corpus.classes), corpus.outlines
    paths = {look: init.folder / f"{look}.keras" for look in init.looks if look == "second" or not own} if init else {}
    parents = {look: load_keras(path) for look, path in paths.items()}
    keras.utils.set_random_seed(config.seed)
    networks: dict[Look, keras.Model] = {"first": own.restarted() if own else build_unet(config, classes, outlines)}
    if config.second_look.enabled:
        name = encoder_in(parents["second"]) if "second" in parents else RESNET18
        networks["second"] = build_second_look(config, classes, outlines, encoder, name)
    for look in networks.keys() & parents.keys():
        _inherit(networks[look], parents[look], paths[look], bool(init and init.classes == corpus.classes))
    return networks


def _inherit(network: keras.Model, parent: keras.Model, path: Path, same_classes: bool) -> None:
    for name in sorted(network.output.keys() & parent.output.keys()) or [None]:
        new, old = (
            [] if name is None else [x for x in keras.Model(n.input, n.output[name]).layers if x.weights]
            for n in (network, parent)
        )
        shapes = [[[w.shape for w in layer.weights] for layer in layers] for layers in (new, old)]
        if name is None or shapes[0][:-1] != shapes[1][:-1]:
            raise ModelError(f"{path}: its network differs from the config's; --init needs the same preset and widths")
        head_fits = shapes[0][-1] == shapes[1][-1] and (
            same_classes or (name == "mask" and "centres" in network.output)
        )
        for layer, source in zip(new if head_fits else new[:-1], old, strict=False):
            layer.set_weights(source.get_weights())


def train_look(
    look: Look,
    network: keras.Model,
    generator: Generator,
    config: Config,
    side_px: int,
    folder: Path,
    known_negatives: np.ndarray,
    deadline: float | None = None,
    callbacks: Sequence[Callback] = (),
    parts: Parts | None = None,
) -> Outcome:
    """Train one network and write it to `folder`, as Keras and ONNX. `known_negatives` are the generator's sites."""
    parts = parts or Parts()
    second = look == "second"
    clutter = 1 if second or not config.second_look.enabled else FIRST_CLUTTER
    batch_size = config.second_look.batch_size if second else config.data.batch_size
    strides = output_strides(look, network.output, config)
    side_px = side_px if second else crop_side_px(side_px, config.model.shrink)
    stage_of_epoch = [stage for stage in config.stages for _ in range(stage.epochs)]

    def batch(rng: np.random.Generator, stage: Stage, negatives: np.ndarray) -> Batch:
        sites = np.vstack([sites_of(negatives), known_negatives])
        return generator.batch(rng, stage, (batch_size, side_px), strides, sites, clutter)

    def mine(rng: np.random.Generator, trained: keras.Model, epoch: int, negatives: np.ndarray) -> np.ndarray:
        stage, steps_taken = stage_of_epoch[epoch], int(trained.optimizer.iterations)
        wanted = stage.hard_share > 0 and stage.positive_share < 1
        if epoch % MINING_EVERY != 1 or not wanted or not steps_taken:
            return negatives
        pixels = min(MINING_SHARE * steps_taken * batch_size * side_px**2, MINING_PIXELS[look])
        return keep_hardest(mine_hard_negatives(rng, trained, generator, pixels), negatives)

    def steps(stage: Stage) -> tuple[int, ...]:
        given = (second and stage.second_steps) or stage.steps
        return planned_steps(stage, given, generator.size(stage, config.data.crop_px) / batch_size)

    validation = None
    if parts.callbacks and parts.held_out:
        validation = held_out_dataset(
            *parts.held_out, config, (batch_size, side_px), strides, named=True, most=MOST_VALIDATION_BATCHES
        )
    task = Task(
        name=f"{look} look",
        losses=dict(parts.losses),
        batch=batch,
        steps=[steps(stage) for stage in config.stages],
        seed=(config.seed, int(second)),
        mixed_precision=bool(config.mixed_precision),
        mine=mine,
        validation=validation,
    )
    outcome = train_stages(
        network, task, config.stages, folder / f"{look}.npz", deadline, [*callbacks, *parts.callbacks]
    )
    save_look(network, look, folder, parts.first)
    return outcome


def save_look(network: keras.Model, look: Look, folder: Path, own: OwnNetwork | None = None) -> None:
    network.save(folder / f"{look}.keras")
    export_look(network, folder / f"{look}.onnx", own)


def export_look(network: keras.Model, path: Path, own: OwnNetwork | None = None) -> None:
    """`own` is the training's own network, if it has one."""
    if own and network is own.network:
        own.export(path)
    else:
        write_onnx(network, path)


def with_steps_taken(config: Config, look: Look, outcome: Outcome) -> Config:
    """The config that repeats a look's training without its time budget."""
    key = "steps" if look == "first" else "second_steps"
    return load_config(config, {f"stages.{i}.{key}": outcome.steps(i) for i in range(len(config.stages))})
