"""A web server on loopback that serves ranges of a folder's files, and fails when it is told to."""

import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    """`server.trouble(span)` gives None, a status, or "cut", "whole" or "undated"."""

    def do_GET(self):
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        data = path.read_bytes() if path.is_file() else b""
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-0")))
        span = range(first, min(last + 1, len(data)))
        self.server.asked.append((self.path, span))
        trouble = self.server.trouble(span) if data else 404
        if isinstance(trouble, int):
            self.send_response(trouble)
            self.send_header("Location", "/elsewhere.tif?token=SECRET")
            self.end_headers()
            return
        body = data if trouble == "whole" else data[span.start : span.stop]
        self.send_response(200 if trouble == "whole" else 206)
        self.send_header("Content-Length", len(body))
        if trouble != "whole":
            self.send_header("Content-Range", f"bytes {span.start}-{span.stop - 1}/{len(data)}")
        if trouble != "undated":
            self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if trouble == "cut" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked, server.trouble = folder, [], lambda span: None
        server.handle_error = lambda *_: None
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
