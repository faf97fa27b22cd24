"""One least-squares adjustment of all frames. Places are complex numbers: east + i·north, in metres.

A point at offset z from its frame's centre, as first placed, with u = z / radius, lies on level ground at

    centre + z · exp(twist) · (1 + k1·|u|² + k2·|u|⁴) / (1 + tilt·u)

where twist holds the log of a scale and a rotation, and k1 and k2 are shared by the frames from one camera. A point
above or below that level moves along the line between two cameras and never across it, so matches are trusted across
the baseline far more than along it. What is left along it measures the relief.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg
from scipy.spatial import KDTree

from lizardseg.survey.overlap.matching import Features, Link, as_xy

# Standard errors. Those of a match are fractions of the frame's radius.
_GPS_M, _SCALE, _YAW_RAD, _TILT, _LENS = 1.5, 0.1, 0.1, 0.04, 0.1
_ACROSS, _ALONG = 0.002, 0.008
_PLACE_ERROR = 0.005
_TIES_PER_LINK = 48
# Matches that miss by much more than this many standard errors lose their pull: one entry for each step.
_PATIENCE = (np.inf, np.inf, 16, 8, 4, 2, 2, 2)


@dataclass(frozen=True)
class Alignment:
    """A row for each frame. `poses`: (N, 3) centre, twist and tilt. `lenses`: k1 + i·k2, for each camera.

    `blocks`: frames with the same number are tied together by matches; the rest rely on their tags.
    """

    poses: np.ndarray
    lenses: np.ndarray
    cameras: np.ndarray
    radii_m: np.ndarray
    blocks: np.ndarray

    def place(self, frames: np.ndarray | int, offsets: np.ndarray) -> np.ndarray:
        """Where offsets in the given frames lie on level ground."""
        return self.linearised(frames, offsets)[0]

    def linearised(self, frames: np.ndarray | int, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        """The places and their (N, 8) derivatives by the frame's six numbers and the lens's two; then the local
        magnification, and the derivatives of its log (real) and of the local direction (imaginary).
        """
        (centre, twist, tilt), lens = self.poses[frames].T, self.lenses[self.cameras[frames]]
        u = offsets / self.radii_m[frames]
        r2, r4, depth = abs(u) ** 2, abs(u) ** 4, 1 + (tilt.conj() * u).real
        around, outward = (
            1 + lens.real * r2 + lens.imag * r4,
            np.maximum(1 + 3 * lens.real * r2 + 5 * lens.imag * r4, 0.1),
        )
        straight = offsets * np.exp(twist) / depth
        arm, one, lean = straight * around, np.ones_like(u), -u / depth
        slopes = [one, 1j * one, arm, 1j * arm, arm * lean.real, arm * lean.imag, straight * r2, straight * r4]
        by_lens = [(1 / around + 3 / outward) * r2 / 2, (1 / around + 5 / outward) * r4 / 2]
        growth = [0 * one, 0 * one, one, 1j * one, 1.5 * lean.real, 1.5 * lean.imag, *by_lens]
        zoom = np.exp(twist.real) * np.sqrt(abs(around * outward / depth**3))
        return centre + arm, np.column_stack(slopes), zoom, np.column_stack(growth)


class Relief:
    """The height of the ground, as parallax: the distance that it shifts between two views, per metre of baseline."""

    _NEAREST = 9
    _UNKNOWN = 0.02

    def __init__(self, alignment: Alignment, links: list[Link]) -> None:
        frames, offsets = _stack(links)
        seen = [alignment.place(frames[:, side], offsets[:, side]) for side in (0, 1)]
        cameras, radii_m = alignment.poses[frames, 0], alignment.radii_m[frames[:, 0]]
        baseline = cameras[:, 1] - cameras[:, 0]
        miss = (seen[0] - seen[1]) * np.exp(-1j * np.angle(baseline))
        sound = (abs(baseline) > 0.1 * radii_m) & (abs(miss.imag) < 2.5 * _ACROSS * radii_m)
        self._parallax = miss.real[sound] / abs(baseline[sound])
        self._tree = KDTree(as_xy(_lowered(seen[0][sound], cameras[sound, 0], self._parallax)))

    def correct(self, places: np.ndarray, camera: complex, radius_m: float) -> tuple[np.ndarray, ...]:
        """For points that a frame puts at `places` on level ground: their true places, the doubt about those in any
        direction (in metres), and the doubt about their parallax. Both grow away from matched features.
        """
        if self._tree.n < self._NEAREST:
            return places, np.full(len(places), _PLACE_ERROR * radius_m), np.full(len(places), self._UNKNOWN)
        true = places
        for _ in range(2):
            distances_m, nearest = self._tree.query(as_xy(true), self._NEAREST)
            low, middle, high = np.sort(self._parallax[nearest])[:, [1, self._NEAREST // 2, -2]].T
            true = _lowered(places, camera, middle)
        gap = np.minimum(distances_m[:, self._NEAREST // 2] / radius_m, 0.5)
        return true, (_PLACE_ERROR + gap / 30) * radius_m, self._UNKNOWN + high - low + abs(middle) + gap / 10


def _lowered(places: np.ndarray, cameras: np.ndarray | complex, parallax: np.ndarray) -> np.ndarray:
    return cameras + (places - cameras) / (1 + parallax)


def align(
    frames: list[Features], links: list[Link], cameras: np.ndarray, headings_rad: np.ndarray
) -> tuple[Alignment, Relief]:
    """Fit all frames to their matches and their tags. `cameras` numbers each frame's camera, from zero."""
    gps, radii_m = np.array([frame.centre for frame in frames]), np.array([frame.radius_m for frame in frames])
    blocks, twists = _first_twists(gps, links)
    poses = np.column_stack([gps, twists, np.zeros_like(gps)])
    alignment = Alignment(poses, np.zeros(cameras.max() + 1, complex), cameras, radii_m, blocks)
    if links:
        _adjust(alignment, gps, links)
        # Matches that only an absurd camera could explain are wrong: start again without them.
        doubted = ~((abs(poses[:, 1].real) < np.log(3)) & (abs(poses[:, 2]) < 0.5))
        if len(sound := [link for link in links if not doubted[[link.first, link.second]].any()]) < len(links):
            return align(frames, sound, cameras, headings_rad)
        # A frame that matched nothing was most likely as wrong in yaw and height as the nearest in its strip.
        matched = np.bincount(blocks)[blocks] > 1
        lone, known = np.flatnonzero(~matched), np.flatnonzero(matched)
        for other in known[KDTree(known[:, None]).query(lone[:, None], [2, 1])[1]].T:
            alike = np.cos(headings_rad[lone] - headings_rad[other]) > 0.9
            poses[lone[alike], 1] = poses[other[alike], 1]
    return alignment, Relief(alignment, links)


