"""The same ground twice, in the files that cameras and photogrammetry write."""

import numpy as np
import pytest
import rasterio

from lizardseg.imagery import find_images, write_picture
from lizardseg.imagery.repeats import without_repeats
from tests.flights import lonlat, save_photo

COLOUR, TILE = np.zeros((60, 80, 3), np.uint8), np.zeros((256, 256, 3), np.uint8)


def searched(folder):
    return [path.relative_to(folder).as_posix() for path in without_repeats(find_images([folder])).paths]


@pytest.mark.parametrize(
    "names",
    [
        "DJI_0027_W.JPG DJI_0027_T.JPG DJI_0027_Z.JPG",
        "DJI_20230309104757_0001_D.JPG DJI_20230309104758_0001_MS_NIR.TIF DJI_20230309104758_0001_MS_G.TIF",
        "MAX_0001.JPG IRX_0001.JPG",
        "IMG_170728_101010_0001_RGB.JPG IMG_170728_101010_0001_GRE.TIF",
        "IMG_0001_1.tif IMG_0001_2.tif IMG_0001_3.tif",
    ],
)
def test_one_picture_of_a_capture_is_searched(tmp_path, names):
    for name in names.split():
        write_picture(tmp_path / name, COLOUR[..., 0] if name.lower().endswith("tif") else COLOUR)
    assert searched(tmp_path) == names.split()[:1]


def test_twins_with_other_names_are_known_by_their_tags_and_can_be_counted_alone(tmp_path):
    (tmp_path / "ir").mkdir()
    for east_m in (0, 20):
        save_photo(tmp_path / f"{east_m}.jpg", COLOUR, *lonlat(east_m, 0))
    for east_m in (1, 21, 40):
        save_photo(tmp_path / f"ir/{east_m}.jpg", COLOUR, *lonlat(east_m, 0), ImageSource="InfraredCamera")
    assert searched(tmp_path) == ["0.jpg", "20.jpg", "ir/40.jpg"]
    assert len(searched(tmp_path / "ir")) == 3


def test_pictures_that_only_look_like_twins_all_stay(tmp_path):
    names = ["12/3/1.jpg", "12/3/2.jpg", "13/1/1.jpg", "IMG_0001_1.jpg", "IMG_0001_2.jpg", "p_1_S.jpg", "p_1_W.jpg"]
    for name in names:
        write_picture(tmp_path / name, COLOUR)
    assert searched(tmp_path) == names


def test_a_mosaic_stands_for_its_tiles_previews_and_single_bands(tmp_path, save, scene):
    for name in ("tiles/20/5/7.png", "tiles/21/10/14.png"):
        write_picture(tmp_path / name, TILE)
    assert searched(tmp_path) == ["tiles/21/10/14.png"]
    save(scene, "site.tif")
    save(scene[..., 0].astype("float32"), "thermal.tif")
    save(scene[..., 0], "elsewhere.tif", transform=rasterio.Affine(0.002, 0, 500_100, 0, -0.002, 5_800_000))
    write_picture(tmp_path / "site_preview.jpg", scene[::2, ::2])
    assert searched(tmp_path) == ["elsewhere.tif", "site.tif"]
    assert "web tiles (7.png and 1 more)" in without_repeats(find_images([tmp_path])).message


def test_an_opendronemap_project_is_its_mosaic(tmp_path):
    kept = ["may/mine/a.jpg", "may/odm_orthophoto/odm_orthophoto.tif", "other/images/a.jpg"]
    made = ["images/a.jpg", "odm_texturing/map.png", "opensfm/stats/a.png", "odm_orthophoto/odm_orthophoto.png"]
    for name in kept + [f"may/{name}" for name in made]:
        write_picture(tmp_path / name, COLOUR)
    assert searched(tmp_path) == kept
