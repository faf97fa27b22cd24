"""The compositor: cut-outs pasted on backgrounds, with labels that stay true."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lizardseg.compose import blend
from lizardseg.compose.clutter import render_clutter
from lizardseg.compose.cutouts import Cutout, level
from lizardseg.compose.sunlight import Sun
from lizardseg.config import Compose
from lizardseg.imagery import Window

CLUTTER_SPRITES = 1200
SHADOW_ROOM = 0.12  # about a sprite, as a share of its longer side
Position = tuple[float, float]


class Pasted(NamedTuple):
    """An animal's class, and the (K, 2) convex hull of its whole body, hidden and off-picture parts included."""

    label: str
    hull: np.ndarray


@dataclass(frozen=True)
class Scene:
    """`instances` is an (H, W) uint16 map holding i + 1 where `animals[i]` can be seen."""

    rgb: np.ndarray
    instances: np.ndarray
    animals: list[Pasted]
    sun: Sun | None = None


def paste_exactly(picture: np.ndarray, mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Equations 1 to 3 of the Extract–Append paper, for two RGB arrays and a 0/1 mask of one size."""
    mask = mask.astype(np.uint8)[..., None]
    return picture * mask + background * (1 - mask)


class Compositor:
    """Holds cut-outs and clutter at working size, so that a paste takes about a millisecond.

    Some clutter is cut from `textures` and from the cut-outs' own photos, so that neither being pasted nor looking
    like a close-up marks an animal. `upright` keeps animals as they stood in their photos,
    for side views; otherwise they take any heading. With no `config.length_px`, cut-outs keep their own size.
    """

    def __init__(
        self,
        cutouts: Sequence[Cutout],
        config: Compose,
        seed: int = 0,
        textures: Sequence[np.ndarray] = (),
        upright: bool = False,
    ) -> None:
        self.config, self._upright = config, upright or config.mode == "paper"
        self.labels = [cutout.label for cutout in cutouts]
        # Half as large again as the longest animal, so that turning it does not have to blur it.
        longest = None if config.length_px is None else round(1.5 * config.length_px[1])
        self._animals = [c.rgba if self._upright else level(c.rgba, longest) for c in cutouts]
        # Where there is no photo, the animal's own skin stands in for it.
        own = zip(cutouts, self._animals, strict=True)
        self._textures = [*(rgba[..., :3].copy() if c.texture is None else c.texture for c, rgba in own), *textures]
        self.typical_length = float(np.median([np.mean(self.lengths(index)) for index in range(len(cutouts))]))
        self._clutter: list[np.ndarray] = []
        if config.mode == "realistic" and config.clutter:
            rng = np.random.default_rng([seed, len(cutouts)])
            makers = (render_clutter, blend.junk)
            self._clutter = [makers[i % 2](rng, 128) for i in range(min(CLUTTER_SPRITES, 20 * len(cutouts)))]

    def lengths(self, index: int) -> tuple[float, float]:
        """The shortest and longest that a cut-out is pasted."""
        return self.config.length_px or (max(self._animals[index].shape[:2]),) * 2

    def begin(self, rng: np.random.Generator, background: np.ndarray) -> Scene:
        """A scene with nothing pasted yet. Some are sunlit, but none with side views, whose shadows fall otherwise."""
        sunlit = self.config.sun_share and not self._upright and rng.random() < self.config.sun_share
        sun = Sun.over(rng, background) if sunlit else None
        return Scene(background.copy(), np.zeros(background.shape[:2], np.uint16), [], sun)

    def compose(
        self,
        rng: np.random.Generator,
        background: np.ndarray,
        animals: Sequence[Position],
        clutter: Sequence[Position] = (),
    ) -> Scene:
        """Paste clutter, then a random animal centred on each place. `background` is left as it is."""
        scene = self.begin(rng, background)
        for place in clutter if self._clutter else ():
            length = rng.uniform(*self.lengths(int(rng.integers(len(self._animals))))) * rng.uniform(0.85, 1.15)
            self._paste(rng, scene, self._pose(rng, self._pick_clutter(rng), length, False, 0.3), place, None)
        for place in animals:
            index = int(rng.integers(len(self._animals)))
            self.add(rng, scene, index, self.pose(rng, index), place)
        return scene

    def pose(self, rng: np.random.Generator, index: int) -> np.ndarray:
        """A cut-out as RGBA at its pasted size and heading, tightly cropped but for a transparent margin."""
        sprite, length = self._animals[index], rng.uniform(*self.lengths(index))
        if self.config.mode == "realistic":
            return self._pose(rng, sprite, length, self._upright, 0.75)
        size = np.maximum(np.rint(np.array(sprite.shape[1::-1]) * length / max(sprite.shape[:2])), 1).astype(int)
        return cv2.resize(sprite, size.tolist(), interpolation=cv2.INTER_AREA)

    def add(self, rng: np.random.Generator, scene: Scene, index: int, posed: np.ndarray, place: Position) -> None:
        """Paste a posed cut-out into the scene, on top of what is there."""
        self._paste(rng, scene, posed, place, self.labels[index])

    def _pick_clutter(self, rng: np.random.Generator) -> np.ndarray:
        sprite = self._clutter[rng.integers(len(self._clutter))]
        if rng.random() < 0.25:
            return sprite
        # Most clutter is as sharp, as large and as colourful as an animal, so that only its form tells it from one.
        texture = self._textures[rng.integers(len(self._animals) if rng.random() < 0.7 else len(self._textures))]
        shape = sprite[..., 3] if rng.random() < 0.15 else blend.silhouette(rng, sprite.shape[1])
        zoom = np.exp(rng.uniform(-0.7, 0.5))
        corner = rng.random(2) * np.maximum(np.array(texture.shape[1::-1]) * zoom - shape.shape[::-1], 0)
        matrix = np.array([[zoom, 0, -corner[0]], [0, zoom, -corner[1]]])
        return np.dstack([cv2.warpAffine(texture, matrix, shape.shape[::-1], borderMode=cv2.BORDER_REFLECT), shape])

    def _pose(
        self, rng: np.random.Generator, sprite: np.ndarray, length: float, upright: bool, bent_share: float
    ) -> np.ndarray:
        heading = rng.uniform(-0.15, 0.15) if upright else rng.uniform(0, 2 * np.pi)
        if rng.random() < 0.5:
            sprite = cv2.flip(sprite, 1)
        girth = np.exp(rng.uniform(-0.1, 0.1) if upright else rng.uniform(-0.3, 0.2))
        bend = self.config.bend * (0.2 if upright else 1) * rng.uniform(-1, 1, 2) * (rng.random() < bent_share)
        return blend.warp(sprite, length, girth, heading, bend, rng.uniform(1, 1.5))

    def _paste(
        self, rng: np.random.Generator, scene: Scene, posed: np.ndarray, place: Position, label: str | None
    ) -> None:
        if scene.sun:
            posed = blend.with_margin(posed, round(SHADOW_ROOM * max(posed.shape[:2])))
        height, width = posed.shape[:2]
        x, y = round(place[0] - width / 2), round(place[1] - height / 2)
        window = Window(x, y, x + width, y + height).clipped(*scene.instances.shape[::-1])
        body = cv2.findNonZero((posed[..., 3] > 127).astype(np.uint8))
        if window.width <= 0 or window.height <= 0 or body is None:
            return
        part, ground = posed[window.moved(-x, -y).slices], scene.rgb[window.slices]
        if self.config.mode == "paper":
            seen = part[..., 3] > 127
            ground[:] = paste_exactly(part[..., :3], seen, ground)
        else:
            ground[:], seen = blend.blend(rng, part, ground, self.config, scene.sun)
        if label is not None:
            scene.animals.append(Pasted(label, cv2.convexHull(body).reshape(-1, 2) + np.array([x + 0.5, y + 0.5])))
        scene.instances[window.slices][seen] = 0 if label is None else len(scene.animals)
