"""Which platforms and Pythons have a wheel of every dependency. Needs `pip install uv`.

python -m experiments.platforms [--extra NAME] [--unpinned]
"""

import argparse
import os
import subprocess
import tempfile
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
# uv's name for each, and the version of macOS.
PLATFORMS = {
    "Linux, x86-64": ("x86_64-manylinux_2_28", ""),
    "Linux, Arm": ("aarch64-manylinux_2_35", ""),
    "Windows, x86-64": ("x86_64-pc-windows-msvc", ""),
    "macOS 15, Apple silicon": ("aarch64-apple-darwin", "15.0"),
    "macOS 14, Apple silicon": ("aarch64-apple-darwin", "14.0"),
    "macOS 15, Intel": ("x86_64-apple-darwin", "15.0"),
}


def requirements(extra: str) -> str:
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup["options"]["install_requires"] + setup["options.extras_require"][extra]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--extra", default="dev")
    parser.add_argument("--unpinned", action="store_true", help="without constraints.txt")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (wanted := Path(scratch, "requirements.txt")).write_text(requirements(args.extra))
        command = ["uv", "pip", "compile", "--quiet", "--no-python-downloads", "--only-binary", ":all:", str(wanted)]
        command += [] if args.unpinned else ["--constraint", str(ROOT / "constraints.txt")]
        for name, (platform, macos) in PLATFORMS.items():
            for python in PYTHONS:
                target = ["--python-platform", platform, "--python-version", python]
                environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": macos}
                done = subprocess.run(command + target, env=environment, capture_output=True, text=True, check=False)
                outcome = " ".join(done.stderr.split())[:240] if done.returncode else "resolves"
                print(f"{name}, Python {python}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
