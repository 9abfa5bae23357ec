"""A stored challenge set is a folder with `good/` and `bad/`. A sample is one frame, or a phantom's two scan files.

The frames of a line's further camera are in `good/NAME/` and `bad/NAME/`.
"""

import filecmp
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from appliance.errors import InputError
from appliance.images import SUFFIXES, files_under, read_pages
from appliance.io.recording import read_recording
from appliance.quality.challenge.rules import EXPECTED, Kind
from appliance.records import MAIN_CAMERA
from appliance.vision.zones import SIDES

MAX_SAMPLES = 500
SCAN = ".npz"


@dataclass(frozen=True, slots=True)
class StoredSample:
    name: str
    kind: Kind
    files: tuple[Path, ...]


def read_set(folder: Path, scans: bool, further_cameras: Sequence[str] = ()) -> list[StoredSample]:
    """Refuses a set that could prove nothing."""
    what = "phantom scans" if scans else "frames"
    samples = []
    for kind in EXPECTED:
        found = _samples_among(files_under(folder / kind), scans)
        folders = [files[0].parent.name for files in found]
        lacking = [camera for camera in further_cameras if camera not in folders]
        if lacking or all(name in further_cameras for name in folders):
            place, option = (folder / kind / lacking[0], f" --camera {lacking[0]}") if lacking else (folder / kind, "")
            raise InputError(
                f"{place}: holds no {what}, and a set with no {kind} sample proves nothing. "
                f"Add some with 'linesift challenge add {folder} {kind} RECORDING{option}'."
            )
        samples += [StoredSample(files[0].relative_to(folder).as_posix(), kind, files) for files in found]
    _require_room(folder, len(samples))
    return samples


def add_samples(folder: Path, kind: Kind, sources: Sequence[Path], camera: str = MAIN_CAMERA) -> list[Path]:
    """Copies recordings, folders or files into a set, and gives the new files. What it already holds is skipped."""
    if not camera.isidentifier():
        raise InputError(f"'{camera}' is no camera's name. Give one from the station file's 'cameras'.")
    offered = [(source, files) for source in sources for files in _samples_in(source)]
    held = {
        its: [files[0] for scans in (False, True) for files in _samples_among(files_under(folder / its), scans)]
        for its in EXPECTED
    }
    fresh: list[tuple[Path, tuple[Path, ...]]] = []
    for source, files in offered:
        copies = ((its, other) for its in held for other in held[its] if filecmp.cmp(files[0], other, shallow=False))
        its, copy = next(copies, (kind, None))
        if its != kind:
            raise InputError(f"{files[0]}: is already in the set as {copy}. Delete that file if it is not {its}.")
        if copy is None:
            fresh.append((source, files))
            held[kind].append(files[0])
            _require_room(folder, sum(map(len, held.values())))
            if files[0].suffix.lower() != SCAN:
                list(read_pages(files[0]))
    place = folder / kind if camera == MAIN_CAMERA else folder / kind / camera
    place.mkdir(parents=True, exist_ok=True)
    added = []
    for source, files in fresh:
        prefix = f"{source.resolve().name.lstrip('.')}-" if source.is_dir() else ""
        while any((place / f"{prefix}{file.name}").exists() for file in files):
            prefix += "2-"
        added += [Path(shutil.copyfile(file, place / f"{prefix}{file.name}")) for file in files]
    return added


def _samples_in(source: Path) -> list[tuple[Path, ...]]:
    """Beside a phantom's scans lie pictures of them, which are no samples."""
    if not source.exists():
        raise InputError(f"{source}: does not exist. Give a recording, a folder of frames or a file.")
    files = files_under(source) if source.is_dir() else [source]
    found = _samples_among(files, scans=True)
    if not found and source.is_dir():
        files = [source / take.file for take in read_recording(source) if take.file]
    if not (found := found or _samples_among(files, scans=False)):
        raise InputError(f"{source}: is no frame or phantom scan. Give what 'linesift record' wrote, or an image.")
    return found


def _samples_among(files: Iterable[Path], scans: bool) -> list[tuple[Path, ...]]:
    if not scans:
        return [(file,) for file in files if file.suffix.lower() in SUFFIXES]
    return list(dict.fromkeys(_both_sides(file) for file in files if file.suffix.lower() == SCAN))


def _both_sides(file: Path) -> tuple[Path, ...]:
    name, _, side = file.stem.rpartition("-")
    pair = tuple(file.with_stem(f"{name}-{side}") for side in SIDES)
    if side not in SIDES or not all(file.is_file() for file in pair):
        raise InputError(
            f"{file}: a phantom's scan is two files, NAME-front.npz and NAME-back.npz, as 'linesift record --phantom' "
            "writes them. Copy both."
        )
    return pair


def _require_room(folder: Path, samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise InputError(f"{folder}: a set holds up to {MAX_SAMPLES} samples. Use 'linesift eval' for more.")
