"""Set up .venv and run the demo or the quick tests, on any system and with nothing but Python.

python tasks.py install | demo | test
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent
VENV = ROOT / os.environ.get("VENV", ".venv")
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {"install": [], "demo": ["lizardseg", "demo"], "test": ["pytest", "-q", "-n", "2", "-m", "not slow"]}
OLDEST, NEWEST = (3, 11), (3, 14)


def run(python: object, *arguments: str) -> None:
    status = subprocess.call([str(python), "-m", *arguments], cwd=ROOT)
    if status:
        sys.exit(status)


def install() -> None:
    """Does nothing if the dependencies have not changed since the last time."""
    done = VENV / ".installed"
    changed = max((ROOT / name).stat().st_mtime for name in ("setup.cfg", "constraints.txt"))
    if done.exists() and done.stat().st_mtime >= changed:
        return
    if not OLDEST <= sys.version_info[:2] <= NEWEST:
        sys.exit("lizardseg needs Python {}.{} to {}.{}, not {}".format(*OLDEST, *NEWEST, platform.python_version()))
    if sys.platform == "darwin" and platform.machine() != "arm64":
        sys.exit("on a Mac, lizardseg needs Apple silicon and a Python built for it; see docs/install.md")
    run(sys.executable, "venv", str(VENV))
    run(PYTHON, "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", ".[dev]")
    done.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    install()
    if TASKS[sys.argv[1]]:
        run(PYTHON, *TASKS[sys.argv[1]], *sys.argv[2:])
