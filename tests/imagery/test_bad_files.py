import contextlib
import struct
import zlib

import numpy as np
import pytest
import rasterio
from PIL import Image

import lizardseg
from lizardseg.errors import ImageError
from lizardseg.imagery import Raster, Window, encode_picture, read_mask, read_picture

TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}
CHECKED = {
    "a.jpg": {"driver": "JPEG"},
    "a.png": {"driver": "PNG"},
    "jpeg.tif": {"compress": "jpeg", "photometric": "ycbcr", **TILED},
    "planar.tif": {"compress": "jpeg", "interleave": "band", **TILED},
    "deflate.tif": {"compress": "deflate", **TILED},
    "planes.tif": {"compress": "deflate", "interleave": "band", **TILED},
    "lzw.tif": {"compress": "lzw"},
}
KINDS = CHECKED | {
    "plain.tif": {},
    "packed.tif": {"compress": "packbits"},
    "a.bmp": {"driver": "BMP"},
    "a.webp": {"driver": "WEBP"},
    "a.jp2": {"driver": "JP2OpenJPEG"},
}


@pytest.fixture(autouse=True)
def silence(capfd, caplog, recwarn):
    yield
    assert capfd.readouterr().err == ""
    assert [record.getMessage() for record in caplog.get_records("call")] == []
    assert [str(warning.message) for warning in recwarn if "Deprecation" not in warning.category.__name__] == []


def refused(path, match=""):
    with pytest.raises(ImageError, match=f"{path.name}.*{match}") as caught:
        read_picture(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", KINDS)
def test_a_file_cut_short_anywhere_is_refused(save, scene, name):
    path = save(scene, name, **KINDS[name])
    data = path.read_bytes()
    for length in (0, 5, 30, 200, 300, 500, len(data) // 2, len(data) - 40):
        path.write_bytes(data[:length])
        refused(path)


def test_a_16_bit_png_cut_short_is_refused(save, scene):
    path = save(scene.astype("uint16") * 257, "deep.png", driver="PNG")
    path.write_bytes(path.read_bytes()[:-5000])
    refused(path)


@pytest.mark.parametrize("through_vrt", [False, True])
@pytest.mark.parametrize("name", CHECKED)
def test_a_hole_is_refused_every_time_that_it_is_read(save, save_vrt, scene, name, through_vrt):
    path = save(scene, name, **CHECKED[name])
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 1500] = bytes(1500)
    path.write_bytes(data)
    with Raster(save_vrt({name: 0}) if through_vrt else path) as raster:
        for _ in range(2):
            with pytest.raises(ImageError, match="damaged"):
                raster.read(Window(1, 1, 299, 199))
        if "tiled" in CHECKED[name]:
            assert np.abs(raster.read(Window(0, 0, 9, 9)).rgb.astype(int) - scene[:9, :9]).mean() < 4


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"a.jp2"}))  # there, libgeotiff itself prints of broken keys
def test_random_damage_to_a_header_raises_nothing_but_image_errors(save, scene, name):
    path, rng = save(scene[:70, :90], name, **KINDS[name]), np.random.default_rng(0)
    data = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(25):
        broken = data.copy()
        broken[rng.integers(0, 400, 2)] = rng.integers(0, 256, 2)
        path.write_bytes(broken.tobytes())
        with contextlib.suppress(ImageError), Raster(path) as raster:
            assert raster.read(Window(0, 0, 1, 1)).rgb.shape == (1, 1, 3)
            assert raster.pixel_size_m is None or min(raster.pixel_size_m) > 0


def test_a_camera_s_padding_and_trailers_are_harmless(tmp_path, scene):
    data, path = encode_picture(scene), tmp_path / "a.jpg"
    path.write_bytes(data)
    clean = read_picture(path)
    for padded in (data[:-2] + bytes(12) + data[-2:], data + b"a maker's notes"):
        path.write_bytes(padded)
        assert np.array_equal(read_picture(path), clean)


def test_what_is_not_an_image_is_named(tmp_path):
    (tmp_path / "notes.tif").write_text("x,y\n1,2\n3,4\n")
    refused(tmp_path / "notes.tif", "not a readable image")
    refused(tmp_path / "gone.tif", "no such file")
    refused(tmp_path, "not a file")


def test_a_vrt_may_name_only_images_on_this_machine(tmp_path, save_vrt):
    (tmp_path / "service.xml").write_text("<GDAL_WMS/>")
    refused(save_vrt({"gone.tif": 0}), "gone.tif: no such file")
    refused(save_vrt({"long" * 99: 0}), "name too long")
    refused(save_vrt({"service.xml": 0}), "not a readable image")
    refused(save_vrt({"all.vrt": 0}), "nest")
    inner = save_vrt({"/vsimem/a.tif": 0}, name="inner.vrt")
    refused(inner, "only files on this machine")
    save_vrt({"inner.vrt": 0})
    with pytest.raises(ImageError, match="only files on this machine"):
        Raster(tmp_path / "all.vrt")
    refused(save_vrt({f"file://{tmp_path}/a.tif": 0}), "only files on this machine")
    inner.write_text('<!DOCTYPE a [<!ENTITY b "c">]><VRTDataset>&b;</VRTDataset>')
    refused(inner, "Entities")


def test_a_mask_sidecar_must_be_a_tiff(save, save_vrt, scene):
    path = save(scene)
    save_vrt({path.name: 0}, name="scene.tif.msk")
    refused(path, "not a TIFF")


def test_too_much_in_one_piece_is_refused_from_the_header(tmp_path, scene):
    data = bytearray(encode_picture(scene, ".png"))
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    refused(tmp_path / "huge.png", "160 megapixels.*gdal_translate")

    profile = {
        "count": 3,
        "dtype": "uint8",
        "compress": "lzw",
        "sparse_ok": True,
        "transform": rasterio.Affine.scale(2),
    }
    rasterio.open(tmp_path / "strip.tif", "w", width=20_000, height=20_000, blockysize=20_000, **profile).close()
    refused(tmp_path / "strip.tif", "160 megapixels.*gdal_translate")
    rasterio.open(tmp_path / "wide.tif", "w", width=50_000, height=50_000, tiled=True, **profile).close()
    refused(tmp_path / "wide.tif", "held at once")
    with pytest.raises(ImageError, match="held at once"):
        read_mask(tmp_path / "wide.tif")


@pytest.mark.parametrize("name", ["a.jpg", "a.jpg.aux.xml", "a.prj"])
def test_a_huge_photo_or_sidecar_is_refused_unread(tmp_path, scene, name):
    (tmp_path / "a.jpg").write_bytes(encode_picture(scene))
    (tmp_path / "a.jgw").write_text("1\n0\n0\n-1\n5\n5\n")
    with (tmp_path / name).open("ab") as file:
        file.truncate(2**31)
    with pytest.raises(ImageError, match=f"{name}: is over the limit"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("name", "remedy"), [("a.DNG", "develop"), ("a.nef", "develop"), ("renamed.tif", "develop"), ("a.MP4", "ffmpeg")]
)
def test_raw_photos_and_video_are_refused_with_the_way_out(tmp_path, scene, name, remedy):
    dng_version = {50706: b"\1\4\0\0"} if name == "renamed.tif" else {}
    Image.fromarray(scene).save(tmp_path / name, "TIFF", tiffinfo=dng_version)
    for given in (tmp_path / name, tmp_path):
        with pytest.raises(ImageError, match=remedy):
            lizardseg.inspect(given)
