import json

import numpy as np
import pytest
from pycocotools import mask as rle

import lizardseg
from lizardseg.compose import blend
from lizardseg.compose.append import Compositor, paste_exactly
from lizardseg.compose.cutouts import Cutout, level, parse_name
from lizardseg.compose.extract import gather_cutouts, render_cutouts
from lizardseg.config import Compose
from lizardseg.errors import LizardsegError
from lizardseg.imagery import read_mask, read_picture, write_picture

PLAIN = {"recolour": 0, "tone_match": 0, "shadow": 0, "cover_share": 0, "blur_px": 0}


def red_bar(rng=None):
    rgba = np.full((14, 60, 4), (255, 0, 0, 255), np.uint8)
    rgba[:4, :20, 3] = 0
    if rng:
        rgba[..., :3] = rng.integers(0, 256, (14, 60, 3))
    return rgba


@pytest.fixture
def folders(tmp_path):
    rng = np.random.default_rng(0)
    write_picture(tmp_path / "cut" / "bar.png", red_bar(rng))
    write_picture(tmp_path / "ground" / "g.png", rng.integers(0, 256, (120, 150, 3), np.uint8))
    return tmp_path / "cut", tmp_path / "ground", tmp_path / "out"


def test_the_papers_equations():
    picture, background = np.full((1, 2, 3), 200, np.uint8), np.full((1, 2, 3), 100, np.uint8)
    assert paste_exactly(picture, np.array([[1, 0]]), background)[0, :, 0].tolist() == [200, 100]


def test_the_papers_mode_is_exact_to_the_pixel(folders):
    coco = json.loads(lizardseg.append(*folders, mode="paper", animals=(1, 1), count=5).read_text())
    sprite = read_picture(folders[0] / "bar.png", alpha=True)
    for image, note in zip(coco["images"], coco["annotations"], strict=True):
        x, y, w, h = map(int, note["bbox"])
        expected = read_picture(folders[1] / "g.png").copy()
        expected[y : y + h, x : x + w][sprite[..., 3] > 0] = sprite[sprite[..., 3] > 0, :3]
        np.testing.assert_array_equal(read_picture(folders[2] / image["file_name"]), expected)


def test_masks_coco_and_yolo_agree_and_read_back(folders):
    coco = json.loads(lizardseg.append(*folders, animals=(3, 6), count=6, length_px=(30, 60)).read_text())
    for image in coco["images"]:
        notes = [note for note in coco["annotations"] if note["image_id"] == image["id"]]
        stem = f"{image['id']:06}"
        np.testing.assert_array_equal(
            255 * sum(rle.decode(n["segmentation"]).astype(int) for n in notes),
            read_mask(folders[2] / "masks" / f"{stem}.png"),
        )
        yolo = np.loadtxt(folders[2] / "labels" / f"{stem}.txt", ndmin=2)[:, 1:] * (150, 120, 150, 120)
        np.testing.assert_allclose(
            np.c_[yolo[:, :2] - yolo[:, 2:] / 2, yolo[:, 2:]], [n["bbox"] for n in notes], atol=0.01
        )
    assert sum(len(image.annotations) for image in lizardseg.read_labels(folders[2]).images) == len(coco["annotations"])


@pytest.mark.parametrize("seed", range(15))
def test_labels_follow_the_pixels_under_overlap_and_at_edges(seed):
    rng, compositor = (
        np.random.default_rng(seed),
        Compositor([Cutout(red_bar(), "a", "s")], Compose(length_px=(40, 60), clutter=0, **PLAIN)),
    )
    scene = compositor.compose(
        rng, np.zeros((90, 90, 3), np.uint8), [*rng.uniform(-10, 100, (4, 2)).tolist(), (45, 45)]
    )
    labelled, red = scene.instances > 0, scene.rgb[..., 0] > 45
    assert (labelled & red).sum() / (labelled | red).sum() > 0.75
    for number, animal in enumerate(scene.animals, 1):
        xy = np.argwhere(scene.instances == number)[:, ::-1] + 0.5
        assert ((xy >= animal.hull.min(0)) & (xy <= animal.hull.max(0))).all()
        assert 36 < np.linalg.norm(animal.hull[:, None] - animal.hull, axis=2).max() < 68


def test_clutter_changes_pixels_and_no_labels():
    compositor = Compositor(render_cutouts("lizard", 2, 0), Compose(length_px=(40, 60)))
    ground = np.full((90, 90, 3), 100, np.uint8)
    scene = compositor.compose(np.random.default_rng(0), ground, [], [(30, 30), (60, 60)])
    assert (scene.rgb != 100).any(2).sum() > 100
    assert (scene.animals, scene.instances.max(), ground.min(), ground.max()) == ([], 0, 100, 100)


def test_levelling_undoes_a_turn():
    turned = blend.warp(red_bar(), 60, 1, 1.0, np.zeros(2), 1)
    assert min(turned.shape[:2]) > 45
    assert level(turned, None).shape[:2] < (30, 66)


def test_cut_outs_keep_their_pixels_class_and_photo(disc_labels, tmp_path):
    files = lizardseg.extract(disc_labels, tmp_path / "cut")
    assert read_picture(tmp_path / "cut" / "contact-sheet.jpg").shape == (5 * 230, 2000, 3)
    files[0].unlink()
    cutouts = gather_cutouts(tmp_path / "cut")
    assert (len(cutouts), len({cutout.source for cutout in cutouts})) == (49, 10)
    for cutout in cutouts:
        assert (cutout.rgba[cutout.rgba[..., 3] > 0, 0] == {"lizard": 230, "skink": 30}[cutout.label]).all()


@pytest.mark.parametrize("label", ["../up", "a--b-", "-Zauneidechse ♀", "100%", ".hidden"])
def test_any_class_name_survives_as_a_file_name(tmp_path, label):
    name = Cutout(red_bar(), label, "folder/-my--photo.v2.jpg").file_name()
    assert "/" not in name
    assert parse_name(tmp_path / name) == (label, "-my--photo.v2")


def test_bad_input_is_named_and_leaves_nothing(folders, tmp_path):
    cut, ground, out = folders
    (tmp_path / "empty").mkdir()
    write_picture(tmp_path / "photos" / "images" / "p.png", np.zeros((40, 40, 3), np.uint8))
    write_picture(tmp_path / "photos" / "masks" / "p.png", np.full((30, 50), 255, np.uint8))
    for source, options, message in [
        (tmp_path / "empty", {}, "empty"),
        (tmp_path / "photos", {}, "50.30"),
        (ground, {}, "no transparency"),
        (cut, {"length_px": (100, 200)}, "larger than"),
        (cut, {"mode": "fancy"}, "realistic"),
    ]:
        with pytest.raises(LizardsegError, match=message):
            lizardseg.append(source, ground, out, **options)
        assert not out.exists()


def test_a_small_animal_outlined_beside_a_large_one_is_cut_out_apart(tmp_path):
    write_picture(tmp_path / "pair.png", np.full((100, 100, 3), 90, np.uint8))
    outlines = [[10, 10, 70, 10, 70, 70, 30, 70, 10, 50], [73, 10, 85, 10, 85, 22, 77, 22, 73, 18]]
    coco = {
        "images": [{"id": 1, "file_name": "pair.png", "width": 100, "height": 100}],
        "annotations": [
            {"id": i, "image_id": 1, "category_id": 1, "segmentation": [ring]} for i, ring in enumerate(outlines)
        ],
        "categories": [{"id": 1, "name": "seal"}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    assert [cutout.rgba.shape for cutout in gather_cutouts(tmp_path)] == [(60, 60, 4), (12, 12, 4)]
