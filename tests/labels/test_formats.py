"""What is particular to each tool's files."""

import base64
import io
import math

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from lizardseg.errors import LabelError
from lizardseg.imagery import Window
from lizardseg.labels import rasterise, read_labels
from tests.labels.label_writers import HEIGHT, WIDTH, picture, save

WHOLE = Window(0, 0, WIDTH, HEIGHT)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Save one label file beside a.png and give its only image."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / ".cache")
    picture(tmp_path / "a.png")
    return lambda name, content: read_labels(save(tmp_path / name, content)).images[0]


def coco(*notes, **image):
    return {
        "images": [{"id": 7, "file_name": "a.png", **image}],
        "annotations": [{"image_id": "7", "category_id": 1, **note} for note in notes],
        "categories": [{"id": 1, "name": "seal"}],
    }


def via(*shapes, **attributes):
    regions = [{"shape_attributes": shape, "region_attributes": attributes} for shape in shapes]
    return {"a": {"filename": "a.png", "regions": regions}}


def summary(image):
    return [(note.kind, tuple(round(value, 1) for value in note.shape.bounds)) for note in image.annotations]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_run_length_masks_come_back_pixel_for_pixel(read, seed):
    rng, mask = np.random.default_rng(seed), np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    top = seed % 2 * 7
    mask[top : HEIGHT - top, seed : 40 + seed] = rng.random((HEIGHT - 2 * top, 40)) < 0.1 + seed / 9

    def runs(flat):
        return np.diff(np.flatnonzero(np.diff(flat, prepend=0)), prepend=0, append=flat.size).tolist()

    rle = ",".join(map(str, runs(mask[top:, seed:].ravel().astype(int))))
    place = f'left="{seed}" top="{top}" width="{WIDTH - seed}" height="{HEIGHT - top}"'
    files = [
        coco({"segmentation": {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(mask)["counts"].decode()}}),
        coco({"segmentation": {"size": [HEIGHT, WIDTH], "counts": runs(mask.ravel("F").astype(int))}}),
        f'<annotations><image name="a.png"><mask label="x" rle="{rle}" {place}/></image></annotations>',
    ]
    for content in files:
        (note,) = read("labels.dat", content).annotations
        assert np.array_equal(rasterise([note.shape], WHOLE), mask)


def test_coco_groups_crowds_and_keypoints(read):
    patch = {"size": [HEIGHT, WIDTH], "counts": [61, 2]}
    notes = [
        {"bbox": [1, 1, 9, 9], "iscrowd": 1},
        {"bbox": [0, 0, 20, 20], "keypoints": [4, 5, 2]},
        {"segmentation": patch, "iscrowd": 1, "attributes": {"occluded": False}},
    ]
    image = read("c.json", coco(*notes, group="frame 3"))
    assert (image.group, [shape.bounds for shape in image.ignored]) == ("frame 3", [(1, 1, 10, 10)])
    assert summary(image) == [("point", (4, 5, 4, 5)), ("outline", (1, 1, 2, 3))]


def test_boxes_written_as_polygons_are_boxes_unless_true_outlines_are_there_too(read):
    square, triangle = {"segmentation": [1, 1, 9, 1, 9, 5, 1, 5]}, {"segmentation": [[1, 1, 9, 1, 9, 5]]}
    assert summary(read("c.json", coco(square))) == [("box", (1, 1, 9, 5))]
    assert {note.kind for note in read("c.json", coco(square, triangle)).annotations} == {"outline"}


def test_cvat_s_coco_keeps_the_rotation_of_a_box_apart(read):
    note = {"bbox": [10, 18, 20, 4], "attributes": {"occluded": False, "rotation": 90.0}}
    assert summary(read("c.json", coco(note))) == [("box", (18, 10, 22, 30))]


def test_the_yaml_that_is_given_names_the_classes(read, tmp_path):
    save(tmp_path / "Classes.TXT", "dog\n")
    assert read("a.txt", "0 .5 .5 .1 .1").annotations[0].label == "dog"
    assert read("mine.YAML", "names: [skink]").annotations[0].label == "skink"


def test_a_crossed_outline_keeps_both_lobes(read):
    (note,) = read("c.json", coco({"segmentation": [[0, 0, 10, 10, 10, 0, 0, 10]]})).annotations
    assert note.shape.is_valid and note.shape.area == 50


@pytest.mark.parametrize(
    ("note", "cause"),
    [
        ({"bbox": [1, 2, 3, 4], "image_id": 8}, "image_id 8"),
        ({"bbox": [1, 2, 3, 4], "category_id": 2}, "category_id 2"),
        ({"bbox": [1, 2, 3]}, "bbox"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "in pixels"),
        ({"bbox": [900, 900, 5, 5]}, "off their image"),
        ({"bbox": [math.nan, 2, 3, 4]}, "nan"),
        ({"segmentation": {"size": [2, 2], "counts": [1, 99]}}, "does not fit"),
    ],
)
def test_faulty_coco_names_the_cause(read, note, cause):
    with pytest.raises(LabelError, match=cause):
        read("c.json", coco(note))


def test_via_curves_and_lines(read):
    shapes = [
        {"name": "circle", "cx": 20, "cy": 20, "r": 5},
        {"name": "ellipse", "cx": 40, "cy": 30, "rx": 10, "ry": 2, "theta": math.pi / 2},
        {"name": "polyline", "all_points_x": [0, 10, 10], "all_points_y": [2, 2, 32]},
    ]
    expected = [("outline", (15, 15, 25, 25)), ("outline", (38, 20, 42, 40)), ("point", (10, 12, 10, 12))]
    assert summary(read("v.json", via(*shapes))) == expected


