import pytest

from lizardseg.errors import ImageError
from lizardseg.imagery import find_images
from lizardseg.imagery.discovery import skipped_elevation_models, skipped_imagery

WANTED = ["Día 1/DJI_1.JPG", "Día 1/b.tiff", "a [1].png"]
OTHERS = [
    ".hidden.jpg", ".cache/a.jpg", "__MACOSX/a.jpg", "notes.txt", "a.png.aux.xml", "b.tif.ovr", "b.tif.msk",
    "results/survey.json", "results/crops/1.jpg", "model/model.json", "model/a.png",
    "running/.count/journal.sqlite", "running/a.tif",
]  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    for name in WANTED + OTHERS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('{"format_version": 1, "kind": "counter", "classes": []}')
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
    assert len(skipped_elevation_models([tmp_path])) == 3
    assert find_images([tmp_path / "dsm.tif"]) == [tmp_path / "dsm.tif"]


@pytest.mark.parametrize("name", ["survey.json", "model.json", "summary.json", ".lock"])
@pytest.mark.parametrize("text", ["", '{"pilot": "Ana", "kind": "transect", "classes": 2}'])
def test_a_users_own_file_with_one_of_our_names_hides_nothing(tmp_path, name, text):
    (tmp_path / "north").mkdir()
    (tmp_path / "north" / name).write_text(text)
    (photo := tmp_path / "north/a.jpg").touch()
    assert find_images([tmp_path]) == find_images([tmp_path / "*"]) == [photo]


def test_raw_photos_are_named_unless_they_were_developed(tmp_path):
    (tmp_path / "b.DNG").touch()
    with pytest.raises(ImageError, match=r"b\.DNG: raw photos"):
        find_images([tmp_path])
    for name in ("a.DNG", "a.JPG"):
        (tmp_path / name).touch()
    assert skipped_imagery([tmp_path]) == [tmp_path / "b.DNG"]
