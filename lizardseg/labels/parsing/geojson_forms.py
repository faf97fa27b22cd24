"""KML and Esri JSON as GeoJSON's features. GDAL would follow the links that they may hold."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import shapely

from lizardseg.labels.parsing.documents import parse_xml
from lizardseg.labels.parsing.limits import MAX_FILE_BYTES, require_within

Json = dict[str, Any]


def is_kmz(path: Path) -> bool:
    return path.suffix.lower() == ".kmz" and zipfile.is_zipfile(path)


def unpack_kmz(path: Path) -> Element:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.lower().endswith(".kml")]
            if not members:
                raise ValueError("holds no KML file; save the places again")
            require_within(members[0].file_size, MAX_FILE_BYTES, "bytes in one file")
            return parse_xml(archive.read(members[0]))
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise ValueError(f"not a readable KMZ ({error}); save it again") from None


def from_kml(root: Element) -> Json:
    """A feature for each shape of each placemark, with its name and its extended data."""
    features = []
    for placemark in root.iter("placemark"):
        fields = {"name": placemark.findtext("name")}
        fields |= {datum.get("name", ""): datum.findtext("value") for datum in placemark.iter("data")}
        fields |= {datum.get("name", ""): datum.text for datum in placemark.iter("simpledata")}
        features += [{"geometry": shape, "properties": fields} for shape in _kml_shapes(placemark)]
    return {"type": "FeatureCollection", "features": features}


def _kml_shapes(parent: Element) -> list[Json]:
    def vertices(element: Element) -> list[list[float]]:
        tuples = re.sub(r"\s*,\s*", ",", " ".join((element.text or "").split())).split()
        return [[float(lon), float(lat)] for lon, lat, *_ in (one.split(",") for one in tuples)]

    found = []
    for shape in parent:
        if shape.tag == "multigeometry":
            found += _kml_shapes(shape)
        elif shape.tag == "polygon":
            rings = [*shape.iterfind("outerboundaryis//coordinates"), *shape.iterfind("innerboundaryis//coordinates")]
            found.append({"type": "Polygon", "coordinates": list(map(vertices, rings))})
        elif (listed := shape.find("coordinates")) is not None and (xy := vertices(listed)):
            closed = len(xy) > 3 and xy[0] == xy[-1]
            kind, coordinates = ("Polygon", [xy]) if closed else ("LineString", xy) if xy[1:] else ("Point", xy[0])
            found.append({"type": kind, "coordinates": coordinates})
    return found


def is_esri_json(content: Json) -> bool:
    return "features" in content and str(content.get("geometryType")).startswith("esri")


def from_esri_json(content: Json) -> Json:
    reference = content.get("spatialReference") or {}
    code = reference.get("latestWkid") or reference.get("wkid")
    features = [
        {"geometry": _esri_shape(feature.get("geometry") or {}), "properties": feature.get("attributes")}
        for feature in content["features"]
    ]
    crs = code and {"properties": {"name": f"{'ESRI' if code > 32767 else 'EPSG'}:{code}"}}
    return {"type": "FeatureCollection", "features": features, "crs": crs}


def _esri_shape(shape: Json) -> Json | None:
    match shape:
        case {"rings": rings}:  # Shells and holes come in one list.
            return shapely.geometry.mapping(shapely.build_area(shapely.node(shapely.MultiLineString(rings))))
        case {"paths": paths}:
            return {"type": "MultiLineString", "coordinates": paths}
        case {"points": points}:
            return {"type": "MultiPoint", "coordinates": points}
        case {"x": int(x) | float(x), "y": y}:
            return {"type": "Point", "coordinates": [x, y]}
        case {"curveRings": _} | {"curvePaths": _}:
            raise ValueError("holds curves; export the layer as GeoJSON or a shapefile")
    return None
