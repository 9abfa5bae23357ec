"""A part and a frame while a line is working out whether they belong together. Times are on the station's clock."""

import math
from dataclasses import dataclass

import numpy as np

from appliance.io.clock import MEASURED_DRIFT
from appliance.records import InspectionResult, Verdict

FIRED_LATE = (
    "the picture may have been taken after the part had left: the trigger or the frame was held up. "
    "Wire the camera's trigger, or lower the rate"
)
FIRED_EARLY = "the picture was taken before the camera was fired for this part: an earlier command to fire came late"


@dataclass(slots=True)
class Exposure:
    """Its trigger came between `earliest` and `latest`, going by the camera.

    A `fault_reason` is why it cannot be judged.
    """

    id: int
    earliest: float
    latest: float
    slip: float
    heard: float
    pixels: np.ndarray | None = None
    received: float | None = None
    fault_reason: str = ""
    simulated: bool = False
    stamped: bool = True
    after_gap: bool = False
    previous: float = -math.inf
    """When the frame before it was taken."""
    examined: bool = False


@dataclass(slots=True)
class Item:
    """Its camera was fired between `earliest` and `latest`, going by the output.

    It is judged as soon as it has a frame, and that verdict counts once the frame is `proven` its own. Until then,
    `doubt` says why not.
    """

    number: int
    count: int
    """Of the triggers that fired the camera."""
    tag: int
    job: int
    triggered: float
    heard: float
    earliest: float
    latest: float
    slip: float = 0.0
    stamped: bool = True
    queued: bool = False
    at_camera: bool = True
    """False while it is on its way to a camera further down the belt."""
    in_view_from: float = -math.inf
    in_view_until: float | None = None
    """Both only where the station fires the camera."""
    after_gap: bool = False
    frame_id: int | None = None
    received: float | None = None
    pixels: np.ndarray | None = None
    simulated: bool = False
    proven: bool = False
    doubt: str = ""
    inspection: InspectionResult | None = None
    overdue: bool = False
    decided: bool = False
    """Its verdict was ready in time, and may be waiting for other cameras."""
    settled: bool = False

    def take(self, frame: Exposure) -> None:
        pixels = frame.pixels
        frame.pixels = None
        self.frame_id = frame.id
        if frame.fault_reason:
            self.fault(frame.fault_reason)
        elif self.in_view_until is not None and frame.latest > self.in_view_until:
            self.fault(FIRED_LATE)
        elif frame.latest + MEASURED_DRIFT * (frame.heard - frame.latest) < self.in_view_from:
            self.fault(FIRED_EARLY)
        elif self.inspection is None:
            self.pixels = pixels
            self.received = frame.received
            self.simulated = frame.simulated

    def fault(self, reason: str) -> None:
        """A reject is valid only if its frame is the item's own."""
        verdict = self.inspection and self.inspection.verdict
        if not self.settled and verdict is not Verdict.FAULT and not (verdict is Verdict.REJECT and self.proven):
            self.inspection = InspectionResult.fault(reason)
            self.pixels = None
