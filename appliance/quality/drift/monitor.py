"""One job's measures, followed against their values at commissioning. Numbers in, a level out; no I/O and no clock.

- A baseline is learnt once, from passed items, and never follows the station. One that did would follow it down.
- A healthy lamp wanders, so the first limits are wide. They tighten round the usual range as that is seen, and
  never loosen, so a lamp that dims meanwhile is caught no later than it would have been.
- Within those first limits a fade cannot be told from wandering. But a defect sinks into the noise by the part's own
  grey level, so parts that were bright enough at commissioning also warn when they fall below a fixed one.
- No limit is tighter than the items' own spread at commissioning allows, so a varied product raises no false alarm.
- Only brightness and focus can fault: without them a defect does not reach the picture. A part out of place faults by
  itself once it is cut off, and scores also move with the product, so those two only warn.
- More light hides nothing until it burns out. So where glare is measured, a rise faults only with glare.
- A slow change shows in the mean of many items, and a large one in a few, or in one.
- A level is left only well inside its limit, so that it does not flicker.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from statistics import fmean, quantiles
from typing import Self

from pydantic import Field, model_validator

from appliance.settings import Settings

LEARN, WINDOW, SETTLE = 64, 48, 1000
"""Items to a baseline, to the mean that is held against it, and to that mean's usual range."""
WARN_SPREADS, SWING_SPREADS, SETTLED_SPREADS, FAULT_SPREADS = 1.25, 2.0, 0.75, 3.0
"""The least limits, in standard deviations of one item. On a steady line each is six or more of the mean's own."""
SUDDEN = (1, 8)
"""Shorter windows, which fault once they are past the limit by three of their own standard deviations."""
RELEASE = 0.85
DIM_ITEMS = (6, 3)
"""Of the last WINDOW, how many dim ones start a warning, and how many keep it."""
GLARE, GLARE_ITEMS, GLARE_LIMITS = "glare", 4, (0.2, 0.5)
"""The share of a frame's light that is in white pixels. Its limits are for the mean of a few frames, and for one."""
RATIOS = ("brightness", "focus")
CURES = {
    "brightness": "check the lamp, the exposure and the glass",
    "focus": "clean the lens and the mirrors, and check the focus",
    "position": "check the guides, the trigger's delay and the camera's mount",
    "score": "the product or the pictures have changed, so run the challenge test",
}
_TWENTIETH = 1.645
"""Standard deviations from the middle to the outer twentieth."""


class Limit(Settings):
    """Shares of the best level seen at commissioning, of the worst once that has settled, and of the baseline.

    A rise counts as much as the fall that would undo it.
    """

    warn: float = Field(gt=0, lt=1)
    settled: float | None = Field(gt=0, lt=1)
    fault: float | None = Field(gt=0, lt=1)

    @model_validator(mode="after")
    def _warns_first(self) -> Self:
        if self.fault is not None and self.fault >= self.warn:
            raise ValueError("the warning must come first. Set 'fault' below 'warn', or to null.")
        return self


class BrightnessLimit(Limit):
    warn: float = Field(default=0.7, gt=0, lt=1)
    settled: float | None = Field(default=0.91, gt=0, lt=1)
    fault: float | None = Field(default=0.65, gt=0, lt=1)
    dim_level: float | None = Field(default=78, gt=0, lt=255, description="a part's grey level in the cage")


class FocusLimit(Limit):
    warn: float = Field(default=0.96, gt=0, lt=1)
    settled: float | None = Field(default=0.975, gt=0, lt=1)
    fault: float | None = Field(default=0.85, gt=0, lt=1)


class DriftSettings(Settings):
    enabled: bool = True
    brightness: BrightnessLimit = BrightnessLimit()
    focus: FocusLimit = FocusLimit()
    position: float = Field(default=0.03, gt=0, le=1)
    score: float = Field(default=0.1, gt=0, le=1)


DRIFT_TEXT = """\
# drift:                # on by default. `linesift order FILE recommission` takes new values to compare with
#   enabled: true
"""


class Level(IntEnum):
    STEADY = 0
    WARNING = 1
    FAULT = 2


@dataclass(frozen=True, slots=True)
class _Bounds:
    """Distances on a series' own scale: from its centre, from the far end of its usual range, and from the near end.

    `dim` is a place on that scale.
    """

    warn: float = math.inf
    swing: float = math.inf
    settled: float = math.inf
    fault: float = math.inf
    dim: float = -math.inf
    rise_faults: bool = True


