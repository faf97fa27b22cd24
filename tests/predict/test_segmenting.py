"""Cutting animals out from boxes and clicks."""

import json

import cv2
import huggingface_hub
import numpy as np
import pytest

import lizardseg
from lizardseg import extraction
from lizardseg.compose.extract import Click, box_around, part_at
from lizardseg.compose.lizard import render_lizard
from lizardseg.errors import ConfigError, LabelError, ModelError
from lizardseg.imagery import Window, read_picture, write_picture
from lizardseg.models import hub
from lizardseg.predict.foundation import dino, sam
from lizardseg.predict.segmenting import Segmenter, load_segmenter
from lizardseg.training import segmenter
from lizardseg.training.sam_probe import fit_probe
from tests.discs import disc_scene


def jaccard(a, b):
    return (a & b).sum() / (a | b).sum()


class Bright:
    """A network for which an animal is whatever is brighter than any ground."""

    def locate(self, rgb, click):
        return part_at(rgb.max(2) > 140, click)

    def readings(self, rgb, click):
        return [np.where(self.locate(rgb, click), 3.0, -3.0)]

    def logits(self, rgb, box, area):
        return np.where(rgb[area.slices].max(2) > 140, 3.0, -3.0)


def bright_features(rgb):
    features = np.zeros((dino.CELLS, dino.CELLS, dino.CHANNELS), np.float32)
    bright = cv2.resize((rgb.max(2) > 140) * np.float32(1), features.shape[:2], interpolation=cv2.INTER_AREA)
    features[..., 0] = 20 * (2 * bright - 1)
    return features


def test_points_are_cut_out_by_a_segmenter_and_refused_without_one(tmp_path, monkeypatch):
    rgb, discs = disc_scene(np.random.default_rng(0), 192, 160, 3)
    write_picture(tmp_path / "a.png", rgb)
    rows = [f"a.png,{shape.centroid.x},{shape.centroid.y}" for _, shape in discs]
    (tmp_path / "points.csv").write_text("\n".join(["image,x,y", *rows]))
    with pytest.raises(LabelError, match="--segmenter sam"):
        lizardseg.extract(tmp_path / "points.csv", tmp_path / "cut")
    monkeypatch.setattr(extraction, "load_segmenter", lambda _: Segmenter(Bright()))
    files = lizardseg.extract(tmp_path / "points.csv", tmp_path / "cut", segmenter="sam")
    areas = [np.count_nonzero(read_picture(path, alpha=True)[..., 3]) for path in files]
    assert sorted(areas) == pytest.approx(sorted(shape.area for _, shape in discs), rel=0.1)


def test_a_click_beside_an_animal_takes_the_nearest_one():
    mask = np.zeros((20, 40), bool)
    mask[2:6, 2:6] = mask[10:18, 25:35] = True
    assert box_around(part_at(mask, Click(22, 12))) == Window(25, 10, 35, 18)
    assert not part_at(np.zeros((4, 4), bool), Click(1, 1)).any()


def test_the_probe_learns_which_feature_marks_the_animals_and_stops_on_time(disc_labels, caplog):
    images = segmenter.outlined_photos(disc_labels)
    probe = fit_probe(images, bright_features, 0, None)
    assert 20 * probe[0] == pytest.approx(1, abs=0.1)
    assert not probe[1:-1].any()
    fit_probe(images, bright_features, 0, until=1e-9)
    assert "only 1 of 10 photos" in caplog.text


def test_a_guided_segmenter_is_trained_stored_and_opened(disc_labels, tmp_path, monkeypatch):
    for module in ("lizardseg.training.segmenter", "lizardseg.predict.segmenting"):
        monkeypatch.setattr(f"{module}.Sam", Bright)
        monkeypatch.setattr(f"{module}.Dino", lambda: bright_features)
    scores = lizardseg.train_segmenter(disc_labels, tmp_path / "s", network="SAM")
    assert scores["photos"] == 2
    assert min(scores["jaccard"], scores["jaccard_from_clicks"], scores["jaccard_without_boxes"]) > 0.85
    rgb = read_picture(disc_labels / "0.png")
    assert jaccard(load_segmenter(tmp_path / "s")(rgb, None), rgb.max(2) > 140) > 0.85

    stored = json.loads((tmp_path / "s" / "model.json").read_text())
    for probe in (stored["probe"][1:], [None] * len(stored["probe"]), "1"):
        (tmp_path / "s" / "model.json").write_text(json.dumps({**stored, "probe": probe}))
        with pytest.raises(ModelError, match="385 numbers"):
            load_segmenter(tmp_path / "s")


@pytest.mark.parametrize("options", [{"network": "unet"}, {"network": "sam", "encoder": "none"}])
def test_options_that_do_not_fit_the_network_are_refused(disc_labels, tmp_path, options):
    with pytest.raises(ConfigError, match="--network"):
        lizardseg.train_segmenter(disc_labels, tmp_path / "s", **options)


def test_sam_is_downloaded_with_a_notice_and_a_failure_names_the_way_out(monkeypatch, caplog):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(ModelError, match="HF_HOME"):
        load_segmenter("sam")
    assert "156 MB" in caplog.text


def downloaded(repository):
    cached = huggingface_hub.try_to_load_from_cache(repository, hub.FILE)
    return pytest.mark.skipif(not isinstance(cached, str), reason=f"{repository} has not been downloaded")


@pytest.fixture(scope="module")
def lizard():
    """A rendered lizard off the middle of an oblong picture of mottled ground, and its mask."""
    rgba = render_lizard(np.random.default_rng(3), 220, whole=True)
    rgb, _ = disc_scene(np.random.default_rng(0), 400, 280, 0)
    rgb, mask = rgb // 4 + 180, np.zeros(rgb.shape[:2], bool)
    mask[20 : 20 + len(rgba), 150 : 150 + rgba.shape[1]] = rgba[..., 3] > 127
    rgb[mask] = rgba[rgba[..., 3] > 127, :3]
    return rgb, mask


@pytest.mark.slow
@downloaded(sam.REPOSITORY)
def test_sam_cuts_out_a_lizard_from_its_box_and_from_a_click(lizard):
    (rgb, mask), segment = lizard, load_segmenter("sam")
    assert jaccard(segment(rgb, box_around(mask)), mask) > 0.8
    thickest = cv2.minMaxLoc(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5))[3]
    assert jaccard(segment(rgb, Click(*thickest)), mask) > 0.8
    with pytest.raises(LabelError, match="needs a box or a point"):
        segment(rgb, None)


@pytest.mark.slow
@downloaded(dino.REPOSITORY)
def test_dinos_features_of_a_lizard_find_it_in_the_mirrored_picture(lizard):
    (rgb, mask), encode = lizard, dino.Dino()
    share = cv2.resize(mask * np.float32(1), (dino.CELLS,) * 2, interpolation=cv2.INTER_AREA)
    features = encode(rgb)
    direction = features[share > 0.5].mean(0) - features[share == 0].mean(0)
    likeness = encode(rgb[:, ::-1])[:, ::-1] @ direction
    assert likeness[share > 0.5].min() > np.percentile(likeness[share == 0], 95)
