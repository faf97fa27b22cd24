import math
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

import lizardseg
from lizardseg.errors import ModelError, OutputError
from lizardseg.models import darknet, yolo
from lizardseg.models.detector_config import DetectorSection
from lizardseg.predict.detecting import decode
from lizardseg.predict.runtime import load_network

SECTION = DetectorSection(backbone="darknet")
PICTURE = np.random.default_rng(1).integers(0, 256, (1, 416, 416, 3), np.uint8)
READER = """
import sys, cv2, numpy as np
stem = sys.argv[1]
net = cv2.dnn.readNetFromDarknet(stem + ".cfg", stem + ".weights")
net.setInput(cv2.dnn.blobFromImage(np.load(stem + ".npy"), 1 / 255))
np.save(stem + "-seen.npy", np.vstack(net.forward(net.getUnconnectedOutLayersNames())))
"""


@pytest.fixture(scope="module")
def network():
    """With 80 classes, and every array random."""
    network, rng = yolo.build_yolo(80, SECTION), np.random.default_rng(0)
    for variable in network.weights:
        shape = tuple(variable.shape)
        if variable.name == "kernel":
            variable.assign(rng.normal(0, math.prod(shape[:3]) ** -0.5, shape))
        else:
            variable.assign(
                rng.uniform(*(0.7, 1.5) if variable.name in ("gamma", "moving_variance") else (-0.3, 0.3), shape)
            )
    return network


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("darknet") / "tiny.weights"
    darknet.write_weights(path, yolo.to_darknet(network))
    path.with_suffix(".cfg").write_text(darknet.cfg_text(80, SECTION))
    path.with_suffix(".names").write_text("".join(f"class {number}\n" for number in range(80)))
    return path


@pytest.fixture(scope="module")
def imported(saved):
    return lizardseg.import_darknet(saved, saved.parent / "model")


def test_eighty_classes_take_as_many_bytes_as_darknets_own_file(saved):
    assert saved.stat().st_size == 24_251_276


def test_weights_survive_import_compiling_and_export(network, saved, imported, tmp_path):
    compiled = load_network(lizardseg.load_model(imported.folder), "first")(PICTURE)
    for name, logits in network(PICTURE.astype(np.float32)).items():
        assert compiled[name] == pytest.approx(np.asarray(logits), abs=1e-3)
    for path in lizardseg.export(imported, tmp_path / "out.weights"):
        assert path.read_bytes() == saved.with_suffix(path.suffix).read_bytes()
    with pytest.raises(OutputError, match="already exists"):
        lizardseg.export(imported, tmp_path / "out.weights")


@pytest.mark.skipif(not os.environ.get("LIZARDSEG_OPENCV4"), reason="LIZARDSEG_OPENCV4 names no folder with OpenCV 4")
def test_opencvs_darknet_reader_gives_the_same_boxes_and_scores(network, saved):
    stem = saved.with_suffix("")
    np.save(f"{stem}.npy", PICTURE[0])
    environment = {**os.environ, "PYTHONPATH": os.environ["LIZARDSEG_OPENCV4"]}
    subprocess.run([sys.executable, "-c", READER, stem], env=environment, check=True)
    theirs = np.load(f"{stem}-seen.npy")
    maps = {name: np.asarray(logits) for name, logits in network(PICTURE.astype(np.float32)).items()}
    boxes, scores = decode(maps, SECTION, 0)
    assert len(boxes) == len(theirs) == 3 * (13**2 + 26**2)
    assert (boxes[:, :2] + boxes[:, 2:]) / 2 == pytest.approx(416 * theirs[:, :2], abs=0.01)
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(416 * theirs[:, 2:4], rel=1e-3)
    reported = theirs[:, 5:] > 0  # it zeroes low scores
    assert reported.mean() > 0.3
    assert np.abs(scores - theirs[:, 5:])[reported].max() < 1e-4


