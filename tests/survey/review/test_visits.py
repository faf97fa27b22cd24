import csv
import json

import numpy as np
import pytest
import shapely

from lizardseg.cli._main import main
from tests.survey.report_surveys import layer
from tests.survey.review_surveys import check, count, image, utm


@pytest.fixture
def flights(tmp_path):
    """The first covers 40 m by 20 m; the second its eastern 25 m, and has had one false detection rejected."""
    first, second = tmp_path / "may", tmp_path / "june"
    found = [(100, 100, 0.9), (900, 900, 0.9, "snake"), (2000, 500, 0.9), (3000, 600, 0.2)]
    count(first, [image(first, size=(4000, 2000), georef=utm())], found, classes=("lizard", "snake"))
    east = image(second, size=(2500, 2000), georef=utm(east=500_015))
    check(count(second, [east], [(1000, 100, 0.9), (1500, 100, 0.9), (2000, 100, 0.3)]), [(1000, 100), (2000, 100)])
    return [str(first / "results"), str(second / "results")]


def table(tmp_path, *arguments):
    assert main(["visits", *arguments, "--out", str(tmp_path / "visits.csv")]) == 0
    with (tmp_path / "visits.csv").open() as file:
        return list(csv.reader(file))


def test_grid_cells_are_na_where_a_visit_did_not_cover_them(tmp_path, flights):
    header, *rows = table(tmp_path, *flights)
    assert header == ["site", "y.1", "y.2", "lon", "lat", "area_ha", "searched_ha.1", "searched_ha.2"]
    assert [row[:3] + row[5:] for row in rows] == [
        ["E500000N3999980", "2", "NA", "0.04", "0.04", "NA"],
        ["E500020N3999980", "1", "2", "0.04", "0.04", "0.04"],
    ]
    assert [row[1] for row in table(tmp_path, *flights, "--class", "lizard")[1:]] == ["1", "1"]


def test_a_visit_with_unchecked_detections_is_named(tmp_path, flights, capsys):
    table(tmp_path, *flights)
    [line] = [line for line in capsys.readouterr().err.splitlines() if "unchecked" in line]
    assert f"{flights[0]}: 3 of 3 detections" in line


def test_polygons_in_degrees_keep_their_names_as_text(tmp_path, flights):
    def site(name, x0, x1):
        ring = utm().to_ground(np.array([[x0, 50], [x1, 50], [x1, 1900], [x0, 1900], [x0, 50]])).tolist()
        return {"type": "Feature", "properties": {"Name": name}, "geometry": {"type": "Polygon", "coordinates": [ring]}}

    features = [site("=SUM(1)", 50, 1000), site("ridge", 2600, 3900), site("unflown", 9000, 9900)]
    (tmp_path / "sites.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    rows = table(tmp_path, *flights, "--sites", str(tmp_path / "sites.geojson"))[1:]
    assert [row[:3] for row in rows] == [["'=SUM(1)", "2", "NA"], ["ridge", "0", "1"], ["unflown", "NA", "NA"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cell-m", "500"], "smaller --cell-m"),
        (["--cell-m", "0.001"], "more than 1,000,000 cells"),
        (["--cell-m", "nan"], "over 0"),
        (["--class", "snake"], "no class 'snake'"),
    ],
)
def test_bad_options_are_explained(tmp_path, flights, capsys, options, message):
    assert main(["visits", *flights, "--out", str(tmp_path / "visits.csv"), *options]) == 2
    assert message in capsys.readouterr().err


def test_unplaced_surveys_and_other_files_are_refused(tmp_path, flights, capsys):
    results = count(tmp_path, [image(tmp_path)], [])
    assert main(["visits", str(results.folder), "--out", str(tmp_path / "visits.csv")]) == 2
    assert "not placed on the ground" in capsys.readouterr().err
    assert main(["visits", *flights, "--out", f"{flights[0]}/detections.csv"]) == 2
    assert "not a table of visits" in capsys.readouterr().err


def test_a_table_is_rewritten_unless_columns_were_added_to_it(tmp_path, flights, capsys):
    assert table(tmp_path, *flights) == table(tmp_path, *flights)
    path = tmp_path / "visits.csv"
    path.write_text(edited := path.read_text().replace("\n", ",rain\n"))
    assert main(["visits", *flights, "--out", str(path)]) == 2
    assert "was edited" in capsys.readouterr().err
    assert path.read_text() == edited


def test_sites_numbered_in_a_float_field_keep_their_numbers(tmp_path, flights):
    boxes = [shapely.box(east, 3_999_985, east + 5, 3_999_995) for east in (500_001, 500_030)]
    sites = layer(tmp_path / "sites.geojson", zip(boxes, [{"site": 7.0}, {"site": 12.0}], strict=True), "EPSG:32613")
    assert [row[0] for row in table(tmp_path, *flights, "--sites", str(sites))[1:]] == ["7", "12"]
