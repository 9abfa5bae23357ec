"""Sends each item's result to the journal and the sidecars, and the status to whoever asks. Nothing here waits.

The loop itself publishes the status, so its age proves that the loop turns.
"""

import logging
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic

import numpy as np

from appliance.journal.store import BootSetup
from appliance.messages import ItemResult, Notice, Status
from appliance.records import InspectionResult, Result, Verdict
from appliance.runtime.recipe import AnyInspector, Recipe
from appliance.runtime.settings import Config

if TYPE_CHECKING:
    from appliance.runtime.station import Station

log = logging.getLogger(__name__)

HEARTBEAT_S = 0.2
REMEMBERED_PASSES = 4096


@dataclass(frozen=True, slots=True)
class _Pass:
    """A pass as it was recorded, in case it is withdrawn."""

    item: ItemResult
    tag: str | int | None
    triggered: float
    frame: int | None
    setup: BootSetup


@dataclass(frozen=True, slots=True)
class CameraResult:
    """What one of an item's several cameras saw, and the bundle that judged it."""

    inspection: InspectionResult
    model: str
    checksum: str
    pixels: np.ndarray | None
    simulated: bool

    def of(self, item: ItemResult) -> ItemResult:
        result = replace(item.result, inspection=self.inspection)
        return replace(
            item, result=result, model=self.model, checksum=self.checksum, pixels=self.pixels, simulated=self.simulated
        )


class Publisher(Generic[Config, AnyInspector]):
    """`status` is the last one published. Any thread may read it."""

    def __init__(self, station: "Station[Config, AnyInspector]", config: Config) -> None:
        self._station = station
        self._journal = station.journal
        self.status = Status(config.kind, config.name, self._journal.epoch, station.clock(), reason="warming up")
        self._last_given: Status | None = None
        self._notices: dict[str, Notice] = {}
        self._counts = Counter(dict.fromkeys(map(str, Verdict), 0))
        self._passes: deque[_Pass] = deque(maxlen=REMEMBERED_PASSES)

    def set_notice(self, topic: str, text: str) -> None:
        """From any thread. An empty text removes the notice."""
        notices = {key: notice for key, notice in self._notices.items() if key != topic}
        if text:
            notices[topic] = Notice(topic, text)
        self._notices = notices

    def record(
        self,
        recipe: Recipe[Config, AnyInspector],
        job: int,
        result: Result,
        tag: str | int | None,
        triggered: float,
        frame: int | None = None,
        sample: str = "",
        pixels: np.ndarray | None = None,
        simulated: bool = False,
        again: bool = False,
        cameras: Mapping[str, CameraResult] | None = None,
    ) -> ItemResult:
        """`recipe` is the one that inspected the item. A record that comes `again` replaces the first, uncounted."""
        journal = self._journal
        verdict = result.inspection.verdict
        model, checksum = recipe.model(job)
        numbered = self._station.kind.has_numbered_jobs
        job_name = recipe.config.job_names.get(job)
        journal.use(model, checksum, job if numbered else None, recipe.settings_json, job_name)
        journal.record(result, tag, triggered, frame, sample=sample or None)
        now = self._station.clock()
        lot = journal.lot or ""
        item = ItemResult(journal.epoch, result, now, job, lot, model, checksum, sample, simulated, again=again)
        if not (again or sample):
            self._counts[str(verdict)] += 1
        if verdict is Verdict.PASS:
            setup = BootSetup(model, checksum, str(job) if numbered else None, recipe.settings_json, job_name)
            self._passes.append(_Pass(item, tag, triggered, frame, setup))
        if verdict is Verdict.FAULT:
            log.warning("item %d is a fault: %s", result.item, result.inspection.reason)
        own = {name: each.of(item) for name, each in (cameras or {}).items()}
        self._station.sidecars.send(replace(item, pixels=pixels, cameras=own))
        return item

    def withdraw(self, number: int, reason: str) -> bool:
        """A recorded pass becomes a fault, under the model, settings and lot that it had. False if there is none."""
        passed = next((each for each in reversed(self._passes) if each.item.result.item == number), None)
        if passed is None:
            return False
        self._passes.remove(passed)
        item = passed.item
        inspection = replace(item.result.inspection, verdict=Verdict.FAULT, reason=reason)
        result = replace(item.result, inspection=inspection)
        self._journal.amend(result, str(passed.tag), passed.triggered, passed.frame, item.lot, passed.setup)
        self._counts[str(Verdict.PASS)] -= 1
        self._counts[str(Verdict.FAULT)] += 1
        self._station.sidecars.send(replace(item, result=result, again=True))
        return True

    def publish(self, given: Status) -> None:
        """Adds what all kinds share. A change goes out at once, and an unchanged status every HEARTBEAT_S."""
        station = self._station
        job = given.job
        now = self._station.clock()
        if given == self._last_given and now - self.status.beat < HEARTBEAT_S:
            return
        self._last_given = given
        notices = [*given.notices, *self._notices.values()]
        notices += [Notice("model", caution, warning=False) for caution in station.recipe.cautions(job)]
        gauges = dict(given.gauges)
        for report in (station.challenge.report(job), station.drift.report(job), *station.sidecars.reports):
            notices += report.notices
            gauges |= report.gauges
        model, checksum = station.recipe.model(job)
        job_names = dict(station.recipe.config.job_names)
        self.status = replace(
            given,
            name=self.status.name,
            epoch=self.status.epoch,
            beat=now,
            notices=tuple(notices),
            jobs=tuple(station.recipe.config.all_jobs),
            job_name=job_names.get(job, ""),
            job_names=job_names,
            lot=self._journal.lot or "",
            model=model,
            checksum=checksum,
            counts=dict(self._counts),
            gauges=gauges,
            dropped=given.dropped | station.sidecars.dropped,
        )
        station.sidecars.send(self.status)
