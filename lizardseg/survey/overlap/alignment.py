"""The camera model that puts a frame on level ground. Places are complex numbers: east + i·north, in metres.

A point at offset z from its frame's centre, as first placed, with u = z / radius, lies at

    centre + z · exp(twist) · (1 + k1·|u|² + k2·|u|⁴) / (1 + tilt·u)

where twist holds the log of a scale and a rotation, and k1 and k2 are shared by the frames from one camera.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

POSE_UNKNOWNS = 6  # the real and imaginary parts of centre, twist and tilt
LENS_UNKNOWNS = 2
_LEAST_STRETCH = 0.1  # a wild lens would otherwise fold the picture's corners back on themselves


class Projection(NamedTuple):
    """Points on level ground, and the local magnification there.

    The Jacobians are (N, 8): by the frame's unknowns, then the lens's. `log_zoom_jacobian` is that of the log of the
    magnification in its real part, and of the local direction in its imaginary part.
    """

    places: np.ndarray
    jacobian: np.ndarray
    zoom: np.ndarray
    log_zoom_jacobian: np.ndarray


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

    @property
    def centres(self) -> np.ndarray:
        return self.poses[:, 0]

    @property
    def twists(self) -> np.ndarray:
        return self.poses[:, 1]

    @property
    def tilts(self) -> np.ndarray:
        return self.poses[:, 2]

    @property
    def block_sizes(self) -> np.ndarray:
        """For each frame, the number of frames in its block."""
        return np.bincount(self.blocks)[self.blocks]

    def place(self, frames: np.ndarray | int, offsets: np.ndarray) -> np.ndarray:
        """Where offsets in the given frames lie on level ground."""
        return self.project(frames, offsets).places

    def project(self, frames: np.ndarray | int, offsets: np.ndarray) -> Projection:
        centre, twist, tilt = self.poses[frames].T
        lens = self.lenses[self.cameras[frames]]
        k1, k2 = lens.real, lens.imag
        u = offsets / self.radii_m[frames]
        r2, r4 = abs(u) ** 2, abs(u) ** 4
        depth = 1 + (tilt.conj() * u).real
        # How much the lens stretches the picture around its centre, and away from it.
        tangential = 1 + k1 * r2 + k2 * r4
        radial = np.maximum(1 + 3 * k1 * r2 + 5 * k2 * r4, _LEAST_STRETCH)
        undistorted = offsets * np.exp(twist) / depth
        arm = undistorted * tangential
        zoom = np.exp(twist.real) * np.sqrt(abs(tangential * radial / depth**3))

        zero, one, lean = np.zeros_like(u), np.ones_like(u), -u / depth
        by_centre, by_twist = [one, 1j * one], [arm, 1j * arm]
        by_tilt, by_lens = [arm * lean.real, arm * lean.imag], [undistorted * r2, undistorted * r4]
        jacobian = np.column_stack([*by_centre, *by_twist, *by_tilt, *by_lens])

        by_centre, by_twist = [zero, zero], [one, 1j * one]
        by_tilt = [1.5 * lean.real, 1.5 * lean.imag]  # zoom goes as depth to the power of -3/2
        by_lens = [(1 / tangential + 3 / radial) * r2 / 2, (1 / tangential + 5 / radial) * r4 / 2]
        log_zoom_jacobian = np.column_stack([*by_centre, *by_twist, *by_tilt, *by_lens])
        return Projection(centre + arm, jacobian, zoom, log_zoom_jacobian)
