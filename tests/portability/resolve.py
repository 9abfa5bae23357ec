"""Proves that linesift and each extra install from wheels alone on every box that it claims.

It asks the package index for metadata, and installs nothing. `make wheels` runs it.
"""

import itertools
import os
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[2] / "pyproject.toml"
MACHINES = ("x86_64", "aarch64")
GLIBC = "2_28"


def main() -> int:
    project = tomllib.loads(PROJECT.read_text())["project"]
    pythons = [each.rpartition(" ")[2] for each in project["classifiers"] if ":: Python :: 3." in each]
    pip_index = {"UV_DEFAULT_INDEX": os.environ["PIP_INDEX_URL"]} if "PIP_INDEX_URL" in os.environ else {}
    failed = 0
    for python, machine in itertools.product(pythons, MACHINES):
        box = [f"--python-version={python}", f"--python-platform={machine}-manylinux_{GLIBC}"]
        resolve = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary=:all:", "--all-extras"]
        done = subprocess.run([*resolve, *box, PROJECT], env=pip_index | os.environ, stdout=subprocess.DEVNULL)
        print(f"Python {python} on {machine}: {'FAILS' if done.returncode else 'wheels for everything'}", flush=True)
        failed |= bool(done.returncode)
    return failed


if __name__ == "__main__":
    sys.exit(main())
