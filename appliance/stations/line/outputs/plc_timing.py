"""When a PLC's trigger happened, on the station's clock. No I/O; time is an argument.

- With TriggerTime and Clock, the stamp is read through the PLC's clock as its writes have shown it.
- Without them, a trigger is as old as the PLC's last silence, because it may have waited through all of it. That
  holds only for a PLC that exchanges the blocks while it is idle, since another's silence is no stall.
- A write that was held up in an earlier silence can still come later. A wired camera's count shows that. Where the
  station fires the camera nothing does, so there a trigger is as old as the first silence since the one before it.
"""

import math

from appliance.io.clock import PROMPT_S, Reading, RemoteClock
from firmware_io.plc_map import ControlBlock

OLDEST_TRIGGER_S = 60
SILENT_SHARE = 0.4
"""Of a period. The blocks are to be exchanged four times in one."""
CATCH_UP_S = 1.0
TURN_REQUESTS = 3
"""The most requests that a PLC takes to answer TriggerAck, and so to raise a Trigger that has been waiting."""
CYCLIC_REQUESTS = 4
BUSY_REQUESTS = 12
"""More in a row than two parts' handshakes take."""
HABITUAL_SILENCES = 8
"""After so many with no steady writes between, a PLC is taken to write only changes, and its reads are watched."""
_WRAP = 1 << 31
"""Some PLCs count milliseconds in 31 bits. Differences modulo this are right for 32 too."""


class Cadence:
    """One kind of request. It is `cyclic` once it has been seen to go on between parts."""

    def __init__(self, period_s: float, now: float) -> None:
        self.cyclic = False
        self.since = -math.inf
        """A trigger that the last request brought was made after this."""
        self.answered = -math.inf
        """The last request was made after this. While the PLC catches up, that is before its silence, if it had one."""
        self.first_silence = math.inf
        """When the first silence since the last trigger began."""
        self.interrupted = False
        """There has been a silence since the station started."""
        self._started = now
        self._silence = SILENT_SHARE * period_s
        self._last = self._last_steady = -math.inf
        self._idle = self._prompt = self._silences = 0
        self._resumed = self._busy = -math.inf
        """When the last silence ended, and when it or a trigger after it was last seen."""
        self._since_busy = self._on = self._last_on = 0
        """Counts of requests: since `_busy`, and in a row with Trigger on, now and the last time."""

    @property
    def lapsed(self) -> bool:
        return self._silences > HABITUAL_SILENCES

    @property
    def steady(self) -> bool:
        """A silence would be a stall."""
        return self.cyclic or self._last - self._last_steady < CATCH_UP_S

    def hear(self, now: float, triggered: bool, idle: bool) -> None:
        """After a silence, a PLC may have several triggers to catch up on, each with a handshake of its own.

        If a handshake takes a whole period, it stays behind for as long as Trigger is off no longer than it was on.
        """
        silent = now - self._last > self._silence
        soon_after = self._last - self._busy < self._silence and self._last - self._resumed < CATCH_UP_S
        catching_up = soon_after or self._since_busy <= min(self._last_on, TURN_REQUESTS)
        if not catching_up:
            self.since = self._last
        self.answered = self._last if self.since == -math.inf else self.since
        if silent:
            self.interrupted |= now - max(self._last, self._started) > self._silence
            self._resumed = now
            self.first_silence = min(self.first_silence, self._last) if self.steady else math.inf
        self._since_busy += 1
        if silent or (catching_up and triggered):
            self._busy = now
            self._since_busy = 0
        self._on = self._on + 1 if triggered else 0
        self._last_on = self._on or self._last_on
        self._idle = self._idle + 1 if idle and not silent else 0
        self._silences += silent
        self._prompt = 0 if silent else self._prompt + 1
        if self._prompt >= BUSY_REQUESTS:
            self._last_steady = now
            self._silences = 0
        if self._idle >= CYCLIC_REQUESTS:
            self.cyclic = True
            self._silences = 0
        self._last = now


class PlcTiming:
    """`delay_s` is the most that a trigger without a time can be late, on a link that has not stalled."""

    def __init__(self, period_s: float, delay_s: float, fires: bool, now: float) -> None:
        self.reads = Cadence(period_s, now)
        self.writes = Cadence(period_s, now)
        self._clock = RemoteClock(samples=4, two_way=True)
        self._delay = max(0 if fires else delay_s, 2 * PROMPT_S)
        self._fires = fires
        self._clock_ms: int | None = None
        self._best_trip = period_s / 2
        self._timed = False

    def round_trip(self, seconds: float) -> None:
        """A trip includes the PLC's scans, so only what exceeds its best is the link's."""
        self._timed = True
        self._clock.round_trip(seconds - self._best_trip)
        self._best_trip = min(self._best_trip, seconds)

    def hear_clock(self, clock_ms: int, now: float) -> None:
        last = clock_ms if self._clock_ms is None else self._clock_ms
        self._clock_ms = last + unwrapped(clock_ms - last)
        self._clock.observe(self._clock_ms / 1000, now)
        if not self._timed:  # A PLC waits for each reply, so its next request is a round trip too.
            self._clock.round_trip(now - max(self.reads.answered, self.writes.answered) - self._best_trip)

    def trigger(self, block: ControlBlock, now: float, first_seen: float) -> Reading:
        """Its id was `first_seen` with Trigger on. That is before now if an old write hid the edge."""
        if is_stamped(block) and self._clock_ms is not None:
            at, leeway, slip = self._clock.read((self._clock_ms - unwrapped(block.clock_ms - block.trigger_ms)) / 1000)
            if self._fires and not self.writes.lapsed and self.writes.since == self.writes.first_silence < at:
                leeway += at - self.writes.since  # The clock may have leapt in the silence that this write ends.
                at = self.writes.since
        else:
            changes_only = self.writes.lapsed and self.reads.cyclic
            cadence = self.writes if self.writes.steady and not changes_only else self.reads
            at = min(cadence.since if cadence.steady else now, now - self._delay, first_seen)
            if self._fires:
                at = min(at, cadence.first_silence)
            leeway = now - at
            slip = 0.0
        self.reads.first_silence = self.writes.first_silence = math.inf
        oldest = now - OLDEST_TRIGGER_S
        return Reading(max(at, oldest), max(at + leeway, oldest) - max(at, oldest), slip)


def is_stamped(block: ControlBlock) -> bool:
    return bool(block.clock_ms and block.trigger_ms) and unwrapped(block.clock_ms - block.trigger_ms) >= 0


def unwrapped(difference: int) -> int:
    return (difference + _WRAP // 2) % _WRAP - _WRAP // 2