@dataclass(slots=True)
class Series:
    """One measure. A ratio is held as its logarithm. `taught` is emptied once it has given `centre` and `spread`.

    `low` and `high` are the usual range of `shift`, from the `seen` steady items that followed.
    """

    taught: list[float] = field(default_factory=list)
    centre: float | None = None
    spread: float = 0.0
    seen: int = 0
    low: float = 0.0
    high: float = 0.0
    recent: list[float] = field(default_factory=list)
    shift: float = 0.0
    level: Level = Level.STEADY

    def add(self, value: float, teaches: bool, bounds: _Bounds) -> None:
        self.recent = [*self.recent[1 - WINDOW :], value]
        if self.centre is None:
            self._learn([value] if teaches else [])
            return
        self.shift = _middle(self.recent) - self.centre
        if self._faults(self.centre, max(bounds.fault, FAULT_SPREADS * self.spread), bounds.rise_faults):
            self.level = Level.FAULT
        elif self._strays(bounds) or self._dims(self.centre, bounds.dim):
            self.level = Level.WARNING
        else:
            self.level = Level.STEADY
        if self.level is Level.STEADY and self.seen < SETTLE:
            self.seen, self.low, self.high = self.seen + 1, min(self.low, self.shift), max(self.high, self.shift)

    def _faults(self, centre: float, limit: float, rise_faults: bool) -> bool:
        def harm(shift: float) -> float:
            return abs(shift) if rise_faults else -shift

        if harm(self.shift) > limit * (RELEASE if self.level is Level.FAULT else 1):
            return True
        for count in SUDDEN:
            shift = _middle(self.recent[-count:]) - centre
            if harm(shift) > limit + 3 * self.spread / math.sqrt(count):
                self.shift = shift
                return True
        return False

    def _dims(self, centre: float, dim: float) -> bool:
        was_clear = centre - _TWENTIETH * self.spread > dim
        return was_clear and sum(value < dim for value in self.recent) >= DIM_ITEMS[bool(self.level)]

    def _strays(self, bounds: _Bounds) -> bool:
        swing = max(bounds.swing, SWING_SPREADS * self.spread)
        beyond = max(bounds.settled, SETTLED_SPREADS * self.spread) if self.seen >= SETTLE else math.inf
        reach = max(bounds.warn, WARN_SPREADS * self.spread)
        least = max(-reach, self.high - swing, self.low - beyond)
        most = min(reach, self.low + swing, self.high + beyond)
        return not least <= self.shift / (RELEASE if self.level else 1) <= most

    def _learn(self, values: list[float]) -> None:
        self.taught += values
        if len(self.taught) >= LEARN:
            low, *_, high = quantiles(self.taught, n=20)
            self.centre = _middle(self.taught)
            self.spread = (high - low) / (2 * _TWENTIETH)
            self.recent = self.taught[-WINDOW:]
            self.taught = []


@dataclass(slots=True)
class Monitor:
    """All of it is plain data, to be stored as it stands. `checksum` names the bundle whose scores are followed."""

    series: dict[str, Series] = field(default_factory=dict)
    checksum: str = ""
    glare: float = 0.0

    def observe(
        self,
        measures: Mapping[str, float],
        passed: bool,
        settings: DriftSettings,
        may_fault: bool,
        may_dim: bool = False,
    ) -> None:
        """A key is GLARE, or starts with one of CURES and may go on to say where it was measured."""
        measures = dict(measures)
        rise_faults = GLARE not in measures or self._glares(measures.pop(GLARE))
        for name, value in measures.items():
            limit = getattr(settings, _topic(name))
            if isinstance(limit, Limit):
                value = math.log(max(value, 1e-3))
                fault = limit.fault if may_fault else None
                dim = settings.brightness.dim_level if may_dim and name == "brightness" else None
                swing, settled, most = map(_distance, (limit.warn, limit.settled, fault))
                bounds = _Bounds(math.inf, swing, settled, most, -_distance(dim), rise_faults)
            else:
                bounds = _Bounds(limit)
            if math.isfinite(value):
                self.series.setdefault(name, Series()).add(value, passed, bounds)

    def use(self, checksum: str) -> None:
        """Another bundle's scores say nothing of this one's. The lamp and the lens are what they were."""
        if checksum != self.checksum:
            self.checksum = checksum
            self.series.pop("score", None)

    @property
    def level(self) -> Level:
        return max((series.level for series in self.series.values()), default=Level.STEADY)

    @property
    def learning(self) -> dict[str, int]:
        """The measures that have no baseline yet, with the passed items that each has seen."""
        return {_topic(name): len(series.taught) for name, series in self.series.items() if series.centre is None}

    @property
    def levels(self) -> dict[str, Level]:
        return {topic: self.series[name].level for topic, name in self._worst().items()}

    @property
    def shifts(self) -> dict[str, float]:
        """A ratio to the value at commissioning for RATIOS, and else the difference from it."""
        shifts = {topic: self.series[name].shift for topic, name in self._worst().items()}
        return {topic: math.exp(shift) if topic in RATIOS else shift for topic, shift in shifts.items()}

    def explain(self, topic: str) -> str:
        name = self._worst()[topic]
        shift = self.shifts[topic]
        if topic in RATIOS:
            change = f"{name} is {shift:.0%} of its value at commissioning"
        elif topic == "position":
            change = f"the {name} has moved by {shift:+.1%} of the view since commissioning"
        else:
            change = f"the score of passed items has moved by {shift:+.2f} since commissioning"
        return f"{change}; {CURES[topic]}, or recommission if it is meant"

    def _glares(self, glare: float) -> bool:
        self.glare += (glare - self.glare) / GLARE_ITEMS
        return self.glare > GLARE_LIMITS[0] or glare > GLARE_LIMITS[1]

    def _worst(self) -> dict[str, str]:
        """For each measure that has a baseline, the series that has strayed most."""
        known = ((each.level, abs(each.shift), name) for name, each in self.series.items() if each.centre is not None)
        return {_topic(name): name for *_, name in sorted(known)}


def _distance(share: float | None) -> float:
    return math.inf if share is None else -math.log(share)


def _topic(name: str) -> str:
    return name.partition(" ")[0]


def _middle(values: list[float]) -> float:
    """The mean without the outer eighths. A median would jump between the two finishes of a mixed product."""
    cut = len(values) // 8
    return fmean(sorted(values)[cut : len(values) - cut])