@pytest.mark.parametrize(
    ("attributes", "label"),
    [({}, "animal"), ({"kind": {"skink": True, "gecko": False}}, "skink"), ({"sex": "f", "Species": "skink"}, "skink")],
)
def test_via_class_attribute(read, attributes, label):
    assert read("v.json", via({"name": "point", "cx": 3, "cy": 4}, **attributes)).annotations[0].label == label


def test_a_shape_saved_twice_is_one_animal(read):
    assert len(read("v.json", via(*[{"name": "point", "cx": 3, "cy": 4}] * 2)).annotations) == 1


def test_cvat_turned_box_and_several_points(read):
    shapes = '<box label="a" xtl="10" ytl="18" xbr="30" ybr="22" rotation="90"/><points label="a" points="1,2;3,4"/>'
    image = read("c.xml", f'<annotations><image name="a.png">{shapes}<tag label="day"/></image></annotations>')
    assert summary(image) == [("box", (18, 10, 22, 30)), ("point", (1, 2, 1, 2)), ("point", (3, 4, 3, 4))]


def test_voc_follows_a_renamed_pair(read, tmp_path):
    picture(tmp_path / "old.png")
    assert read("a.xml", "<annotation><filename>old.png</filename></annotation>").path.name == "a.png"


def test_labelme_parts_of_a_group_are_one_animal(read):
    parts = [{"label": "s", "group_id": 0, "points": [[x, 0], [x + 4, 0], [x, 4]]} for x in (0, 10)]
    assert summary(read("a.json", {"shapes": parts, "imagePath": "a.png"})) == [("outline", (0, 0, 14, 4))]


@pytest.mark.parametrize("seed", [0, 1])
def test_labelme_uses_its_embedded_picture_only_when_the_file_shows_another(read, tmp_path, seed):
    picture(tmp_path / "b.jpg")
    with Image.open(picture(tmp_path / ".other.jpg", seed=seed)) as shown:
        shown.save(embedded := io.BytesIO(), "JPEG", quality=60)
    data = base64.b64encode(embedded.getvalue()).decode()
    image = read("b.json", {"shapes": [], "imagePath": "..\\..\\gone.jpg", "imageData": data})
    assert image.path.read_bytes() == (embedded.getvalue() if seed else (tmp_path / "b.jpg").read_bytes())
    assert image.path.is_relative_to(tmp_path / ".cache") == bool(seed)


def test_a_yolo_data_set_keeps_its_splits_apart_and_counts_images_without_text_as_empty(tmp_path):
    for name in ("train/1", "train/2", "val/1"):
        picture(tmp_path / f"images/{name}.png")
    save(tmp_path / "labels/train/1.txt", "0 .5 .5 .25 .5\n")
    save(tmp_path / "labels/val/1.txt", "1 0,5 0,5 0,25 0,5 0,9\n")
    labels = read_labels(save(tmp_path / "data.yaml", "names:\n  0: no\n  1: gecko\n"))
    found = {
        (i.path.parent.name, i.path.stem): [(n.label, n.shape.bounds) for n in i.annotations] for i in labels.images
    }
    box = (30, 15, 50, 45)
    assert found == {("train", "1"): [("no", box)], ("val", "1"): [("gecko", box)], ("train", "2"): []}
    assert [image.path.parent.name for image in read_labels(tmp_path / "labels/val").images] == ["val"]


@pytest.mark.parametrize(
    ("line", "cause"), [("0 40 30 8 8", "fractions"), ("0 .5 .5 .1", "line 1"), ("4 .5 .5 .1 .1", "class 4")]
)
def test_faulty_yolo_names_the_cause(read, tmp_path, line, cause):
    save(tmp_path / "classes.txt", "lizard\n")
    with pytest.raises(LabelError, match=cause):
        read("a.txt", line)


@pytest.mark.parametrize("keypoints", [".7 .45", ".7 .45 .8 .55", ".7 .45 2 0 0 0", ".7 .45 2", ".7 .45 .93 .8 .5 .4"])
def test_a_yolo_pose_is_its_box(read, keypoints):
    (animal,) = read("a.txt", f"0 .75 .5 .25 .2 {keypoints}\n").annotations
    assert (animal.kind, animal.shape.bounds) == ("box", pytest.approx((50, 24, 70, 36)))


def test_data_yaml_settles_a_yolo_line_that_could_be_a_pose_or_a_polygon(read, tmp_path):
    line = "0 .5 .5 .6 .6 .4 .7 .3 .5\n"
    assert read("a.txt", line).annotations[0].kind == "outline"
    save(tmp_path / "classes.txt", "lizard\n")
    save(tmp_path / "data.yaml", "kpt_shape: [2, 2]\nnames: [lizard]\n")
    assert read("a.txt", line).annotations[0].shape.bounds == pytest.approx((16, 12, 64, 48))


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
def test_yolo_polygons_of_any_size_and_place_are_not_taken_for_poses(read, corners):
    rng = np.random.default_rng(corners)
    for radius in np.geomspace(0.01, 0.4, 12):
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, 6, (5, 1))
        rings = np.dstack([np.cos(angles), np.sin(angles)]) * radius + rng.uniform(radius, 1 - radius, (5, 1, 2))
        image = read("a.txt", "".join(f"{n} {' '.join(map(str, ring.ravel()))}\n" for n, ring in enumerate(rings)))
        expected = np.hstack([rings.min(1), rings.max(1)]) * (WIDTH, HEIGHT, WIDTH, HEIGHT)
        assert np.allclose([animal.shape.bounds for animal in image.annotations], expected)
