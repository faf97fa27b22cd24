"""Ranges of a file on a web server."""

from functools import cache
from urllib.parse import urljoin

import requests
import urllib3

from lizardseg.remote import transport
from lizardseg.remote.addresses import Address, without_secrets
from lizardseg.remote.transport import RequestFailed, Stamp


@cache
def _session() -> requests.Session:
    transport.mute_in_requests("urllib3")
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=transport.CONNECTIONS))
    return session


def get_range(address: Address, span: range) -> tuple[bytes, Stamp]:
    """A redirect is not followed: only an address that the user gave is opened. Raises RequestFailed."""
    headers = {"Range": transport.range_header(span), "Accept-Encoding": "identity"}
    timeout = (transport.CONNECT_S, transport.READ_S)
    try:
        reply = _session().get(address.full, headers=headers, timeout=timeout, stream=True, allow_redirects=False)
        with reply:
            if reply.is_redirect:
                target = without_secrets(urljoin(address.public, reply.headers["location"]).partition("?")[0])
                raise RequestFailed(f"redirects to {target}; give the address that it leads to")
            if reply.status_code not in (200, 206):
                raise transport.bad_status(reply.status_code, "if it needs a signature, give a fresh one, in quotes")
            return transport.read_reply(span, dict(reply.headers.lower_items()), reply.raw.read)
    except ValueError:
        raise RequestFailed("is not a valid address; check it") from None
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise transport.connection_failure(error, "REQUESTS_CA_BUNDLE") from None
