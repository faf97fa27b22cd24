"""Reviews of images that were later moved, copied, retagged or overwritten."""

import json
import shutil
from dataclasses import replace

import pytest

import lizardseg
from lizardseg.app.application import opened_review
from lizardseg.errors import ImageError
from lizardseg.imagery import write_picture
from lizardseg.labels.formats.reviewed import read_reviewed
from lizardseg.survey.results import load_results
from tests.standin import make_model, scene
from tests.survey.count.surveys import mosaic
from tests.survey.review_surveys import check, count, image

FOUND = [(100, 100, 0.9), (700, 100, 0.8), (300, 500, 0.7)]
ANIMALS = [(100, 100), (700, 100)]


def verdicts(results):
    e = lizardseg.estimate(results)
    return e and (e.confirmed, e.rejected)


def forget_sizes(folder):
    stored = json.loads((folder / "survey.json").read_text())
    for item in stored["inputs"]:
        del item["file_bytes"], item["file_sample"]
    (folder / "survey.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("recorded", [True, False])
def test_a_review_stands_when_the_next_flight_takes_its_images_place(tmp_path, recorded):
    folder = check(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS).results.folder
    if not recorded:
        forget_sizes(folder)
    (tmp_path / "a.png").write_bytes(b"the next flight")
    assert verdicts(folder) == (2, 1)
    with pytest.raises(ImageError, match=r"a\.png: has changed"), opened_review(folder):
        pass


def test_a_count_of_another_flight_takes_no_decisions_but_one_of_a_retagged_file_does(tmp_path):
    check(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS)
    (tmp_path / "a.png").write_bytes(b"another size")
    assert verdicts(count(tmp_path, [image(tmp_path)], [(100, 100, 0.9), (50, 50, 0.9)])) is None
    assert verdicts(count(tmp_path, [image(tmp_path)], FOUND)) == (2, 1)


@pytest.mark.parametrize("put", [shutil.move, shutil.copyfile])
def test_decisions_follow_a_moved_or_copied_image_to_another_model(tmp_path, put):
    item = image(tmp_path)
    check(count(tmp_path, [item], FOUND), ANIMALS)
    item = replace(item, path=str(put(item.path, tmp_path / "results" / "a.png")))
    assert verdicts(count(tmp_path, [item], FOUND, model="second")) == (2, 1)


def test_another_file_of_the_same_name_and_size_has_its_own_review_and_only_that(tmp_path):
    check(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS)
    (tmp_path / "june").mkdir()
    (tmp_path / "june/a.png").write_bytes((tmp_path / "a.png").read_bytes()[::-1])
    results = count(tmp_path, [image(tmp_path / "june")], FOUND[1:])
    assert verdicts(results) is None
    check(results, ANIMALS)
    (tmp_path / "a.png").unlink()
    assert verdicts(results) == (1, 1)


def test_a_flight_of_the_same_path_and_file_size_takes_no_decisions(tmp_path):
    model, path = make_model(tmp_path / "model"), tmp_path / "site.bmp"
    write_picture(path, scene(300, 200, [(50, 50), (150, 50)]))
    folder = check(lizardseg.count(path, model, tmp_path / "results"), [(50, 50)]).results.folder
    assert verdicts(folder) == (1, 1)
    size = path.stat().st_size
    write_picture(path, scene(300, 200, [(250, 150)]))
    assert path.stat().st_size == size
    assert not read_reviewed(folder).images
    with pytest.raises(ImageError, match="has changed"), opened_review(folder):
        pass
    assert verdicts(lizardseg.count(path, model, folder)) is None


def test_a_moved_project_is_reviewed_and_trained_on_without_another_count(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    paths = [mosaic(old / name / "site.tif", scene(300, 200, [(50, 50)]), crs=None) for name in ("may", "june")]
    check(lizardseg.count(paths, make_model(tmp_path / "model"), old / "results"), [(50, 50)])
    folder = old.rename(new) / "results"
    with pytest.raises(ImageError, match=r"site\.tif: not found.*--images"), opened_review(folder):
        pass
    with opened_review(folder, images=new):
        pass
    expected = {new / "may/site.tif", new / "june/site.tif"}
    assert {one.path for one in read_reviewed(folder).images} == expected
    assert {item.path for item in load_results(folder).inputs} == set(map(str, expected))
    assert verdicts(folder) == (2, 0)


def test_images_counted_on_windows_are_found_but_never_guessed(tmp_path):
    item = replace(image(tmp_path), path=r"D:\flight\a.png")
    folder = check(count(tmp_path, [item], FOUND), ANIMALS).results.folder
    (tmp_path / "other").mkdir()
    other = tmp_path / "other/a.png"
    shutil.copyfile(tmp_path / "a.png", other)
    with pytest.raises(ImageError, match="could both be"), opened_review(folder, images=tmp_path):
        pass
    other.write_bytes(b"another flight")
    with opened_review(folder, images=tmp_path):
        pass
    assert load_results(folder).inputs[0].path == str(tmp_path / "a.png")
    assert verdicts(folder) == (2, 1)
