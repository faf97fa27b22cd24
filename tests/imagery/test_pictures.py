import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps

from lizardseg.imagery import Raster, Window, read_mask, read_picture, write_picture


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_and_masks_come_upright(tmp_path, scene, orientation, suffix):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(scene).save(path, exif=exif)
    with Image.open(path) as image:
        image = Image.fromarray(np.asarray(image) if suffix == ".JPG" else scene)
    image.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(image))
    with Raster(path) as raster:
        assert (raster.height, raster.width, raster.orientation) == (*shown.shape[:2], orientation)
        assert np.array_equal(raster.read(Window(5, 9, 60, 40)).rgb, shown[9:40, 5:60])
    assert np.array_equal(read_mask(path), shown)


def test_a_photo_is_decoded_at_its_first_read_and_only_then(tmp_path, scene, monkeypatch):
    write_picture(tmp_path / "a.jpg", scene)
    calls, decode = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *args: calls.append(1) or decode(*args))
    with Raster(tmp_path / "a.jpg") as raster:
        assert (raster.chunk, len(calls)) == ((300, 200), 0)
        raster.read(Window(0, 0, 9, 9))
        raster.read()
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", ".jpg"), ("CMYK", ".jpg"), ("CMYK", ".tif"), ("P", ".png"), ("LA", ".png"), ("1", ".tif")],
)
def test_other_colour_modes_look_as_in_a_viewer(tmp_path, scene, mode, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(scene).convert(mode).save(path)
    with Image.open(path) as image:
        assert np.array_equal(read_picture(path), np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_soft_alpha_is_kept_and_counts_as_valid(tmp_path, scene, suffix):
    rgba, path = (
        np.dstack([scene, np.tile(np.arange(300).clip(0, 255).astype(np.uint8), (200, 1))]),
        tmp_path / f"a{suffix}",
    )
    Image.fromarray(rgba).save(path)
    assert np.array_equal(read_picture(path, alpha=True), rgba)
    with Raster(path) as raster:
        assert np.array_equal(raster.read().valid, rgba[..., 3] > 0)


def test_what_is_written_is_read_back_opaque_and_writable(tmp_path, scene):
    write_picture(tmp_path / "é.png", scene)
    assert read_picture(tmp_path / "é.png").flags.writeable
    assert np.array_equal(read_picture(tmp_path / "é.png", alpha=True), np.dstack([scene, np.full((200, 300), 255)]))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_masks_keep_their_raw_values(tmp_path, suffix):
    path, values = tmp_path / f"mask{suffix}", np.array([[0, 1, 2], [2, 0, 1]], np.uint8)
    palette = Image.fromarray(values)
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    hidden_white = np.where(values[..., None] > 0, [255, 0, 9, 255], [255, 255, 255, 0]).astype(np.uint8)
    for image, expected in (
        (palette, values),
        (Image.fromarray(values), values),
        (Image.fromarray(values > 0), values > 0),
        (Image.fromarray(values.astype("uint16") * 300), values.astype("uint16") * 300),
        (Image.fromarray(hidden_white), np.where(values[..., None] > 0, [255, 0, 9], 0)),
    ):
        image.save(path)
        assert np.array_equal(read_mask(path), expected), image.mode
