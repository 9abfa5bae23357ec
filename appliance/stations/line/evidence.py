"""What the timing of triggers and frames shows. docs/design/safety.md gives the argument."""

import math
from collections.abc import Sequence

from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.item import Exposure, Item

UNEVEN_S = 0.03
"""Spacing must vary by this much, beyond the delay's own scatter, to tell one part from the next."""

Pair = tuple[Item, Exposure]


class Lateness:
    """How much slower one link may have become since the last proven pair.

    A message that is late by its stamp was held up, or its clock lost time. Only evidence takes the blame off the link.
    """

    def __init__(self, belt: BeltSettings, two_way: bool) -> None:
        self._half = belt.period_s / 2
        self._tolerance = belt.tolerance_s
        self._least_slip = belt.window_s if two_way else belt.tolerance_s
        self._two_way = two_way
        self.gained = False
        """Its clock has gained time since the last proven pair, which could hide any delay."""
        self._reconnected = False
        self._harmless = self._steady = self._slip = self._late = 0.0
        self._proven_slip = self._heard = -math.inf

    @property
    def may_be_slow(self) -> bool:
        """A clock that gains time hides a slow link. So lateness that only fades does not clear a one-way link."""
        return self.gained or self._steady >= self._half or self.unexplained(self._slip) >= self._least_slip

    @property
    def is_new(self) -> bool:
        """No pair has been proven since it connected."""
        return self._proven_slip == -math.inf

    def unexplained(self, slip: float) -> float:
        return slip - self._harmless

    def hear(self, leeway: float, slip: float, now: float) -> None:
        late = leeway + slip
        if self._reconnected and abs(slip) < self._tolerance:  # Its clock has started again.
            self._harmless = 0.0
        self._reconnected = False
        timed = self._two_way and slip < self._slip  # What a round trip leaves of the slip is all the link's.
        self._harmless = 0.0 if timed else min(self._harmless, late)
        caught_up = now - self._heard < self._half
        if caught_up or timed:
            self._steady = 0.0
        else:
            self._steady = max(self._steady, min(late, self._late) - self._harmless)
        self.gained |= not self._two_way and self._proven_slip - slip >= self._tolerance
        self._late = late
        self._slip = slip
        self._heard = now

    def blame_clock(self, seconds: float) -> None:
        """The lateness grew by this much while the messages kept arriving on time."""
        self._harmless += max(seconds, 0)

    def prove(self, slip: float) -> None:
        """A pair with this slip has been proven."""
        self._harmless = max(self._harmless, slip)
        self._proven_slip = slip
        self.gained = not self._two_way and slip - self._slip >= self._tolerance
        self._steady = 0.0

    def reconnect(self) -> None:
        self._reconnected = True
        self.gained = False
        self._proven_slip = -math.inf
        self._steady = self._late = 0.0


def lateness(event: Item | Exposure) -> float:
    return event.latest - event.earliest + event.slip if event.stamped else 0


def delay(item: Item, frame: Exposure) -> float:
    """A stamp is taken at its word. A trigger without one is taken to be in the middle of its span."""
    return frame.earliest - (item.earliest if item.stamped else (item.earliest + item.latest) / 2)


def least_apart(item: Item, frame: Exposure) -> float:
    return max(frame.earliest - item.latest, item.earliest - frame.latest, 0)


def is_uneven(run: Sequence[Pair], reach_s: float) -> bool:
    """The frames repeat the triggers' spacing as paired, and would not if shifted by any number of parts in reach.

    One odd spacing is no proof, since two faults can give the triggers and the frames one each.
    """
    triggers = [item.earliest for item, _ in run]
    frames = [frame.earliest for _, frame in run]
    shifts = sum(at >= triggers[-1] - reach_s for at in triggers)
    if len(run) < shifts + 4:
        return False
    limit = 2 * _scatter(triggers, frames, 0) + UNEVEN_S
    return all(
        _scatter(triggers[shift:], frames, 1) > limit and _scatter(triggers, frames[shift:], 1) > limit
        for shift in range(1, shifts + 1)
    )


def _scatter(triggers: list[float], frames: list[float], outliers: int) -> float:
    """Of the delays, without this many at either end."""
    delays = sorted(frame - trigger for trigger, frame in zip(triggers, frames, strict=False))
    return delays[-1 - outliers] - delays[outliers]