def _stack(links: list[Link], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """All ties as (N, 2) frames and (N, 2) offsets, with up to `most` from each link."""
    ties = [link.ties[:: -(-len(link.ties) // most) if most else 1] for link in links]
    pairs = np.array([link[:2] for link in links], int).reshape(-1, 2)
    return np.repeat(pairs, [len(part) for part in ties], axis=0), np.vstack([np.empty((0, 2), complex), *ties])


def _first_twists(gps: np.ndarray, links: list[Link]) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's block and twist: chained along the best links, then turned as a block to agree with the GPS."""
    pairs = np.array([link[:2] for link in links], int).reshape(-1, 2).T
    graph = sparse.csr_array(([1 / len(link.ties) for link in links], pairs), shape=(len(gps), len(gps)))
    tree = csgraph.minimum_spanning_tree(graph)
    _, blocks = csgraph.connected_components(tree, directed=False)
    turn = {link[:2]: link.turn for link in links} | {link[1::-1]: 1 / link.turn for link in links}
    turns, sizes = np.ones(len(gps), complex), np.bincount(blocks)
    for root in np.unique(blocks, return_index=True)[1][sizes > 1]:
        order, parents = csgraph.breadth_first_order(tree, root, directed=False)
        for frame in order[1:]:
            turns[frame] = turns[parents[frame]] * turn[parents[frame], frame]
    # Baselines vote by their length squared, so the recorded yaws decide only where the drone hardly moved.
    votes = np.zeros(len(sizes), complex)
    np.add.at(votes, blocks, (turns / abs(turns)).conj())
    for link in links:
        votes[blocks[link.first]] += (gps[link.second] - gps[link.first]) * np.conj(turns[link.first] * link.shift)
    twists = np.log(turns)
    return blocks, twists + (1j * np.angle(votes) - np.bincount(blocks, twists.real) / sizes)[blocks]


def _adjust(alignment: Alignment, gps: np.ndarray, links: list[Link]) -> None:
    """Gauss-Newton steps with Cauchy weights, in place."""
    poses, lenses = alignment.poses, alignment.lenses
    frames, offsets = _stack(links, _TIES_PER_LINK)
    lens_columns = 6 * len(poses) + 2 * alignment.cameras[frames][..., None] + np.arange(2)
    columns = np.concatenate([6 * frames[..., None] + np.arange(6), lens_columns], axis=2).ravel()
    shape, starts = (len(frames), 6 * len(poses) + 2 * len(lenses)), np.arange(0, len(columns) + 1, 16)
    # Frames with one and the same position say nothing about the distances between them.
    _, spot, sharers = np.unique(gps.round(2), return_inverse=True, return_counts=True)
    gps_m = _GPS_M * np.where(sharers > 1, 100, 1)[spot]
    # The height of the take-off point and the compass's bias are one error for a whole block, not one for each frame.
    common = np.outer(np.sqrt(np.bincount(alignment.blocks)[alignment.blocks]), [_SCALE, _YAW_RAD])
    spread = np.column_stack([gps_m, gps_m, common, np.full((len(poses), 2), _TILT)])
    for number, patience in enumerate(_PATIENCE):
        (a, by_a, zoom_a, by_zoom_a), (b, by_b, zoom_b, by_zoom_b) = map(alignment.linearised, frames.T, offsets.T)
        # Misses are measured against the local scale and direction, so that shrinking or turning it all gains nothing.
        by_a -= by_zoom_a * (a - b)[:, None] / 2
        by_b += by_zoom_b * (a - b)[:, None] / 2
        size_m = np.sqrt(alignment.radii_m[frames].prod(axis=1) * zoom_a * zoom_b)
        to_baseline = np.exp(-1j * np.angle(poses[frames[:, 1], 0] - poses[frames[:, 0], 0])) / size_m
        miss, slopes = (a - b) * to_baseline, np.hstack([by_a, -by_b]) * to_baseline[:, None]

        drift = np.column_stack([poses[:, 0] - gps, poses[:, 1:]]).view(float)
        drift[:, 3] = (drift[:, 3] + np.pi / 2) % np.pi - np.pi / 2  # A yaw that is 180° out still gives the axis.
        trust = np.append(1 / (spread**2 + (drift / 2) ** 2), np.full(2 * len(lenses), len(links) / _LENS**2))
        normal, pull = sparse.diags_array(trust), trust * np.append(drift, lenses.view(float))
        wrong = (miss.imag / _ACROSS / patience) ** 2
        along_weight = 1 / _ALONG**2 / (1 + wrong + (miss.real / _ALONG / patience) ** 2)
        across_weight = 1 / _ACROSS**2 / (1 + wrong) if np.isfinite(patience) else along_weight
        for part, weight in ((np.real, along_weight), (np.imag, across_weight)):
            rows = sparse.csr_array(((part(slopes) * np.sqrt(weight)[:, None]).ravel(), columns, starts), shape=shape)
            normal, pull = normal + rows.T @ rows, pull + rows.T @ (part(miss) * np.sqrt(weight))
        if number == 0:  # From the GPS every match misses, so at first only the centres may move.
            held = np.append(np.tile(np.arange(6) > 1, len(poses)), np.ones(2 * len(lenses), bool))
            normal = normal + sparse.diags_array(1e15 * held)
        factors = linalg.splu(normal.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        step = factors.solve(pull).view(complex)
        poses -= step[: poses.size].reshape(-1, 3)
        lenses -= step[poses.size :]
