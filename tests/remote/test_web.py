"""COGs on a web server, which fails in each way that one can."""

import json
import logging
import random
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import requests

import lizardseg
from lizardseg.app import server
from lizardseg.app.application import opened_review
from lizardseg.cli._main import main
from lizardseg.errors import RemoteError
from lizardseg.imagery import Raster, write_picture
from lizardseg.imagery.inputs import parse_inputs
from lizardseg.remote import as_path, ranges
from lizardseg.survey.sources import require_images
from tests.remote.cogs import cog, everything_written
from tests.remote.web_server import serving
from tests.standin import scene
from tests.survey.count.surveys import ANIMALS, SIDE, assert_found, mosaic

HALF = np.broadcast_to(np.arange(SIDE) > 330, (SIDE, SIDE))


@pytest.mark.parametrize(
    "stored",
    [
        {"compress": "jpeg", "quality": 95, "valid": HALF},
        {"compress": "lzw", "valid": HALF, "sparse_ok": True},
        {"driver": "GTiff", "compress": "zstd", "interleave": "band", "tiled": True},
        {"driver": "GTiff"},
    ],
)
def test_a_remote_file_has_the_pixels_of_the_local_one_in_a_few_requests(web, stored):
    path = cog(web.folder / "site one.tif", **stored)
    with Raster(path) as here, Raster(f"{web.url}/site%20one.tif") as there:
        assert here.georef == there.georef
        np.testing.assert_equal(there.read(), here.read())
    assert {name for name, _ in web.asked} == {"/site%20one.tif"}
    assert len(web.asked) < 25


def test_any_reads_give_the_files_bytes(web, monkeypatch):
    monkeypatch.setattr(ranges, "_REQUEST_BYTES", 50_000)
    monkeypatch.setattr(ranges, "_HELD_BYTES", 200_000)
    rng = random.Random(0)
    (web.folder / "noise").write_bytes(data := rng.randbytes(900_000))
    path = as_path(f"{web.url}/noise")
    for _ in range(8):
        spans = [range(start := rng.randrange(len(data)), start + rng.randrange(40_000)) for _ in range(8)]
        path.cache.expect(spans[:5])
        for span in rng.sample(spans, len(spans)):
            assert path.cache.read(span.start, len(span)) == data[span.start : span.stop]


def test_files_can_be_opened_and_closed_by_different_threads(web):
    expected = Raster(cog(web.folder / "site.tif", compress="lzw")).read().rgb
    with ThreadPoolExecutor(4) as threads:
        rasters = list(threads.map(Raster, [f"{web.url}/site.tif"] * 8))
        assert all((pixels.rgb == expected).all() for pixels in threads.map(Raster.read, rasters))
    for raster in rasters:
        raster.close()


@pytest.mark.parametrize("trouble", [503, "cut"])
def test_a_request_that_fails_once_is_made_again(web, model, tmp_path, trouble):
    cog(web.folder / "site.tif")
    failed = set()
    web.trouble = lambda span: None if span in failed else failed.add(span) or trouble
    results = lizardseg.count(f"{web.url}/site.tif", model, tmp_path / "out")
    assert results.complete
    assert_found(results, ANIMALS)


@pytest.mark.parametrize("compress", ["deflate", "lzw"])  # decoded by us, and by GDAL
def test_a_failed_range_is_never_empty_ground(web, model, tmp_path, searched, compress):
    with rasterio.open(cog(web.folder / "site.tif", compress=compress)) as file:
        lost = int(file.get_tag_item("BLOCK_OFFSET_3_3", "TIFF", 1)) + 9000
    web.trouble = lambda span: 500 if lost in span and len(span) > 4096 else None
    results = lizardseg.count(f"{web.url}/site.tif", model, tmp_path / "out")
    (item,) = results.inputs
    assert "HTTP 500" in item.error
    assert 0 < item.searched.area <= SIDE**2 - 128**2
    assert 0 < results.count < len(ANIMALS)
    web.trouble = lambda span: None
    assert_found(lizardseg.count(f"{web.url}/site.tif", model, tmp_path / "out"), ANIMALS)
    assert len(searched) < 2 * 9


