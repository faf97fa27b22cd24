"""Every known resolution is used, and imagery that the model does not suit is refused."""

from dataclasses import replace

import pytest
from rasterio import Affine

import lizardseg
from lizardseg.labels.sets import empty_images
from lizardseg.models.folder import save_model
from lizardseg.training.corpus import resolve_gsd
from tests.flights import FOCAL_PX, Shot
from tests.standin import make_model, scene
from tests.survey.count.surveys import UPRIGHT, flight, mosaic

PLACES_M = [(-6, 4), (5, 2), (0, -5)]


def coarser(path, times):
    return mosaic(path, scene(199, 199, [(50, 50)], radius=10 / times), transform=UPRIGHT @ Affine.scale(times))


@pytest.mark.parametrize(("times", "codes"), [(0.5, []), (1.4, []), (2, ["scale-coarse"])])
def test_what_inspect_accepts_is_counted(tmp_path, model, times, codes):
    path = coarser(tmp_path / "site.tif", times)
    results = lizardseg.count(path, model, tmp_path / "out")
    assert lizardseg.inspect(path, model=model).model_suits
    assert (results.count, [warning.code for warning in results.warnings]) == (1, codes)


def test_what_inspect_rejects_is_counted_only_on_request(tmp_path, model):
    path = coarser(tmp_path / "site.tif", 3)
    assert lizardseg.inspect(path, model=model).model_suits is False
    with pytest.raises(lizardseg.LizardsegError, match=r"site\.tif.* 7 px long, not 20.*--any-scale"):
        lizardseg.count(path, model, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert lizardseg.count(path, model, tmp_path / "out", any_scale=True).warnings[0].code == "scale-unsuited"


def test_photos_are_judged_by_their_height_and_given_no_advice_that_fails(tmp_path, model):
    with pytest.raises(lizardseg.LizardsegError, match=r"54\.1 mm and the model's 2 mm") as refusal:
        lizardseg.count(flight(tmp_path / "in", [Shot(0, 0)], PLACES_M), model, tmp_path / "out")
    assert "--any-scale" not in str(refusal.value)


def test_photos_from_twice_the_models_height_are_resampled_as_training_would(tmp_path, frame_model):
    photos = flight(tmp_path / "in", [Shot(0, 0, height_m=60)], PLACES_M)
    results = lizardseg.count(photos, frame_model, tmp_path / "out")
    assert results.count == 3
    assert [one.length_m for one in results.detections] == pytest.approx([20 * 30 / FOCAL_PX] * 3, rel=0.2)
    trained_at_m = resolve_gsd(empty_images(photos, None), lizardseg.Config(), None, None)[0]
    assert [results.inputs[0].gsd_m, trained_at_m] == pytest.approx([60 / FOCAL_PX] * 2, rel=1e-3)


def test_the_frames_fit_corrects_a_height_above_the_wrong_ground(tmp_path, frame_model, searched):
    shots = [Shot(east, north) for east in (-10, 10) for north in (-24, -8, 8, 24)]
    photos = flight(tmp_path / "in", shots, PLACES_M, recorded_height_m=19)
    results = lizardseg.count(photos, frame_model, tmp_path / "out")
    assert results.count == 3
    assert [item.gsd_m for item in results.inputs] == pytest.approx([30 / FOCAL_PX] * 8, rel=0.1)
    assert [one.length_m for one in results.detections] == pytest.approx([20 * 30 / FOCAL_PX] * 3, rel=0.2)
    searched.clear()
    assert (lizardseg.count(photos, frame_model, tmp_path / "out").candidates, searched) == (results.candidates, [])


def test_a_model_that_learned_by_the_same_wrong_height_sees_the_flight_as_it_did(tmp_path):
    shots = [Shot(east, north) for east in (-10, 10) for north in (-24, -8, 8, 24)]
    photos = flight(tmp_path / "in", shots, PLACES_M, recorded_height_m=19)
    save_model(replace(make_model(tmp_path / "model", gsd_m=19 / FOCAL_PX), gsd_by_height=True))
    results = lizardseg.count(photos, tmp_path / "model", tmp_path / "out")
    assert (results.count, any(item.resampled for item in results.inputs)) == (3, False)
