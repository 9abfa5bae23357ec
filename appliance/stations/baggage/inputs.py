"""What the levels of a lane's two inputs mean: presses of the button, and straps at the bag sensor. No I/O."""

import math
from collections import deque

from appliance.stations.baggage.pairing import EXPECTED, TRUSTED

RESET_PRESS_S = (3.0, 15.0)
"""A press of this length is a reset. A longer one is a button that stuck."""


class Button:
    """The acknowledge button. One that is down at the first reading was not pressed."""

    def __init__(self) -> None:
        self._down_since: float | None = -math.inf

    def read(self, now: float, down: bool) -> str:
        """Gives `acknowledge` at a press, and `reset` at the end of a long one."""
        since = self._down_since
        if down and since is None:
            self._down_since = now
            return "acknowledge"
        if not down and since is not None:
            self._down_since = None
            return "reset" if RESET_PRESS_S[0] <= now - since <= RESET_PRESS_S[1] else ""
        return ""

    def unread(self) -> None:
        self._down_since = -math.inf


class Straps:
    """Tells a strap that trails a bag from a bag. Being short is not enough: a sensor that fails cuts a bag short."""

    def __init__(self, shortest_bag_s: float) -> None:
        self._shortest_bag_s = shortest_bag_s
        self._lengths_s: deque[float] = deque(maxlen=EXPECTED)
        self._gaps_s: deque[float] = deque(maxlen=EXPECTED)
        self._clear_at = self._blocked_at = -math.inf
        self._blocked_from: float | None = None
        self._gap_s = math.inf

    def ended(self, asked: float, now: float, blocked: bool) -> bool:
        """True at the end of something that is shorter than any bag, and nearer to the last one than any bag comes.

        It is measured against both the station file and the recent bags.
        """
        if blocked:
            if self._blocked_from is None:
                self._blocked_from = now
                self._gap_s = now - self._blocked_at
            self._blocked_at = asked
            return False
        most_s = now - self._clear_at
        blocked_from = self._blocked_from
        self._clear_at = asked
        self._blocked_from = None
        if blocked_from is None:
            return False
        short = most_s < min([self._shortest_bag_s, *self._lengths_s])
        near = self._gap_s < min([self._shortest_bag_s, *(gap_s / 2 for gap_s in self._gaps_s)])
        if short and near and len(self._lengths_s) >= TRUSTED:
            return True
        self._lengths_s.append(self._blocked_at - blocked_from)
        self._gaps_s.append(self._gap_s)
        return False
