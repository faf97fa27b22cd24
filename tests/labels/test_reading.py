"""Folders, finding images, limits, and files from real tools."""

import base64
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from lizardseg.errors import LabelError
from lizardseg.labels import NoLabelsError, UnknownFormatError, read_labels
from tests.labels.label_writers import picture, save, write


def test_only_a_folder_with_nothing_like_labels_has_no_labels(tmp_path):
    picture(tmp_path / "a.png")
    save(tmp_path / "README.txt", "Flown at noon.")
    save(tmp_path / "results/survey.json", {"format_version": 1, "classes": []})
    save(tmp_path / "results/detections.csv", "image,x,y\na.png,3,4\n")
    with pytest.raises(NoLabelsError):
        read_labels(tmp_path)
    save(tmp_path / "sightings.csv", "photo,where\na.png,top left\n")
    with pytest.raises(UnknownFormatError, match=r"sightings\.csv"):
        read_labels(tmp_path)
    save(tmp_path / "labels.json", '{"images": [')
    with pytest.raises(LabelError, match="not valid JSON"):
        read_labels(tmp_path)


def test_two_files_may_share_an_image_only_if_they_agree(tmp_path):
    write("deepforest", tmp_path)
    write("voc", tmp_path)
    assert sum(len(image.annotations) for image in read_labels(tmp_path).images) == 2
    write("coco", tmp_path)
    with pytest.raises(LabelError, match=r"label a\.png differently"):
        read_labels(tmp_path)


def test_frames_of_one_name_are_told_apart_by_folder_or_refused(tmp_path):
    for flight in ("one", "two"):
        picture(tmp_path / flight / "DJI_1.JPG")

    def read(*names):
        table = save(tmp_path / "t.csv", "image,x,y\n" + "".join(f"{name},5,6\n" for name in names))
        return [image.path.parent.name for image in read_labels(table).images]

    assert read(r"D:\may\two\DJI_1.JPG", r"D:\may\one\dji_1.jpg") == ["two", "one"]
    with pytest.raises(LabelError, match="could be"):
        read("DJI_1.JPG")
    (tmp_path / "two/DJI_1.JPG").unlink()
    with pytest.raises(LabelError, match="both lead to"):
        read(r"D:\one\DJI_1.JPG", r"D:\two\DJI_1.JPG")


def test_accents_match_however_they_are_composed(tmp_path):
    path = picture(tmp_path / "e\u0301te\u0301 1.png")
    assert read_labels(save(tmp_path / "t.csv", "image,x,y\nété%201.png,5,6\n")).images[0].path == path


def test_label_studio_s_names_lead_to_the_original_images(tmp_path):
    path = picture(tmp_path / "may/a.png")

    def read(*names):
        return read_labels(save(tmp_path / "t.csv", "image,x,y\n" + "".join(f"{name},5,6\n" for name in names)))

    for name in ("/data/upload/1/1a2b3c4d-a.png", "1a2b3c4d__a", "/data/local-files/?d=may%5Ca.png"):
        assert read(name).images[0].path == path
    with pytest.raises(LabelError, match="both lead to"):
        read("1a2b3c4d-a.png", "5e6f7a8b-a.png")
    with pytest.raises(LabelError, match="not found"):
        read("20240501-a.png")


def test_roboflow_s_copies_of_one_picture_are_one_group(tmp_path):
    for name, digit in (("a", "0"), ("a", "f"), ("b", "1")):
        save(picture(tmp_path / f"{name}_jpg.rf.{digit * 32}.jpg").with_suffix(".txt"), "0 .5 .5 .1 .1")
    assert [image.group for image in read_labels(tmp_path).images] == ["a_jpg", "a_jpg", "b_jpg"]


def test_a_flight_log_does_not_stop_the_labels_beside_it(tmp_path):
    write("coco", tmp_path)
    save(tmp_path / "log.csv", "time,latitude,longitude\n1,36.1,15.2\n")
    labels = read_labels(tmp_path)
    assert sum(len(image.annotations) for image in labels.images) == 4
    assert "log.csv" in labels.notes[0]


