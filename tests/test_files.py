import os

import pytest

from lizardseg.errors import WriteError
from lizardseg.files import atomic


def make_folder(path):
    with atomic(path) as draft:
        draft.mkdir()
        (draft / "work").write_text("done")


def test_a_folder_takes_the_place_of_an_empty_one_where_no_rename_can(tmp_path, monkeypatch):
    def as_on_windows(source, target, rename=os.rename):
        if os.path.isdir(target):  # noqa: PTH112
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, as_on_windows)
    (tmp_path / "out").mkdir()
    make_folder(tmp_path / "out")
    assert list(tmp_path.rglob("work")) == [tmp_path / "out/work"]


def test_finished_work_that_cannot_take_its_name_is_kept_and_named(tmp_path):
    (tmp_path / "out/mine").mkdir(parents=True)
    with pytest.raises(WriteError) as refusal:
        make_folder(tmp_path / "out")
    (work,) = tmp_path.rglob("work")
    assert str(work.parent) in str(refusal.value)
