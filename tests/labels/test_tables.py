import pytest

from lizardseg.errors import LabelError
from lizardseg.labels import read_labels
from tests.labels.label_writers import picture


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "a.png", (1300, 60))
    picture(tmp_path / "b.png")

    def animals(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_text(text, encoding=encoding)
        images = read_labels(tmp_path / "t.csv").images
        return {image.path.stem: [(note.label, *note.shape.bounds) for note in image.annotations] for image in images}

    return animals


@pytest.mark.parametrize(
    "text",
    [
        "Image;X (px);Y (px);Species\na.png;1.234,5;20;lézard\n",
        "Survey of May\n\nFILE NAME\tx\ty\tclass\n\t\t\t\na.png\t1234.5\t20\tlézard\nTotal\t1234.5\t20\t1\n",
        'sep=,\nimage,x,y,label,,\n a.png , "1,234.5", 20, lézard,,\n# checked\nimage,x,y,label,,\n',
        '"","tile","x","y","class","image"\n"1","a.png",1234.5,20,"lézard","frame 9"\n',
        '"image" "x" "y" "label"\n"1" "a.png" 1234.5 20 "lézard"\n',
        '"image"\t"x"\t"y"\t"label"\t"note"\n"7"\t"a.png"\t1234.5\t20\t"lézard"\t""\n',
        "a.png,1234.5,20,lézard\n",
        "lézard,1234.5,20,a.png,1300,60\n",
        "image,x,y,width,height,label\na,1234.5,20,1300,60,lézard\n",
        "image,x_px,y_px,lon,lat,class\na.png,1234.5,20,15.1,36.2,lézard\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_point_however_it_is_saved(read, text, encoding):
    assert read(text, encoding) == {"a": [("lézard", 1234.5, 20, 1234.5, 20)]}


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,xmin,ymin,xmax,ymax\na.png,1300,60,10,20,40,30\nb.png,80,60,,,,\n",
        "image,x,y,w,h\na.png,10,20,30,10\nb.png,NA,NA,NA,NA\n",
        "image,x_center,y_center,width,height\na.png,25,25,30,10\nb.png\n",
        "b.png,,,,,\na.png,10,20,40,30,\n",
        "image_path,xmin,ymin,xmax,ymax,label\na.png,10,20,40,30,animal\nb.png,0,0,0,0,animal\n",
    ],
)
def test_one_box_and_one_empty_image(read, text):
    assert read(text) == {"a": [("animal", 10, 20, 40, 30)], "b": []}


def test_a_headerless_point_may_have_a_class_number(read):
    assert read("a.png,5,6,2\n") == {"a": [("2", 5, 6, 5, 6)]}


def test_valid_utf_8_is_never_taken_for_a_code_page(read):
    assert read("image,x,y,label\na.png,5,6,傣狄缓楞傣狄缓楞\n")["a"][0][0] == "傣狄缓楞傣狄缓楞"


def test_classes_differing_in_case_are_one_and_serial_names_are_not_classes(read):
    assert {row[0] for row in read("image,x,y,label\na.png,1,2,Skink\na.png,5,6,skink \n")["a"]} == {"Skink"}
    assert {row[0] for row in read("image,x,y,name\na.png,1,2,WP01\na.png,5,6,WP02\n")["a"]} == {"animal"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image;x;y\na.png;1.234;20\n", "line 2.*'1.234'.*thousands"),
        ("image,x,y\na.png,12,5,20,5\n", "line 2 has more cells"),
        ("image,x,y\na.png,12,twenty\n", "line 2: y 'twenty'"),
        ("image,x,y\na.png,12,\n", "line 2: a coordinate is missing"),
        ("image,x,y\na.png,1,2\n,3,4\n", "line 3 names no image"),
        ("a.png,1,2,,9,x\na.png,1,2,8,9,x\n", "line 1: a coordinate is missing"),
        ("image,x,y,x\na.png,1,2,3\n", "two columns"),
        ("a.png,40,30,5,5,lizard\n", "x,y,width,height"),
        ("image,wind,height\na.png,4,30\n", "no columns of coordinates"),
        ("x,y\n4,30\n", "which of 2 images"),
    ],
)
def test_a_doubtful_table_names_the_cause(read, text, cause):
    with pytest.raises(LabelError, match=cause):
        read(text)
