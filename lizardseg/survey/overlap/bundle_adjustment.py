"""One robust least-squares adjustment of all frames' poses to their tie points and their tags.

A point above or below level ground moves along the line between two cameras and never across it, so ties are trusted
across the baseline far more than along it. Places are complex numbers: east + i·north, in metres.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg
from scipy.spatial import KDTree

from lizardseg.survey.overlap.alignment import LENS_UNKNOWNS, POSE_UNKNOWNS, Alignment
from lizardseg.survey.overlap.matching import Features, Link, chain, stack_ties

# Standard errors of the tags, and of a lens that is taken to be straight.
_GPS_ERROR_M, _SCALE_ERROR, _YAW_ERROR_RAD, _TILT_ERROR, _LENS_ERROR = 1.5, 0.1, 0.1, 0.04, 0.1
_STALE_GPS_FACTOR = 100
_TAG_CAUCHY_SCALE = 2  # in standard errors
# Standard errors of a tie, as fractions of the frame's radius.
ACROSS_ERROR, _ALONG_ERROR = 0.002, 0.008
_TIES_PER_LINK = 48
# For each Gauss-Newton step: ties that miss by much more than this many standard errors lose their pull.
_TIE_CAUCHY_SCALES = (np.inf, np.inf, 16, 8, 4, 2, 2, 2)
_HELD_WEIGHT = 1e15  # keeps an unknown from moving
# Ties that need more than this to explain them are wrong.
_WILDEST_SCALE, _WILDEST_TILT = 3, 0.5
_SAME_STRIP_COSINE = 0.9  # between two recorded headings
_CENTRE_COLUMNS, _YAW_COLUMN = 2, 3  # among a frame's unknowns


def align(
    frames: list[Features], links: list[Link], cameras: np.ndarray, headings_rad: np.ndarray
) -> tuple[Alignment, list[Link]]:
    """Fit all frames, and return the links that held. `cameras` numbers each frame's camera, from zero."""
    gps = np.array([frame.centre for frame in frames])
    has_gps = np.array([frame.has_gps for frame in frames])
    blocks, twists = _first_twists(gps, has_gps, links)
    alignment = Alignment(
        poses=np.column_stack([gps, twists, np.zeros_like(gps)]),
        lenses=np.zeros(cameras.max() + 1, complex),
        cameras=cameras,
        radii_m=np.array([frame.radius_m for frame in frames]),
        blocks=blocks,
    )
    if links:
        _adjust(alignment, gps, has_gps, links)
        plausible = (abs(alignment.twists.real) < np.log(_WILDEST_SCALE)) & (abs(alignment.tilts) < _WILDEST_TILT)
        sound = [link for link in links if plausible[link.first] and plausible[link.second]]
        if len(sound) < len(links):
            return align(frames, sound, cameras, headings_rad)
        _twist_lone_frames(alignment, headings_rad)
    return alignment, links


def _twist_lone_frames(alignment: Alignment, headings_rad: np.ndarray) -> None:
    """A frame that matched nothing was most likely as wrong in yaw and height as the nearest in its strip."""
    lone, matched = np.flatnonzero(alignment.block_sizes == 1), np.flatnonzero(alignment.block_sizes > 1)
    _, nearest_in_sequence = KDTree(matched[:, None]).query(lone[:, None], k=2)
    nearest, second_nearest = matched[nearest_in_sequence].T
    for other in (second_nearest, nearest):
        same_strip = np.cos(headings_rad[lone] - headings_rad[other]) > _SAME_STRIP_COSINE
        alignment.twists[lone[same_strip]] = alignment.twists[other[same_strip]]


def _first_twists(gps: np.ndarray, has_gps: np.ndarray, links: list[Link]) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's block and twist: chained along the best links, then turned as a block to agree with the GPS."""
    roots, _, turns = chain(len(gps), links)
    blocks = np.unique(roots, return_inverse=True)[1]
    sizes = np.bincount(blocks)
    # Baselines vote by their length squared, so the recorded yaws decide only where the drone hardly moved.
    votes = np.zeros(len(sizes), complex)
    np.add.at(votes, blocks, (turns / abs(turns)).conj())
    for link in (link for link in links if has_gps[link.first] and has_gps[link.second]):
        by_gps, by_ties = gps[link.second] - gps[link.first], turns[link.first] * link.shift
        votes[blocks[link.first]] += by_gps * np.conj(by_ties)
    twists = np.log(turns)
    mean_log_scales = np.bincount(blocks, twists.real) / sizes
    return blocks, twists + (1j * np.angle(votes) - mean_log_scales)[blocks]


def _adjust(alignment: Alignment, gps: np.ndarray, has_gps: np.ndarray, links: list[Link]) -> None:
    """Gauss-Newton steps with Cauchy weights, in place. The unknowns are every frame's, then every lens's."""
    frames, offsets = stack_ties(links, _TIES_PER_LINK)
    tag_errors = _tag_errors(alignment, gps, has_gps)
    for number, cauchy_scale in enumerate(_TIE_CAUCHY_SCALES):
        weights, residuals = _priors(alignment, gps, tag_errors, len(links))
        normal_matrix, gradient = sparse.diags_array(weights), weights * residuals
        misses, jacobian = _tie_misses(alignment, frames, offsets)
        along_weights, across_weights = _tie_weights(misses, cauchy_scale)
        for part, tie_weights in ((np.real, along_weights), (np.imag, across_weights)):
            root = np.sqrt(tie_weights)
            rows = _sparse_rows(alignment, frames, part(jacobian) * root[:, None])
            normal_matrix = normal_matrix + rows.T @ rows
            gradient = gradient + rows.T @ (part(misses) * root)
        if number == 0:  # From the GPS every tie misses, so at first only the centres may move.
            normal_matrix = normal_matrix + sparse.diags_array(_HELD_WEIGHT * _all_but_centres(alignment))
        step = _solve(normal_matrix, gradient).view(complex)
        pose_step, lens_step = np.split(step, [alignment.poses.size])
        alignment.poses[:] -= pose_step.reshape(alignment.poses.shape)
        alignment.lenses[:] -= lens_step


