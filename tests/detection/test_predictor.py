import numpy as np
import pytest

import lizardseg
from lizardseg.errors import ImageError, ModelError
from tests.standin import make_model, scene
from tests.survey.count.surveys import mosaic


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return lizardseg.Predictor(make_model(tmp_path_factory.mktemp("model")).folder)


def test_an_array_gives_what_count_gives(predictor, tmp_path):
    rgb = scene(0, 0, [(150, 40)], "skink", onto=scene(200, 120, [(40, 60), (99, 81)]))
    scene(0, 0, [(170, 95)], strength=0.5, onto=rgb)
    results = lizardseg.count(mosaic(tmp_path / "a.tif", rgb), predictor.model, tmp_path / "results")
    found, counted = (sorted(each, key=lambda one: one.x_px) for each in (predictor.detect(rgb), results.detections))
    assert [one.label for one in found] == ["lizard", "lizard", "skink"]
    np.testing.assert_allclose(*([(d.x_px, d.y_px, d.score) for d in each] for each in (found, counted)), atol=0.01)
    assert len(lizardseg.Predictor(predictor.model, threshold=0.25).detect(rgb)) == 4

    frame = results.to_geodataframe()
    assert sorted(frame["class"]) == ["lizard", "lizard", "skink"]
    lonlat = frame.to_crs(4326).geometry
    np.testing.assert_allclose([lonlat.x, lonlat.y], [frame.lon, frame.lat], atol=1e-7, rtol=0)
    assert results.to_geodataframe(near_misses=True).counted.value_counts().to_dict() == {True: 3, False: 1}


def test_a_finer_picture_is_resampled_and_its_transparent_part_passed_over(predictor):
    rgba = np.dstack([scene(400, 200, [(80, 120), (300, 60)], radius=20), np.full((200, 400), 255, np.uint8)])
    rgba[:, 200:, 3] = 0
    (found,) = predictor.detect(rgba, gsd_mm=1)
    assert (found.x_px, found.y_px, *np.ptp(found.outline, 0)) == pytest.approx((80, 120, 40, 40), abs=3)


def test_what_is_no_picture_or_too_coarse_is_refused(predictor):
    with pytest.raises(ImageError, match="uint8, got"):
        predictor.detect(np.zeros((50, 50, 3)))
    with pytest.raises(ModelError, match="too coarse"):
        predictor.detect(scene(50, 50, []), gsd_mm=8)
