"""Another device's clock, read on ours. It is trusted only as far as the arrival times of its messages confirm it.

- A message can only arrive late. So a stamp was made no later than its message's arrival says, and no earlier than the
  last prompt message says. A reading is that span, and is narrow only while messages are prompt.
- A late message means that the link held it or that the clock lost time, and it cannot say which. Once all have been
  late for SETTLE_S the clock is resynchronised, and the whole correction is kept as `slip`.
- On a two-way link only a round trip lowers the slip. On a one-way link, messages that come early do, and it is
  negative if the clock has gained time.
- The clock's unit is measured, so a stamp need not be in the unit that its protocol names.
"""

import math
from collections import deque
from typing import NamedTuple

PROMPT_S = 0.005
SETTLE_S = 1.0
SETTLE_MESSAGES = 3
STEP_S = 0.15
"""Messages that are all late by the same time, and by more than this, are waited out for only this long."""
RECENT_S = 0.3
"""To resynchronise, use the fastest message in this last part of the time."""
DRIFT = 0.005
MEASURED_DRIFT = 0.02
"""How far a clock's rate may be from 1, or from the rate that was measured, in seconds a second."""
FEW_SAMPLES = 4
LEAP_S = 0.02
"""A message that is this early shows a leap of the clock, and not just a quicker trip."""
REVISED = 1.25
"""A clock that slews changes its rate by less than this factor."""
UNSETTLED_S = 10.0
"""For this long after a resynchronisation, a leap may hide the link's delay that caused it."""
UNKNOWN_GAIN_S = 60.0
"""The slip falls by this when a gain is suspected, so that no lateness before or after can cancel it."""
SAMPLE_S = 0.08
SAMPLES = 16
OLDEST_S = 3600.0
"""A stamp older than this is nonsense, and must not become a date."""


class Reading(NamedTuple):
    """The stamp was made at `at`, or up to `leeway` later. Both are `slip` too late if the link has become slower."""

    at: float
    leeway: float = 0.0
    slip: float = 0.0


class _Message(NamedTuple):
    remote: float
    received: float


