import ast
from pathlib import Path

import lizardseg

ROWS = [
    {"__main__"},
    {"cli"},
    {"demo_survey", "inspection", "detection", "extraction"},
    {"survey", "training"},
    {"predict", "data"},
    {"models", "compose"},
    {"labels", "metrics"},
    {"imagery"},
    {"config", "names"},
    {"files"},
    {"__init__"},
    {"errors"},
]


def test_a_package_imports_only_from_rows_below_its_own():
    root, row = Path(lizardseg.__file__).parent, {name: number for number, names in enumerate(ROWS) for name in names}
    upward = []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lizardseg.") and own != "__init__":
                other = node.module.split(".")[1]
                upward += [(path.name, other)] * (other != own and row[other] <= row[own])
    assert upward == []


def test_every_public_name_resolves():
    assert all(callable(getattr(lizardseg, name)) for name in lizardseg.__all__)
