"""Ways to work the application, with a browser or without, and to see what it has stored."""

from contextlib import contextmanager

from experiments.simulated_person import Screen
from lizardseg.app.application import opened_project
from lizardseg.app.project import settle_project
from lizardseg.app.web import create_app
from lizardseg.labels.decisions import Decision, Decisions

MARKUP = "<img src=x onerror=alert(1)>"
FOUND = [(100, 100, 0.9), (700, 100, 0.7), (300, 300, 0.45), (900, 300, 0.3)]  # The last two do not count.


def opening(inputs, out, **options):
    return opened_project(out, settle_project(out, [inputs], **options))


def open_page(context, address):
    screen = Screen(context.new_page())
    screen.page.goto(address)
    screen.settle()
    return screen


def stored(folder, kind=Decision):
    return [record for record in Decisions(folder).read() if isinstance(record, kind)]


def said(folder):
    """Each stored verdict, by its place to the nearest 10 px."""
    return [(round(mark.spot.x, -1), round(mark.spot.y, -1), mark.verdict) for mark in stored(folder)]


class Client:
    """A page that is never out of date."""

    def __init__(self, application):
        self.application, self.http = application, create_app(application, "key").test_client()

    def view(self, path):
        response = self.http.get(f"/key/{path}")
        assert response.status_code == 200, response.text
        return response.json["view"]

    @property
    def status(self):
        return self.http.get("/key/status").json["status"]

    def post(self, action, **arguments):
        return self.http.post(f"/key/do/{action}/{self.status['version']}", json=arguments)

    def do(self, action, **arguments):
        response = self.post(action, **arguments)
        assert response.status_code == 200, response.text
        return response.json["version"]


@contextmanager
def client_of(opened):
    with opened as application:
        yield Client(application)
