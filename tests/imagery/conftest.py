import warnings

import cv2
import numpy as np
import pytest
import rasterio


@pytest.fixture(scope="session")
def scene():
    """Smooth ground, 300 × 200 px, whose three bands differ and never reach 0 or 255."""
    coarse = np.random.default_rng(0).integers(10, 246, (10, 15, 3), dtype=np.uint8)
    return cv2.resize(coarse, (300, 200), interpolation=cv2.INTER_LINEAR)


@pytest.fixture
def save(tmp_path):
    """Writes (H, W[, bands]) pixels through GDAL, by default as a GeoTIFF at 2 mm a pixel in UTM."""

    def save(pixels, name="scene.tif", mask=None, colours=None, descriptions=None, palette=None, **options):
        planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        profile = dict(zip(("count", "height", "width"), planes.shape, strict=True), dtype=planes.dtype, driver="GTiff")
        profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(0.002, 0, 500_000, 0, -0.002, 5_800_000)}
        with warnings.catch_warnings(action="ignore"), rasterio.open(tmp_path / name, "w", **profile | options) as out:
            if colours:
                out.colorinterp = [rasterio.enums.ColorInterp[colour] for colour in colours.split()]
            if descriptions:
                out.descriptions = descriptions
            if palette:
                out.write_colormap(1, palette)
            out.write(planes)
            if mask is not None:
                out.write_mask(mask)
        return tmp_path / name

    return save


@pytest.fixture
def save_vrt(tmp_path):
    """Writes a VRT of 300 × 200 px sources, given as {name: x offset}."""

    def save_vrt(sources, width=300, name="all.vrt"):
        size = 'yOff="0" xSize="300" ySize="200"'
        bands = "".join(
            f'<VRTRasterBand dataType="Byte" band="{band}">'
            + "".join(
                f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>{band}'
                f'</SourceBand><SrcRect xOff="0" {size}/><DstRect xOff="{x}" {size}/></SimpleSource>'
                for source, x in sources.items()
            )
            + "</VRTRasterBand>"
            for band in (1, 2, 3)
        )
        (tmp_path / name).write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="200">{bands}</VRTDataset>')
        return tmp_path / name

    return save_vrt
