"""A stand-in for Comet's service on loopback, written from what the real client asks and expects."""

import gzip
import itertools
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

KEY = "sEcReTkEyOfTheStandIn0123"


class CometServer(ThreadingHTTPServer):
    """`outage(path)` may give a status to answer with, "hang", or a body. `requests` are the answered (path, body)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.outage, self.closed = [], lambda path: None, threading.Event()
        self.sweep, self.left, self.results = None, [], {}

    def environment(self):
        return {"COMET_API_KEY": KEY, "COMET_URL_OVERRIDE": f"{self.url}/clientlib/", "NO_PROXY": "127.0.0.1"}

    def sent(self):
        return b"\n".join(body for _, body in self.requests)

    def handle_error(self, *_):
        """A client that was killed has hung up."""

    def answer(self, path, body):
        match path.rpartition("/")[2]:
            case "run":
                uploads = {f"comet{kind}Url": f"{self.url}/upload" for kind in ("WebAsset", "WebImage")}
                return {"runId": "run", "project_id": "project", "focusUrl": f"{self.url}/me/general/", **uploads}
            case "ver":
                return {"version": "4.40.0"}
            case "spec":
                return [{"name": "maxCombo", "default": 0}, {"name": "metric", "default": "loss"}]
            case "create":
                self.sweep = json.loads(body)
                axes = {name: parameter["values"] for name, parameter in self.sweep["parameters"].items()}
                self.left = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
                return {"code": 200, "id": "sweep7"}
            case "status" if "optimizer" in path:
                return {**self.sweep, "version": "2.0", "status": "running" if self.left else "completed"}
            case "next" if self.left:
                given = {"pid": f"p{len(self.left)}", "trial": 1, "count": 1, "parameters": self.left.pop(0)}
                return {"code": 200, "parameters": given}
            case "next":
                return {"code": 200, "parameters": None}
            case "update" if "optimizer" in path:
                told = json.loads(body)
                self.results[told["pid"]] = (told["status"], told["score"])
        return {"code": 200, "is_alive_beat_duration_millis": 10_000, "gpu_monitor_interval_millis": 60_000}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, body = urlsplit(self.path).path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, trouble = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body, self.server.outage(path)
        if trouble == "hang":
            self.server.closed.wait()
            return
        if not trouble:
            self.server.requests.append((self.path, body))
        reply = json.dumps(trouble if isinstance(trouble, dict) else {} if trouble else self.server.answer(path, body))
        self.send_response(trouble if isinstance(trouble, int) else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


def read_archive(folder):
    """The messages in the one offline archive under `folder`, by type, and all of its bytes."""
    (path,) = (folder / "comet").glob("*.zip")
    with zipfile.ZipFile(path) as archive:
        messages = {}
        for message in map(json.loads, archive.read("messages.json").splitlines()):
            messages.setdefault(message["type"], []).append(message["payload"])
        return messages, b"".join(map(archive.read, archive.namelist()))


def logged_metrics(messages):
    return {one["metric"]["metricName"]: one["metric"]["metricValue"] for one in messages["metric_msg"]}
