"""The inputs of a count, which may be on this computer or on a server."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from lizardseg.errors import ConfigError, ImageError
from lizardseg.files import PathLike
from lizardseg.imagery.discovery import find_images, is_image, is_picture
from lizardseg.remote import RemotePath, is_address
from lizardseg.remote.addresses import Address, parse_address
from lizardseg.remote.transport import with_retries

_OUR_RESULT = ("survey.json", "summary.json", "detections.csv")


def parse_inputs(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    """Each input as a Path or a RemotePath. Nothing is opened. Raises ConfigError for a bad address."""
    paths: list[Path] = []
    addresses: dict[str, Address] = {}
    for given in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if isinstance(given, RemotePath) or not is_address(os.fspath(given)):
            paths.append(given if isinstance(given, Path) else Path(given))
            continue
        address = parse_address(os.fspath(given))
        if addresses.setdefault(address.public, address) != address:
            raise ConfigError(f"{address.public}: is given with two queries, which results cannot tell apart; give one")
        paths.append(RemotePath.given(address))
    return paths


def local(inputs: Iterable[Path]) -> list[Path]:
    return [path for path in inputs if not isinstance(path, RemotePath)]


def find_inputs(inputs: Sequence[Path]) -> list[Path]:
    """As `find_images`, followed by the objects that the remote inputs stand for."""
    remote = [found for path in inputs if isinstance(path, RemotePath) for found in objects_at(path)]
    return [*find_images(local(inputs)), *dict.fromkeys(remote)]


def is_pattern(path: RemotePath) -> bool:
    return path.source.address.on_s3 and "*" in str(path)


def objects_at(path: RemotePath) -> list[RemotePath]:
    """The object itself, or the images under an S3 prefix, or those that match a `*`. Raises ImageError for none."""
    address = path.source.address
    if not address.on_s3 and path.is_dir():
        raise ImageError(f"{path}: a web server's folder cannot be listed; give each file's address, or an s3:// one")
    if not address.on_s3 or (is_image(path.name) and not path.is_dir() and not is_pattern(path)):
        return [path]
    from lizardseg.remote.s3 import list_keys

    bucket, key = address.bucket_and_key
    prefix = key.partition("*")[0] if is_pattern(path) else f"{key.removesuffix('/')}/" if key else ""
    keys = with_retries(str(path), partial(list_keys, bucket, prefix))
    if not keys and key and not (path.is_dir() or is_pattern(path)):
        return [path]  # perhaps an object whose name has no suffix
    wanted = _images(keys, prefix[: prefix.rfind("/") + 1])
    if is_pattern(path):
        wanted = [found for found in wanted if fnmatchcase(found, key.replace("[", "[[]"))]
    if not wanted:
        raise ImageError(f"{path}: holds no images")
    return [on_s3(f"s3://{bucket}/{found}") for found in sorted(wanted)]


def on_s3(address: str) -> RemotePath:
    """For an address that a listing gave, whose key may hold any character."""
    return RemotePath.given(Address(address, address))


def _images(keys: list[str], folder: str) -> list[str]:
    """Sifted like the files of a `folder`. A VRT is passed over, so its sources are counted in its place."""
    known, marker = set(keys), f"/{_OUR_RESULT[0]}"
    marked = (key.removesuffix(marker) for key in keys if key.endswith(marker))
    results = tuple(f"{home}/" for home in marked if all(f"{home}/{name}" in known for name in _OUR_RESULT))
    return [
        key
        for key in keys
        if is_picture(Path(key.rpartition("/")[2]))
        and not key.lower().endswith(".vrt")
        and not key.startswith(results)
        and "/." not in f"/{key.removeprefix(folder)}"
    ]
