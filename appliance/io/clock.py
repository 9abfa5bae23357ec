"""Another device's clock, read on ours. It is trusted only as far as the arrival times of its messages confirm it.

- A message can only arrive late. So a stamp was made no later than its message's arrival says, and no earlier than the
  last prompt message says. A reading is that span, and is narrow only while messages are prompt.
- A late message means that the link held it or that the clock lost time, and it cannot say which. Once all have been
  late for SETTLE_S the clock is resynchronised. What a slower link could explain of that is kept as `slip`.
- The clock's unit is measured, so a stamp need not be in the unit that its protocol names.
"""

import math
from collections import deque
from typing import NamedTuple

PROMPT_S = 0.005
SETTLE_S, SETTLE_MESSAGES = 1.0, 3
STEP_S = 0.15
"""Messages that are all late by the same time, and by more than this, are waited out for only this long."""
RECENT_S = 0.3
"""To resynchronise, use the fastest message in this last part of the time."""
DRIFT, MEASURED_DRIFT = 0.005, 0.02
"""How far a clock's rate may be from 1, or from the rate that was measured, in seconds a second."""
SAMPLE_S, SAMPLES = 0.08, 16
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

    def __init__(self, samples: int = 1) -> None:
        self._samples = samples
        self._best_trip: float | None = None
        self.restart()

    def restart(self) -> None:
        """The device has been restarted."""
        self.slip = 0.0
        self._reconnected = False
        self._rate = _Rate(self._samples)
        self._anchor: _Message | None = None
        self._last = _Message(-math.inf, -math.inf)
        self._late: list[_Message] = []
        self._held = 0.0
        self._newest = self._reordered_at = -math.inf
        self._leap_to = -math.inf
        self._leap = 0.0

    def reconnect(self) -> None:
        """The device may have been restarted. If its clock has run on, what is known of it still holds."""
        self._reconnected = True

    def round_trip(self, seconds: float) -> None:
        """The device answered in this time. If that is far nearer its best than the slip, the link was not to blame."""
        if seconds - (self._best_trip or 0) < self.slip / 3:
            self.slip = 0.0
        if not self.slip:
            self._best_trip = seconds if self._best_trip is None else min(self._best_trip, seconds)

    def observe(self, remote: float, received: float) -> None:
        """A message stamped `remote` had arrived by `received`."""
        if self._reconnected and remote < self._last.remote:
            self.restart()
        self._reconnected = False
        message = _Message(remote, received)
        before = self._last
        self._last = message
        self._rate.observe(message)
        lag = self._lag(message)
        if lag > PROMPT_S:
            self._wait_out(message, before)
            return
        if lag < -PROMPT_S:
            self._leap_to = remote
            self._leap = -lag
            if -lag < self.slip + RECENT_S:
                self.slip = max(self.slip + lag, 0)
        if any(one.remote < self._newest for one in self._late):  # The clock did not step back: those were overtaken.
            self._reordered_at = received
        self._newest = remote
        if lag <= 0:
            self._anchor = message
        self._late.clear()
        self._held = 0.0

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
        return lag if lag <= 0 else max(lag - self._rate.drift * max(elapsed, 0), 0)

    def _wait_out(self, message: _Message, before: _Message) -> None:
        """A link that slows down falls silent first. A clock that stops or steps back does not."""
        late = self._late
        late.append(message)
        elapsed = (message.remote - before.remote) * self._rate.seconds
        if elapsed > self._rate.usual_gap_s / 2:
            self._held = max(self._held, message.received - before.received - elapsed)
        flowing = message.received - before.received > elapsed / 2
        lag = self._lag(message)
        stepped = lag > STEP_S and abs(lag - self._lag(late[0])) < STEP_S / 8
        waited = message.received - late[0].received
        if flowing and len(late) >= SETTLE_MESSAGES and waited >= (STEP_S if stepped else SETTLE_S):
            recent = [one for one in late[:-2] if one.received > message.received - RECENT_S]
            promptest = min(*recent, *late[-2:], key=self._lag)
            reordering = late[0].received - self._reordered_at < SETTLE_S
            self.slip += min(math.inf if reordering else self._held, self._lag(promptest))
            self._anchor = promptest
            self._leap_to = -math.inf
            late.clear()
            self._held = 0.0


class _Rate:
    """`seconds` of ours to one of the other clock's. It is 1 unless three samples in four say otherwise."""

    def __init__(self, samples: int) -> None:
        self._least = samples
        self.seconds = 1.0
        self.drift = DRIFT
        self.usual_gap_s = 0.0
        """Between two messages, as of the last sample."""
        self._slopes: deque[float] = deque(maxlen=SAMPLES)
        self._gaps: deque[float] = deque(maxlen=SAMPLES)
        self._sampled: _Message | None = None
        self._messages = 0

    def observe(self, message: _Message) -> None:
        sampled = self._sampled
        self._messages += 1
        if sampled is not None and message.received - sampled.received < SAMPLE_S:
            return
        if sampled is not None and message.remote > sampled.remote:
            took = message.received - sampled.received
            self._slopes.append(took / (message.remote - sampled.remote))
            self._gaps.append(took / self._messages)
            self._estimate()
        self._sampled = message
        self._messages = 0

    def _estimate(self) -> None:
        slopes = sorted(self._slopes)
        quarter = len(slopes) // 4
        middle = slopes[quarter : len(slopes) - quarter]
        self.usual_gap_s = min(self._gaps)
        if len(slopes) < self._least or (middle[0] <= 1 + DRIFT and middle[-1] >= 1 - DRIFT):
            self.seconds = 1.0
            self.drift = DRIFT
        else:
            self.seconds = middle[(len(middle) - 1) // 2]
            self.drift = MEASURED_DRIFT
