import ast
from pathlib import Path

import pytest

import lizardseg

ROWS = [
    {"__main__"},
    {"cli"},
    {"app", "demo_survey", "inspection", "detection", "extraction"},
    {"evaluation"},
    {"survey", "training"},
    {"predict", "data"},
    {"models", "compose"},
    {"labels", "metrics"},
    {"imagery"},
    {"config", "names"},
    {"files", "machine", "remote"},
    {"__init__"},
    {"errors"},
]
# Within these packages likewise. A file that is not named here lies below every row.
INNER_ROWS = {
    "survey": [{"count"}, {"report"}, {"review", "overlap"}],
    "training": [{"sweeps", "detector", "fit_stages"}, {"counter", "segmenter"}, {"tracking"}, {"engine"}],
    "labels": [{"__init__", "sets"}, {"reading"}, {"assembly", "formats"}, {"duplicates"}, {"parsing"}],
}
ROOT = Path(lizardseg.__file__).parent


def imports(package):
    """(file, its part, the imported part) for each import from one file or folder of `package` to another."""
    prefix = ".".join(package.relative_to(ROOT.parent).parts) + "."
    parts = {path.stem for path in package.iterdir()}
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (origin + alias.name for alias in node.names):
                    other = name.removeprefix(prefix).split(".")[0]
                    if name.startswith(prefix) and other != own:
                        yield path.name, own, other if other in parts else "__init__"


def numbered(rows):
    return {name: number for number, names in enumerate(rows) for name in names}


def test_a_package_imports_only_from_rows_below_its_own():
    row = numbered(ROWS)
    assert [(file, other) for file, own, other in imports(ROOT) if own != "__init__" and row[other] <= row[own]] == []


@pytest.mark.parametrize("package", INNER_ROWS)
def test_a_folder_imports_only_from_rows_below_its_own(package):
    row, bottom = numbered(INNER_ROWS[package]), len(INNER_ROWS[package])
    assert {path.parent.name for path in (ROOT / package).glob("*/__init__.py")} <= row.keys()
    upward = [
        (file, other)
        for file, own, other in imports(ROOT / package)
        if other in row and row[other] <= row.get(own, bottom) and own != "__init__"
    ]
    assert upward == []


def test_every_public_name_resolves():
    assert all(callable(getattr(lizardseg, name)) for name in lizardseg.__all__)
