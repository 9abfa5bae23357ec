"""Installs linesift on a box as systemd services."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from appliance.errors import InputError
from appliance.files import write_whole

# What an installation is made of. Each step can be shown without being done, and done again without harm.


@dataclass(frozen=True, slots=True)
class MakeFolder:
    path: Path

    def __str__(self) -> str:
        return f"make {self.path}/"

    def do(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)


@dataclass(frozen=True, slots=True)
class WriteFile:
    path: Path
    text: str
    mode: int = 0o644

    def __str__(self) -> str:
        return f"write {self.path}"

    def do(self) -> None:
        """Whole or not at all, and never through a link that was there."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.path, self.text.encode(), self.mode)


@dataclass(frozen=True, slots=True)
class RunCommand:
    words: tuple[str, ...]
    cure: str

    def __str__(self) -> str:
        return f"run {shlex.join(self.words)}"

    def do(self) -> None:
        """What it prints goes to standard error, which keeps standard output for the list of steps."""
        try:
            failed = subprocess.run(self.words, stdin=subprocess.DEVNULL, stdout=sys.__stderr__).returncode
        except FileNotFoundError:
            raise InputError(f"{self.words[0]}: there is no such program. {self.cure}") from None
        if failed:
            raise InputError(f"`{shlex.join(self.words)}` ended with status {failed}. {self.cure}")


Step = MakeFolder | WriteFile | RunCommand


# The virtual environment that the services run in.
#
# - linesift itself comes from a folder or a file, and is never asked for by name: a package index may hold a
#   stranger's.
# - The services cannot see home folders or the box's /tmp, so their Python must be elsewhere.

HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
OLDEST = (3, 11)


def environment(
    folder: Path, python: str | None, package: Path, wheels: Path | None, extras: Sequence[str]
) -> list[RunCommand]:
    """With `wheels`, no package index is asked for anything."""
    brackets = f"[{','.join(extras)}]" if extras else ""
    pip = [str(folder / "bin/python"), "-I", "-m", "pip", "install", "--disable-pip-version-check"]
    cure = "Check the way to your package index, or install offline with --wheels."
    if wheels is not None:
        pip += ("--no-index", "--find-links", str(wheels.absolute()))
        cure = (
            f"Fill the folder with `pip wheel '{package.name if package.is_file() else '.'}{brackets}' "
            "--wheel-dir DIR` on a machine with this one's Python and CPU."
        )
    interpreter = _python(python)
    present = folder / "bin/python"
    # venv keeps the links that it finds, so another Python, as after an upgrade of the system, needs a new start.
    clear = ("--clear",) * (present.is_symlink() and os.path.realpath(present) != interpreter)
    steps = [
        RunCommand(
            (interpreter, "-I", "-m", "venv", *clear, str(folder)), "On Debian, install the package python3-venv."
        ),
        RunCommand((*pip, f"{package}{brackets}"), cure),
    ]
    if not clear and package.is_file() and any(folder.glob("lib/*/site-packages/linesift-*.dist-info")):
        steps.append(
            RunCommand((*pip, "--force-reinstall", "--no-deps", str(package)), cure)
        )  # Or pip keeps a like version.
    return steps


def find_package(source: Path | None, wheels: Path | None) -> Path:
    """The folder or the wheel to install."""
    if wheels is not None and not wheels.is_dir():
        raise InputError(f"{wheels}: is not a folder. Give --wheels the folder that `pip wheel` filled.")
    if source is None and wheels is not None:
        found = sorted(wheels.glob("linesift-*.whl"))
        if len(found) != 1:
            raise InputError(
                f"{wheels}: holds {len(found)} wheels of linesift. Leave one there, or name it with --from."
            )
        source = found[0]
    source = source or _our_origin()
    if not ((source / "pyproject.toml").is_file() or (source.suffix == ".whl" and source.is_file())):
        raise InputError(f"{source}: is neither linesift's folder nor its wheel. Name one with --from.")
    return source.absolute()


