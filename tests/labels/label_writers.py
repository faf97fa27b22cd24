"""One small scene, written as each tool would write it. Every writer returns the path to read."""

import csv
import json
from collections import namedtuple

import numpy as np
import pyogrio.raw
import pyproj
import rasterio
import shapely
from affine import Affine
from PIL import Image

WIDTH, HEIGHT = 80, 60
Animal = namedtuple("Animal", "image label kind points")
IMAGES = ["a.png", "b.png"]
SCENE = [
    Animal("a.png", "lizard", "box", [(10, 20), (30, 28)]),
    Animal("a.png", "snake", "outline", [(40, 5), (70, 10), (50, 40)]),
    Animal("b.png", "lizard", "point", [(12.5, 47.5)]),
    Animal("b.png", "snake", "box", [(50, 30), (64.5, 55)]),
]
CLASSES = ["lizard", "snake"]
TRANSFORM, CRS = Affine(0.01, 0, 500_000, 0, -0.01, 4_000_000), "EPSG:32633"


def picture(path, size=(WIDTH, HEIGHT), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)
    Image.fromarray(blocks).resize(size, Image.BILINEAR).save(path)
    return path


def mosaic(path, transform=TRANSFORM, crs=CRS):
    with rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, 3, crs, transform, "uint8") as file:
        file.write(np.full((3, HEIGHT, WIDTH), 90, np.uint8))
    return path


def geometry(animal):
    if animal.kind == "box":
        return shapely.box(*animal.points[0], *animal.points[1])
    return shapely.Polygon(animal.points) if animal.kind == "outline" else shapely.Point(animal.points[0])


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def save_rows(path, rows, preamble=""):
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(preamble)
        csv.writer(file).writerows(rows)
    return path


def _flat(animal):
    return [value for point in animal.points for value in point]


def _xywh(animal):
    x0, y0, x1, y1 = geometry(animal).bounds
    return [x0, y0, x1 - x0, y1 - y0]


def _by_image(animals, name):
    return [(image, name(image), [a for a in animals if a.image == image]) for image in IMAGES]


def coco(folder, animals, name):
    images = [{"id": n, "file_name": name(i), "width": WIDTH, "height": HEIGHT} for n, i in enumerate(IMAGES)]
    notes = [
        {"id": n, "image_id": IMAGES.index(a.image), "category_id": CLASSES.index(a.label), "bbox": _xywh(a)}
        | {"segmentation": [_flat(a)] if a.kind == "outline" else []}
        for n, a in enumerate(animals)
    ]
    categories = [{"id": n, "name": label} for n, label in enumerate(CLASSES)]
    return save(folder / "coco.json", {"images": images, "annotations": notes, "categories": categories})


def _via_region(a):
    xs, ys = zip(*a.points, strict=True)
    shape = {
        "box": {"name": "rect", **dict(zip(("x", "y", "width", "height"), _xywh(a), strict=True))},
        "point": {"name": "point", "cx": xs[0], "cy": ys[0]},
        "outline": {"name": "polygon", "all_points_x": xs, "all_points_y": ys},
    }
    return {"shape_attributes": shape[a.kind], "region_attributes": {"what": a.label}}


def _via_files(animals, name, collect):
    groups = _by_image(animals, name)
    return {i: {"filename": n, "size": 1, "regions": collect(map(_via_region, found))} for i, n, found in groups}


def via_1(folder, animals, name):
    return save(folder / "via.json", _via_files(animals, name, lambda regions: dict(enumerate(regions))))


def via_2(folder, animals, name):
    return save(folder / "via.json", _via_files(animals, name, list))


def via_2_project(folder, animals, name):
    return save(folder / "via.json", {"_via_settings": {}, "_via_img_metadata": _via_files(animals, name, list)})


def via_2_csv(folder, animals, name):
    rows = [["filename", "file_size", "region_shape_attributes", "region_attributes"]]
    for _, written, found in _by_image(animals, name):
        rows += [[written, 1, *map(json.dumps, _via_region(a).values())] for a in found] or [[written, 1, "{}", "{}"]]
    return save_rows(folder / "via.csv", rows)


