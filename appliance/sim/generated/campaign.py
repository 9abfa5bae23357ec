"""Runs a range of seeds against a station. Its module here has `run(seed, tell) -> Report`."""

import importlib
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from appliance.sim.generated.simulated_time import MODULE_FAULTS, Fault, Module, Timeline, draw_burst

Tell = Callable[[str], None]
"""Takes the story of a run, a line at a time."""


@dataclass(slots=True)
class CampaignReport:
    """`breaches` are the promises that were broken, in words.

    `excused` counts wrong passes under faults that the docs name as leaving no trace. `counts` are whatever else
    a station's run counts.
    """

    items: int = 0
    passed: int = 0
    faults: int = 0
    excused: int = 0
    breaches: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = "".join(f", {count} {name}" for name, count in self.counts.items())
        return (
            f"{self.items} items, {self.passed} passed, {self.faults} faults injected, {self.excused} excused, "
            f"{len(self.breaches)} seeds with a breach{counts}"
        )


Watch = Callable[[int, CampaignReport], None]
"""Takes each seed as it ends, with the totals so far."""


def run_seeds(
    station: str, seeds: Iterable[int], tell: Tell = lambda line: None, watch: Watch = lambda seed, total: None
) -> CampaignReport:
    """A seed's first breach is reported, with the command that replays it."""
    run = importlib.import_module(f"{__package__}.{station}").run
    total = CampaignReport()
    for seed in seeds:
        report: CampaignReport = run(seed, tell)
        total.items += report.items
        total.passed += report.passed
        total.faults += report.faults
        total.excused += report.excused
        for name, count in report.counts.items():
            total.counts[name] = total.counts.get(name, 0) + count
        if report.breaches:
            total.breaches.append(f"{report.breaches[0]}. Replay: python -m {__package__} {station} {seed} --story")
        watch(seed, total)
    return total


# What the generated kiosk and baggage plants share: bursts of faults, each followed by a calm spell.

COMMON_FAULTS = (*MODULE_FAULTS, "station-pause", "station-kill", "station-stop")


class BurstPlant(ABC):
    """`_calm` counts the items since the last burst ended, which is at `_faults_until`."""

    _station: Any
    _module: Module[Any]

    def __init__(self, rng: random.Random, tell: Tell) -> None:
        self._rng = rng
        self._timeline = Timeline()
        self._report = CampaignReport()
        self._tell = lambda text: tell(f"{self._timeline.now:8.2f} {text}")
        self._faults_until = -math.inf
        self._calm = 0

    @abstractmethod
    def _start_station(self) -> None: ...

    @abstractmethod
    def _end_station(self, cleanly: bool) -> None: ...

    @abstractmethod
    def _inject_own(self, fault: Fault) -> float:
        """Gives how long the fault may show."""

    def _breach(self, text: str) -> None:
        self._tell(f"BREACH: {text}")
        self._report.breaches.append(text)

    def _wait_for_calm(self, items: int) -> None:
        self._timeline.run_until(lambda: self._calm >= items or self._report.breaches)

    def _begin_burst(self, kinds: Sequence[str], period_s: float) -> list[Fault]:
        burst = draw_burst(self._rng, kinds, self._timeline.now, period_s)
        self._calm = 0
        self._faults_until = max(fault.at for fault in burst)
        for fault in burst:
            self._timeline.after(fault.at - self._timeline.now, partial(self._inject, fault))
        return burst

    def _inject(self, fault: Fault) -> None:
        self._tell(f"fault: {fault}")
        self._report.faults += 1
        lasts = fault.lasts
        now = self._timeline.now
        match fault.kind:
            case kind if kind in MODULE_FAULTS:
                lasts = self._module.inject(fault)
            case "station-pause":
                self._station.paused_until = now + lasts
            case "station-kill" | "station-stop":
                if self._station.alive:
                    self._end_station(cleanly=fault.kind == "station-stop")
                    self._timeline.after(lasts, self._start_station)
            case "judge-stall":
                self._station.inspector_stalled_until = now + lasts
            case _:
                lasts = self._inject_own(fault)
        self._faults_until = max(self._faults_until, now + lasts)

    def _finish(self) -> CampaignReport:
        if self._station.alive:
            self._end_station(cleanly=True)
        return self._report
