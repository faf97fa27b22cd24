"""Samples a second: of the generator, of the training step that takes them, and of Albumentations.

python experiments/generator_speed.py ARGUMENTS-OF-TRAIN...    (less --out)

Each is timed alone, for a few seconds, and given for each second of processor time; pin the run to one core. The
batches and the networks are those of the last stage of that training. Albumentations (the MIT package of that name,
which this project does not depend on) is timed if it can be imported.

A second table is by the clock, so it needs free cores: what `fit` receives from a data set with 1, 2, 4 ... workers.
Its last column is the limit that the receiving process sets, however many workers there are.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from unittest import mock

import cv2
import numpy as np

from lizardseg.cli._main import main as run_command
from lizardseg.config import Config, load_config
from lizardseg.data.generator import Generator
from lizardseg.machine import cores
from lizardseg.training.engine import backend

SECONDS, WORKER_BATCHES = 4, 400


class Measured(BaseException):
    """Ends the training."""


def report(name: str, samples: int, work: Callable[[], object]) -> None:
    for _ in range(3):
        work()
    began, calls = time.process_time(), 0
    while time.process_time() - began < SECONDS:
        work()
        calls += 1
    print(f"| {name} | {samples * calls / (time.process_time() - began):,.0f} |", flush=True)


def albumentations(generator: Generator, config: Config, rng: np.random.Generator) -> Callable[[], object]:
    """The same geometry and light on a picture and its mask. Its pictures are in memory, and it moves no boxes."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    own, side = config.augment, config.data.crop_px
    warp = A.Affine(
        scale=(1 - own.zoom, 1 + own.zoom),
        keep_ratio=True,
        translate_px=(-int(own.shift * side), int(own.shift * side)),
        rotate=(-own.rotation_deg / 2, own.rotation_deg / 2),
        shear={"x": (-own.shear_deg, own.shear_deg), "y": (0, 0)},
        border_mode=cv2.BORDER_REFLECT,
        p=1 - own.sharp_share,
    )
    steps = [
        A.RandomCrop(3 * side // 2, 3 * side // 2, pad_if_needed=True, border_mode=cv2.BORDER_REFLECT),
        warp,
        A.CenterCrop(side, side),
        A.D4(),
        A.ColorJitter(own.brightness, 0, (1 - own.desaturation, 1), 0, p=1),
        A.MultiplicativeNoise((1 - own.colour_cast, 1 + own.colour_cast), per_channel=True, p=1),
        A.MotionBlur((3, int(own.motion_blur_px) | 1), p=own.motion_blur_share),
    ]
    transform, pairs = A.Compose(steps), [generator.cache.read(piece) for piece in generator.pieces[:100]]
    pairs = [{"image": rgb, "mask": np.zeros_like(rgb[..., 0]) if kinds is None else kinds} for rgb, kinds in pairs]
    return lambda: transform(**pairs[rng.integers(len(pairs))])


def time_workers(generator: Generator, config: Config, batches: int = WORKER_BATCHES) -> None:
    """Through `fit`, with a network that costs nothing."""
    import keras

    from lizardseg.data.dataset import CropDataset

    network = keras.Sequential([keras.layers.Lambda(lambda x: x[:, :1, :1]), keras.layers.Dense(1)])
    network.compile("sgd", lambda _, logits: keras.ops.mean(logits))
    print("\n| Workers | Samples a second | For each second of the main process's time |\n|---|---|---|")
    shape, clocks = (config.data.batch_size, config.data.crop_px), []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: clocks.append((time.monotonic(), time.process_time()))
    )
    for workers in (1 << power for power in range(cores().bit_length())):
        data = CropDataset(generator, config.stages[-1], shape, {"mask": 1}, config.seed, workers=workers)
        clocks.clear()
        network.fit(data, steps_per_epoch=min(batches, len(data)), callbacks=[watch], verbose=0)
        timed = clocks[data.max_queue_size + 1 :]  # the first were made while the step was compiled
        by_clock, by_main = shape[0] * (len(timed) - 1) / np.subtract(timed[-1], timed[0])
        print(f"| {workers} | {by_clock:,.0f} | {by_main:,.0f} |", flush=True)


def main() -> None:
    backend.start(load_config())
    from lizardseg.training.counter import fitting, looks
    from lizardseg.training.engine import stages
    from lizardseg.training.engine.trainer import Trainer

    rng, no_negatives = np.random.default_rng(0), np.empty((0, 4))

    def time_task(network: Any, task: stages.Task, schedule: Any, *_: object) -> stages.Outcome:
        batch = task.batch(rng, schedule[-1], no_negatives)
        trainer = Trainer(network, schedule[-1:], task.losses, mixed_precision=task.mixed_precision)
        count, side = batch[0].shape[:2]
        name = f"{task.name.capitalize()}, {side} px"
        report(f"{name}: generator, with targets", count, lambda: task.batch(rng, schedule[-1], no_negatives))
        report(f"{name}: training step", count, lambda: trainer.step(*batch))
        return stages.Outcome(no_negatives, [])

    def time_look(look: Any, network: Any, generator: Generator, config: Config, *rest: Any) -> stages.Outcome:
        outcome = looks.train_look(look, network, generator, config, *rest)
        if look == "first" and config.second_look.enabled:
            return outcome
        plain, side = (
            Generator(generator.cache, generator.pieces, generator.classes, config.augment),
            config.data.crop_px,
        )
        report(f"Transforms alone, {side} px: generator", 1, lambda: plain.sample(rng, config.stages[-1], side))
        if find_spec("albumentations"):
            report(f"Transforms alone, {side} px: Albumentations", 1, albumentations(plain, config, rng))
        time_workers(generator, config)
        raise Measured

    print("| | Samples a second |\n|---|---|")
    patches = mock.patch.object(looks, "train_stages", time_task), mock.patch.object(fitting, "train_look", time_look)
    with tempfile.TemporaryDirectory() as out, patches[0], patches[1], suppress(Measured):
        sys.exit(run_command(["train", *sys.argv[1:], "--out", out]))


if __name__ == "__main__":
    main()