_VIA_3_ATTRIBUTES = {"1": {"aname": "species", "type": 3, "options": dict(enumerate(CLASSES))}}


def _via_3_note(a):
    xy = {"point": [1, *_flat(a)], "box": [2, *_xywh(a)], "outline": [7, *_flat(a)]}[a.kind]
    return {"vid": str(IMAGES.index(a.image)), "z": [], "xy": xy, "av": {"1": str(CLASSES.index(a.label))}}


def via_3(folder, animals, name):
    content = {
        "attribute": _VIA_3_ATTRIBUTES,
        "file": {n: {"fid": str(n), "fname": name(image)} for n, image in enumerate(IMAGES)},
        "view": {n: {"fid_list": [str(n)]} for n in range(len(IMAGES))},
        "metadata": dict(enumerate(map(_via_3_note, animals))),
    }
    return save(folder / "via.json", content)


def via_3_csv(folder, animals, name):
    preamble = f"# Exported\n# ATTRIBUTE = {json.dumps(_VIA_3_ATTRIBUTES)}\n"
    preamble += "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata\n"
    notes = [(name(a.image), _via_3_note(a)) for a in animals]
    rows = [["1_x", json.dumps([i]), 0, "[]", json.dumps(note["xy"]), json.dumps(note["av"])] for i, note in notes]
    return save_rows(folder / "via.csv", rows, preamble)


def labelme(folder, animals, name):
    types = {"box": "rectangle", "point": "point", "outline": "polygon"}
    for image, written, found in _by_image(animals, name):
        shapes = [{"label": a.label, "points": a.points, "shape_type": types[a.kind]} for a in found]
        content = {"shapes": shapes, "imagePath": written, "imageWidth": WIDTH, "imageHeight": HEIGHT}
        save((folder / image).with_suffix(".json"), content)
    return folder


def cvat(folder, animals, name):
    text = "<annotations>\n"
    for _, written, found in _by_image(animals, name):
        text += f'<image name="{written}" width="{WIDTH}" height="{HEIGHT}">\n'
        for a in found:
            if a.kind == "box":
                text += '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(a.label, *_flat(a))
            else:
                tag, points = "points" if a.kind == "point" else "polygon", ";".join(f"{x},{y}" for x, y in a.points)
                text += f'<{tag} label="{a.label}" points="{points}"/>\n'
        text += "</image>\n"
    return save(folder / "cvat.xml", text + "</annotations>\n")


def voc(folder, animals, name):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for image, written, found in _by_image(animals, name):
        things = "".join(f"<object><name>{a.label}</name>{box.format(*_flat(a))}</object>\n" for a in found)
        text = f"<annotation>\n<filename>{written}</filename>\n{things}</annotation>\n"
        save((folder / image).with_suffix(".xml"), text)
    return folder


def yolo(folder, animals, _):
    save(folder / "classes.txt", "\n".join(CLASSES))
    for image, _, found in _by_image(animals, str):
        lines = ""
        for a in found:
            x, y, width, height = _xywh(a)
            values = [(x + width / 2, y + height / 2), (width, height)] if a.kind == "box" else a.points
            lines += " ".join(map(str, [CLASSES.index(a.label), *np.divide(values, (WIDTH, HEIGHT)).ravel()])) + "\n"
        save((folder / image).with_suffix(".txt"), lines)
    return folder


def dotdotgoose(folder, animals, name):
    points = {
        written: {a.label: [dict(zip("xy", a.points[0], strict=True))] for a in found}
        for _, written, found in _by_image(animals, name)
    }
    return save(folder / "survey.pnt", {"classes": CLASSES, "points": points, "colors": {}})


def cell_counter(folder, animals, name):
    counter = "<Marker_Type><Name>{}</Name><Marker><MarkerX>{}</MarkerX><MarkerY>{}</MarkerY></Marker></Marker_Type>\n"
    for image, written, found in _by_image(animals, name):
        text = f"<Image_Properties><Image_Filename>{written}</Image_Filename></Image_Properties>\n<Marker_Data>"
        text += "".join(counter.format(a.label, *_flat(a)) for a in found) + "</Marker_Data>"
        save((folder / image).with_suffix(".xml"), f"<CellCounter_Marker_File>{text}</CellCounter_Marker_File>")
    return folder


