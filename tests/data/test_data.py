import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import shapely

from lizardseg.config import Augment, Stage
from lizardseg.data import cache as caching
from lizardseg.data.augment import relight
from lizardseg.data.cache import Cache
from lizardseg.data.generator import NO_SITES, Generator
from lizardseg.data.pieces import cut_pieces, frames_of
from lizardseg.data.splits import assign_folds
from lizardseg.errors import LabelError
from lizardseg.imagery import Window, write_picture
from lizardseg.labels import Annotation, LabelledImage, rasterise

NO_LIGHT = {"desaturation": 0, "brightness": 0, "colour_cast": 0, "motion_blur_share": 0}
BODY = shapely.affinity.rotate(shapely.affinity.scale(shapely.Point(22, 30).buffer(6), 2, 1), 30)


def labelled(folder, kind="outline"):
    """A white body on black, near a corner so that reflections show."""
    write_picture(folder / "a.png", np.dstack([rasterise([BODY], Window(0, 0, 90, 70)).astype(np.uint8) * 255] * 3))
    shape = {"outline": BODY, "box": BODY.envelope, "point": BODY.centroid}[kind]
    return LabelledImage(folder / "a.png", 90, 70, (Annotation("a", kind, shape),))


def cached(image, folder, block_px=2048):
    pieces = cut_pieces([image], [(image.width, image.height)], 24, block_px, 1)
    return Cache(pieces, [image], ["a"], 24, folder=str(folder / "cache")), pieces


def generator(folder, kind="outline", **augment):
    return Generator(*cached(labelled(folder, kind), folder), ["a"], Augment(**NO_LIGHT, **augment))


@pytest.mark.parametrize("fill", ["reflect", "constant"])
def test_masks_and_boxes_move_with_the_pixels_reflected_copies_included(tmp_path, fill):
    source, most = generator(tmp_path, fill=fill), 0
    for seed in range(60):
        sample = source.sample(np.random.default_rng(seed), Stage(name="s"), 192)
        white = sample.rgb[..., 0] > 127
        assert (white != (sample.kinds > 0)).sum() <= 0.08 * white.sum() + 3
        for x, y, w, h, _ in cv2.connectedComponentsWithStats(white.astype(np.uint8))[2][1:]:
            if min(x, y) > 0 and max(x + w, y + h) < 192:
                assert np.abs(sample.boxes - [x, y, x + w, y + h]).max(1).min() < 2
        centres = ((sample.boxes[:, :2] + sample.boxes[:, 2:]) / 2).astype(int)
        assert all(white[y, x] for x, y in centres if min(x, y) >= 0 and max(x, y) < 192)
        most = max(most, len(sample.boxes))
    assert most > 3 if fill == "reflect" else most == 1


def test_with_every_limit_at_zero_a_sample_is_a_plain_crop(tmp_path):
    still = {"rotation_deg": 0, "shift": 0, "shear_deg": 0, "zoom": 0, "flip_horizontal": False, "flip_vertical": False}
    sample = generator(tmp_path, **still).sample(np.random.default_rng(0), Stage(name="s", positive_share=1), 32)
    assert ((sample.rgb[..., 0] > 127) == rasterise([BODY], Window(6, 14, 38, 46))).all()


def test_each_change_of_light_does_its_own_thing():
    rgb = np.zeros((21, 21, 3), np.uint8)
    rgb[10, 10] = (160, 60, 20)
    rngs = [np.random.default_rng(seed) for seed in range(30)]
    grey, bright, blurred = (
        np.array([relight(rng, rgb, Augment(**{**NO_LIGHT, **change})) for rng in rngs], int)
        for change in ({"desaturation": 1}, {"brightness": 0.5}, {"motion_blur_share": 1, "motion_blur_px": 9})
    )
    assert np.ptp(grey[:, 10, 10], axis=1).min() < 30
    assert 80 <= bright[:, 10, 10, 0].min() < 110 < 210 < bright[:, 10, 10, 0].max() <= 240
    assert np.count_nonzero(blurred[..., 0], axis=(1, 2)).max() > 9
    np.testing.assert_allclose(blurred[..., 0].sum((1, 2)), 160, atol=8)


def test_the_content_filter_bounds_the_share_of_animal_pixels(tmp_path):
    source, rng = generator(tmp_path), np.random.default_rng(0)
    rich, bare = Stage(name="s", min_content=0.1), Stage(name="s", positive_share=0, max_content=0)
    assert min(source.sample(rng, rich, 32).content for _ in range(30)) >= 0.1
    assert max(source.sample(rng, bare, 32).content for _ in range(30)) == 0


@pytest.mark.parametrize("kind", ["outline", "box", "point"])
def test_every_kind_of_label_gives_a_centre_but_only_outlines_a_mask(tmp_path, kind):
    source, stage = generator(tmp_path, kind, shift=0), Stage(name="s", positive_share=1)
    _, targets = source.batch(np.random.default_rng(0), stage, (4, 48), {"centres": 4, "mask": 1}, NO_SITES)
    assert (targets["centres"][:, 5:7, 5:7, 0].max((1, 2)) > 0.8).all()
    assert (targets["mask"][:, 24, 24] == (1 if kind == "outline" else -1)).all()
    assert (
        source.batch(np.random.default_rng(0), stage, (4, 48), {"mask": 1}, NO_SITES)[1]["mask"][:, 24, 24] == 1
    ).all()


