"""How soon the page's server shows a mosaic, and suggests look-alikes in view. Prints wall and CPU seconds."""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments.whole_way import read_truth
from lizardseg.app import marking
from lizardseg.app.application import Application, opened_project
from lizardseg.app.project import settle_project
from lizardseg.app.viewing.tiles import TILE_PX
from lizardseg.imagery import Window

VIEW_PX = (1070, 630)  # the viewer on a screen of 1366 by 768


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.monotonic(), time.process_time()
    yield
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{what}: {time.monotonic() - wall:.2f} s, {time.process_time() - cpu:.2f} CPU s, peak {peak_mb:.0f} MB")


def view_about(application: Application, x: float, y: float, shrink: int) -> Window:
    item, (across, down) = application.session.images.item(0), (side * shrink // 2 for side in VIEW_PX)
    return Window(-across, -down, across, down).moved(int(x), int(y)).clipped(item.width_px, item.height_px)


def show(application: Application, level: int) -> bool:
    """Fetch the tiles of a view of the middle. Returns whether they are final."""
    item, side = application.session.images.item(0), TILE_PX << level
    cells = view_about(application, item.width_px / 2, item.height_px / 2, 1 << level).cells(side, side)
    tiles = [application.session.tiles.tile(0, level, cell.x0 // side, cell.y0 // side) for cell in cells]
    return all(tile.final for tile in tiles)


def time_viewing(application: Application) -> None:
    whole = (application.session.images.item(0).height_px // VIEW_PX[1]).bit_length() - 1
    with timed("all of it, at first"):
        show(application, max(whole, 0))
    with timed("all of it, sharp"):
        while not show(application, max(whole, 0)):
            time.sleep(1)
    for level in range(min(whole, 4), -1, -1):
        with timed(f"a view at 1:{1 << level}"):
            show(application, level)


def time_look_alikes(application: Application, truth: Path) -> None:
    session, suggester = application.session, application.suggester
    assert suggester
    (animals,) = read_truth(truth, Path(session.images.paths[0])).values()
    with timed("loading the encoder"):
        suggester.warm_up()
    for x, y, length_px in animals[:3]:
        with session.acting(session.version):
            marking.add_line(session, 0, (x - length_px / 2, y, x + length_px / 2, y), session.classes[0])
    for what, (x, y, _) in (("look-alikes after three marks", animals[2]), ("in the next view", animals[-1])):
        with timed(what):
            suggester.in_view(0, view_about(application, x, y, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mosaic", type=Path)
    parser.add_argument("--truth", type=Path, help="its animals as boxes, to time look-alikes too")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "project"
        with opened_project(out, settle_project(out, [args.mosaic])) as application:
            time_viewing(application)
            if args.truth:
                time_look_alikes(application, args.truth)


if __name__ == "__main__":
    main()
