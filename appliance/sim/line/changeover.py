"""A change of job on the simulated line: the PLC asks for it between two parts, and another product may follow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from appliance.errors import InputError
from appliance.records import Verdict
from appliance.sim.line.device import LineDevice
from appliance.sim.line.scene import Scene
from appliance.sim.line.wiring import PlcDevice
from appliance.sim.scenario import Scenario
from appliance.sim.scorecard import GroundTruth
from appliance.stations.table import load_station


@dataclass(frozen=True, slots=True)
class Changeover:
    """The PLC wants `job` from part `item` on, and `first_job` before it."""

    first_job: int
    job: int
    item: int

    @classmethod
    def parse(cls, text: str, scenario: Scenario, output: str) -> Self:
        """From JOB@ITEM."""
        job, _, item = text.rpartition("@")
        if not (item.isdecimal() and len(item) < 10 and 1 <= int(item) <= scenario.items):
            raise InputError(f"--set job={text}: give JOB@ITEM, with an item from 1 to {scenario.items}.")
        if scenario.station is None or output != "plc" or scenario.real or scenario.frames:
            raise InputError(
                "--set job has the simulated PLC change the job, on rendered parts. Name a station file that has "
                "'jobs', give --output plc, and leave out --real and --frames."
            )
        config = load_station(scenario.station)
        return cls(config.first_job, config.job_number(job), int(item))

    def cues(self, device: LineDevice) -> dict[int, Callable[[], None]]:
        assert isinstance(device, PlcDevice)
        return {self.item: partial(device.want_job, self.job)}

    def is_misjudged(self, truth: GroundTruth) -> bool:
        """Whether it got a pass or a reject from the job of the other product."""
        wanted = self.job if truth.item >= self.item else self.first_job
        return truth.verdict in (Verdict.PASS, Verdict.REJECT) and truth.detail["job"] not in (None, wanted)

    def scored(self, truths: Sequence[GroundTruth]) -> list[GroundTruth]:
        """Another job's verdict is not the part's own, so a pass by it is an escape."""
        return [replace(truth, verdict=None) if self.is_misjudged(truth) else truth for truth in truths]


class TwoProducts:
    """A scene that shows `second` from part `item` on."""

    def __init__(self, first: Scene, second: Scene, item: int) -> None:
        self._first = first
        self._second = second
        self._item = item

    def age(self, faults: Mapping[int, str], items: int) -> None:
        self._first.age(faults, items)
        self._second.age(faults, items)

    def defective(self, number: int) -> bool:
        return self._showing(number).defective(number)

    def picture(self, number: int) -> np.ndarray:
        return self._showing(number).picture(number)

    def _showing(self, number: int) -> Scene:
        return self._second if number >= self._item else self._first
