"""Training the first and the second look, each on its own false alarms too."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from lizardseg.compose.append import Compositor
from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.extract import MIN_PIXELS, box_of
from lizardseg.config import Config, Stage
from lizardseg.data.cache import Cache
from lizardseg.data.generator import Generator
from lizardseg.errors import ModelError
from lizardseg.imagery import Window
from lizardseg.labels import rasterise
from lizardseg.models.encoder import Weights
from lizardseg.models.folder import Look, Model
from lizardseg.models.losses import LOSSES
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.unet import build_second_look, build_unet
from lizardseg.predict.blending import cut
from lizardseg.predict.objects import heat, logit, peaks
from lizardseg.training.corpus import Corpus, Part
from lizardseg.training.engine.backend import load_keras
from lizardseg.training.engine.stages import Batch, Lesson, Outcome, planned_steps, train_stages

MINING_TILE_PX, MINING_BATCH = 256, 8
MINING_EVERY = 3  # epochs
MINING_PIXELS = {"first": 48e6, "second": 8e6}  # the most in one search
MINING_SHARE = 0.25  # of the pixels trained on so far in the stage, so that short trainings search less
HARD_SITES = 1500
FIRST_CLUTTER = 0.15  # telling animals from clutter is the second look's job, so the first sees less of it
MOST_OWN_CUTOUTS = 2000


def make_compositor(part: Part, cache: Cache, config: Config, for_training: bool = True) -> Compositor | None:
    """For the part's cut-outs or, in training without any, for the animals that are outlined in its own pieces."""
    cutouts, compose = part.cutouts, config.compose
    if not cutouts and for_training and compose.own_outlines:
        cutouts = tuple(itertools.islice(_outlined_animals(part, cache, config.seed), MOST_OWN_CUTOUTS))
        # These are the survey's own animals, so they need less changing than those of photos.
        lengths = np.percentile([max(c.rgba.shape[:2]) for c in cutouts] or [0], [3, 97]) * (1, 1.1)
        shares = {"bend": 0.6, "recolour": 0.3, "blur_px": 0.25}
        gentler = {key: share * getattr(compose, key) for key, share in shares.items()}
        compose = compose.model_copy(update={**gentler, "length_px": tuple(lengths.tolist())})
    if not cutouts:
        return None
    chosen = part.pieces[:: -(-len(part.pieces) // 64)]
    textures = [cache.read(p, Window(0, 0, 192, 192).clipped(p.truth.width, p.truth.height))[0] for p in chosen]
    return Compositor(cutouts, compose, config.seed, textures)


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
    config: Config, corpus: Corpus, encoder: Weights | None, init: Model | None
) -> dict[Look, keras.Model]:
    """Fresh networks from the seed, with the weights of `init` wherever they fit."""
    keras.utils.set_random_seed(config.seed)
    networks: dict[Look, keras.Model] = {"first": build_unet(config, len(corpus.classes), corpus.outlines)}
    if config.second_look.enabled:
        networks["second"] = build_second_look(config, len(corpus.classes), corpus.outlines, encoder)
    for look in networks.keys() & init.precision.keys() if init else ():
        assert init
        _inherit(networks[look], init.folder / f"{look}.keras", init.classes == corpus.classes)
    return networks


def _inherit(network: keras.Model, path: Path, same_classes: bool) -> None:
    parent = load_keras(path)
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


def false_alarms(rng: np.random.Generator, network: keras.Model, generator: Generator, pixels: float) -> np.ndarray:
    """Rows of (piece, x, y, logit) where the network sees an animal and the labels have none, in random tiles."""
    tiles = [
        (number, Window(x, y, x + MINING_TILE_PX, y + MINING_TILE_PX))
        for number, piece in enumerate(generator.pieces)
        for y in range(0, piece.truth.height, MINING_TILE_PX)
        for x in range(0, piece.truth.width, MINING_TILE_PX)
    ]
    order = rng.permutation(len(tiles))[: math.ceil(pixels / MINING_TILE_PX**2)]
    found = [np.empty((0, 4))]
    for start in range(0, len(order), MINING_BATCH):
        chosen = [tiles[i] for i in order[start : start + MINING_BATCH]]
        pieces = [generator.pieces[number] for number, _ in chosen]
        parts = [
            generator.cache.read(p, w.clipped(p.truth.width, p.truth.height))
            for p, (_, w) in zip(pieces, chosen, strict=True)
        ]
        pictures = np.stack([cut(rgb, Window(0, 0, MINING_TILE_PX, MINING_TILE_PX)) for rgb, _ in parts])
        outputs = network.predict_on_batch(pictures)
        for i, ((number, window), piece, (rgb, kinds)) in enumerate(zip(chosen, pieces, parts, strict=True)):
            logits = heat({name: np.asarray(batch[i], np.float32) for name, batch in outputs.items()})
            places = peaks(logits, logit(0.08), MINING_TILE_PX // len(logits))
            places = places[(places[:, :2] < rgb.shape[1::-1]).all(1)]
            if kinds is not None:
                places = places[kinds[places[:, 1].astype(int), places[:, 0].astype(int)] == 0]
            places[:, :2] += window[:2]
            low, high = piece.hulls.min(1), piece.hulls.max(1)
            on_animal = ((places[:, None, :2] >= low) & (places[:, None, :2] <= high)).all(2).any(1)
            # Labellers often pass over animals that an image's edge cuts.
            at_edge = ((places[:, :2] < 16) | (places[:, :2] > (piece.truth.width - 16, piece.truth.height - 16))).any(
                1
            ) & (not piece.ground)
            found.append(np.insert(places[~on_animal & ~at_edge], 0, number, axis=1))
    return np.vstack(found)


def train_look(
    look: Look,
    network: keras.Model,
    generator: Generator,
    config: Config,
    side: int,
    folder: Path,
    inherited: np.ndarray,
    deadline: float | None,
) -> Outcome:
    """Train one network and write it to `folder`, as Keras and ONNX. `inherited` are sites known to be hard."""
    second = look == "second"
    deciding = second or not config.second_look.enabled
    shape = (config.second_look.batch_size if second else config.data.batch_size, side)
    strides = {name: 1 if name == "mask" else 4 if second else 8 for name in network.output}

    def batch(rng: np.random.Generator, stage: Stage, notes: np.ndarray) -> Batch:
        return generator.batch(
            rng, stage, shape, strides, np.vstack([notes[:, :3], inherited]), 1 if deciding else FIRST_CLUTTER
        )

    def review(rng: np.random.Generator, student: keras.Model, epoch: int, notes: np.ndarray) -> np.ndarray:
        hard_share = [
            stage.hard_share * (1 - stage.positive_share) for stage in config.stages for _ in range(stage.epochs)
        ]
        steps = int(student.optimizer.iterations)
        if epoch % MINING_EVERY != 1 or not hard_share[epoch] or not steps:
            return notes
        fresh = false_alarms(
            rng, student, generator, min(MINING_SHARE * steps * shape[0] * side**2, MINING_PIXELS[look])
        )
        # Old alarms fade, so that they give way to new ones without being forgotten at once.
        both = np.vstack([fresh, notes - np.array([0, 0, 0, 0.5])])
        return both[np.argsort(-both[:, 3], kind="stable")[:HARD_SITES]]

    steps = [
        planned_steps(
            stage, (second and stage.second_steps) or stage.steps, generator.size(stage, config.data.crop_px) / shape[0]
        )
        for stage in config.stages
    ]
    lesson = Lesson(
        f"{look} look",
        LOSSES,
        batch,
        steps,
        (config.seed, int(second)),
        np.empty((0, 4)),
        review,
        bool(config.mixed_precision),
    )
    outcome = train_stages(network, lesson, config.stages, folder / f"{look}.npz", deadline)
    network.save(folder / f"{look}.keras")
    write_onnx(network, folder / f"{look}.onnx")
    return outcome
