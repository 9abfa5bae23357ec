"""YOLO: a text file an image, a line an object, in fractions of the image. Paths in `data.yaml` are never followed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict

from appliance.errors import InputError
from appliance.images import read_image
from appliance.learn.datasets.sample import Label, Sample, make_label, read_text
from appliance.settings import MAX_BYTES, Settings, load_yaml

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")
_LEVELS_UP = 3  # labels/train/a.txt lies two folders below its data.yaml
_NAMES_KEY = re.compile(rb"^(\xef\xbb\xbf)?names\s*:", re.MULTILINE)
_DARKNET_PLACE = re.compile(r"^(train|val|test)\w*\s*=(.+)", re.MULTILINE)
_LARGEST_FRACTION = 1.5


class _DataFile(Settings):
    model_config = ConfigDict(extra="ignore")
    names: dict[int, str] | list[str]
    kpt_shape: tuple[int, int] | None = None
    train: Any = None
    val: Any = None
    valid: Any = None
    test: Any = None


@dataclass(frozen=True, slots=True)
class Classes:
    """`keypoint_columns` follow the box on each line of a set for poses."""

    names: dict[int, str]
    keypoint_columns: int = 0


def read_classes(root: Path, folder: Path) -> Classes:
    """From the nearest file that lists them, which may lie a little above `root`."""
    levels = max(_LEVELS_UP, len(folder.relative_to(root).parts) + 1)
    for place in (folder.absolute(), *folder.absolute().parents)[:levels]:
        if (path := _name_file(place)) is None:
            continue
        if not path.suffix.lower().startswith(".y"):
            return Classes(dict(enumerate(line.strip() for line in read_text(path).strip().splitlines())))
        data = load_yaml(path, _DataFile)
        names = data.names if isinstance(data.names, dict) else dict(enumerate(data.names))
        return Classes(names, int(np.prod(data.kpt_shape or 0)))
    raise InputError(f"{folder}: nothing names these YOLO classes. Add a data.yaml with 'names: [a, b]'.")


def stated_places(file: Path) -> Iterator[tuple[str, str]]:
    """If this is Ultralytics' or Darknet's data file: each split, with a folder or a list as it is written there."""
    if file.suffix.lower() == ".data" and _is_small(file):
        yield from _DARKNET_PLACE.findall(file.read_text("utf-8-sig", "replace"))
    elif _names_classes(file) and file in _data_files(file.parent):
        data = load_yaml(file, _DataFile)
        for split, places in (("train", data.train), ("val", data.val or data.valid), ("test", data.test)):
            yield from ((split, str(place)) for place in (places if isinstance(places, list) else [places]) if place)


def _is_small(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= MAX_BYTES


def _names_classes(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and _is_small(file) and bool(_NAMES_KEY.search(file.read_bytes()))


def _name_file(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in folder.glob("*") if file.is_file()}
    if usual := next((files[name] for name in NAME_FILES if name in files), None):
        return usual
    if len(found := _data_files(folder)) > 1:
        raise InputError(f"{folder}: {found[0].name} and {found[1].name} both name classes. Call one 'data.yaml'.")
    return found[0] if found else None


def _data_files(folder: Path) -> list[Path]:
    """Ultralytics takes a YAML file of any name. One with a usual name goes before the others."""
    found = sorted(filter(_names_classes, folder.glob("*")))
    return [file for file in found if file.name.lower() in NAME_FILES][:1] or found


def read_yolo(path: Path, image: Path, classes: Classes) -> Sample:
    lines = [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    extent = read_image(image).shape[1::-1] if lines else ()
    outlines = any(len(words) > 7 for _, words in lines)
    return Sample(image, tuple(_label(words, classes, extent, outlines, f"{path}:{n}") for n, words in lines))


def _label(words: list[str], classes: Classes, extent: tuple[int, ...], outlines: bool, place: str) -> Label:
    try:
        kind, *numbers = map(float, words)
    except ValueError:
        numbers = []
    if len(numbers) < 4:
        if len(words) in (9, 10) and not words[8].replace(".", "").isdecimal():
            raise InputError(f"{place}: is a rotated box in DOTA's format. Export the labels as YOLO OBB or VOC.")
        raise InputError(f"{place}: is not 'class x y width height'. Write it like '0 0.5 0.5 0.2 0.1'.")
    if not kind.is_integer() or int(kind) not in classes.names:
        raise InputError(f"{place}: class {words[0]} has no name. Classes count from 0; add it to 'names'.")
    if max(map(abs, numbers[:4])) > _LARGEST_FRACTION:
        raise InputError(f"{place}: the numbers look like pixels. Divide them by the image's width and height.")
    points = _points(np.array(numbers), classes, outlines)
    if points is None:
        raise InputError(
            f"{place}: has {len(words) - 5} further columns after the box, which may be a confidence, a track's id, "
            "a rotated box's angle or keypoints. Remove them, or for keypoints give 'kpt_shape' in data.yaml."
        )
    return make_label(classes.names[int(kind)], [*points.min(0) * extent, *points.max(0) * extent], place)


def _points(numbers: np.ndarray, classes: Classes, outlines: bool) -> np.ndarray | None:
    """The corners of a box or an outline, or None if the line is not plainly either."""
    box = numbers[:2] + [[-0.5], [0.5]] * numbers[2:4]
    further = numbers[4:]
    visibility = set(further[2::3]) if len(further) % 3 == 0 else set()
    if len(further) in (0, classes.keypoint_columns) or (2 in visibility and visibility <= {0, 1, 2}):
        return box
    triangle_or_box = len(further) == 2 and not outlines and np.abs(box - 0.5).max() < 0.501
    if len(further) % 2 or triangle_or_box or np.abs(further).max() > _LARGEST_FRACTION:
        return None
    return numbers.reshape(-1, 2)
