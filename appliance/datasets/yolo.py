"""YOLO: a text file an image, a line an object, in fractions of the image. Paths in `data.yaml` are never followed."""

from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from appliance.datasets.sample import Label, make_label, read_text
from appliance.errors import InputError
from appliance.pictures import read_image
from appliance.settings import Settings, load_yaml

_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_LEVELS_UP = 3  # labels/train/a.txt lies two folders below its data.yaml


class _DataFile(Settings):
    model_config = ConfigDict(extra="ignore")
    names: dict[int, str] | list[str]


def class_names(label_file: Path) -> dict[int, str]:
    """The names in the nearest file that lists them."""
    for folder in label_file.absolute().parents[:_LEVELS_UP]:
        for path in (path for name in _NAME_FILES for path in _spellings(folder / name) if path.is_file()):
            if path.suffix.lower().startswith(".y"):
                names = load_yaml(path, _DataFile).names
            else:
                names = [line.strip() for line in read_text(path).strip().splitlines()]
            return names if isinstance(names, dict) else dict(enumerate(names))
    raise InputError(f"{label_file.parent}: nothing names these YOLO classes. Add a data.yaml with 'names: [a, b]'.")


def _spellings(path: Path) -> tuple[Path, Path]:
    return path, path.with_suffix(path.suffix.upper())


def read_yolo(path: Path, image: Path, names: dict[int, str]) -> list[Label]:
    lines = [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    if not lines:
        return []
    extent = read_image(image).shape[1::-1]
    return [_label(words, names, extent, f"{path}:{number}") for number, words in lines]


def _label(words: list[str], names: dict[int, str], extent: tuple[int, ...], place: str) -> Label:
    try:
        kind, points = float(words[0]), np.array(words[1:], float).reshape(-1, 2)
    except ValueError:
        points = np.empty((0, 2))
    if len(points) < 2:
        raise InputError(f"{place}: is not 'class x y width height'. Write it like '0 0.5 0.5 0.2 0.1'.")
    if not kind.is_integer() or int(kind) not in names:
        raise InputError(f"{place}: class {words[0]} has no name. Classes count from 0; add it to 'names'.")
    if np.abs(points).max() > 1.5:
        raise InputError(f"{place}: the numbers look like pixels. Divide them by the image's width and height.")
    if len(points) == 2:  # otherwise they are the corners of an outline
        points = points[0] + [[-0.5], [0.5]] * points[1]
    return make_label(names[int(kind)], [*points.min(0) * extent, *points.max(0) * extent], place)
