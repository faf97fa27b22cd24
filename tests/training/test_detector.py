"""A tiny detector, from training to each command that runs it."""

import csv
import json
import shutil
from dataclasses import replace

import cv2
import keras
import numpy as np
import onnx
import pytest

import lizardseg
from lizardseg.cli._main import main
from lizardseg.compose.extract import gather_cutouts
from lizardseg.config import load_config
from lizardseg.errors import ConfigError, ImageError, LabelError, ModelError, OutputError
from lizardseg.imagery import read_picture, write_picture
from lizardseg.models import darknet, yolo
from lizardseg.models.detector_config import DetectorConfig, DetectorSection
from lizardseg.predict import blocks, detecting
from lizardseg.training.detector.data import prepare, usable_cutouts
from lizardseg.training.detector.training import DEFAULTS
from tests.discs import disc_scene

SMALL = {
    "detector": {"filters": 4, "input_px": 96, "reach": 3, "segmenter_steps": 16},
    "second_look": {"encoder": None, "filters": 4},
    "data.batch_size": 8,
    "predict.precision": "f32",
    "stages.0": {"epochs": 1, "steps": 1},
}


@pytest.fixture(scope="module")
def backgrounds(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("backgrounds"), np.random.default_rng(1)
    for number in range(3):
        write_picture(folder / f"{number}.png", disc_scene(rng, 96, 64, 0)[0])
    return folder


@pytest.fixture(scope="module")
def detector(disc_labels, backgrounds, tmp_path_factory):
    settings = {**SMALL, "stages.0": {"epochs": 4, "steps": 90, "learning_rate": 0.004}, "compose.recolour": 0}
    out = tmp_path_factory.mktemp("detector")
    return lizardseg.train_detector(disc_labels, out, backgrounds=backgrounds, backbone="darknet", settings=settings)


def scene(width=192, height=160, count=5, seed=7):
    """A picture, and the centres of its discs."""
    rgb, discs = disc_scene(np.random.default_rng(seed), width, height, count)
    return rgb, np.array([shape.centroid.coords[0] for _, shape in discs])


def assert_found(found, true, within=4):
    assert len(found) == len(true)
    assert np.linalg.norm(np.array(found)[:, None] - true, axis=2).min(0).max() < within


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, frames[0].shape[1::-1])
    for rgb in frames:
        writer.write(rgb[..., ::-1].copy())
    writer.release()


def test_it_learns_boxes_and_classes_and_keeps_its_record(detector):
    assert detector.validation["map50"] > 0.9 and detector.validation["appended_cutouts"] >= 30
    assert detector.config["detector"]["view"] == "tiles" and detector.length_px == pytest.approx(19, abs=2)
    assert lizardseg.load_model(detector.folder) == detector
    assert {"config.yaml", "history.csv", "curves.png"} <= {path.name for path in detector.folder.iterdir()}