def test_the_cache_is_keyed_by_content_built_once_and_mended(tmp_path, monkeypatch):
    image, builds, build = labelled(tmp_path), [], caching._build
    monkeypatch.setattr(caching, "_build", lambda *args: builds.append(1) or build(*args))
    with ThreadPoolExecutor(4) as threads:
        caches = list(threads.map(lambda _: cached(image, tmp_path)[0], range(4)))
    (path,) = {cache.path for cache in caches}
    for cache in caches:
        cache.close()
    assert len(builds) == 1
    path.write_bytes(path.read_bytes()[:900])
    cache, (piece,) = cached(image, tmp_path)
    assert cache.read(piece)[0][30, 22].tolist() == [255] * 3
    assert cached(replace(image, annotations=()), tmp_path)[0].path != path
    write_picture(image.path, np.ones((70, 90, 3), np.uint8))
    assert cached(image, tmp_path)[0].path != path


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_mask_saved_beside_an_image_makes_a_new_cache(tmp_path):
    image = labelled(tmp_path)
    before = cached(image, tmp_path)[0].path
    with rasterio.open(f"{image.path}.msk", "w", "GTiff", image.width, image.height, 1, dtype="uint8") as file:
        file.write(np.full((1, image.height, image.width), 255, np.uint8))
    assert cached(image, tmp_path)[0].path != before


def test_a_new_cache_file_evicts_the_longest_unused_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "KEPT_BYTES", 250)
    days = {"0" * 32: 0, "1" * 32: 2, "2" * 32: 3, "3" * 32: 4, "my-data": 9}
    (tmp_path / "cache").mkdir()
    for name, age in days.items():
        (path := tmp_path / "cache" / f"{name}.h5").write_bytes(bytes(100))
        os.utime(path, (time.time() - age * 86400,) * 2)
    new = cached(labelled(tmp_path), tmp_path)[0].key
    assert {path.stem for path in (tmp_path / "cache").glob("*.h5")} == {new, "0" * 32, "1" * 32, "my-data"}
    newer = cached(labelled(tmp_path, "box"), tmp_path)[0].key
    assert {path.stem for path in (tmp_path / "cache").glob("*.h5")} == {newer, new, "0" * 32, "my-data"}


def test_a_failed_build_leaves_no_cache(tmp_path):
    with pytest.raises(LabelError, match="90×70"):
        cached(replace(labelled(tmp_path), width=70, height=90), tmp_path)
    assert not list((tmp_path / "cache").glob("*.h5"))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_mosaic_is_cached_without_being_held(tmp_path):
    with rasterio.open(
        tmp_path / "m.tif", "w", "GTiff", 8192, 8192, 3, dtype="uint8", tiled=True, compress="lzw"
    ) as file:
        file.write(np.ones((3, 8192, 8192), np.uint8))
    tracemalloc.start()
    cached(LabelledImage(tmp_path / "m.tif", 8192, 8192), tmp_path, block_px=512)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192 * 8192 * 2  # the reader keeps up to 96 MB of tiles


@pytest.mark.parametrize("seed", range(5))
def test_blocks_share_no_animal_and_ignore_their_neighbours(seed):
    points = np.random.default_rng(seed).uniform(0, (1500, 900), (300, 2))
    notes = tuple(Annotation("a", "box", shapely.box(*(xy - 15), *(xy + 15))) for xy in points)
    pieces = cut_pieces([LabelledImage(Path("m.tif"), 1500, 900, notes)], [(750, 450)], 10, 2048)
    assert len({piece.group for piece in pieces}) == len(pieces) > 4
    back = [
        2 * np.array(n.shape.centroid.coords[0]) + piece.source[:2] for piece in pieces for n in piece.truth.annotations
    ]
    np.testing.assert_allclose(sorted(map(tuple, back)), sorted(map(tuple, points)))
    for piece in pieces:
        touching = sum(note.shape.intersects(shapely.box(*piece.source)) for note in notes)
        assert len(piece.truth.annotations) + len(piece.truth.ignored) == touching


def test_only_searched_ground_is_labelled():
    image = LabelledImage(Path("m.tif"), 2048, 2048, searched=(Window(600, 600, 700, 700),), rejected=((650, 660),))
    (piece,) = cut_pieces([image], [(2048, 2048)], 10, 2048, 1)
    assert (caching.kind_map(piece.truth, [], 10) == 0).sum() == 100 * 100
    assert piece.truth.rejected == ((650 - 512, 660 - 512),)


def test_a_review_shares_its_groups_with_labels_of_the_same_mosaic():
    whole = LabelledImage(Path("m.tif"), 11_000, 3000)
    pieces = cut_pieces(
        [whole, replace(whole, searched=(Window(3000, 100, 6000, 2000),))], [(11_000, 3000)] * 2, 10, 2048, 1
    )
    blocks = {piece.group: piece.source for piece in pieces if piece.truth.searched is None}
    assert all(blocks[piece.group].overlap(piece.source) == piece.source for piece in pieces)


def test_tiles_named_after_a_frame_stay_together_but_frames_do_not():
    tiles = [LabelledImage(Path(f"DJI_00{frame}_{tile}.jpg"), 9, 9) for frame in range(10, 16) for tile in range(3)]
    frames = [LabelledImage(Path(f"DJI_00{frame}.jpg"), 9, 9) for frame in range(10, 30)]
    assert (len(set(frames_of(tiles))), len(set(frames_of(frames)))) == (6, 20)


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_spread_the_animals(seed):
    rng = np.random.default_rng(seed)
    groups, animals = rng.integers(0, 8 + seed, 100), np.zeros(100, int)
    animals[np.unique(groups, return_index=True)[1][: 2 + seed % 5]] = 3
    folds = assign_folds(groups.astype(str), animals, 4, seed, "frame")
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert set(folds) == {0, 1, 2, 3}
    assert 0 < animals[folds == 0].sum() < animals.sum()
