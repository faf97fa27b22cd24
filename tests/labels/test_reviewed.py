import pytest
import shapely

from lizardseg.errors import LabelError
from lizardseg.labels.decisions import is_reviewed
from lizardseg.labels.formats.reviewed import read_reviewed
from lizardseg.survey.review.ledger import Ledger
from tests.survey.review_surveys import check, count, image, search


def test_only_the_surround_of_a_decision_is_labelled_ground(tmp_path):
    results = count(tmp_path, [image(tmp_path)], [(100, 100, 0.9), (700, 5, 0.3)])
    assert not is_reviewed(results.folder)
    check(results, [(100, 100)])
    assert is_reviewed(results.folder)
    [labelled] = read_reviewed(results.folder).images
    assert [(a.label, a.kind, a.shape.bounds) for a in labelled.annotations] == [("lizard", "box", (90, 90, 110, 110))]
    assert labelled.rejected == ((700, 5),)
    assert sorted(labelled.searched) == [(85, 85, 115, 115), (685, 0, 715, 20)]
    assert labelled.ignored == ()


def test_what_is_undecided_unsure_or_unsearched_in_a_plot_is_ignored(tmp_path):
    ground = shapely.box(0, 0, 500, 400)
    results = count(tmp_path, [image(tmp_path, size=(600, 400), searched=ground)], [(100, 100, 0.9), (300, 300, 0.9)])
    ledger = search(results, [(400, 50)])
    [labelled] = read_reviewed(results.folder).images
    assert labelled.searched == ((0, 0, 600, 400),)
    assert [(a.kind, a.shape.coords[0]) for a in labelled.annotations] == [("point", (400, 50))]
    assert sorted(s.bounds for s in labelled.ignored) == [(90, 90, 110, 110), (290, 290, 310, 310), (500, 0, 600, 400)]
    unsure = ledger.candidate(ledger.next_candidates(1)[0])[1]
    ledger.decide("unsure")
    ledger.decide("rejected")
    assert [s.bounds for s in read_reviewed(results.folder).images[0].ignored] == [unsure.box, (500, 0, 600, 400)]


def test_a_second_candidate_on_an_animal_is_no_negative(tmp_path):
    ledger = Ledger(count(tmp_path, [image(tmp_path)], [(100, 100, 0.9), (104, 100, 0.9)]))
    ledger.decide("confirmed")
    ledger.decide("rejected")
    [labelled] = read_reviewed(tmp_path / "results").images
    assert (len(labelled.annotations), labelled.rejected) == (1, ())


def test_no_decisions_or_no_image_is_an_error(tmp_path):
    results = count(tmp_path, [image(tmp_path)], [(100, 100, 0.9)])
    with pytest.raises(LabelError, match="no decisions"):
        read_reviewed(results.folder)
    check(results, [])
    (tmp_path / "a.png").unlink()
    with pytest.raises(LabelError, match=r"a\.png' not found"):
        read_reviewed(results.folder)
