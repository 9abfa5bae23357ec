"""A labelled image, whatever format it came in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from appliance.errors import InputError
from appliance.records import Box


class Label(NamedTuple):
    name: str
    box: Box


@dataclass(frozen=True, slots=True)
class Sample:
    """An image without labels shows a good item. Images of one `group` show the same item, and are never split.

    `flaw` says what is wrong with its labels, which are then not to be used.
    """

    path: Path
    labels: tuple[Label, ...]
    group: str | None = None
    flaw: str = ""


def make_label(name: str, corners: Iterable[Any], place: str) -> Label:
    """A label from a file's four corner values, which a tool may have written in the order they were dragged."""
    if not name:
        raise InputError(f"{place}: has no class name. Name it, or delete it.")
    try:
        x0, y0, x1, y1 = box = tuple(float(corner) for corner in corners)
    except (TypeError, ValueError):
        box = (math.nan,)
    if not all(map(math.isfinite, box)):
        raise InputError(f"{place}: the box of '{name}' is not four numbers. Write them like 12.5, or delete the box.")
    return Label(name, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
