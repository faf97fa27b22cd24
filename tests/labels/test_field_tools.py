"""What ecologists' tools export, beyond the scene that every reader must give."""

import json
import zipfile

import numpy as np
import pytest
import rasterio
from PIL import Image

from lizardseg.errors import LabelError
from lizardseg.labels import UnknownFormatError, read_labels
from lizardseg.labels.parsing.layers import read_layer
from tests.labels.label_writers import CRS, HEIGHT, TRANSFORM, WIDTH, mosaic, picture, save, write


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "a.png", (400, 300))
    picture(tmp_path / "b.png", (400, 300))
    return lambda name, content: read_labels(save(tmp_path / name, content))


def animals(labels):
    notes = (note for image in labels.images for note in image.annotations)
    return [(note.label, *np.round(note.shape.bounds, 1).tolist()) for note in notes]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("调查,图像,种类,x,y\ns,a.png,adult,9,9\ns,a.png,chick,50,9\n", ("adult", "chick")),
        (
            " ,Label,Mean,X,Y,Counter,Count\n1,a.png:0009,9,9,9,0,1\n2,a.png:0009,9,50,9,1,1\n",
            ("Counter 0", "Counter 1"),
        ),
        (
            "Label\tType\tSlice\tX\tY\tX(pixel)\n"
            + "".join(f"a.png\t{n // 2}\t1\t{n}0\t9\t{n}0.000\n" for n in (2, 3, 4)),
            ("1", "2"),
        ),
    ],
)
def test_the_class_is_found_in_any_language_and_in_imagej_s_results(read, text, classes):
    assert read("t.csv", text).classes == classes


@pytest.mark.parametrize(("first", "second"), [("Alter", "site"), ("age", "species")])
def test_a_column_that_may_hold_classes_is_named(read, first, second):
    rows = "a.png,9,9,young,seal,1.5\na.png,50,9,old,seal,2.5\n"
    (note,) = read("t.csv", f"image,x,y,{first},{second},depth\n{rows}").notes
    assert f"{first.lower()!r} may hold classes" in note


def test_totals_are_refused_alone_and_passed_over_beside_the_points(read, tmp_path):
    with pytest.raises(LabelError, match="total counts"):
        read("counts.csv", "survey id,image,adult,chick,x,y\ns,a.png,2.0,1,13.08,52.51\ns,b.png,0,0,,\n")
    write("dotdotgoose", tmp_path)
    assert len(animals(read_labels(tmp_path))) == 1


def test_imagej_s_inches_are_refused(read):
    with pytest.raises(LabelError, match="not in pixels"):
        read("Results.xls", " \tLabel\tArea\tMean\tX\tY\n1\ta.png\t0\t90\t1.5\t3.25\n2\ta.png\t0\t90\t4.75\t0.5\n")


def test_points_on_a_photo_as_stored_are_turned_with_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 60)).save(tmp_path / "a.jpg", exif=exif)
    project = {"classes": ["x"], "points": {"a.jpg": {"x": [{"x": 70, "y": 10}]}}}
    assert animals(read_labels(save(tmp_path / "a.pnt", project))) == [("x", 50, 70, 50, 70)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "Each file has x y and a class.\nWe flew at 30 m on 2 days.\n"),
        ("notes.txt", "The columns are image, x, y, class\nAsk Ana for more.\n"),
        ("export.dat", '[{"image": "a.png", "x": 1, "y": 2}]'),
        ("t.csv", 'id,marks\n1,"[{""tool"": 0, ""x"": 1, ""y"": 2}]"\n'),
    ],
)
def test_what_only_mentions_x_and_y_is_no_table(read, name, text):
    with pytest.raises(UnknownFormatError):
        read(name, text)


def task(*results, image="/data/upload/1/0a1b2c3d-a.png", **annotation):
    return {"data": {"image": image}, "annotations": [{"result": list(results), **annotation}]}


def test_label_studio_s_turned_boxes_split_labels_and_skipped_tasks(read):
    box = {"x": 50, "y": 50, "width": 10, "height": 10, "rotation": 90}
    results = [{"id": "r", "value": box}, {"id": "r", "value": box | {"labels": ["seal"]}}]
    results.append({"id": "k", "parentID": "r", "value": {"x": 5, "y": 5, "keypointlabels": ["mark"]}})
    labels = read("export.json", [task(*results), task(image="b.png", was_cancelled=True)])
    assert (animals(labels), len(labels.images)) == ([("seal", 170, 150, 200, 190)], 1)


def test_each_patch_of_a_label_studio_brush_is_an_animal(read):
    runs = [(0, 410), (255, 5), (0, 85), (255, 2), *[(0, 5), (0, 119_493)]]
    bits = f"{4 * 400 * 300:032b}{7:05b}" + "1111" * 4
    for value, pixels in runs:
        for start in range(0, 4 * pixels, 1 << 16):
            bits += f"100{min(4 * pixels - start, 1 << 16) - 1:016b}{value:08b}"
    packed = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    result = {"original_width": 400, "original_height": 300, "value": {"rle": packed, "brushlabels": ["seal"]}}
    assert animals(read("export.json", [task(result)])) == [("seal", 10, 1, 15, 2), ("seal", 100, 1, 102, 2)]


