"""YOLO: a text file an image, a line an object, in fractions of the image. Paths in `data.yaml` are never followed."""

import re
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from appliance.datasets.sample import Label, Sample, make_label, read_text
from appliance.errors import InputError
from appliance.pictures import read_image
from appliance.settings import MAX_BYTES, Settings, load_yaml

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")
_LEVELS_UP = 3  # labels/train/a.txt lies two folders below its data.yaml
_NAMES_KEY = re.compile(rb"^(\xef\xbb\xbf)?names\s*:", re.MULTILINE)


class _DataFile(Settings):
    model_config = ConfigDict(extra="ignore")
    names: dict[int, str] | list[str]


def class_names(root: Path, folder: Path) -> dict[int, str]:
    """The names in the nearest file that lists them, which may lie a little above `root`."""
    levels = max(_LEVELS_UP, len(folder.relative_to(root).parts) + 1)
    for place in (folder.absolute(), *folder.absolute().parents)[:levels]:
        if path := _name_file(place):
            if path.suffix.lower().startswith(".y"):
                names = load_yaml(path, _DataFile).names
            else:
                names = [line.strip() for line in read_text(path).strip().splitlines()]
            return names if isinstance(names, dict) else dict(enumerate(names))
    raise InputError(f"{folder}: nothing names these YOLO classes. Add a data.yaml with 'names: [a, b]'.")


def _name_file(folder: Path) -> Path | None:
    """Ultralytics takes a YAML file of any name, so the only one with `names` will do."""
    files = {file.name.lower(): file for file in folder.glob("*") if file.is_file()}
    if usual := next((files[name] for name in NAME_FILES if name in files), None):
        return usual
    others = (file for name, file in files.items() if name.endswith((".yaml", ".yml")))
    found = sorted(file for file in others if file.stat().st_size <= MAX_BYTES and _NAMES_KEY.search(file.read_bytes()))
    if len(found) > 1:
        raise InputError(f"{folder}: {found[0].name} and {found[1].name} both name classes. Call one 'data.yaml'.")
    return found[0] if found else None


def read_yolo(path: Path, image: Path, names: dict[int, str]) -> Sample:
    lines = [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]
    extent = read_image(image).shape[1::-1] if lines else ()
    return Sample(image, tuple(_label(words, names, extent, f"{path}:{number}") for number, words in lines))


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
