"""A generated drone flight: a pinhole camera over textured ground, with the tags that a DJI drone writes."""

from dataclasses import dataclass

import cv2
import numpy as np
import pyproj
from PIL import Image

WIDTH, HEIGHT, FOCAL_PX = 800, 600, 24 * 1000 / np.hypot(36, 24)
LON, LAT = -70.65, -33.45
GROUND_SIDE_M, TEXEL_M = 120, 0.06


def lonlat(east_m, north_m):
    return pyproj.Geod(ellps="WGS84").fwd(LON, LAT, np.degrees(np.arctan2(east_m, north_m)), np.hypot(east_m, north_m))[
        :2
    ]


def save_photo(path, rgb, lon=LON, lat=LAT, lens=None, gps=None, orientation=1, xmp=None, **dji):
    """`dji` and `gps` replace tags; None leaves one out."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    exif[0x8769] = {0xA405: 24} if lens is None else lens
    lat_dms, lon_dms = ((abs(v) // 1, abs(v) * 60 % 60 // 1, round(abs(v) * 3600 % 60, 5)) for v in (lat, lon))
    position = {1: "S" if lat < 0 else "N", 2: lat_dms, 3: "W" if lon < 0 else "E", 4: lon_dms, **(gps or {})}
    exif[0x8825] = {tag: value for tag, value in position.items() if value is not None}
    tags = {"RelativeAltitude": "+30.00", "GimbalYawDegree": "+0.00", "GimbalPitchDegree": "-90.00", **dji}
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in tags.items() if value is not None)
    xmp = xmp or f'<Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {attributes}/>'
    Image.fromarray(rgb).save(path, exif=exif, xmp=xmp.encode(), quality=92)
    return path


def ground_texture(seed=0):
    rng, side = np.random.default_rng(seed), round(GROUND_SIDE_M / TEXEL_M)
    layers = (cv2.resize(rng.normal(0, 20, (side // cell,) * 2).astype("f4"), (side, side)) for cell in (4, 10, 40))
    return np.clip(128 + sum(layers), 0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Shot:
    """Where a camera really was. `bulge`: barrel distortion. `hill_m`: how far the ground rises and falls."""

    east_m: float
    north_m: float
    yaw_deg: float = 0.0
    height_m: float = 30.0
    bulge: float = 0.0
    hill_m: float = 0.0

    def to_ground(self, xy_px):
        """(..., 2) pixels to (..., 2) metres east and north."""
        ray = (xy_px[..., 0] - WIDTH / 2 - 1j * (xy_px[..., 1] - HEIGHT / 2)) / FOCAL_PX
        ray = ray * (1 + self.bulge * abs(ray) ** 2) * np.exp(-1j * np.radians(self.yaw_deg))
        rise_m = 0
        for _ in range(6 if self.hill_m else 1):
            place = complex(self.east_m, self.north_m) + ray * (self.height_m - rise_m)
            rise_m = self.hill_m * np.sin(place.real / 9) * np.cos(place.imag / 11)
        return np.stack([place.real, place.imag], axis=-1)

    def to_pixels(self, places_m):
        xy_px = np.tile([WIDTH / 2, HEIGHT / 2], (len(places_m), 1))
        for _ in range(30):
            miss = (places_m - self.to_ground(xy_px)) @ [1, 1j] * np.exp(1j * np.radians(self.yaw_deg))
            xy_px = (xy_px + np.column_stack([miss.real, -miss.imag]) * 0.7 * FOCAL_PX / self.height_m).clip(-99, 999)
        return xy_px

    def render(self, texture):
        coarse = np.dstack(np.meshgrid(np.arange(2, WIDTH, 4), np.arange(2, HEIGHT, 4)))
        texels = cv2.resize((self.to_ground(coarse) * [1, -1] + GROUND_SIDE_M / 2) / TEXEL_M, (WIDTH, HEIGHT))
        grey = cv2.remap(texture, texels.astype("f4"), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        return np.dstack([grey] * 3)
