"""No animal is both trained on and validated on."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from lizardseg.compose.cutouts import Cutout
from lizardseg.config import load_config
from lizardseg.data.grouping import cutout_groups, photo_groups
from lizardseg.errors import LabelError
from lizardseg.imagery import write_picture
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.labels.bodies import centres
from lizardseg.training.corpus import build_corpus
from tests.flights import HEIGHT, WIDTH, Shot, ground_texture, lonlat, save_photo


def labelled(path, size, places):
    """Each animal's class is its number, which tells it again in another picture."""
    inside = ((places > 0) & (places < size)).all(1)
    notes = [Annotation(str(n), "point", shapely.Point(places[n]), 12) for n in np.flatnonzero(inside)]
    return LabelledImage(path, *size, tuple(notes))


def split(images, valid=(), folds=1):
    """For each fold, the animals to train on and those held out."""
    sizes = [(image.width, image.height) for image in (*images, *valid)]
    corpus = build_corpus(images, valid, (), (), (None, sizes), load_config(folds=folds), None, None)
    corpus.cache.close()
    return [
        [{note.label for piece in part.pieces for note in piece.truth.annotations} for part in fold]
        for fold in corpus.folds
    ]


def texture(rng, width, height):
    layers = [cv2.resize(rng.normal(0, 25, (height // cell, width // cell)), (width, height)) for cell in (4, 16)]
    return np.dstack([(128 + sum(layers)).clip(0, 255).astype(np.uint8)] * 3)


@pytest.mark.parametrize("known_by", ["content", "tags"])
def test_an_unbroken_flight_is_split_across_its_ground(tmp_path, known_by):
    rng, images = np.random.default_rng(0), []
    ground = ground_texture() if known_by == "content" else np.full((2000, 2000), 128, np.uint8)
    animals_m = rng.uniform((-50, -10), (50, 10), (90, 2))
    for number, east_m in enumerate(range(-40, 41, 16)):
        shot, path = Shot(east_m, 0, yaw_deg=180 * (number % 2)), tmp_path / f"{number}.jpg"
        if known_by == "content":
            write_picture(path, shot.render(ground))
        else:
            save_photo(path, shot.render(ground), *lonlat(east_m, 0), GimbalYawDegree=str(shot.yaw_deg))
        images.append(labelled(path, (WIDTH, HEIGHT), shot.to_pixels(animals_m)))
    ((trained, held_out),) = split(images)
    assert not trained & held_out
    assert len(trained) > 40 and len(held_out) > 10


def test_georeferenced_tiles_that_overlap_are_split_across_their_ground(tmp_path):
    places, images = np.random.default_rng(0).uniform(0, (2200, 200), (90, 2)), []
    for x in range(0, 2000, 100):
        path, grid = tmp_path / f"{x}.tif", Affine(0.01, 0, 500_000 + 0.01 * x, 0, -0.01, 4e6)
        with rasterio.open(path, "w", "GTiff", 200, 200, 3, "EPSG:32633", grid, "uint8") as file:
            file.write(np.full((3, 200, 200), 128, np.uint8))
        images.append(labelled(path, (200, 200), places - (x, 0)))
    for trained, held_out in split(images, folds=3):
        assert trained and held_out and not trained & held_out


@pytest.fixture
def strangers(tmp_path):
    """Eight pictures of different ground with three animals each, and their pixels."""
    rng, images, pictures = np.random.default_rng(0), [], []
    for number in range(8):
        places = np.full((24, 2), -1.0)
        places[3 * number : 3 * number + 3] = rng.uniform(10, 120, (3, 2))
        pictures.append(texture(rng, 192, 128))
        write_picture(tmp_path / f"{number}.png", pictures[-1])
        images.append(labelled(tmp_path / f"{number}.png", (192, 128), places))
    return images, pictures


def copy_of(image, rgb, mirrored):
    """Enlarged, darkened and recompressed, under another name."""
    path = image.path.with_name(f"export {image.path.stem} (copy).jpg")
    write_picture(path, cv2.resize(rgb[:, ::-1] if mirrored else rgb, (288, 192)) // 5 * 4)
    places = 1.5 * centres(image.annotations)
    places[:, 0] = 288 - places[:, 0] if mirrored else places[:, 0]
    notes = [
        Annotation(n.label, "point", shapely.Point(xy), 18) for n, xy in zip(image.annotations, places, strict=True)
    ]
    return LabelledImage(path, 288, 192, tuple(notes))


def test_copies_stay_with_their_originals_and_nothing_is_lost(strangers):
    images, pictures = strangers
    copies = [copy_of(image, rgb, mirrored=n % 2) for n, (image, rgb) in enumerate(zip(images, pictures, strict=True))]
    for trained, held_out in split([*images, *copies], folds=4):
        assert (len(trained), len(held_out), len(trained | held_out)) == (18, 6, 24)


def test_copies_of_a_photo_are_one_source_of_cutouts_and_of_outlines(strangers):
    (first, second, *_), (rgb, other, *_) = strangers
    photos = {"a": rgb, "b": other, "a again": np.ascontiguousarray(rgb[::-1])}
    cutouts = [Cutout(np.zeros((9, 9, 4), np.uint8), "lizard", name, own) for name, own in photos.items()]
    assert cutout_groups(cutouts) == ["a", "b", "a"]
    files = [
        Cutout(np.full((9, 9, 4), shade, np.uint8), "lizard", name)
        for name, shade in zip("xyz", (1, 2, 1), strict=True)
    ]
    assert cutout_groups(files) == ["x", "y", "x"]
    groups = photo_groups([first, second, copy_of(first, rgb, mirrored=False)])
    assert groups[0] == groups[2] != groups[1]


def one_class(image):
    return replace(image, annotations=tuple(replace(note, label="lizard") for note in image.annotations))


def trained_files(images, valid):
    sizes = [(image.width, image.height) for image in (*images, valid)]
    corpus = build_corpus(
        [*map(one_class, images)], [one_class(valid)], (), (), (None, sizes), load_config(), None, None
    )
    corpus.cache.close()
    ((train, held_out),) = corpus.folds
    assert [piece.truth.path for piece in held_out.pieces] == [valid.path]
    return [piece.truth.path for piece in train.pieces]


def test_what_valid_copies_is_not_trained_on(strangers):
    images, pictures = strangers
    copy = copy_of(images[0], pictures[0], mirrored=True)
    assert trained_files(images, copy) == [image.path for image in images[1:]]
    with pytest.raises(LabelError, match="same ground as all those to train on"):
        trained_files(images[:1], copy)


def test_valid_may_be_another_visit_to_the_same_ground(strangers):
    images, pictures = strangers
    moved = tuple(Annotation("lizard", "point", shapely.Point(270, y), 18) for y in (30, 90, 150))
    later = replace(copy_of(images[0], pictures[0], mirrored=False), annotations=moved)
    assert trained_files(images, later) == [image.path for image in images]