@pytest.mark.parametrize("length", [0, 7, 20, 19_789_712, 24_251_272, 24_251_275, 24_251_280 + 4])
def test_weights_of_the_wrong_length_are_refused(saved, tmp_path, length):
    (tmp_path / "w").write_bytes(saved.read_bytes().ljust(length, b"\0")[:length])
    with pytest.raises(ModelError, match=f"{length:,} bytes is the wrong length"):
        darknet.read_weights(tmp_path / "w")


def test_the_headless_file_fills_the_first_seventeen_convolutions(network, saved, tmp_path):
    (tmp_path / "tiny.conv.29").write_bytes(saved.read_bytes()[:19_789_716])
    convolutions, classes = darknet.read_weights(tmp_path / "tiny.conv.29")
    assert (len(convolutions), classes) == (17, None)
    ours, full = yolo.to_darknet(yolo.from_darknet(convolutions, 2, SECTION)), yolo.to_darknet(network)
    assert all(np.array_equal(a, b) for i in range(17) for a, b in zip(ours[i], full[i], strict=True))
    with pytest.raises(ModelError, match="no heads"):
        lizardseg.import_darknet(tmp_path / "tiny.conv.29", tmp_path / "model")


def test_an_old_header_is_four_bytes_shorter(saved, tmp_path):
    (tmp_path / "w").write_bytes(struct.pack("<4i", 0, 1, 0, 9) + saved.read_bytes()[20:])
    assert np.array_equal(darknet.read_weights(tmp_path / "w")[0][-1][-1], darknet.read_weights(saved)[0][-1][-1])


def test_a_cfg_gives_its_own_anchors_and_another_network_is_refused(tmp_path):
    text = darknet.cfg_text(1, SECTION).replace("23,27,37,58,81,82,81,82,", " 10,14,  23,27,  37,58,  81,82,  ")
    (tmp_path / "a.cfg").write_text("# width=8\n" + text.replace("width=", "width = "), newline="\r\n")
    found = darknet.read_cfg(tmp_path / "a.cfg")
    assert found["fine_anchors"] == [[10, 14], [23, 27], [37, 58]]
    assert (found["coarse_anchors"][2], found["input_px"], found["reach"]) == ([344, 319], 416, 1.05)
    (tmp_path / "a.cfg").write_text(text.replace("[maxpool]", "[shortcut]"))
    with pytest.raises(ModelError, match="YOLOv4-tiny"):
        darknet.read_cfg(tmp_path / "a.cfg")


def test_a_cfg_with_a_huge_mask_number_is_refused(tmp_path):
    (tmp_path / "a.cfg").write_text(darknet.cfg_text(1, SECTION).replace("mask=", "mask=1e30,"))
    with pytest.raises(ModelError, match="anchors and mask"):
        darknet.read_cfg(tmp_path / "a.cfg")


def test_names_must_be_as_many_as_the_classes(saved, tmp_path):
    (tmp_path / "two.names").write_text("deer\n\nboar\n")
    with pytest.raises(ModelError, match=r"has 2 names.*80 classes"):
        lizardseg.import_darknet(saved, tmp_path / "model", names=tmp_path / "two.names")


def test_ciou_of_known_boxes():
    xy, size = np.array([[0, 0], [1, 0], [0, 0]], np.float32), np.array([[2, 2], [2, 2], [4, 2]], np.float32)
    iou, complete = yolo.complete_iou(xy, size, xy[:1], size[:1])
    shape = 4 / math.pi**2 * (math.atan(2) - math.pi / 4) ** 2
    assert np.asarray(iou) == pytest.approx([1, 1 / 3, 1 / 2])
    assert np.asarray(complete) == pytest.approx([1, 1 / 3 - 1 / 13, 1 / 2 - shape**2 / (0.5 + shape)], abs=1e-5)


@pytest.mark.parametrize("read", [darknet.read_cfg, darknet.read_names])
def test_a_large_file_given_for_a_cfg_or_names_is_refused(tmp_path, read):
    (tmp_path / "a").write_bytes(b"\n" * 2_000_000)
    with pytest.raises(ModelError, match="over 1 MB"):
        read(tmp_path / "a")
