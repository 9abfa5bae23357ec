"""A labelled image, whatever format it came in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from appliance.errors import InputError
from appliance.records import Box

LEAST_PARTS = 15
"""Fewer parts than this give no score that is worth stating."""
_SHOWN = 8


def listing(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)


class Label(NamedTuple):
    name: str
    box: Box


@dataclass(frozen=True, slots=True)
class Sample:
    """An image without labels shows a good item. Images of one `group` show the same item, and are never split.

    `fault_reason` says what is wrong with its labels, which are then not to be used. `bad` is for an item that is known
    to be defective and has no box. `size` is the width and height that the labelling tool saw, if it says. `split` is
    the one that its owner put it in.
    """

    path: Path
    labels: tuple[Label, ...]
    group: str | None = None
    fault_reason: str = ""
    bad: bool = False
    size: tuple[int, int] | None = None
    split: str | None = None

    @property
    def part(self) -> str:
        """Tells the item that it shows from the others."""
        return self.group or str(self.path)


def make_label(name: str, corners: Iterable[Any], place: str, turn_deg: Any = 0) -> Label:
    """A label from a file's four corner values, which a tool may have written in the order they were dragged.

    A box that was then turned about its centre, as CVAT allows, gives the upright box round it.
    """
    if not name:
        raise InputError(f"{place}: has no class name. Name it, or delete it.")
    try:
        x0, y0, x1, y1 = box = tuple(float(corner) for corner in corners)
        turn = math.radians(float(turn_deg or 0))
        cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
    except (TypeError, ValueError):
        box = (math.nan,)
    if not all(map(math.isfinite, box)) or math.isnan(turn):
        raise InputError(f"{place}: the box of '{name}' is not four numbers. Write them like 12.5, or delete the box.")
    width, height = abs(x1 - x0), abs(y1 - y0)
    wider, taller = (width * (cos - 1) + height * sin) / 2, (height * (cos - 1) + width * sin) / 2
    return Label(name, (min(x0, x1) - wider, min(y0, y1) - taller, max(x0, x1) + wider, max(y0, y1) + taller))


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    try:
        size = int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def head(path: Path) -> bytes:
    """Enough of a file to tell what it is."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(1 << 16)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
