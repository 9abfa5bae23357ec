"""Passes whose parts have not reached the gate. They end with the station, so their records must not stay passes.

A crash leaves no time to say which they are. So the journal always knows the first item that may be one of them, and
the next start withdraws the passes from there on.
"""

import math
from collections import deque
from dataclasses import dataclass

from appliance.io.events import Spoiled
from appliance.journal.writer import Journal
from appliance.runtime.state import SavedState
from appliance.stations.line.outputs.actuator import MAY_HAVE_PASSED, Actuator

SAVE_EVERY_S = 0.25
STOPPED = f"the station was stopped before this part reached the gate{MAY_HAVE_PASSED}"
CRASHED = f"withdrawn: the station crashed before this part was known to be at the gate{MAY_HAVE_PASSED}"


@dataclass(frozen=True, slots=True)
class FirstInTransit:
    epoch: int
    item: int


class Transit:
    def __init__(self, journal: Journal, output: Actuator) -> None:
        self._epoch = journal.epoch
        self._output = output
        self._passes: deque[tuple[int, int]] = deque()
        """Each item's number and tag."""
        self._next_item = 1
        self._saved_at = -math.inf
        self._first = SavedState[FirstInTransit | None](journal, "transit", FirstInTransit, None)
        if (first := self._first.value) is not None:
            journal.withdraw_from(first.epoch, first.item, CRASHED)
        self._save()

    def settled(self, item: int, tag: int, passed: bool) -> None:
        self._next_item = item + 1
        if passed:
            self._passes.append((item, tag))

    def follow(self, now: float) -> None:
        if now - self._saved_at >= SAVE_EVERY_S:
            self._saved_at = now
            while self._passes and not self._output.before_gate(self._passes[0][1]):
                self._passes.popleft()
            self._save()

    def stop(self) -> list[Spoiled]:
        """Those that a clean stop withdraws. Call `close` once they are on record."""
        return [Spoiled(tag, STOPPED) for _, tag in self._passes if self._output.before_gate(tag)]

    def close(self) -> None:
        self._passes.clear()
        self._save()

    def _save(self) -> None:
        self._first.save(FirstInTransit(self._epoch, self._passes[0][0] if self._passes else self._next_item))