class RemoteClock:
    """The unit is 1 until `samples` have been taken. A device that says little may need its first to count."""

    def __init__(self, samples: int = 1, two_way: bool = False) -> None:
        self._two_way = two_way
        self._rate = _Rate(samples)
        self.restart()

    def restart(self) -> None:
        """The device has been restarted. Its clock keeps its unit."""
        self.slip = OLDEST_S if self._two_way else 0.0
        self._reconnected = False
        self._rate.restart()
        self._first: _Message | None = None
        self._anchor: _Message | None = None
        self._last = _Message(-math.inf, -math.inf)
        self._late: list[_Message] = []
        self._leap_to = self._resynchronised = -math.inf
        self._leap = 0.0

    def reconnect(self) -> None:
        """The device may have been restarted. If its clock has run on, what is known of it still holds."""
        self._reconnected = True

    def round_trip(self, extra_s: float) -> None:
        """The last message answered one of ours, and took at most this much longer than a prompt one would."""
        self.slip = min(self.slip, max(extra_s, 0))

    def observe(self, remote: float, received: float, due_s: float = math.inf) -> None:
        """A message stamped `remote` had arrived by `received`. It was due within `due_s` of the last."""
        if self._reconnected and remote < self._last.remote:
            self.restart()
        self._reconnected = False
        message = _Message(remote, received)
        before = self._last
        self._last = message
        self._first = self._first or message
        guessed = self._rate.guessed
        self._rate.observe(message)
        if guessed and self._anchor and not self._two_way and not 1 / REVISED < self._rate.seconds / guessed < REVISED:
            # What was taken for its unit was a delay or a leap.
            elapsed = (self._anchor.remote - self._first.remote) * self._rate.seconds
            self.slip = self._anchor.received - self._first.received - elapsed
        lag = self._lag(message)
        leapt = lag < -LEAP_S or (remote - before.remote) * self._rate.seconds > due_s
        if leapt and self._two_way:  # That hides whatever the link has lost since the last prompt message.
            self.slip += received - (self._anchor or before).received
        if lag > PROMPT_S:
            self._wait_out(message, before)
            return
        gained = max(-lag, 0)
        if not self._two_way and received - before.received > LEAP_S:  # A link that catches up sends all at once.
            steady = self._steady_lateness()
            gained += steady
            if steady or (lag < -LEAP_S and received - self._resynchronised < UNSETTLED_S):
                self.slip -= UNKNOWN_GAIN_S
        if gained > PROMPT_S:
            self._leap_to = remote
            self._leap = gained
            self.slip -= 0 if self._two_way else gained
        if lag <= 0:
            self._anchor = message
        self._late.clear()

    def read(self, remote: float) -> Reading:
        """A stamp that came with the last message observed."""
        last = self._last
        latest = min(last.received - (last.remote - remote) * self._rate.seconds, last.received)
        at = max(latest - max(self._lag(last), 0), last.received - OLDEST_S)
        if remote < self._leap_to <= last.remote:  # It may have been made before the clock leapt forward.
            latest = min(latest + self._leap, last.received)
        return Reading(at, max(latest - at, 0), self.slip)

    def _lag(self, message: _Message) -> float:
        if self._anchor is None:
            return 0
        elapsed = (message.remote - self._anchor.remote) * self._rate.seconds
        lag = message.received - self._anchor.received - elapsed
        if lag <= 0 or elapsed <= 0:
            return lag
        return max(lag - self._rate.drift * elapsed, 0)

    def _steady_lateness(self) -> float:
        """That of the last two messages, if they were equally late."""
        if len(self._late) < 2:
            return 0.0
        first, second = map(self._lag, self._late[-2:])
        return second if second > LEAP_S and abs(first - second) < second / 8 else 0.0

    def _wait_out(self, message: _Message, before: _Message) -> None:
        """A backlog that arrives all at once is not waited out: the messages after it are prompt."""
        late = self._late
        late.append(message)
        elapsed = (message.remote - before.remote) * self._rate.seconds
        flowing = message.received - before.received > elapsed / 2
        lag = self._lag(message)
        stepped = lag > STEP_S and abs(lag - self._lag(late[0])) < STEP_S / 8
        waited = message.received - late[0].received
        if flowing and len(late) >= SETTLE_MESSAGES and waited >= (STEP_S if stepped else SETTLE_S):
            recent = [one for one in late[:-2] if one.received > message.received - RECENT_S]
            promptest = min(*recent, *late[-2:], key=self._lag)
            self.slip += self._lag(promptest)
            self._anchor = promptest
            self._resynchronised = message.received
            self._leap_to = -math.inf
            late.clear()


class _Rate:
    """`seconds` of ours to one of the other clock's. It is 1 unless three samples in four say otherwise."""

    def __init__(self, samples: int) -> None:
        self._least = samples
        self.seconds = 1.0
        self.drift = DRIFT
        self._slopes: deque[float] = deque(maxlen=SAMPLES)
        self._sampled: _Message | None = None

    @property
    def guessed(self) -> float | None:
        """The unit, while one bad sample could have set it."""
        return self.seconds if 0 < len(self._slopes) < FEW_SAMPLES else None

    def restart(self) -> None:
        self._sampled = None

    def observe(self, message: _Message) -> None:
        sampled = self._sampled
        if sampled is not None and message.received - sampled.received < SAMPLE_S:
            return
        if sampled is not None and message.remote > sampled.remote:
            self._slopes.append((message.received - sampled.received) / (message.remote - sampled.remote))
            self._estimate()
        self._sampled = message

    def _estimate(self) -> None:
        slopes = sorted(self._slopes)
        quarter = len(slopes) // 4
        middle = slopes[quarter : len(slopes) - quarter]
        if len(slopes) < self._least or (middle[0] <= 1 + DRIFT and middle[-1] >= 1 - DRIFT):
            self.seconds = 1.0
            self.drift = DRIFT
        else:
            self.seconds = middle[(len(middle) - 1) // 2]
            self.drift = MEASURED_DRIFT
