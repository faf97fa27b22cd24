"""With this folder on PYTHONPATH, every Python process records and blocks its attempts to reach beyond loopback."""

import os
import sys

LOOPBACK = ("127.0.0.1", "::1", "localhost", None)


def guard(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = args[1][0] if isinstance(args[1], tuple) else None  # anything else is a local socket's path
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    if host not in LOOPBACK:
        note(f"attempted {event} {host}")
        raise OSError("blocked by the test")


def note(line):
    with open(os.environ["GUARD_LOG"], "a") as file:  # noqa: PTH123
        file.write(line + "\n")


note("guarding " + " ".join(sys.orig_argv[1:4]).replace("\n", " ")[:60])
sys.addaudithook(guard)
