"""Ranges and listings from S3, or a store that speaks it, set up as for the AWS tools or for GDAL."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

import botocore.session
import urllib3
from botocore import exceptions
from botocore.config import Config

from lizardseg.remote import transport
from lizardseg.remote.addresses import Address
from lizardseg.remote.transport import RequestFailed, Stamp

ROLE_VARIABLE = "LIZARDSEG_AWS_ROLE"
_METADATA_PROVIDERS = ("container-role", "iam-role")  # these ask the cloud's metadata address for keys
_KEYS = f"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or {ROLE_VARIABLE}=1 for the machine's role"
_making = threading.Lock()


def get_range(address: Address, span: range) -> tuple[bytes, Stamp]:
    """Raises RequestFailed."""
    bucket, key = address.bucket_and_key
    with _client() as client:
        reply = client.get_object(Bucket=bucket, Key=key, Range=transport.range_header(span))
        with closing(reply["Body"]) as body:
            return transport.read_reply(span, reply["ResponseMetadata"]["HTTPHeaders"], body.read)


def list_keys(bucket: str, prefix: str) -> list[str]:
    """Every key that starts with `prefix`. Raises RequestFailed."""
    with _client() as client:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


def new_session() -> Any:
    session = botocore.session.Session()
    if not _is_on(ROLE_VARIABLE):
        for provider in _METADATA_PROVIDERS:
            session.get_component("credential_provider").remove(provider)
    return session


@contextmanager
def _client() -> Iterator[Any]:
    try:
        with _making:
            settings = frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", ROLE_VARIABLE)))
            client = _client_for(settings)
        yield client
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise transport.bad_status(status, f"check the keys and AWS_REGION: {_KEYS}") from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        urllib3.exceptions.HTTPError,
    ) as error:
        raise transport.connection_failure(error, "AWS_CA_BUNDLE") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise RequestFailed(f"the AWS settings cannot be used ({type(error).__name__}); {_KEYS}") from None


@lru_cache(maxsize=1)
def _client_for(_settings: frozenset[tuple[str, str]]) -> Any:
    """The argument only renews the client when the environment changes. With no keys, requests go unsigned."""
    transport.mute_in_requests("botocore", "urllib3")
    session = new_session()
    signed = not _is_on("AWS_NO_SIGN_REQUEST") and session.get_credentials()
    config = Config(
        signature_version="s3v4" if signed else botocore.UNSIGNED,
        region_name=os.environ.get("AWS_REGION") or None,
        defaults_mode="legacy",  # "auto" asks the metadata address for the region
        connect_timeout=transport.CONNECT_S,
        read_timeout=transport.READ_S,
        max_pool_connections=transport.CONNECTIONS,
        retries={"total_max_attempts": 1},
    )
    return session.create_client("s3", endpoint_url=_gdal_endpoint(), config=config)


def _gdal_endpoint() -> str | None:
    """The endpoint by GDAL's variables. botocore reads AWS_ENDPOINT_URL itself."""
    endpoint = os.environ.get("AWS_S3_ENDPOINT") or None
    if endpoint and "://" not in endpoint:
        return f"{'https' if _is_on('AWS_HTTPS', 'yes') else 'http'}://{endpoint}"
    return endpoint


def _is_on(variable: str, default: str = "") -> bool:
    return os.environ.get(variable, default).lower() in ("1", "yes", "true", "on")
