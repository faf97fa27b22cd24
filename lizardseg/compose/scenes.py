"""`append`: a labelled set made of cut-outs on backgrounds."""

from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle
from tqdm import tqdm

from lizardseg.compose.append import Compositor, Scene
from lizardseg.compose.extract import gather_cutouts
from lizardseg.config import Config, Settings, load_config
from lizardseg.errors import ConfigError, ImageError
from lizardseg.files import PathLike, atomic, require_unused, write_json
from lizardseg.imagery import Pixels, Raster, Window, find_images, write_picture

MAX_SIDE_PX = 2048  # of a larger background, a random window is taken
MAX_ANIMALS = 1000
PLACING_TRIES = 20
MOST_HIDDEN = 0.3  # of an earlier animal, by a later one


def append(
    cutouts: PathLike,
    backgrounds: PathLike,
    out: PathLike,
    *,
    count: int | None = None,
    animals: tuple[int, int] = (1, 3),
    length_px: tuple[float, float] | None = None,
    mode: str | None = None,
    upright: bool = False,
    seed: int | None = None,
    config: Config | PathLike | None = None,
    settings: Settings = (),
) -> Path:
    """Write `count` pictures (default: one for each background) with `animals` (least, most) on each into `out`.

    The new folder holds images/, masks/, labels/ and classes.txt (YOLO), and the returned labels.json (COCO).
    """
    out = Path(out)
    require_unused(out)
    options: dict[str, Any] = {"seed": seed, "compose.length_px": length_px, "compose.mode": mode}
    chosen = load_config(config, settings, **options)
    if not (0 <= animals[0] <= animals[1] <= MAX_ANIMALS and (count is None or count > 0)):
        raise ConfigError(f"need --count above 0 and --animals MIN MAX from 0 to {MAX_ANIMALS}; got {count}, {animals}")
    paths, lengths = find_images([backgrounds]), chosen.compose.length_px
    compositor = Compositor(
        gather_cutouts(cutouts, longest=lengths and round(3 * lengths[1])), chosen.compose, chosen.seed, upright=upright
    )
    classes = sorted(set(compositor.labels))
    longest = max(compositor.lengths(index)[1] for index in range(len(compositor.labels)))
    coco: dict[str, Any] = {
        "images": [],
        "annotations": [],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes, 1)],
    }
    with atomic(out.resolve()) as draft:
        for number in tqdm(range(1, (count or len(paths)) + 1), "appending", leave=False, disable=None):
            rng, path = np.random.default_rng([chosen.seed, number]), paths[(number - 1) % len(paths)]
            scene = populate(
                rng, compositor, _background(rng, path, longest), int(rng.integers(animals[0], animals[1] + 1))
            )
            # The paper's equations are exact, so their result is stored without loss.
            name = f"images/{number:06}.{'png' if chosen.compose.mode == 'paper' else 'jpg'}"
            write_picture(draft / name, scene.rgb, quality=95)
            height, width = scene.instances.shape
            coco["images"].append(
                {"id": number, "file_name": name, "width": width, "height": height, "group": path.stem}
            )
            for note in _write_labels(draft, f"{number:06}", scene, classes):
                coco["annotations"].append({"id": len(coco["annotations"]) + 1, "image_id": number, **note})
        (draft / "classes.txt").write_text("".join(f"{name}\n" for name in classes), encoding="utf-8")
        write_json(draft / "labels.json", coco)
    return out / "labels.json"


def _background(rng: np.random.Generator, path: Path, longest: float) -> Pixels:
    with Raster(path) as raster:
        width, height = min(raster.width, MAX_SIDE_PX), min(raster.height, MAX_SIDE_PX)
        if longest > min(width, height):
            raise ImageError(
                f"{path}: an animal of {longest:g} px is larger than this {width}×{height} px background; "
                "set --length-px MIN MAX"
            )
        x, y = (int(rng.integers(room + 1)) for room in (raster.width - width, raster.height - height))
        return raster.read(Window(x, y, x + width, y + height))


def populate(rng: np.random.Generator, compositor: Compositor, ground: Pixels, animals: int) -> Scene:
    """Scatter clutter and animals over valid ground. An animal that finds no room is left out."""
    size = np.array(ground.rgb.shape[1::-1])
    clutter = (rng.random((rng.poisson(animals * compositor.config.clutter), 2)) * size).tolist()
    scene = compositor.compose(rng, ground.rgb, [], clutter)
    for _ in range(animals):
        index = int(rng.integers(len(compositor.labels)))
        posed = compositor.pose(rng, index)
        half, areas = np.array(posed.shape[1::-1]) / 2, np.bincount(scene.instances[scene.instances > 0])
        inset = half if compositor.config.mode == "paper" else half / 2  # realistic animals may be cut by the edge
        for _ in range(PLACING_TRIES):
            x, y = inset + rng.random(2) * (size - 2 * inset)
            under = scene.instances[
                Window(*np.rint([x, y, x, y] + np.r_[-half, half]).astype(int)).clipped(*size).slices
            ]
            hidden = np.bincount(under[under > 0], minlength=len(areas))
            if (hidden <= MOST_HIDDEN * areas).all() and (ground.valid is None or ground.valid[int(y), int(x)]):
                compositor.add(rng, scene, index, posed, (x, y))
                break
    return scene


def _write_labels(folder: Path, stem: str, scene: Scene, classes: list[str]) -> list[dict[str, Any]]:
    """Write a scene's mask and YOLO file, and return its COCO annotations. All three describe what can be seen."""
    height, width = scene.instances.shape
    kinds = [classes.index(animal.label) for animal in scene.animals]
    values = np.array([0, *(255 if len(classes) == 1 else kind + 1 for kind in kinds)], np.uint8)
    write_picture(folder / "masks" / f"{stem}.png", values[scene.instances])
    notes, lines, columns = [], [], np.asfortranarray(scene.instances)
    for number, kind in enumerate(kinds, 1):
        runs = rle.encode((columns == number).view(np.uint8))
        x, y, w, h = rle.toBbox(runs).tolist()
        if w:
            shape = {"size": runs["size"], "counts": runs["counts"].decode()}
            notes.append(
                {
                    "category_id": kind + 1,
                    "bbox": [x, y, w, h],
                    "area": int(rle.area(runs)),
                    "iscrowd": 0,
                    "segmentation": shape,
                }
            )
            lines.append(
                f"{kind} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} {w / width:.6f} {h / height:.6f}\n"
            )
    (folder / "labels").mkdir(exist_ok=True)
    (folder / "labels" / f"{stem}.txt").write_text("".join(lines))
    return notes
