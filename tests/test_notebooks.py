import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

PATHS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_uses_only_the_public_api(path):
    for cell in nbformat.read(path, 4).cells:
        assert not cell.get("outputs")
        assert not re.search(r"(from|import) lizardseg\.|from lizardseg ", cell.source)


@pytest.mark.slow
def test_the_notebooks_run(tmp_path, monkeypatch):
    """In one kernel, to load TensorFlow once, and with hardly any training, so any score must pass for learning."""
    cells = [nbformat.v4.new_code_cell("import lizardseg.predict.suitability as s; s.LEAST_F1 = 0")]
    for path in PATHS:
        cells += [nbformat.v4.new_code_cell("%reset -f"), *nbformat.read(path, 4).cells]
    for number, cell in enumerate(cells):
        cell.id = str(number)
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = "minutes = 0.05"
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3").execute(cwd=tmp_path)
    printed = "".join(output.get("text", "") for cell in done.cells for output in cell.get("outputs", ()))
    assert re.search(
        r"of 40 rendered lizards on 0.0050 ha.*for 20 drawn seals.*pasted beetles.*15 geese found of 15",
        printed,
        re.DOTALL,
    )