def _in_per_cent(a):
    x, y, width, height = (np.array(_xywh(a)) * 100 / (WIDTH, HEIGHT, WIDTH, HEIGHT)).tolist()
    return {
        "box": {"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [a.label]},
        "point": {"x": x, "y": y, "width": 0.5, "keypointlabels": [a.label]},
        "outline": {"points": (np.array(a.points) * 100 / (WIDTH, HEIGHT)).tolist(), "polygonlabels": [a.label]},
    }[a.kind]


def label_studio(folder, animals, name):
    tasks = [
        {"data": {"image": written}, "annotations": [{"result": [{"value": _in_per_cent(a)} for a in found]}]}
        for _, written, found in _by_image(animals, name)
    ]
    return save(folder / "export.json", tasks)


def _flat_tasks(animals, name):
    return [
        {"annotation_id": n, "annotator": 1, "image": written, "label": list(map(_in_per_cent, found)), "lead_time": 9}
        for n, (_, written, found) in enumerate(_by_image(animals, name), 1)
    ]


def label_studio_min(folder, animals, name):
    return save(folder / "export.json", _flat_tasks(animals, name))


def label_studio_csv(folder, animals, name):
    tasks = [task | {"label": json.dumps(task["label"])} for task in _flat_tasks(animals, name)]
    return save_rows(folder / "export.csv", [tasks[0], *(task.values() for task in tasks)])


def _zooniverse_mark(a):
    shape = {
        "box": dict(zip(("x", "y", "width", "height"), _xywh(a), strict=True)),
        "point": dict(zip("xy", a.points[0], strict=True)),
        "outline": {"points": [{"x": x, "y": y} for x, y in a.points]},
    }
    return {"tool": 0, "tool_label": a.label, **shape[a.kind]}


def zooniverse(folder, animals, name):
    rows = [["classification_id", "user_name", "annotations", "subject_data"]]
    for _, written, found in _by_image(animals, name):
        tasks = [{"task": "T0", "value": "Yes"}, {"task": "T1", "value": list(map(_zooniverse_mark, found))}]
        for volunteer in ("ana", "bo"):
            rows.append([len(rows), volunteer, json.dumps(tasks), json.dumps({"7": {"retired": None, "#f": written}})])
    return save_rows(folder / "classifications.csv", rows)


def kitti(folder, animals, _):
    for image, _, found in _by_image(animals, str):
        lines = ("{} 0.00 0 0.00 {} {} {} {} 0 0 0 0 0 0 0\n".format(a.label, *_flat(a)) for a in found)
        save((folder / image).with_suffix(".txt"), "".join(lines))
    return folder


def _table(header, row):
    def write(folder, animals, name):
        return save_rows(
            folder / "table.csv", [header.split()] * bool(header) + [row(a, name(a.image)) for a in animals]
        )

    return write


def _layer(suffix, crs):
    def write(folder, animals, _):
        to_crs = pyproj.Transformer.from_crs(CRS, crs, always_xy=True)

        def convert(xy):
            return np.column_stack(to_crs.transform(500_000 + xy[:, 0] / 100, 4_000_000 - xy[:, 1] / 100))

        shapes = shapely.to_wkb(shapely.transform([geometry(a) for a in animals], convert))
        kind = "Polygon" if suffix == "shp" else "Unknown"
        labels = [np.array([a.label for a in animals], object)]
        pyogrio.raw.write(folder / f"layer.{suffix}", shapes, labels, ["Species"], crs=crs, geometry_type=kind)
        return folder / f"layer.{suffix}"

    return write


def _on_the_ground(a, crs):
    to_crs = pyproj.Transformer.from_crs(CRS, crs, always_xy=True)
    x, y = shapely.get_coordinates(geometry(a)).T
    return np.column_stack(to_crs.transform(500_000 + x / 100, 4_000_000 - y / 100)).tolist()


def kml(folder, animals, _):
    text = '<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n'
    for a in animals:
        xy = "<coordinates>{}</coordinates>".format(" ".join(f"{x},{y},0" for x, y in _on_the_ground(a, "EPSG:4326")))
        ring = f"<Polygon><outerBoundaryIs><LinearRing>{xy}</LinearRing></outerBoundaryIs></Polygon>"
        shape = f"<Point>{xy}</Point>" if a.kind == "point" else ring
        text += f"<Placemark><name>{a.label}</name>{shape}</Placemark>\n"
    return save(folder / "layer.kml", text + "</Document></kml>")


def esri_json(folder, animals, _):
    features = [
        {"attributes": {"Classname": a.label}, "geometry": {"rings": [_on_the_ground(a, CRS)]}} for a in animals
    ]
    content = {"geometryType": "esriGeometryPolygon", "spatialReference": {"wkid": 32633}, "features": features}
    return save(folder / "layer.json", content)


ALL = ("box", "outline", "point")
# name: (writer, the format reported, the kinds of shape that it holds)
WRITERS = {
    "coco": (coco, "COCO", ALL),
    "via 1": (via_1, "VIA", ALL),
    "via 2": (via_2, "VIA", ALL),
    "via 2 project": (via_2_project, "VIA", ALL),
    "via 2 csv": (via_2_csv, "VIA", ALL),
    "via 3": (via_3, "VIA 3", ALL),
    "via 3 csv": (via_3_csv, "VIA 3", ALL),
    "labelme": (labelme, "LabelMe", ALL),
    "cvat": (cvat, "CVAT", ALL),
    "voc": (voc, "Pascal VOC", ("box",)),
    "yolo": (yolo, "YOLO", ("box", "outline")),
    "dotdotgoose": (dotdotgoose, "DotDotGoose", ("point",)),
    "dotdotgoose csv": (
        _table("estudio imagen clase x y", lambda a, i: ["s", i, a.label, *_flat(a)]),
        "table",
        ("point",),
    ),
    "cell counter": (cell_counter, "ImageJ Cell Counter", ("point",)),
    "label studio": (label_studio, "Label Studio", ALL),
    "label studio min": (label_studio_min, "Label Studio", ALL),
    "label studio csv": (label_studio_csv, "Label Studio", ALL),
    "zooniverse": (zooniverse, "Zooniverse", ALL),
    "kitti": (kitti, "KITTI", ("box",)),
    "deepforest": (
        _table("image_path xmin ymin xmax ymax label", lambda a, i: [i, *_flat(a), a.label]),
        "table",
        ("box",),
    ),
    "headerless": (_table("", lambda a, i: [i, *_flat(a), a.label]), "table", ("box",)),
    "herdnet": (_table("images labels x y species", lambda a, i: [i, 1, *_flat(a), a.label]), "table", ("point",)),
    "answers": (_table("image x y answer class", lambda a, i: [i, *_flat(a), "yes", a.label]), "answers", ("point",)),
    "wkt": (_table("image_path label geometry", lambda a, i: [i, a.label, geometry(a).wkt]), "table", ALL[1:]),
}
LAYERS = {
    "geojson": (_layer("geojson", "EPSG:4326"), "GIS layer", ALL[1:]),
    "projected geojson": (_layer("geojson", CRS), "GIS layer", ALL[1:]),
    "geopackage": (_layer("gpkg", "EPSG:3857"), "GIS layer", ALL[1:]),
    "kml": (kml, "GIS layer", ALL[1:]),
    "esri json": (esri_json, "GIS layer", ("box",)),
    "shapefile": (_layer("shp", CRS), "GIS layer", ("box",)),
}


def write(format, folder, images=None, name=str):
    """Write the scene's images to `images` (default: `folder`) and its labels to `folder`. Gives (path, animals)."""
    writer, _, kinds = (WRITERS | LAYERS)[format]
    animals, images = [animal for animal in SCENE if animal.kind in kinds], images or folder
    for place in (folder, images):
        place.mkdir(parents=True, exist_ok=True)
    if format in LAYERS:
        mosaic(images / "site.tif")
        animals = [animal._replace(image="site.tif") for animal in animals]
    else:
        for image in IMAGES:
            picture(images / image)
    return writer(folder, animals, name), animals
