"""The table of station kinds. It imports nothing, so that a command can list them at once.

A kind is a row here, and a folder of that name. `table` loads the folder's modules.
"""

from typing import NamedTuple


class KindRow(NamedTuple):
    """`items` is its word for what it inspects. `sensors` are those that its bundles' cards name."""

    items: str
    sensors: tuple[str, ...]


KINDS = {
    "line": KindRow("parts", ("cage", "camera")),
    "kiosk": KindRow("people", ("mmwave",)),
    "baggage": KindRow("bags", ("xray",)),
}
