"""`demo`: a small rendered survey, taken from training to a report, with no download."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import shapely

from lizardseg.compose.append import Compositor, Scene
from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.lizard import render_lizard
from lizardseg.compose.terrain import grassiness, render_ground
from lizardseg.config import Compose
from lizardseg.evaluation.evaluating import evaluate
from lizardseg.files import PathLike, require_unused, write_json
from lizardseg.imagery import Georef, write_picture
from lizardseg.labels.parsing.shapes import trace
from lizardseg.survey.count.counting import count
from lizardseg.survey.results import Results
from lizardseg.training.counter.training import train
from lizardseg.training.engine.checkpoints import deadline_of

log = logging.getLogger(__name__)
GSD_M, CRS, CORNER = 0.002, "EPSG:32633", (370_000, 5_820_000)
WIDTH_PX, HEIGHT_PX, LIZARDS = 4096, 3072, 40
FRAMES, FRAME_PX = 40, 640
SPACING_PX = 128
# Basking lizards, in plain view, so that a minute of training from nothing is enough.
_BASKING = Compose(length_px=(56, 88), recolour=0, tone_match=0.15, blur_px=0.4, cover_share=0)
_SMALL_NETWORKS = {"data.crop_px": 128, "second_look.filters": 16, "second_look.time_share": 0.5}
# Steps, not minutes: a slow or busy computer would spend a time budget on starting up, and then find nothing.
_STEPS = {"stages.rough.steps": 40, "stages.subtle.steps": 66, "stages.subtle.second_steps": 52}


@dataclass(frozen=True)
class Demo:
    """The count, the number of lizards that were really there, and the scores against them."""

    results: Results
    truth: int
    scores: dict[str, float]


def demo(out: PathLike = "lizardseg-demo", minutes: float | None = None) -> Demo:
    """Render labelled frames and a mosaic into the new folder `out`, train, and count the mosaic.

    Training takes a fixed number of steps, about two minutes on two cores, unless `minutes` is given.
    """
    out, rng = Path(out), np.random.default_rng(0)
    require_unused(out)
    deadline_of(0, minutes)  # refuse a bad value before anything is written
    log.info("Rendering a survey in %s.", out)
    _write_frames(rng, out / "frames")
    truth = _write_survey(rng, out / "survey")
    settings = {**_SMALL_NETWORKS, **_STEPS, "data.cache_dir": str(out / "cache")}
    model = train(
        out / "frames", out / "model", settings=settings, minutes=minutes, gsd_mm=1000 * GSD_M, encoder="none"
    )
    log.info("Counting the mosaic.")
    results = count(out / "survey" / "mosaic.tif", model, out / "results", habitats=out / "habitats.geojson")
    return Demo(results, truth, evaluate(out / "survey" / "labels.json", model))


def _compositor(rng: np.random.Generator, lizards: int) -> Compositor:
    cutouts = [Cutout(render_lizard(rng, whole=True), "lizard", str(number)) for number in range(lizards)]
    return Compositor(cutouts, _BASKING, int(rng.integers(2**31)))


def render_scene(
    rng: np.random.Generator,
    compositor: Compositor,
    size: tuple[int, int],
    lizards: int,
    cover: np.ndarray | None = None,
) -> Scene:
    """Ground with lizards and as many leaves and twigs. With a `cover` map of the grass, lizards favour the sand."""
    columns, rows = (side // SPACING_PX for side in size)
    cells = np.mgrid[:columns, :rows].reshape(2, -1).T
    appeal = np.ones(len(cells))
    if cover is not None:
        appeal = 1.2 - cover[tuple(((cells + 0.5) / (columns, rows) * cover.shape[::-1]).astype(int).T[::-1])]
    chosen = cells[rng.choice(len(cells), 2 * lizards, replace=False, p=appeal / appeal.sum())]
    places = ((chosen + rng.uniform(0.35, 0.65, chosen.shape)) * SPACING_PX).tolist()
    return compositor.compose(rng, render_ground(rng, *size, cover), places[:lizards], places[lizards:])


def _write_labels(path: Path, scenes: dict[str, Scene]) -> None:
    """COCO polygons."""
    images, notes = [], list[dict[str, object]]()
    for number, (name, scene) in enumerate(scenes.items(), 1):
        height, width = scene.instances.shape
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for shape in trace(scene.instances, (0, 0)):
            x0, y0, x1, y1 = shape.bounds
            rings = [np.ravel(part.exterior.coords).tolist() for part in shapely.get_parts(shape)]
            notes.append(
                {
                    "id": len(notes) + 1,
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": shape.area,
                    "iscrowd": 0,
                    "segmentation": rings,
                }
            )
    path.write_text(json.dumps({"images": images, "annotations": notes, "categories": [{"id": 1, "name": "lizard"}]}))


def _write_frames(rng: np.random.Generator, folder: Path) -> None:
    compositor = _compositor(rng, 300)
    scenes = {
        f"frame{number:02}.jpg": render_scene(rng, compositor, (FRAME_PX, FRAME_PX), 10) for number in range(FRAMES)
    }
    for name, scene in scenes.items():
        write_picture(folder / name, scene.rgb)
    _write_labels(folder / "labels.json", scenes)


def _write_survey(rng: np.random.Generator, folder: Path) -> int:
    """The mosaic, its true labels and, beside the folder, its two habitats. Its lizards are none of the frames'."""
    cover = grassiness(rng, WIDTH_PX // 16, HEIGHT_PX // 16, patch_px=70)
    scene = render_scene(rng, _compositor(rng, LIZARDS), (WIDTH_PX, HEIGHT_PX), LIZARDS, cover)
    transform = rasterio.Affine(GSD_M, 0, CORNER[0], 0, -GSD_M, CORNER[1])
    folder.mkdir()
    layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
    with rasterio.open(
        folder / "mosaic.tif", "w", "GTiff", WIDTH_PX, HEIGHT_PX, 3, CRS, transform, "uint8", **layout
    ) as file:
        file.write(scene.rgb.transpose(2, 0, 1))
    _write_labels(folder / "labels.json", {"mosaic.tif": scene})
    georef, cell = Georef(CRS, tuple(transform)), np.divide((WIDTH_PX, HEIGHT_PX), cover.shape[::-1])
    shapes = trace(1 + (cover > 0.5).astype(np.uint8), (0, 0))
    features = [
        {
            "type": "Feature",
            "properties": {"habitat": name},
            "geometry": shapely.geometry.mapping(shapely.transform(shape, lambda xy: georef.to_ground(xy * cell))),
        }
        for name, shape in zip(("open sand", "grass"), shapes, strict=True)
    ]
    write_json(folder.parent / "habitats.geojson", {"type": "FeatureCollection", "features": features})
    return len(scene.animals)
