"""How long work shows that it is moving: on standard error, and only once it has lasted."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

DELAY_S = 1
REDRAW_S, LOGGED_S = 0.5, 5
"""On a terminal, and in a log, where every drawing stays."""


def progress(items: Iterable[Any] | None, doing: str, unit: str = "image", **options: Any) -> tqdm:
    """With no `items`, give a `total`, and call `update` inside a `with` block."""
    interval = REDRAW_S if sys.stderr.isatty() else LOGGED_S
    return tqdm(items, doing, unit=unit, delay=DELAY_S, mininterval=interval, **options)
