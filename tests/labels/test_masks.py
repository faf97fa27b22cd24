import cv2
import numpy as np
import pytest
from PIL import Image

from lizardseg.errors import LabelError
from lizardseg.imagery import Window
from lizardseg.labels import rasterise, read_labels
from tests.labels.label_writers import HEIGHT, WIDTH, picture, save

TWO = np.zeros((HEIGHT, WIDTH), np.uint8)
TWO[8:24, 8:32], TWO[32:48, 48:72] = 1, 2
BOXES = [(8, 8, 32, 24), (48, 32, 72, 48)]
WHITE = (TWO > 0) * np.uint8(255)
COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)


def indexed(indices, palette):
    image = Image.frombytes("P", (WIDTH, HEIGHT), indices.astype(np.uint8).tobytes())
    image.putpalette(np.ravel(palette).tolist())
    return image


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "images/a.jpg")

    def image(mask, name="masks/a.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(tmp_path / name)
        (found,) = read_labels(tmp_path).images
        assert found.path.name == "a.jpg"
        return found

    return image


def summary(image):
    return sorted(((note.label, note.shape.bounds) for note in image.annotations), key=lambda pair: pair[1])


@pytest.mark.parametrize("seed", range(5))
def test_regions_rasterise_back_to_exactly_their_pixels(read, seed):
    mask = (np.random.default_rng(seed).random((HEIGHT, WIDTH)) < 0.15 + seed / 8).astype(np.uint8)
    shapes = [note.shape for note in read(mask * 255).annotations]
    assert len(shapes) == cv2.connectedComponents(mask)[0] - 1 and all(shape.is_valid for shape in shapes)
    assert np.array_equal(rasterise(shapes, Window(0, 0, WIDTH, HEIGHT)) > 0, mask)


@pytest.mark.parametrize(
    ("mask", "name"),
    [
        (WHITE, "masks/a.png"),
        (WHITE // 255, "Masks/A.tif"),
        (WHITE > 0, "labels/a.png"),
        (WHITE, "masks/a.jpg"),
        (WHITE, "images/a_mask.png"),
        (WHITE.astype(np.uint16) * 257, "masks/a.png"),
        (WHITE.astype(np.float32) / 255, "masks/a.tif"),
        (cv2.blur(WHITE, (3, 3)), "masks/a.png"),
        (cv2.GaussianBlur(WHITE, (0, 0), 2), "masks/a.png"),
        (np.dstack([WHITE] * 3), "masks/a.png"),
        (np.dstack([WHITE, 0 * WHITE, 0 * WHITE]), "masks/a.png"),
        (indexed(TWO == 0, [(255, 255, 255), (0, 0, 0)]), "masks/a.png"),
    ],
)
def test_two_tone_masks_are_one_unnamed_class(read, mask, name):
    assert summary(read(mask, name)) == [("animal", box) for box in BOXES]


@pytest.mark.parametrize(
    ("mask", "name", "listing", "classes"),
    [
        (TWO, "a.png", None, ["class 1", "class 2"]),
        (TWO * 100, "a.png", None, ["class 100", "class 200"]),
        (TWO, "a.png", "background\nlizard\nsnake", ["lizard", "snake"]),
        (indexed(TWO, COLOURS), "a.png", "lizard\nsnake", ["lizard", "snake"]),
        (COLOURS[TWO], "a.png", "background:0,0,0::\nsnake:0,128,0::\nlizard:128,0,0::", ["lizard", "snake"]),
        (COLOURS[TWO], "a.jpg", None, ["class #800000", "class #008000"]),
    ],
)
def test_classes_by_number_or_colour(read, tmp_path, mask, name, listing, classes):
    if listing:
        save(tmp_path / "classes.txt", listing)
    found = summary(read(mask, f"masks/{name}"))
    assert [label for label, _ in found] == classes
    assert np.abs(np.subtract([box for _, box in found], BOXES)).max() <= name.endswith("jpg")


def test_roboflow_s_masks_are_named_by_its_table(read, tmp_path):
    save(tmp_path / "images/_classes.csv", "Pixel Value, Class\n0, background\n1, lizard\n2, snake")
    assert [label for label, _ in summary(read(TWO, "images/a_mask.png"))] == ["lizard", "snake"]


def test_the_undecided_border_is_ignored(read):
    mask = np.where(cv2.dilate(TWO, np.ones((5, 5))) > TWO, np.uint8(255), TWO)
    image = read(mask)
    assert (summary(image), len(image.ignored)) == ([("class 1", BOXES[0]), ("class 2", BOXES[1])], 2)


def test_numbered_animals_are_one_class_and_stay_apart_where_they_touch(read):
    mask = np.zeros_like(TWO)
    mask[10:20, 10:60] = np.repeat(np.arange(1, 6), 10)
    assert [label for label, _ in summary(read(mask))] == ["animal"] * 5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_lowest_float_as_a_masks_nodata_is_ground(tmp_path):
    picture(tmp_path / "images/a.jpg")
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.where(TWO, 1, np.finfo("f").min).astype("f")).save(tmp_path / "masks/a.tif")
    assert [box for _, box in summary(read_labels(tmp_path).images[0])] == BOXES


def test_a_black_mask_is_a_negative(read):
    assert read(0 * TWO).annotations == ()


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (WHITE[:50], "80×50 px, but a.jpg is 80×60"),
        (255 - WHITE, "black ground"),
        (np.random.default_rng(0).integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8), "photograph"),
    ],
)
def test_an_unusable_mask_names_the_cause(read, mask, cause):
    with pytest.raises(LabelError, match=cause):
        read(mask)
