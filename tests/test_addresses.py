"""Addresses as text; nothing here is fetched."""

import pickle
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lizardseg.errors import ConfigError
from lizardseg.imagery.inputs import parse_inputs
from lizardseg.remote import as_path, is_address, without_secrets
from lizardseg.remote.addresses import parse_address
from lizardseg.remote.ranges import merged

SIGNED = "https://me:SECRET@host:8443/a%20b/c.tif?sig=SECRET&x=1#SECRET"


@pytest.mark.parametrize("typed", [SIGNED, "HTTPS" + SIGNED[5:], str(Path(SIGNED)), str(PureWindowsPath(SIGNED))])
def test_only_the_public_part_is_shown_and_a_worker_gets_the_rest(typed):
    path = as_path(typed)
    assert (str(path), path.parent.name, path.name) == ("https://host:8443/a%20b/c.tif", "a b", "c.tif")
    assert "SECRET" not in repr((path, path.source.address)) + without_secrets(f"{typed}: failed")
    assert pickle.loads(pickle.dumps(path)).source.address.full == SIGNED
    assert not path.with_suffix(".prj").exists()


@pytest.mark.parametrize(
    "typed",
    ["s3://id:SECRET@bucket/a", "s3://b/a?SECRET", "s3://", "https://[SECRET", "https://me:SECRET/a", "gs://b/SECRET"],
)
def test_a_bad_address_is_refused_without_being_repeated(typed):
    with pytest.raises(ConfigError) as refusal:
        parse_address(typed)
    assert "SECRET" not in str(refusal.value)


def test_two_addresses_that_would_be_stored_alike_are_refused():
    with pytest.raises(ConfigError, match="two queries"):
        parse_inputs(["https://host/get?id=1", "https://host/get?id=2"])


def test_a_windows_drive_is_no_address():
    assert not any(map(is_address, ["C://data/a.tif", r"C:\data\a.tif", r"\\server\share\a.tif", "s3/a.tif"]))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 20 << 20), st.integers(1, 3 << 20)), max_size=20))
def test_each_span_lies_whole_in_one_request(places):
    spans = [range(start, start + size) for start, size in places]
    requests = merged(spans)
    assert all(any(span[0] in request and span[-1] in request for request in requests) for span in spans)
    assert all(len(request) < 8 << 20 for request in requests)
