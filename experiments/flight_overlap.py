"""Is each animal counted once in overlapping frames? Simulated detections on a real flight.

    python experiments/flight_overlap.py FOLDER_OF_FRAMES

The truth shares nothing with the method under test: no tags, no ORB features, no joint fit. Every pair of frames is
matched by SIFT at half size and checked against its fundamental matrix. An animal is put at a random pixel and carried
to the other frames by an affine fit to the nearest matches. Where those are far away or disagree (water, tree crowns),
its true place in another frame is unknown and it is not used.
"""

import argparse
import itertools
import time
from pathlib import Path

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.imagery import find_images, read_picture
from lizardseg.imagery.camera import read_pose
from lizardseg.survey.overlap import frames
from lizardseg.survey.results import Candidate, Input

LENGTH_PX = 40
JITTER_PX = 3
Matches = dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]
Animal = dict[int, np.ndarray]


def true_matches(pictures: list[np.ndarray]) -> Matches:
    sift = cv2.SIFT_create(30_000, contrastThreshold=0.015, enable_precise_upscale=True)
    halves = (cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for rgb in pictures)
    found = [sift.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None) for rgb in halves]
    matches = {}
    for i, j in itertools.combinations(range(len(pictures)), 2):
        pairs = cv2.FlannBasedMatcher().knnMatch(found[i][1], found[j][1], k=2)
        clear = [best for best, second in pairs if best.distance < 0.75 * second.distance]
        both = np.unique([(*found[i][0][m.queryIdx].pt, *found[j][0][m.trainIdx].pt) for m in clear], axis=0) * 2 + 1
        agree = cv2.findFundamentalMat(both[:, :2], both[:, 2:], cv2.FM_RANSAC, 8.0)[1].ravel() > 0
        matches[i, j], matches[j, i] = (both[agree, :2], both[agree, 2:]), (both[agree, 2:], both[agree, :2])
    return matches


def possible_animals(matches: Matches, size: np.ndarray, count: int, tries: int = 6000) -> list[Animal]:
    """Random points of the ground, each with its pixel in every frame that shows it."""
    animals = []
    for i in range(count):
        points = np.random.default_rng(i).uniform(0, size, (tries, 2))
        known, views = np.ones(tries, bool), {i: points}
        for j in set(range(count)) - {i}:
            source, target = matches[i, j]
            distances, near = KDTree(source).query(points, 12)
            design = np.dstack([source[near] - points[:, None], np.ones(near.shape)])
            fit = np.linalg.pinv(design) @ target[near]
            sure = (distances[:, 3] < 200) & (np.abs(design @ fit - target[near]).max(axis=(1, 2)) < 6)
            rough = cv2.perspectiveTransform(points[None], cv2.findHomography(source, target, cv2.RANSAC, 20.0)[0])[0]
            views[j] = np.where(sure[:, None], fit[:, 2], rough)
            known &= sure | ((rough < -100) | (rough > size + 100)).any(axis=1)
        for row in np.flatnonzero(known):
            animal = {j: xy[row] for j, xy in views.items() if ((xy[row] >= 0) & (xy[row] < size)).all()}
            # Ground that one frame alone shows would be too easy, and each piece is drawn from one frame only.
            if len(animal) > 1 and min(animal) == i:
                animals.append(animal)
    return animals


def detect(
    animals: list[Animal], inputs: list[Input], rng: np.random.Generator, recall: float, false_per_frame: int
) -> tuple[list[Candidate], int]:
    """A simulated detector's candidates, the false ones last, and how many different things are among them."""
    size = (inputs[0].width_px, inputs[0].height_px)
    things = [{j: xy for j, xy in animal.items() if rng.random() < recall} for animal in animals]
    things += [{j: rng.uniform(0, size)} for j in range(len(inputs)) for _ in range(false_per_frame)]
    candidates = []
    for j, xy in itertools.chain.from_iterable(thing.items() for thing in things):
        x, y = xy + rng.normal(0, JITTER_PX, 2)
        box = (x - LENGTH_PX / 2, y - LENGTH_PX / 2, x + LENGTH_PX / 2, y + LENGTH_PX / 2)
        score = rng.uniform(0.5, 1)
        candidates.append(Candidate(inputs[j].image, x, y, score, "animal", *box, LENGTH_PX, None, None, None, True))
    return candidates, sum(map(bool, things))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    paths = find_images([options.folder])
    pictures = [read_picture(path) for path in paths]
    height, width = pictures[0].shape[:2]
    shrink, whole = frames.FEATURE_SIDE_PX / max(width, height), shapely.box(0, 0, width, height)
    inputs, features, describing_s = [], {}, 0.0
    for path, rgb in zip(paths, pictures, strict=True):
        georef = frames.first_placement(read_pose(path), width, height)
        area_ha = georef.area_m2(whole) / 10_000
        inputs.append(Input(path.name, str(path), width, height, whole, area_ha, None, False, "frame", georef))
        small, start = cv2.resize(rgb, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA), time.process_time()
        features[path.name] = frames.describe(small)
        describing_s += time.process_time() - start
    pool = possible_animals(true_matches(pictures), np.array([width, height]), len(paths))

    placed = frames.reconcile(inputs, [], features).inputs
    start = time.process_time()
    frames.reconcile(inputs, [], features)
    placing_s = time.process_time() - start
    print(
        f"core-ms a frame: features {1000 * describing_s / len(paths):.0f}, placing {1000 * placing_s / len(paths):.0f}"
    )
    print(f"hectares: naive {sum(i.area_ha for i in inputs):.3f}, union {sum(i.area_ha for i in placed):.3f}")
    for name, items in (("tags alone", inputs), ("refined", placed)):
        places = ([items[j].georef.to_ground(xy, placed[0].georef.crs)[0] for j, xy in a.items()] for a in pool[::5])
        apart_m = np.percentile([np.hypot(*np.ptp(views, axis=0)) for views in places], [50, 95])
        print(f"spread of one animal's views, {name}: median {apart_m[0]:.2f} m, 95th percentile {apart_m[1]:.2f} m")
    heads = "Animals | Recall | False a frame | Things | Naive | Joined | Worst error | Real, counted | False, counted"
    print(f"| {heads} |\n" + "|---" * 9 + "|")
    for number, (recall, false_per_frame) in itertools.product((20, 200, 2000), ((1.0, 0), (0.8, 5))):
        rows = []
        for seed in range(options.seeds):
            rng = np.random.default_rng(seed)
            animals = [pool[index] for index in rng.choice(len(pool), number, replace=False)]
            candidates, things = detect(animals, inputs, rng, recall, false_per_frame)
            false = {(one.x_px, one.y_px) for one in candidates[len(candidates) - false_per_frame * len(inputs) :]}
            joined = frames.reconcile(inputs, candidates, features).candidates
            is_false = [(one.x_px, one.y_px) in false for one in joined if one.counted]
            rows.append((things, len(candidates), len(joined), is_false.count(False), is_false.count(True)))
        means = [f"{mean:.1f}" for mean in np.mean(rows, axis=0)]
        worst = max((row[2] / row[0] - 1 for row in rows), key=abs)
        cells = [number, recall, false_per_frame, *means[:3], f"{worst:+.1%}", *means[3:]]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
