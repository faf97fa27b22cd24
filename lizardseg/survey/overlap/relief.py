"""The ground's height, from what the bundle adjustment leaves along each baseline. Places are complex, in metres."""

import numpy as np
from scipy.spatial import KDTree

from lizardseg.survey.overlap.alignment import Alignment
from lizardseg.survey.overlap.bundle_adjustment import ACROSS_ERROR
from lizardseg.survey.overlap.matching import Link, as_xy, stack_ties

# As fractions of a frame's radius.
_SHORTEST_BASELINE = 0.1  # a shorter one shows no parallax
_WORST_MISS = 2.5 * ACROSS_ERROR  # across the baseline, of a tie that is believed
_PLACE_ERROR = 0.005
_LARGEST_GAP = 0.5  # between a point and its ties; the doubt stops growing here
_PLACE_ERROR_PER_GAP, _PARALLAX_ERROR_PER_GAP = 1 / 30, 1 / 10
_PARALLAX_ERROR = 0.02
_NEAREST_TIES = 9
_CORRECTION_ROUNDS = 2  # the nearest ties change once a point has been moved


class Relief:
    """The height of the ground, as parallax: the distance that it shifts between two views, per metre of baseline."""

    def __init__(self, alignment: Alignment, links: list[Link]) -> None:
        frames, offsets = stack_ties(links)
        first, second = (alignment.place(frames[:, side], offsets[:, side]) for side in (0, 1))
        cameras, radii_m = alignment.centres[frames], alignment.radii_m[frames[:, 0]]
        baseline = cameras[:, 1] - cameras[:, 0]
        miss = (first - second) * np.exp(-1j * np.angle(baseline))
        along, across = miss.real, miss.imag
        sound = (abs(baseline) > _SHORTEST_BASELINE * radii_m) & (abs(across) < _WORST_MISS * radii_m)
        self._parallax = along[sound] / abs(baseline[sound])
        self._ties = KDTree(as_xy(_without_parallax(first[sound], cameras[sound, 0], self._parallax)))

    def correct(self, places: np.ndarray, camera: complex, radius_m: float) -> tuple[np.ndarray, ...]:
        """For points that a frame puts at `places` on level ground: their true places, the doubt about those in any
        direction (in metres), and the doubt about their parallax. Both grow away from matched features.
        """
        if self._ties.n < _NEAREST_TIES:
            return places, np.full(len(places), _PLACE_ERROR * radius_m), np.full(len(places), _PARALLAX_ERROR)
        true, middle = places, _NEAREST_TIES // 2
        for _ in range(_CORRECTION_ROUNDS):
            distances_m, nearest = self._ties.query(as_xy(true), _NEAREST_TIES)
            ranked = np.sort(self._parallax[nearest])
            true = _without_parallax(places, camera, ranked[:, middle])
        spread = ranked[:, -2] - ranked[:, 1]  # the extremes may be wrong ties
        gap = np.minimum(distances_m[:, middle] / radius_m, _LARGEST_GAP)
        place_doubt_m = (_PLACE_ERROR + gap * _PLACE_ERROR_PER_GAP) * radius_m
        parallax_doubt = _PARALLAX_ERROR + spread + abs(ranked[:, middle]) + gap * _PARALLAX_ERROR_PER_GAP
        return true, place_doubt_m, parallax_doubt


def _without_parallax(places: np.ndarray, cameras: np.ndarray | complex, parallax: np.ndarray) -> np.ndarray:
    return cameras + (places - cameras) / (1 + parallax)
