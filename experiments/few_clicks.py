"""Train from a few clicks on a labelled set, count its validation split, and print one row of scores for each draw.

SET holds train/labels.json, valid/labels.json (COCO) and clicks.csv. Draw 0 is clicks.csv. Other draws take as many
animals at random from the training labels or, where those are all clicked already, change only the seed.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import shapely

import lizardseg
from lizardseg.labels import Labels
from lizardseg.labels.bodies import centres

EDGE_PX = 16  # a person does not click an animal that the picture's edge cuts
ANSWERS_AT_ONCE = 25


def draw_clicks(truth: Labels, count: int, seed: int, out: Path) -> None:
    places = [
        (image.path.name, round(x, 1), round(y, 1))
        for image in truth.images
        for x, y in centres(image.annotations).tolist()
        if EDGE_PX < x < image.width - EDGE_PX and EDGE_PX < y < image.height - EDGE_PX
    ]
    chosen = np.random.default_rng(seed).permutation(len(places))[:count]
    with out.open("w", newline="") as file:
        csv.writer(file).writerows([("image", "x", "y"), *(places[index] for index in chosen)])


def answer(truth: Labels, clicks: Path, images: Path, lengths: tuple[float, float], count: int) -> Path:
    """Answer suggestions from the true labels: yes within an animal's box."""
    boxes = {i.path.name: shapely.STRtree([note.shape.envelope for note in i.annotations]) for i in truth.images}
    answers, given, seconds = clicks.with_name("answers.csv"), [], []
    while len(given) < count:
        began = time.monotonic()
        asked = lizardseg.suggest(
            [clicks, answers] if given else clicks,
            images,
            length_px=lengths,
            count=min(ANSWERS_AT_ONCE, count - len(given)),
        )
        seconds.append(time.monotonic() - began)
        if not asked:
            break
        said = [bool(len(boxes[s.image.name].query(shapely.Point(s.x, s.y)))) for s in asked]
        lizardseg.save_answers(answers, zip(asked, said, strict=True))
        given += said
    print(f"{sum(given)} yes of {len(given)}; first call {seconds[0]:.1f} s, median {np.median(seconds):.1f} s")
    return answers


def run(*command: object) -> str:
    return subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--length-px", type=float, nargs=2, required=True)
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--answers", type=int, default=0, help="simulated yes or no answers to train on as well")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--scorer", type=Path, help="a script that takes LABELS.json DETECTIONS.csv; default: evaluate")
    args, train_options = parser.parse_known_args()
    train, valid = args.set / "train", args.set / "valid"
    truth = lizardseg.read_labels(train / "labels.json")
    given = (args.set / "clicks.csv").read_text()
    for draw in args.draws:
        folder = args.out / f"draw-{draw}"
        folder.mkdir(parents=True)
        labels = [folder / "clicks.csv"]
        if draw:
            draw_clicks(truth, len(given.splitlines()) - 1, draw, labels[0])
        else:
            labels[0].write_text(given)
        if args.answers:
            labels.append(answer(truth, labels[0], train, args.length_px, args.answers))
        model, began = folder / "model", time.monotonic()
        options = ["--length-px", *args.length_px, "--minutes", args.minutes, "--set", f"seed={draw}", *train_options]
        run("-m", "lizardseg", "train", *labels, "--images", train, "--partial", *options, "--out", model)
        seconds = round(time.monotonic() - began)
        if args.scorer:
            run("-m", "lizardseg", "count", valid, "--model", model, "--out", folder / "results")
            scores = json.loads(run(args.scorer, valid / "labels.json", folder / "results" / "detections.csv"))
        else:
            scores = lizardseg.evaluate(valid / "labels.json", model, border=EDGE_PX)
        print(json.dumps({"set": args.set.name, "draw": draw, "train_s": seconds, **scores}), flush=True)


if __name__ == "__main__":
    main()
