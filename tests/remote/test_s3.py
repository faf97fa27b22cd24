"""Counting from a real S3 server."""

import csv
import logging
import threading

import pytest

import lizardseg
from lizardseg.cli._main import main
from lizardseg.remote import s3 as s3_client
from lizardseg.remote import transport
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.sources import require_images, with_images_in
from tests.remote.cogs import cog, everything_written
from tests.remote.seaweed import ENDPOINT, KEY_ID, SECRET
from tests.survey.count.surveys import ANIMALS, assert_found


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return cog(tmp_path_factory.mktemp("cogs") / "site.tif")


@pytest.fixture
def address(s3, site, request):
    return s3.put(f"{request.node.originalname}/site.tif", site)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_an_object_counts_as_its_file_does_and_no_key_is_kept(address, site, model, out, tmp_path, caplog):
    expected = lizardseg.count(site, model, tmp_path / "local")
    caplog.set_level(logging.DEBUG)
    results = lizardseg.count(address, model, out)
    assert (results.candidates, results.area_ha) == (expected.candidates, expected.area_ha)
    assert results.inputs[0].path == address
    kept = everything_written(out) + caplog.text.encode()
    assert not any(secret.encode() in kept for secret in (KEY_ID, SECRET, "Signature"))
    require_images(results, Ledger(results).numbers)
    assert with_images_in(results, site.parent).inputs[0].path == str(site)
    assert with_images_in(expected, address).inputs[0].path == address


def test_a_new_signature_searches_nothing_and_a_new_object_everything(s3, site, model, out, tmp_path, searched):
    s3.put("signed.tif", site)
    for seconds in (600, 700):
        assert_found(lizardseg.count(s3.signed("signed.tif", seconds), model, out), ANIMALS)
    assert len(searched) == 9
    s3.put("signed.tif", cog(tmp_path / "new.tif", ANIMALS[:4]))
    assert_found(lizardseg.count(s3.signed("signed.tif"), model, out), ANIMALS[:4])
    assert b"X-Amz" not in everything_written(out)


def test_an_object_that_changes_midway_is_not_mixed_with_the_old(s3, address, model, out, tmp_path, one_at_a_time):
    moved = [(x + 64, y) for x, y in ANIMALS]
    new = cog(tmp_path / "new.tif", moved)
    one_at_a_time(3, lambda: s3.put(address.split("/", 3)[3], new))
    results = lizardseg.count(address, model, out)
    assert "changed while it was being read" in results.inputs[0].error
    assert all(round(found.x_px) % 250 in (50, 51) for found in results.detections)
    assert_found(lizardseg.count(address, model, out), moved)


@pytest.fixture
def one_at_a_time(monkeypatch):
    """Do something just before the block of this number is searched, on the only thread."""
    from lizardseg.survey.count import cluster

    def before_block(number, action):
        run, begun = cluster.run_task, []

        def counted(search, task):
            begun.append(task)
            if len(begun) == number:
                action()
            return run(search, task)

        monkeypatch.setenv("LIZARDSEG_THREADS", "1")
        monkeypatch.setattr(cluster, "run_task", counted)

    return before_block


def test_an_outage_gives_part_of_a_count_and_the_rerun_the_rest(s3, address, model, out, searched, one_at_a_time):
    one_at_a_time(3, s3.kill_gateway)
    command = ["count", address, "--model", str(model), "--out", str(out)]
    try:
        assert main(command) == 1
        (item,) = lizardseg.load_results(out).inputs
        assert "the connection failed" in item.error
        assert item.searched.area < item.width_px * item.height_px / 2
        assert main(command) == 2
    finally:
        s3.start_gateway()
    assert main(command) == 0
    assert_found(lizardseg.load_results(out), ANIMALS)
    assert len(searched) <= 9 + 7


def test_a_short_outage_is_waited_out(s3, address, model, out, monkeypatch, one_at_a_time):
    monkeypatch.setattr(transport, "RETRY_WAITS_S", [0.2] * 1500)
    restart = threading.Thread(target=s3.start_gateway)
    one_at_a_time(3, lambda: (s3.kill_gateway(), restart.start()))
    results = lizardseg.count(address, model, out)
    restart.join()
    assert_found(results, ANIMALS)
    assert results.complete


def test_each_entry_of_a_prefix_is_a_site(s3, site, model, out, tmp_path, searched):
    (torn := tmp_path / "torn").write_bytes(site.read_bytes()[:200])
    s3.put("night/north é+#?.tif", site)
    s3.put("night/south/deep/a.tif", cog(tmp_path / "south.tif", ANIMALS[:4]))
    old = [f"old/{name}" for name in ("survey.json", "summary.json", "detections.csv", "probability/a.tif")]
    for key in ("torn.tif", "notes.txt", "dsm.tif", ".hidden/a.tif", *old):
        s3.put(f"night/{key}", torn)
    s3.put("night-2/a.tif", torn)
    for prefix in ("s3://surveys/night", "s3://surveys/night/"):
        assert main(["count", prefix, "--each", "--model", str(model), "--out", str(out)]) == 1
        with (out / "sites.csv").open(encoding="utf-8") as file:
            assert [(row["site"], row["count"]) for row in csv.DictReader(file)] == [
                ("north_é", "18"),
                ("south", "4"),
                ("torn", ""),
            ]
    assert len(searched) == 18
    assert lizardseg.count("s3://surveys/night/s*.tif", model, tmp_path / "one").count == 4
    sites = lizardseg.count_each(["s3://surveys/night/south/", "s3://surveys/gone.tif", "s3://gone/"], model, out)
    assert [site.complete for site in sites] == [True, False, False]


def test_dask_workers_read_for_themselves(s3, site, model, out, monkeypatch):
    pytest.importorskip("distributed")
    s3.put("dask.tif", site)
    assert_found(lizardseg.count(s3.signed("dask.tif"), model, out, workers=1), ANIMALS)


def test_gdals_variables_name_the_endpoint_too(address, model, out, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_S3_ENDPOINT", ENDPOINT.removeprefix("http://"))
    monkeypatch.setenv("AWS_HTTPS", "NO")
    assert lizardseg.count(address, model, out).complete


def test_wrong_keys_are_named_but_not_shown(address, model, out, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(lizardseg.LizardsegError, match=r"HTTP 403.*AWS_ACCESS_KEY_ID") as refusal:
        lizardseg.count(address, model, out)
    assert "wrong-secret" not in str(refusal.value)
    assert KEY_ID not in str(refusal.value)


def test_with_no_keys_the_machines_role_is_not_asked_for(s3, site, address, web, model, out, monkeypatch):
    """`web` stands for the address that hands out a container's keys."""
    public = s3.put("site.tif", site, bucket="public")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{web.url}/keys")
    with pytest.raises(lizardseg.LizardsegError, match=s3_client.ROLE_VARIABLE):
        lizardseg.count(address, model, out)
    assert lizardseg.count(public, model, out).complete
    assert web.asked == []
    assert "iam-role" not in providers()
    monkeypatch.setenv(s3_client.ROLE_VARIABLE, "1")
    assert {"iam-role", "container-role"} <= providers()


def providers():
    return {provider.METHOD for provider in s3_client.new_session().get_component("credential_provider").providers}