def test_volunteers_who_mark_the_same_animals_give_each_once(read):
    rng, places = np.random.default_rng(0), [(x, y) for x in range(20, 380, 25) for y in (50, 75)]
    rows = [f"{user},a.png,seal,{x},{y}\n" for user in range(5) for x, y in places + rng.normal(0, 2, (len(places), 2))]
    del rows[3], rows[40]
    labels = read("t.csv", "user_name,image,label,x,y\n" + "".join(rows) + "0,a.png,seal,200,200\n")
    found = np.array([row[1:3] for row in animals(labels)])
    assert len(found) == len(places) and (np.linalg.norm(found[:, None] - places, axis=2).min(0) < 4).all()
    assert [shape.bounds[:2] for shape in labels.images[0].ignored] == [(200, 200)]


def test_observers_who_shared_an_image_between_them_lose_nothing(read):
    rows = (f"{x // 130},a.png,{x},{y}\n" for x in range(10, 390, 12) for y in (50, 62))
    assert len(animals(read("t.csv", "observer,image,x,y\n" + "".join(rows)))) == 64


def cvat(*shapes):
    return f'<annotations><image name="a.png">{"".join(shapes)}</image></annotations>'


BOX = '<box label="seal" xtl="10" ytl="10" xbr="50" ybr="30" {}/>'


@pytest.mark.parametrize(
    ("other", "count"),
    [
        ('<points label="mark" points="55,15" group_id="1"/>', 1),
        ('<points label="seal" points="15,15"/>', 1),
        ('<points label="head" points="15,15"/>', 1),
        ('<box label="seal" xtl="11" ytl="10" xbr="51" ybr="31"/>', 1),
        ('<polygon label="seal" points="10,20;30,10;50,20;30,30"/>', 1),
        ('<box label="seal" xtl="20" ytl="10" xbr="60" ybr="30" group_id="1"/>', 2),
        ('<points label="pup" points="15,15"/>', 2),
        ('<points label="seal" points="15,15;90,90;120,90;120.5,90.5"/>', 4),
    ],
)
def test_one_animal_marked_twice_is_one_and_its_neighbour_is_not(read, other, count):
    assert len(animals(read("c.xml", cvat(BOX.format('group_id="1"'), other)))) == count


def test_an_image_with_an_animal_but_no_shape_is_not_ground(read, tmp_path):
    picture(tmp_path / "c.png")
    coco = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in "abc"],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "seal"}],
        "annotations": [{"image_id": name, "category_id": int(name != "c")} for name in "abc"],
    }
    coco["annotations"].append({"image_id": "a", "category_id": 1, "bbox": [1, 2, 9, 9]})
    table = "image,x,y,label\na.png,5,6,seal\nb.png,,,seal\nc.png,,,\n"
    for labels in (read("c.json", coco), read("t.csv", table)):
        assert [image.path.stem for image in labels.images] == ["a", "c"] and "b.png" in labels.notes[0]


def save_bands(path, bands):
    path.parent.mkdir(parents=True)
    with rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, len(bands), CRS, TRANSFORM, "uint8") as file:
        file.write(bands)


def test_arcgis_masks_have_a_folder_for_each_class_and_a_band_for_each_overlap(tmp_path):
    (tmp_path / "images").mkdir()
    mosaic(tmp_path / "images/000000000.tif")
    adults = np.zeros((2, HEIGHT, WIDTH), np.uint8)
    adults[0, 5:10, 5:10], adults[0, 5:10, 10:20], adults[1, 8:30, 8:12] = 1, 2, 3
    save_bands(tmp_path / "labels/1/000000000.tif", adults)
    save_bands(tmp_path / "labels/2/000000000.tif", np.roll(adults[1:], 40))
    names = {"Classes": [{"Value": 1, "Name": "adult"}, {"Value": 2, "Name": "chick"}]}
    save(tmp_path / "esri_model_definition.emd", json.dumps(names))
    assert [row[0] for row in animals(read_labels(tmp_path))] == ["adult"] * 3 + ["chick"]


def test_a_kmz_gives_its_polygons_with_their_holes_and_data(tmp_path):
    ring = "<LinearRing><coordinates>{0},{0} {1}, {0},0\n{1},{1} {0},{1}</coordinates></LinearRing>"
    polygon = (
        f"<outerBoundaryIs>{ring.format(0, 4)}</outerBoundaryIs><innerBoundaryIs>{ring.format(1, 2)}</innerBoundaryIs>"
    )
    data = '<ExtendedData><Data name="habitat"><value>dune</value></Data></ExtendedData>'
    placemark = f"<Placemark>{data}<MultiGeometry><Polygon>{polygon}</Polygon></MultiGeometry></Placemark>"
    with zipfile.ZipFile(tmp_path / "site.kmz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("doc.kml", f"<kml><Folder>{placemark}</Folder></kml>")
    layer = read_layer(tmp_path / "site.kmz")
    assert (layer.crs, layer.shapes[0].area, list(layer.fields["habitat"])) == ("EPSG:4326", 15, ["dune"])