def png_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    return base64.b64encode(data).decode()


def outline(points):
    return {"imagePath": "a.png", "shapes": [{"label": "x", "points": points}]}


def run_length(side, counts):
    note = {"image_id": 1, "segmentation": {"size": [side, side], "counts": counts}}
    return {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [note]}


PAST_A_LIMIT = {
    "json nesting": ('{"a":' * 100_000, "levels of nesting"),
    "xml nesting": ("<a>" * 100_000, "levels of nesting"),
    "wkt nesting": ("image,wkt\na.png," + "GEOMETRYCOLLECTION(" * 50_000, "levels of nesting"),
    "entity": ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities"),
    "outside entity": ('<!DOCTYPE a [<!ENTITY b SYSTEM "a.png">]><annotation>&b;</annotation>', "entities"),
    "lines": ("x\n" * 2_000_001, "lines is past the limit"),
    "vertices": (outline([[1, 2]] * 100_001), "vertices"),
    "scribble": (outline((np.random.default_rng(0).random((5000, 2)) * 50).tolist()), "crosses itself"),
    "embedded picture": (outline([]) | {"imageData": png_header(13_000)}, "limit of 160,000,000"),
    "huge embedded picture": (outline([]) | {"imageData": png_header(32_000)}, "limit of 160,000,000"),
    "run length": (run_length(10**6, [0, 10**12]), "pixels in one shape"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(tmp_path, case):
    picture(tmp_path / "a.png")
    with pytest.raises(LabelError, match=PAST_A_LIMIT[case][1]):
        read_labels(save(tmp_path / "labels.dat", PAST_A_LIMIT[case][0]))


def test_a_huge_file_is_refused_unread(tmp_path):
    os.truncate(path := save(tmp_path / "a.json", "{"), 2**30)
    with pytest.raises(LabelError, match="bytes in one file"):
        read_labels(path)


def test_brackets_in_text_are_not_nesting(tmp_path):
    picture(tmp_path / "a.png")
    assert len(read_labels(save(tmp_path / "a.json", outline([]) | {"note": '\\"' + "[" * 99})).images) == 1


def test_yaml_tags_are_not_run(tmp_path):
    picture(tmp_path / "a.png")
    save(tmp_path / "a.txt", "0 .5 .5 .1 .1")
    save(tmp_path / "data.yaml", f"x: !!python/object/apply:os.mkdir ['{tmp_path}/made']\nnames: [skink]")
    assert read_labels(tmp_path).classes == ("skink",)
    assert not (tmp_path / "made").exists()


@pytest.mark.skipif("LIZARDSEG_DATA" not in os.environ, reason="set LIZARDSEG_DATA")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coco_sahi", 5),
        ("deepforest/OSBS_029.csv", 61),
        ("deepforest/OSBS_029.xml", 61),
        ("deepforest/australia.shp", 1),
        ("labelme_windows", 5),
        ("qgis_gpkg/dummy_fotomap_area_3857.gpkg", 1),
        ("retinanet_csv", 3),
        ("same_images_many_tools/coco1.0", 23),
        *[(f"same_images_many_tools/{tool}", 25) for tool in ("cvat1.1", "labelImg", "labelme", "via", "yolo")],
        *[(f"same_images_many_tools/{tool}", 18) for tool in ("voc1.1", "yolo1.1")],
        ("via2_project", 4),
        ("via1", "not found"),
        ("geotiff_riotiler", "no labels"),
        ("herdnet_and_gis_points/FMO02.shp", "no imagery"),
        ("worldfile_feet_pdal", "has no CRS"),
    ],
)
def test_files_from_real_tools(name, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    path = Path(os.environ["LIZARDSEG_DATA"], "formats", name)
    if isinstance(expected, str):
        with pytest.raises(LabelError, match=expected):
            read_labels(path)
    else:
        assert sum(len(image.annotations) for image in read_labels(path).images) == expected
