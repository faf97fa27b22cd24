"""What every reader must do."""

import random

import pytest
import shapely

from lizardseg.errors import LabelError, LizardsegError
from lizardseg.labels import read_labels
from lizardseg.labels.reading import READERS
from tests.labels.label_writers import HEIGHT, LAYERS, WIDTH, WRITERS, geometry, write

EVERY = WRITERS | LAYERS
every_format = pytest.mark.parametrize("format", EVERY)
text_formats = pytest.mark.parametrize("format", [*WRITERS, "geojson", "kml", "esri json"])


def assert_scene(labels, animals):
    found = [(image.path.name, note) for image in labels.images for note in image.annotations]
    assert [(name, note.label, note.kind) for name, note in found] == [animal[:3] for animal in animals]
    for (_, note), animal in zip(found, animals, strict=True):
        assert shapely.hausdorff_distance(note.shape, geometry(animal)) < 0.01
    assert {(image.width, image.height) for image in labels.images} == {(WIDTH, HEIGHT)}


def label_files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix not in (".png", ".tif"))


def test_every_reader_is_covered():
    assert {reader.format for reader in READERS} == {reported for _, reported, _ in EVERY.values()}


@every_format
def test_reads_the_scene_from_its_file_or_its_folder(format, tmp_path):
    path, animals = write(format, tmp_path)
    before = sorted(tmp_path.iterdir())
    for given in (path,) if format == "kml" else (path, tmp_path):  # In a folder, it is most often a boundary.
        assert_scene(labels := read_labels(given), animals)
        assert labels.format == EVERY[format][1]
    assert sorted(tmp_path.iterdir()) == before


@every_format
def test_images_elsewhere_are_asked_for_and_then_found(format, tmp_path):
    path, animals = write(format, tmp_path / "x/y/z", tmp_path / "vol été")
    with pytest.raises(LabelError, match="--images"):
        read_labels(path)
    assert_scene(read_labels(path, tmp_path / "vol été"), animals)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("name", [r"C:\Users\me\survey\{}".format, "/home/me/{}".format, str.upper])
def test_names_from_another_computer_are_found(format, name, tmp_path):
    path, animals = write(format, tmp_path / "annotations", tmp_path / "images", name)
    assert_scene(read_labels(path), animals)


@text_formats
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_files_saved_on_other_systems_read_the_same(format, encoding, newline, tmp_path):
    path, animals = write(format, tmp_path)
    for file in label_files(tmp_path):
        file.write_text(file.read_text(), encoding=encoding, newline=newline)
    assert_scene(read_labels(path), animals)


@text_formats
def test_the_extension_does_not_matter(format, tmp_path):
    path, animals = write(format, tmp_path)
    assert_scene(read_labels(path if path.is_dir() else path.rename(tmp_path / "export.dat")), animals)


@every_format
def test_damage_gives_a_one_line_error_or_sound_labels(format, tmp_path):
    path, _ = write(format, tmp_path)
    file, rng = path if path.is_file() else label_files(tmp_path)[0], random.Random(0)
    data = file.read_bytes()
    for _ in range(25):
        cut = rng.randrange(len(data))
        splice = rng.choice([b"", b"-", b"null", b"1e999", b"nan", b'"', b"[]", b"{}", b",", b"\xff"])
        file.write_bytes(data[:cut] + splice + data[cut + rng.choice([0, 1, 4, len(data)]) :])
        try:
            labels = read_labels(path)
        except LizardsegError as error:
            assert "\n" not in str(error) and str(tmp_path) in str(error)
        else:
            assert all(note.shape.is_valid for image in labels.images for note in image.annotations)
