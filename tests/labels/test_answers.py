import json

import pytest

from lizardseg.errors import LabelError
from lizardseg.labels import read_labels
from tests.labels.label_writers import picture


def read(tmp_path, text):
    picture(tmp_path / "a.png")
    (tmp_path / "answers.csv").write_text(text)
    (image,) = read_labels(tmp_path / "answers.csv").images
    return image


def test_yes_is_an_animal_no_is_a_negative_and_unsure_is_neither(tmp_path):
    image = read(tmp_path, "Image;X;Y;Answer\na.png;10,5;20;YES\na.png;30;20;no\na.png;50;20;unsure\n")
    assert [(note.shape.x, note.suggested) for note in image.annotations] == [(10.5, True)]
    assert (image.rejected, [shape.x for shape in image.ignored]) == (((30, 20),), [50])


def test_a_later_answer_replaces_an_earlier_one(tmp_path):
    image = read(tmp_path, "image,x,y,answer\na.png,10,20,yes\na.png,30,20,no\na.png,10,20,no\na.png,30,20,yes\n")
    assert ([note.shape.x for note in image.annotations], image.rejected) == ([30], ((10, 20),))


@pytest.mark.parametrize(
    ("row", "cause"), [("a.png,10,20,perhaps", "'perhaps' is no answer"), ("a.png,10,,no", "missing")]
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(LabelError, match=f"line 3: .*{cause}"):
        read(tmp_path, f"image,x,y,answer\na.png,30,20,yes\n{row}\n")


def test_a_line_keeps_its_length(tmp_path):
    picture(tmp_path / "a.png")
    shape = {"label": "lizard", "shape_type": "line", "points": [[10, 10], [40, 50]]}
    (tmp_path / "a.json").write_text(json.dumps({"imagePath": "a.png", "shapes": [shape]}))
    (note,) = read_labels(tmp_path / "a.json").images[0].annotations
    assert (note.shape.x, note.shape.y, note.length_px) == (25, 30, 50)
