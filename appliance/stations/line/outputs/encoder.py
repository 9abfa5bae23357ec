"""Where parts are on the belt, from the encoder counts in a controller's STATUS lines. No I/O; time is an argument.

Between two lines, only the belt's top speed is known. So a part's place, and the time at which it reaches a camera, are
spans: points at top speed, and no longer than the time between the lines at any other.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from appliance.io.clock import Reading
from appliance.io.events import Reached
from firmware_io.conveyor import MAX_PARTS


@dataclass(slots=True)
class _Approach:
    """The part is at the camera when the count is somewhere from `least` to `most`."""

    item: int
    least: float
    most: float
    earliest: float | None = None


class Encoder:
    """`top_speed` is in counts a second. `cameras` gives the counts from the photo-eye for each distance in mm."""

    def __init__(self, top_speed: float, cameras: Mapping[float, float]) -> None:
        self._top_speed = top_speed
        self._cameras = cameras
        self._count = self._ms = 0
        self._heard = 0.0
        self._moving = False
        self._triggers: list[tuple[int, int]] = []
        """Since the last STATUS: each item, and its time on the controller's clock."""
        self._approaching: dict[float, deque[_Approach]] = {mm: deque(maxlen=MAX_PARTS) for mm in cameras}

    def most_by(self, at: float) -> float:
        """The most that it may have counted by then."""
        return self._count + self._moving * self._top_speed * (at - self._heard)

    def trigger(self, item: int, ms: int) -> None:
        if self._cameras:
            self._triggers.append((item, ms))

    def restart(self) -> None:
        """The controller counts from 0 again."""
        self._triggers.clear()
        for parts in self._approaching.values():
            parts.clear()

    def status(self, count: int, ms: int, reading: Reading, now: float) -> list[Reached]:
        """`reading` is `ms` on the station's clock."""
        if count < self._count:
            self.restart()
        for item, triggered_ms in self._triggers:
            ahead = self._count + self._top_speed * (triggered_ms - self._ms) / 1000
            behind = count - self._top_speed * (ms - triggered_ms) / 1000
            least, most = sorted(min(max(place, self._count), count) for place in (behind, ahead))
            for mm, counts in self._cameras.items():
                self._approaching[mm].append(_Approach(item, least + counts, most + counts))
        self._triggers.clear()
        reached = [event for mm in self._cameras for event in self._arrivals(mm, count, ms, reading)]
        self._moving = count != self._count
        self._count = count
        self._ms = ms
        self._heard = now
        return reached

    def _arrivals(self, mm: float, count: int, ms: int, reading: Reading) -> list[Reached]:
        parts = self._approaching[mm]
        last_status = reading.at - max(ms - self._ms, 0) / 1000
        for part in parts:
            if part.least > count:
                break
            if part.earliest is None:
                part.earliest = last_status + (part.least - self._count) / self._top_speed
        arrivals = []
        while parts and parts[0].most <= count:
            part = parts.popleft()
            latest = reading.at - (count - part.most) / self._top_speed
            earliest, latest = sorted((latest if part.earliest is None else part.earliest, latest))
            arrivals.append(Reached(part.item, mm, earliest, latest + reading.leeway, reading.slip))
        return arrivals
