import pytest

from lizardseg.errors import ImageError
from lizardseg.imagery import find_images

WANTED = ["Día 1/DJI_1.JPG", "Día 1/b.tiff", "a [1].png"]
OTHERS = [
    ".hidden.jpg", ".cache/a.jpg", "__MACOSX/a.jpg", "notes.txt", "a.png.aux.xml", "b.tif.ovr", "b.tif.msk",
    "results/survey.json", "results/crops/1.jpg", "model/model.json", "model/a.png", "running/.lock", "running/a.tif",
]  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    for name in WANTED + OTHERS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_a_folder_gives_the_user_s_images_once_each(folder):
    (folder / "Día 1/loop").symlink_to(folder)
    assert find_images([folder, folder / "Día 1" / ".." / WANTED[2]]) == [folder / name for name in WANTED]


def test_a_glob_passes_over_the_same_things(folder):
    assert find_images([folder / "**" / "*"]) == [folder / name for name in WANTED]
    assert find_images([folder / "D*"]) == [folder / name for name in WANTED[:2]]


def test_what_is_named_outright_is_taken(folder):
    assert find_images([folder / "results", folder / ".hidden.jpg"]) == [folder / OTHERS[8], folder / OTHERS[0]]


def test_a_vrt_stands_for_its_sources_at_any_depth(tmp_path, save, save_vrt, scene):
    save(scene, "a.tif")
    alone = save(scene, "b.tif")
    save_vrt({"a.tif": 0}, name="inner.vrt")
    outer, broken = save_vrt({"inner.vrt": 0}), save_vrt({"gone.tif": 0}, name="broken.vrt")
    assert find_images([tmp_path]) == [outer, alone, broken]


def test_an_input_without_images_is_an_error(tmp_path):
    with pytest.raises(ImageError, match="holds no images"):
        find_images([tmp_path])
    with pytest.raises(ImageError, match="no such file"):
        find_images([tmp_path / "gone"])


def test_elevation_models_beside_a_mosaic_are_passed_over(tmp_path):
    for name in ("result.tif", "tandem.tif", "dsm.tif", "gsddsm.tif", "site_DTM.tiff"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images([tmp_path])] == ["result.tif", "tandem.tif"]
    assert find_images([tmp_path / "dsm.tif"]) == [tmp_path / "dsm.tif"]
