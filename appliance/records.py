"""The frozen records that travel down the pipeline. Times are seconds on the monotonic clock."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 in pixels, where (0, 0) is the outer corner of the first pixel."""
MAIN_CAMERA = "main"
"""The name of a line's `camera`, as against its further `cameras`."""
OTHER = "(other)"
"""The class of a reject that no finding explains, such as a part of the wrong shape."""


class Verdict(StrEnum):
    """Only PASS opens a gate or a door. FAULT means that nothing was proven, and acts like REJECT."""

    PASS = "pass"
    REJECT = "reject"
    FAULT = "fault"


def severity(inspection: "InspectionResult") -> tuple[int, float]:
    """Of an item's several pictures, the one with the highest decides."""
    return (Verdict.PASS, Verdict.FAULT, Verdict.REJECT).index(inspection.verdict), inspection.score or 0.0


@dataclass(frozen=True, slots=True)
class Frame:
    """One exposure, with the id and capture time that tie it to its trigger.

    It was taken up to `leeway` after `captured`. Both are `slip` too late if the camera's link has become slower.
    """

    id: int
    captured: float
    received: float
    pixels: np.ndarray
    leeway: float = 0.0
    slip: float = 0.0


@dataclass(frozen=True, slots=True)
class Detection:
    """Something that a detector saw, in the pixels of the image it was given."""

    label: str
    score: float
    box: Box


@dataclass(frozen=True, slots=True)
class Finding:
    """A detection placed on the item. A sensor fills in the places that it can measure.

    `camera` names one of a line's further cameras, whose frame the box is in.
    """

    label: str
    score: float
    box: Box | None = None
    views: tuple[int, ...] = (0,)
    zone: str | None = None
    height_mm: float | None = None
    angle_deg: float | None = None
    size_mm: float | None = None
    camera: str | None = None


@dataclass(frozen=True, slots=True)
class InspectionResult:
    """A verdict and its grounds. `score` is the detector's highest before any threshold.

    `dimensions` has the value in mm of each one that was measured, by name.
    """

    verdict: Verdict
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    score: float | None = None
    dimensions: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fault(cls, reason: str) -> "InspectionResult":
        return cls(Verdict.FAULT, reason)


@dataclass(frozen=True, slots=True)
class Result:
    """What became of one triggered item. The journal adds the boot epoch, which makes `item` unique.

    `frames` has the id of its frame from each of a line's further cameras that gave one.
    """

    item: int
    inspection: InspectionResult
    latency_ms: float | None = None
    frames: dict[str, int] = field(default_factory=dict)


def of_camera(camera: str, text: str) -> str:
    return f"{text} (camera {camera})" if text and camera != MAIN_CAMERA else text


def causes(reason: str, findings: Iterable[Finding]) -> list[Finding]:
    """Those that an item was rejected for. Its reason names their classes, and no class that the rules accept."""
    named = r"(?:^|, ){}(?:$|, | at | \(page | \(camera )"
    return [found for found in findings if not reason or re.search(named.format(re.escape(found.label)), reason)]


def cause_classes(reason: str, findings: Iterable[Finding]) -> set[str]:
    """What a reject counts under."""
    return {finding.label for finding in causes(reason, findings)} or {OTHER}
