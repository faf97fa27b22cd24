import os
import subprocess
import sys
from pathlib import Path


def run_guarded(folder, *arguments, **variables):
    """Run Python in `folder`, without the variables that quieten some libraries.

    Returns the process, the connections attempted by it or its children, and a line for each process guarded.
    """
    log = folder / "guard.log"
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("CI", "PYTEST", "HF_", "COMET_"))}
    here = Path(__file__).parent
    paths = os.pathsep.join(map(str, (here, here.parents[1])))  # The guard, and this checkout's package.
    environment = {**kept, **variables, "PYTHONPATH": paths, "GUARD_LOG": str(log)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    lines = log.read_text().splitlines()
    log.unlink()
    return done, *([line for line in lines if line.startswith(word)] for word in ("attempted", "guarding"))
