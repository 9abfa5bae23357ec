"""A simulated device's own clock, and what can go wrong with it. It serves in real and in simulated time."""

import math

FAULTS = ("step-back", "step-forward", "slew-back", "slew-forward", "stall")
SLEW_SHARE = 0.1
"""How much slower or faster a clock runs while it slews."""
FOR_EVER_S = 1e6


class DeviceClock:
    """It reads `start` at the time `now`, and counts `unit` for each true second."""

    def __init__(self, now: float, start: float = 0.0, unit: float = 1.0) -> None:
        self._zero = now
        self._start = start
        self._unit = unit
        self._errors: list[tuple[float, float, float]] = []
        """Each builds up evenly from one time to another, to so many seconds."""

    def read(self, at: float) -> float:
        seconds = at - self._zero
        for began, ended, size in self._errors:
            if at >= began:
                seconds += size if at >= ended else size * (at - began) / (ended - began)
        return self._start + self._unit * seconds

    def inject(self, kind: str, now: float, size: float) -> float:
        """From `now`, lose or gain `size` seconds in the way of one of FAULTS. Gives how long that takes."""
        way, _, direction = kind.partition("-")
        takes = {"step": 0, "slew": size / SLEW_SHARE, "stall": size}[way]
        self._errors.append((now, now + takes, math.copysign(size, 1 if direction == "forward" else -1)))
        return takes

    def run_at(self, pace: float, now: float) -> None:
        """From `now` on it counts `pace` times as fast."""
        self._errors.append((now, now + FOR_EVER_S, (pace - 1) * FOR_EVER_S))
