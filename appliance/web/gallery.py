"""The last few items that did not pass, and the newest of all, with small pictures.

- A picture is encoded once, when it comes, so a viewer costs no image work. None is written to disk.
- A gallery for a kiosk has no room for pictures, whatever it is handed.
"""

from collections import deque
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import cv2
import numpy as np

from appliance.decide.live import Seen
from appliance.records import Verdict

KEPT = {Verdict.REJECT: 6, Verdict.FAULT: 3}
"""Apart, so that a run of faults does not push out the rejects."""
LONGEST_SIDE = 1280


@dataclass(frozen=True, slots=True)
class Exhibit:
    facts: dict[str, Any]
    jpeg: bytes | None


def exhibit(seen: Seen, pictured: bool) -> Exhibit:
    result, pixels = seen.result, seen.pixels if pictured else None
    facts = {
        "epoch": seen.epoch,
        "item": result.item,
        "at": datetime.now(UTC).isoformat("T", "milliseconds"),
        **asdict(result.judgement),
        "picture": None if pixels is None else f"/api/pictures/{seen.epoch}/{result.item}",
        "size": None if pixels is None else (pixels.shape[1], pixels.shape[0]),
    }
    return Exhibit(facts, None if pixels is None else _shrunk(pixels))


class Gallery:
    def __init__(self) -> None:
        self._kept: dict[Verdict, deque[Exhibit]] = {verdict: deque(maxlen=KEPT.get(verdict, 2)) for verdict in Verdict}
        self._latest: Exhibit | None = None

    def add(self, shown: Exhibit) -> None:
        self._kept[shown.facts["verdict"]].appendleft(shown)
        self._latest = shown

    def facts(self) -> dict[str, Any]:
        return {
            "latest": self._latest and self._latest.facts,
            "rejects": [shown.facts for shown in self._kept[Verdict.REJECT]],
            "faults": [shown.facts for shown in self._kept[Verdict.FAULT]],
        }

    def jpeg(self, epoch: int, item: int) -> bytes | None:
        kept = (shown for exhibits in self._kept.values() for shown in exhibits)
        return next((one.jpeg for one in kept if (one.facts["epoch"], one.facts["item"]) == (epoch, item)), None)


def _shrunk(pixels: np.ndarray) -> bytes:
    """Halving is many times faster than any other ratio."""
    while max(pixels.shape[:2]) > LONGEST_SIDE:
        size = max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