def _tag_errors(alignment: Alignment, gps: np.ndarray, has_gps: np.ndarray) -> np.ndarray:
    """The standard error of each frame's unknowns, as its tags give them."""
    # Frames with one and the same position say nothing about the distances between them.
    _, spot, sharers = np.unique(gps.round(2), return_inverse=True, return_counts=True)
    position_m = _GPS_ERROR_M * np.where((sharers[spot] > 1) | ~has_gps, _STALE_GPS_FACTOR, 1)
    # The height of the take-off point and the compass's bias are one error for a whole block, not one for each frame.
    shared = np.sqrt(alignment.block_sizes)
    tilt = np.full(len(gps), _TILT_ERROR)
    return np.column_stack([position_m, position_m, shared * _SCALE_ERROR, shared * _YAW_ERROR_RAD, tilt, tilt])


def _priors(
    alignment: Alignment, gps: np.ndarray, tag_errors: np.ndarray, link_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each unknown, the weight of its prior and how far it has moved from that."""
    moved = np.column_stack([alignment.centres - gps, alignment.twists, alignment.tilts]).view(float)
    # A yaw that is 180° out still gives the axis.
    moved[:, _YAW_COLUMN] = (moved[:, _YAW_COLUMN] + np.pi / 2) % np.pi - np.pi / 2
    pose_weights = 1 / (tag_errors**2 + (moved / _TAG_CAUCHY_SCALE) ** 2)
    lens_weights = np.full(LENS_UNKNOWNS * len(alignment.lenses), link_count / _LENS_ERROR**2)
    return np.append(pose_weights, lens_weights), np.append(moved, alignment.lenses.view(float))


def _tie_misses(alignment: Alignment, frames: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far apart each tie's two views land, in radii: along the baseline (real) and across it (imaginary).

    Also the (N, 16) Jacobian of that, by the first frame's and lens's unknowns and then the second's.
    """
    first, second = (alignment.project(frames[:, side], offsets[:, side]) for side in (0, 1))
    gap = first.places - second.places
    # Misses are measured against the local scale and direction, so that shrinking or turning it all gains nothing.
    by_first = first.jacobian - first.log_zoom_jacobian * gap[:, None] / 2
    by_second = -second.jacobian - second.log_zoom_jacobian * gap[:, None] / 2
    radius_m = np.sqrt(alignment.radii_m[frames].prod(axis=1) * first.zoom * second.zoom)
    baseline = alignment.centres[frames[:, 1]] - alignment.centres[frames[:, 0]]
    to_baseline = np.exp(-1j * np.angle(baseline)) / radius_m
    return gap * to_baseline, np.hstack([by_first, by_second]) * to_baseline[:, None]


def _tie_weights(misses: np.ndarray, cauchy_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Along the baseline and across it. A miss along it may be relief, and does not count against the tie across it."""
    off_along = (misses.real / _ALONG_ERROR / cauchy_scale) ** 2
    off_across = (misses.imag / ACROSS_ERROR / cauchy_scale) ** 2
    along = 1 / _ALONG_ERROR**2 / (1 + off_across + off_along)
    if np.isinf(cauchy_scale):  # The baselines' directions are not yet known.
        return along, along
    return along, 1 / ACROSS_ERROR**2 / (1 + off_across)


def _sparse_rows(alignment: Alignment, frames: np.ndarray, jacobian: np.ndarray) -> sparse.csr_array:
    """The ties' Jacobian, with each value in its column among all the unknowns."""
    first_lens_column = POSE_UNKNOWNS * len(alignment.poses)
    pose_columns = POSE_UNKNOWNS * frames[..., None] + np.arange(POSE_UNKNOWNS)
    lens_columns = first_lens_column + LENS_UNKNOWNS * alignment.cameras[frames][..., None] + np.arange(LENS_UNKNOWNS)
    columns = np.concatenate([pose_columns, lens_columns], axis=2).ravel()
    ties, per_tie = jacobian.shape
    shape = (ties, first_lens_column + LENS_UNKNOWNS * len(alignment.lenses))
    return sparse.csr_array((jacobian.ravel(), columns, per_tie * np.arange(ties + 1)), shape=shape)


def _all_but_centres(alignment: Alignment) -> np.ndarray:
    of_poses = np.tile(np.arange(POSE_UNKNOWNS) >= _CENTRE_COLUMNS, len(alignment.poses))
    return np.append(of_poses, np.ones(LENS_UNKNOWNS * len(alignment.lenses), bool))


def _solve(normal_matrix: sparse.sparray, gradient: np.ndarray) -> np.ndarray:
    """The matrix is symmetric and positive definite, so it needs no pivoting, which would fill it in."""
    factors = linalg.splu(normal_matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(gradient)