def test_a_lost_tile_index_is_not_a_sparse_file(web):
    path = cog(web.folder / "site.tif", driver="GTiff", tiled=True, blockxsize=16, blockysize=16)
    with rasterio.open(path, "r+") as file:
        file.update_tags(note="x" * 200_000)  # moves the directory to the end
    for good in range(1, 30):
        web.asked.clear()
        web.trouble = lambda span, good=good: 500 if len(web.asked) > good else None
        try:
            with Raster(*parse_inputs(f"{web.url}/site.tif")) as raster:
                pixels = raster.read()
        except RemoteError:
            continue
        break
    assert good > 2
    np.testing.assert_equal(pixels, Raster(path).read())


def test_a_changed_file_is_noticed_even_with_no_etag(web, model, tmp_path):
    web.trouble = lambda span: "undated"
    for animals in (ANIMALS, [(x + 64, y) for x, y in ANIMALS]):
        cog(web.folder / "site.tif", animals, compress="none")
        assert_found(lizardseg.count(f"{web.url}/site.tif", model, tmp_path / "out"), animals)


@pytest.mark.parametrize(
    ("name", "trouble", "words"),
    [
        ("gone.tif", None, "no such object"),
        ("site.tif", 403, "give a fresh one"),
        ("site.tif", 302, "/elsewhere.tif; give the address"),
        ("site.tif", "whole", "Range requests"),
        ("site.tif", 503, "once it can be reached"),
        ("photo.png", None, "only a GeoTIFF"),
        ("plain.tif", None, "only a GeoTIFF"),
        ("site.vrt", None, "only a GeoTIFF"),
        ("sites/", None, "cannot be listed"),
    ],
)
def test_a_refusal_is_one_line_with_no_secret(web, model, tmp_path, capsys, name, trouble, words):
    rasterio.shutil.copy(cog(web.folder / "site.tif"), web.folder / "site.vrt", "VRT")
    write_picture(web.folder / "photo.png", scene(64, 64, []))
    mosaic(web.folder / "plain.tif", crs=None)
    web.trouble = lambda span: trouble
    address = f"{web.url.replace('//', '//me:SECRET@')}/{name}?sig=SECRET"
    assert main(["count", address, "--model", str(model), "--out", str(tmp_path / "out"), "--json"]) == 2
    printed = capsys.readouterr()
    assert words in json.loads(printed.out)["error"]["message"]
    assert "SECRET" not in printed.out + printed.err
    assert {asked for asked, _ in web.asked} <= {f"/{name}?sig=SECRET"}
    assert not (tmp_path / "out").exists()


def test_a_vrt_may_not_name_an_address(web, model, tmp_path):
    rasterio.shutil.copy(path := cog(web.folder / "site.tif"), vrt := tmp_path / "site.vrt", "VRT")
    vrt.write_text(vrt.read_text().replace("www/site.tif", f"{web.url}/{path.name}"))
    with pytest.raises(lizardseg.LizardsegError, match="only files on this machine"):
        lizardseg.count(vrt, model, tmp_path / "out")
    assert web.asked == []


def test_https_needs_a_trusted_certificate_and_its_query_is_kept_nowhere(tmp_path, model, monkeypatch, caplog):
    pem, tls = tmp_path / "server.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls.load_cert_chain(pem)
    caplog.set_level(logging.DEBUG)
    with serving(cog(tmp_path / "www/site.tif").parent, tls) as secure:
        with pytest.raises(lizardseg.LizardsegError, match="certificate is not trusted"):
            lizardseg.count(f"{secure.url}/site.tif", model, tmp_path / "out")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
        options = {"overlays": True, "probability": True}
        results = lizardseg.count(f"{secure.url}/site.tif?sig=SECRET", model, tmp_path / "out", **options)
        require_images(results, {})
    assert_found(results, ANIMALS)
    assert results.inputs[0].path == f"{secure.url}/site.tif"
    assert (tmp_path / "out/overlays/site-boxes.jpg").exists()
    assert b"SECRET" not in everything_written(tmp_path / "out") + caplog.text.encode()


def test_the_review_page_shows_a_remote_mosaic_again_after_an_outage(web, model, tmp_path):
    cog(web.folder / "site.tif")
    lizardseg.count(f"{web.url}/site.tif", model, tmp_path / "out")
    with server.serving(opened_review(tmp_path / "out")) as (address, _):

        def crop(x):
            return requests.get(f"{address}crops/0", {"window": [x, x, x + 64, x + 64]}, timeout=300)

        web.trouble = lambda span: 503
        assert "HTTP 503" in crop(400).text
        web.trouble = lambda span: None
        assert crop(400).headers["content-type"].startswith("image/")
