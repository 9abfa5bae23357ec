"""Simulated time, and what runs in it: faults, links, a station's threads and a Modbus I/O module."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from appliance.io.module import SILENCE

# Draws faults from a seed. It knows no station: a plant gives the kinds, and says what each does.

SHORTEST_S, LONGEST_S = 0.01, 6.0
RESONANT_SHARE = 0.5
"""A disturbance that lasts a whole number of periods leaves evenly spaced items looking undisturbed."""
AT_ONCE = (1, 1, 1, 2, 2, 3, 4)


@dataclass(frozen=True, slots=True)
class Fault:
    """It begins `at` seconds into the run. `size` is in seconds too, for a kind that has one."""

    kind: str
    at: float
    lasts: float
    size: float

    def __str__(self) -> str:
        return f"{self.kind} at {self.at:.3f} s, for {self.lasts:.3f} s, of size {self.size:.3f} s"


def draw_span(rng: random.Random, period_s: float) -> float:
    if rng.random() < RESONANT_SHARE:
        return rng.choice((1, 1, 1, 2, 2, 3)) * period_s * rng.choice((1, rng.uniform(0.9, 1.1)))
    return math.exp(rng.uniform(math.log(SHORTEST_S), math.log(LONGEST_S)))


def draw_burst(rng: random.Random, kinds: Sequence[str], at: float, period_s: float) -> list[Fault]:
    """One fault, or several that begin within three periods of `at`."""
    return [
        Fault(rng.choice(kinds), at + rng.uniform(0, 3 * period_s), draw_span(rng, period_s), draw_span(rng, period_s))
        for _ in range(rng.choice(AT_ONCE))
    ]


# A one-way link in simulated time, and what can go wrong with it.

FAULTS = ("stall", "delay", "loss", "repeat", "reorder")
DAMAGED_SHARE = 0.5

Message = TypeVar("Message")


class Scheduler(Protocol):
    now: float

    def after(self, seconds: float, action: Callable[[], None]) -> None: ...


class Link(Generic[Message]):
    """Messages take `latency_s` to twice that, and keep their order.

    `stall` holds them all and then lets them go together. `delay` makes each late by the fault's size. `loss`,
    `repeat` and `reorder` strike half of them, and a repeated or reordered one comes late by the fault's size.
    """

    def __init__(
        self, timeline: Scheduler, deliver: Callable[[Message], None], rng: random.Random, latency_s: float
    ) -> None:
        self._timeline = timeline
        self._deliver = deliver
        self._rng = rng
        self._latency = latency_s
        self._faults: list[tuple[float, Fault]] = []
        self._last_due = -math.inf

    def inject(self, kind: str, fault: Fault) -> None:
        """`kind` is one of FAULTS."""
        self._faults.append((self._timeline.now + fault.lasts, Fault(kind, fault.at, fault.lasts, fault.size)))

    def reconnect(self) -> None:
        """A new connection does not wait behind the old one's messages, and starts with no `delay`."""
        self._faults = [(until, fault) for until, fault in self._faults if fault.kind != "delay"]
        self._last_due = -math.inf

    def send(self, message: Message) -> None:
        now = self._timeline.now
        due = now + self._latency * (1 + self._rng.random())
        if self._faults:
            self._faults = [(until, fault) for until, fault in self._faults if until > now]
        for until, fault in self._faults:
            if fault.kind == "stall":
                due = max(due, until)
            elif fault.kind == "delay":
                due += fault.size
            elif self._rng.random() < DAMAGED_SHARE:
                if fault.kind != "loss":
                    self._timeline.after(due - now + fault.size, partial(self._deliver, message))
                if fault.kind != "repeat":
                    return
        self._last_due = max(due, self._last_due + 1e-6)
        self._timeline.after(self._last_due - now, partial(self._deliver, message))


# Simulated time, a station's threads in it, and the Modbus I/O module that they wait for.

MODULE_FAULTS = ("module-drop", "module-delay", "module-restart", "module-stale-write")
WATCHDOG_S, TIMEOUT_S = 1.0, 0.5

Levels = TypeVar("Levels")
Thread = Generator[float, None, Any]
"""It yields the seconds for which it sleeps."""


class Timeline:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action))

    def run_until(self, done: Callable[[], object]) -> None:
        while not done():
            self.now, _, action = heapq.heappop(self._due)
            action()


class Process:
    """Threads that are paused and killed together."""

    def __init__(self, timeline: Timeline) -> None:
        self.alive = True
        self.paused_until = 0.0
        self._timeline = timeline

    def spawn(self, thread: Thread) -> None:
        def resume() -> None:
            if self.alive:
                paused_s = self.paused_until - self._timeline.now
                if (sleep_s := paused_s if paused_s > 1e-9 else next(thread, None)) is not None:
                    self._timeline.after(sleep_s, resume)

        self._timeline.after(0, resume)


class Module(Generic[Levels]):
    """As `io.module` drives one: silent for a while after a failure, and off once its watchdog has tripped."""

    def __init__(self, timeline: Timeline, rng: random.Random, inputs: Callable[[], Levels]) -> None:
        self._timeline = timeline
        self._rng = rng
        self._inputs = inputs
        self._on: frozenset[str] = frozenset()
        self._heard = self._silent_until = -math.inf
        self._until = dict.fromkeys(MODULE_FAULTS, -math.inf)
        self._delay_s = 0.0

    def inject(self, fault: Fault) -> float:
        """Gives how long the station may go without the module."""
        self._until[fault.kind] = self._timeline.now + fault.lasts
        if fault.kind == "module-delay":
            self._delay_s = fault.size
        elif fault.kind == "module-restart":
            self._on = frozenset()
        return fault.lasts + TIMEOUT_S + SILENCE * WATCHDOG_S

    def is_on(self, output: str) -> bool:
        return output in self._on and self._timeline.now - self._heard < WATCHDOG_S

    def read(self) -> Generator[float, None, Levels | None]:
        """None if the request failed."""
        return (yield from self._request(self._inputs))

    def write(self, on: frozenset[str]) -> Generator[float, None, bool]:
        def switch() -> bool:
            self._on, self._heard = on, self._timeline.now
            return True

        if self._silent_until <= self._timeline.now < self._until["module-stale-write"]:
            self._timeline.after(TIMEOUT_S + self._rng.uniform(0, SILENCE * WATCHDOG_S), switch)
            yield from self._fail()
            return False
        return bool((yield from self._request(switch)))

    def _request(self, answer: Callable[[], Any]) -> Generator[float, None, Any]:
        now = self._timeline.now
        if now < self._silent_until:
            return None
        delay_s = self._delay_s if now < self._until["module-delay"] else 0
        if now < max(self._until["module-drop"], self._until["module-restart"]) or delay_s > TIMEOUT_S:
            yield from self._fail()
            return None
        if not delay_s:
            return answer()
        outward_s = delay_s * self._rng.random()
        yield outward_s
        reply = answer()
        yield delay_s - outward_s
        return reply

    def _fail(self) -> Thread:
        yield TIMEOUT_S
        self._silent_until = self._timeline.now + SILENCE * WATCHDOG_S