def _our_origin() -> Path:
    """Where pip took this copy of linesift from."""
    url = urlsplit(json.loads(distribution("linesift").read_text("direct_url.json") or "{}").get("url", ""))
    if url.scheme != "file":
        raise InputError("it is not known where this linesift came from. Give --from or --wheels.")
    return Path(url2pathname(url.path))


def _python(given: str | None) -> str:
    refusals = []
    for name in [given] if given else [str(Path(sys.executable).resolve()), "/usr/bin/python3"]:
        if (path := shutil.which(name)) is None:
            refusals.append(f"{name}: there is no such program")
        elif any(Path(path).resolve().is_relative_to(hidden) for hidden in HIDDEN):
            refusals.append(f"{name}: is in a home or temporary folder, which a service cannot see")
        elif subprocess.run([path, "-c", f"import sys; sys.exit(sys.version_info < {OLDEST})"]).returncode:
            refusals.append(f"{name}: is too old")
        else:
            return str(Path(path).resolve())
    raise InputError(f"{'; '.join(refusals)}. Give --python a system-wide Python {OLDEST[0]}.{OLDEST[1]} or later.")


# The steps that put linesift on a box, or under another root.
#
# They touch no station's folder, and start, stop and enable nothing: an upgrade takes effect at the next restart.

UNITS = "appliance/shipped/units"
RUNNING = Path(__file__).parents[1]
"""The folder that holds this copy of linesift."""
ENVIRONMENT = "opt/linesift"
STATIONS = "var/lib/linesift"
USERS = "etc/sysusers.d/linesift.conf"
KERNEL_LIMITS = "etc/sysctl.d/70-linesift.conf"
PLACES = {
    "linesift@.service": "etc/systemd/system/linesift@.service",
    "linesift-screen@.service": "etc/systemd/system/linesift-screen@.service",
    "70-linesift.rules": "etc/udev/rules.d/70-linesift.rules",
    "70-linesift.conf": KERNEL_LIMITS,
    "linesift.sysusers": USERS,
}
LAUNCHER = f'#!/bin/sh\nexec /{ENVIRONMENT}/bin/python -P -m appliance "$@"\n'
"""pip's own launcher would name the root that the environment was made under."""


def plan(root: Path, package: Path, environment: Sequence[RunCommand]) -> list[Step]:
    """The environment is the likeliest to fail, so it comes first. With none, the `linesift` command is left alone."""
    steps: list[Step] = [*environment]
    if environment:
        steps.append(WriteFile(root / "usr/local/bin/linesift", LAUNCHER, 0o755))
    steps += [WriteFile(root / place, _unit(package, name)) for name, place in PLACES.items()]
    steps.append(MakeFolder(root / STATIONS))
    steps.append(
        RunCommand(("systemd-sysusers", f"--root={root}", Path(USERS).name), "Run this as root, on a box with systemd.")
    )
    if root == Path("/") and Path("/run/systemd/system").is_dir():
        steps.append(RunCommand(("systemctl", "daemon-reload"), "Check `systemctl status`."))
        steps.append(
            RunCommand(("/lib/systemd/systemd-sysctl", f"/{KERNEL_LIMITS}"), "Reboot to raise the kernel's limit.")
        )
    if root == Path("/") and Path("/run/udev/control").exists():
        subsystems = [f"--subsystem-match={name}" for name in ("tty", "usb", "video4linux")]
        steps.append(RunCommand(("udevadm", "control", "--reload"), "Reboot to get the port names."))
        steps.append(RunCommand(("udevadm", "trigger", *subsystems), "Reboot to get the port names."))
    return steps


def _unit(package: Path, name: str) -> str:
    """From the package that is being installed, which in an upgrade is newer than the one that is running."""
    try:
        if package.is_dir():
            return (package / UNITS / name).read_text(encoding="utf-8")
        with zipfile.ZipFile(package) as wheel:
            return wheel.read(f"{UNITS}/{name}").decode()
    except (FileNotFoundError, KeyError, zipfile.BadZipFile):
        raise InputError(
            f"{package}: holds no {name}, so it is torn or is not linesift. Name that with --from."
        ) from None