def test_evaluate_adds_average_precision(detector, disc_labels, capsys):
    assert main(["evaluate", str(disc_labels), "--model", str(detector.folder), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["map30"] >= scores["map50"] > 0.9 and scores["map50"] >= scores["map70"] > 0 and scores["f1"] > 0.9
    assert list(scores["ap"]) == ["lizard", "skink"]


def test_count_finds_each_animal_once_across_tiles_and_blocks(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(detecting, "TILE_PX", 256)
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 20_000)
    rgb, true = scene(420, 600, 40)
    write_picture(tmp_path / "mosaic.png", rgb)
    results = lizardseg.count(tmp_path / "mosaic.png", detector.folder, tmp_path / "out")
    assert_found([(d.x_px, d.y_px) for d in results.detections], true, within=8)
    assert "validated on too few animals" in (tmp_path / "out" / "report.html").read_text()
    with pytest.raises(ConfigError, match="only boxes"):
        lizardseg.count(tmp_path / "mosaic.png", detector, tmp_path / "other", probability=True)


def test_a_photo_seen_whole_gives_boxes_in_its_own_pixels(detector, tmp_path):
    section = {**detector.config["detector"], "view": "whole", "input_px": 480}
    rgb, true = scene()
    write_picture(tmp_path / "large.png", cv2.resize(rgb, None, fx=12, fy=12))
    whole = replace(detector, config={**detector.config, "detector": section})
    seen = lizardseg.detect(tmp_path / "large.png", whole, tmp_path / "out", draw=False)
    assert_found([(row["x_px"] / 12, row["y_px"] / 12) for row in seen.detections], true)
    assert not (tmp_path / "out" / "drawn").exists()


def test_detect_reads_a_folder_of_pictures_and_video_and_outlives_a_bad_file(detector, tmp_path, capsys):
    scenes, inputs = [scene(count=1 + number, seed=number) for number in range(4)], tmp_path / "in"
    write_picture(inputs / "=a.png", scenes[0][0])
    write_picture(inputs / "=a.jpg", scene(count=0)[0])
    write_video(inputs / "clip.AVI", [rgb for rgb, _ in scenes])
    (inputs / "broken.mp4").write_bytes(b"not a video")
    out = inputs / "results"
    assert main(["detector", "detect", str(inputs), "--model", str(detector.folder), "--out", str(out)]) == 1
    assert "broken.mp4: damaged" in capsys.readouterr().err
    rows = list(csv.DictReader((out / "detections.csv").read_text().splitlines()))
    places = [("'=a.png", "", ""), *(("clip.AVI", str(number), str(number / 10)) for number in range(4))]
    for place, (_, true) in zip(places, [scenes[0], *scenes], strict=True):
        own = [row for row in rows if (row["image"], row["frame"], row["time_s"]) == place]
        assert_found([(float(row["x_px"]), float(row["y_px"])) for row in own], true)
    drawn = {item["image"]: item["drawn"] for item in json.loads((out / "summary.json").read_text())["inputs"]}
    assert len(set(drawn.values())) == 4 and drawn["broken.mp4"] is None
    assert cv2.VideoCapture(str(out / drawn["clip.AVI"])).get(cv2.CAP_PROP_FRAME_COUNT) == 4
    assert np.abs(read_picture(out / drawn["=a.png"]).astype(int) - scenes[0][0]).max() > 100
    assert len(lizardseg.detect(inputs, detector, tmp_path / "again", draw=False).inputs) == 4
    with pytest.raises(OutputError, match="already exists"):
        lizardseg.detect(inputs, detector, out)


def test_a_video_that_is_cut_short_is_reported_and_nothing_readable_writes_nothing(detector, tmp_path):
    write_video(tmp_path / "v.avi", [scene()[0]] * 12)
    whole = (tmp_path / "v.avi").read_bytes()
    (tmp_path / "v.avi").write_bytes(whole[: len(whole) // 2])
    assert "of its 12 frames" in lizardseg.detect(tmp_path / "v.avi", detector, tmp_path / "a").inputs[0]["error"]
    (tmp_path / "v.avi").write_bytes(b"")
    with pytest.raises(ImageError, match="not a video"):
        lizardseg.detect(tmp_path / "v.avi", detector, tmp_path / "b")
    assert not (tmp_path / "b").exists()


@pytest.mark.slow
def test_the_whole_pipeline_trains_a_segmenter_and_cuts_animals_from_boxes(disc_labels, backgrounds, tmp_path):
    shutil.copytree(disc_labels, tmp_path / "boxed")
    coco = json.loads((disc_labels / "labels.json").read_text())
    coco["annotations"] = [{**note, "segmentation": []} for note in coco["annotations"]]
    (tmp_path / "boxed" / "labels.json").write_text(json.dumps(coco))
    options = {"masked": disc_labels, "backgrounds": backgrounds, "settings": {**SMALL, "detector.view": "whole"}}
    model = lizardseg.train_detector(tmp_path / "boxed", tmp_path / "m", **options)
    assert model.validation["appended_cutouts"] > 0 and model.zoom == 0.5
    history = csv.DictReader((model.folder / "history.csv").read_text().splitlines())
    assert {row["network"] for row in history} == {"segmenter", "detector"}
    assert lizardseg.extract(tmp_path / "boxed", tmp_path / "cut", segmenter=model.folder / "segmenter")
    (graph,) = lizardseg.export(model, tmp_path / "m.onnx")
    assert [output.name for output in onnx.load(graph).graph.output] == ["coarse", "fine"]
    with pytest.raises(ModelError, match="--backbone darknet"):
        lizardseg.export(model, tmp_path / "m.weights")


def test_given_cutouts_are_zoomed_like_their_photos_and_none_is_from_a_held_out_one(disc_labels, tmp_path):
    lizardseg.extract(disc_labels, tmp_path / "cut")
    cutouts = gather_cutouts(tmp_path / "cut")
    config = load_config(None, {**SMALL, "detector.view": "whole"}, DEFAULTS, DetectorConfig)
    material = prepare(lizardseg.read_labels(disc_labels).images, (), (), config, None)
    material.corpus.cache.close()
    usable = usable_cutouts(cutouts, "cut", material)
    assert {cutout.source for cutout in usable} == {p.truth.path.stem for p in material.train if len(p.hulls)}
    assert 0 < len(usable) < len(cutouts)
    heights = [len(cutout.rgba) / 2 for cutout in cutouts if cutout.source in {c.source for c in usable}]
    assert [len(cutout.rgba) for cutout in usable] == pytest.approx(heights, abs=0.5)
    with pytest.raises(LabelError, match="gecko"):
        usable_cutouts([replace(cutouts[0], label="gecko")], "cut", material)


def test_fine_tuning_starts_from_the_parent(detector, disc_labels, tmp_path):
    model = lizardseg.train_detector(disc_labels, tmp_path / "m", init=detector.folder, settings=SMALL)
    assert model.validation["map50"] > 0.8
    with pytest.raises(ConfigError, match="backbone is darknet"):
        lizardseg.train_detector(disc_labels, tmp_path / "n", init=detector.folder, backbone="resnet18")


@pytest.mark.slow
def test_darknet_weights_for_other_classes_get_new_heads(disc_labels, tmp_path):
    source = yolo.to_darknet(yolo.build_yolo(5, DetectorSection(backbone="darknet")))
    darknet.write_weights(tmp_path / "five.weights", source)
    settings = {**SMALL, "detector": {"input_px": 64}, "data.batch_size": 2}
    model = lizardseg.train_detector(disc_labels, tmp_path / "m", init=tmp_path / "five.weights", settings=settings)
    trained = yolo.to_darknet(keras.saving.load_model(model.folder / "detector.keras"))
    assert np.abs(trained[19][-1] - source[19][-1]).max() < 1e-3
    assert darknet.read_weights(model.folder / "detector.weights")[1] == 2


def test_bad_input_is_refused_before_training(disc_labels, backgrounds, tmp_path):
    (tmp_path / "points.csv").write_text("image,x,y\n0.png,5,5\n1.png,9,9\n")
    (tmp_path / "short.weights").write_bytes(bytes(100))
    for labels, options, error, message in [
        (disc_labels, {"masked": disc_labels}, ConfigError, "--backgrounds"),
        (disc_labels, {"cutouts": disc_labels, "segmenter": "sam", "backgrounds": backgrounds}, ConfigError, "one of"),
        (disc_labels, {"backbone": "vgg"}, ConfigError, "resnet18"),
        (disc_labels, {"init": tmp_path / "short.weights"}, ModelError, "wrong length"),
        (disc_labels, {"backgrounds": disc_labels}, LabelError, "animal-free"),
        (tmp_path / "points.csv", {"images": disc_labels}, LabelError, "no boxes"),
    ]:
        with pytest.raises(error, match=message):
            lizardseg.train_detector(labels, tmp_path / "m", encoder="none", **options)
    assert not (tmp_path / "m").exists()
