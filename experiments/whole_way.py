"""From unlabelled imagery to an estimate in a real browser, within a time limit, by a person who is never wrong.

The clock adds the person's seconds (2 for a mark, an answer or a ring; 20 for a plot) to every wait for the page,
training and counting included. It prints the last estimate within the limit, and some earlier ones, as JSON.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import lizardseg
from experiments.simulated_person import SCREEN, Animal, Person, open_browser
from lizardseg.app.application import opened_project
from lizardseg.app.project import settle_project
from lizardseg.app.server import serving
from lizardseg.files import require_unused
from lizardseg.labels.bodies import centres, measured_length

MEASURED = 5
EARLIER_SHARES = (0.5, 0.75)


def read_truth(labels: Path, images: Path) -> dict[str, list[Animal]]:
    return {
        image.path.name: [
            Animal(x, y, measured_length(note) or 0)
            for note, (x, y) in zip(image.annotations, centres(image.annotations).tolist(), strict=True)
        ]
        for image in lizardseg.read_labels(labels, images).images
    }


def review(person: Person, until_s: float, truth: int) -> list[dict[str, Any]]:
    """Follow the page. Returns the estimate after each step that ended in time."""
    rows = []
    while person.elapsed_s < until_s and person.review_next():
        view = person.screen.get("review")["view"]
        animals, low, high = (view["estimate"][name] for name in ("animals", "low", "high"))
        if person.elapsed_s <= until_s:
            row = {"minutes": round(person.elapsed_s / 60, 1), "estimate": animals, "low": low, "high": high}
            row |= {"holds": high is not None and low <= truth <= high}
            row |= {"half_width": high and round((high - low) / 2 / max(animals, 1), 3)}
            rows.append(row | {"detections": view["detections"], "plots": view["progress"]["plots"]})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, help="a mosaic, or a folder of frames")
    parser.add_argument("truth", type=Path, help="every animal, as boxes or outlines")
    parser.add_argument("--out", type=Path, required=True, help="a new project")
    parser.add_argument("--limit", type=float, default=20, help="minutes in all")
    parser.add_argument("--minutes", type=float, default=5, help="of training; 0 for the steps that --set gives")
    parser.add_argument("--marks", type=int, default=20, help="taken at random from the truth")
    parser.add_argument("--grids", type=int, default=3, help="of a dozen suggestions")
    parser.add_argument("--animal", help="with --marks 0, finds the first animals")
    parser.add_argument("--again-at", type=float, help="the minute at which to train again")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    require_unused(args.out)
    truth = read_truth(args.truth, args.images)
    animals = sum(map(len, truth.values()))
    project = settle_project(args.out, [args.images], animal=args.animal, settings=args.set)
    with serving(opened_project(args.out.absolute(), project)) as (address, _), open_browser() as browser:
        page = browser.new_context(viewport=SCREEN).new_page()
        page.goto(address)
        person = Person(page, truth, args.seed)
        person.screen.settle()
        person.mark(args.marks, MEASURED)
        for _ in range(args.grids):
            person.answer_grid()
        if not args.marks:
            person.measure_marked(MEASURED)
        person.train_and_count(args.minutes)
        counted_at_s = person.elapsed_s
        if args.again_at:
            review(person, 60 * args.again_at, animals)
            person.train_and_count(args.minutes)
        rows = review(person, 60 * args.limit, animals)
        comparison = person.screen.get("training")["view"]["comparison"]
    earlier = [[row for row in rows if row["minutes"] <= share * args.limit][-1:] for share in EARLIER_SHARES]
    seconds = {**person.spent_s, "waiting": round(person.screen.waited_s), "to_first_count": round(counted_at_s)}
    result = {"truth": animals, **(rows[-1] if rows else {}), "seconds": seconds, "comparison": comparison}
    print(json.dumps(result | {"earlier": [row for last in earlier for row in last]}))


if __name__ == "__main__":
    main()
