"""Joins a kiosk's booth and array to its state machine.

A verdict reaches the door only through a step whose inputs were read after that verdict came.
"""

import logging
from dataclasses import dataclass
from typing import Literal, cast

from appliance.errors import InputError
from appliance.imaging.scan import Aperture
from appliance.journal.reader import JournalReader
from appliance.journal.writer import Journal
from appliance.messages import Command, Report, Status
from appliance.process.resources import return_free_memory, swap_leak
from appliance.quality.shadow.comparison import Shadow, ShadowThread
from appliance.records import InspectionResult, Result, Verdict
from appliance.runtime.interlocks import Interlock
from appliance.runtime.overrides import with_candidate
from appliance.runtime.recipe import Recipe
from appliance.runtime.state import held_items
from appliance.runtime.station import Station
from appliance.stations.kiosk.array import ArrayLink, Reception, SeenRows, StoredRows
from appliance.stations.kiosk.booth import Booth
from appliance.stations.kiosk.inspector import BodyInspector, ScanInspector, Side
from appliance.stations.kiosk.logic import (
    BLIND,
    AbortScan,
    Action,
    BeamWatch,
    BoothLevels,
    Decided,
    Kiosk,
    KioskEvent,
    Noted,
    StartScan,
)
from appliance.stations.kiosk.settings import StationFile
from firmware_io.modbus import ModbusError

log = logging.getLogger(__name__)

Pictures = list[Side]


@dataclass
class _Scan:
    """With no `item` it is of a challenge's phantom, and never affects the door."""

    item: int | None
    reception: Reception
    recipe: Recipe[StationFile, ScanInspector]
    pictures: Pictures | None = None


class KioskDriver:
    job = 0

    def __init__(self, station: Station[StationFile, ScanInspector]) -> None:
        config = station.recipe.config
        self._station = station
        self._journal = station.journal
        self._clock = station.clock
        self._booth = Booth(config.booth, config.tower)
        station.service.on_stop(self._booth.close)
        aperture = station.recipe.inspectors[0].aperture
        self._link = ArrayLink(config.array, aperture, _seen_rows(self._journal, aperture))
        station.service.on_stop(self._link.close)
        self._held = held_items(self._journal)
        self._kiosk = Kiosk(config.timing, self._journal.epoch, self._held.value)
        self._shadow = _start_shadow(config)
        self._scan: _Scan | None = None
        self._inputs = BoothLevels()
        self._beam = BeamWatch(self._clock())
        self._swap_leak = swap_leak()
        self._read_error = ""
        self._write_error = ""
        self._out_of_service = ""

    @property
    def next_item(self) -> int:
        return self._kiosk.item + 1

    @property
    def idle(self) -> bool:
        return self._station.inspector_thread.idle

    def interlocks(self) -> list[Interlock]:
        link = self._link
        return [
            Interlock(lambda *_: self._read_error or self._write_error),
            Interlock(lambda *_: self._booth.stopped),
            Interlock(lambda *_: link.fault_reason),
            Interlock(lambda *_: self._station.recipe.inspectors[0].fault_reason(link.simulated)),
            Interlock(lambda *_: None if link.simulated else self._swap_leak),
        ]

    def start(self) -> None:
        self._station.service.spawn("array", self._link.serve)

    def step(self) -> Status:
        station = self._station
        kiosk = self._kiosk
        self._read_error = self._read_inputs()
        stopped = station.interlocks.intake_stopped(0, self.next_item)
        scan_phantom = station.challenge.wants_scan(self._booth.is_on("maintenance"))
        for action in kiosk.step(self._clock(), self._inputs, stopped or None):
            self._perform(action)
        if scan_phantom:
            self._start_scan(None)
        if bool(stopped) != bool(self._out_of_service):
            self._journal.event("out of service" if stopped else "in service", stopped)
        if stopped != self._out_of_service:
            log.log(logging.WARNING if stopped else logging.INFO, "%s", stopped or "in service")
        self._out_of_service = stopped
        self._held.save(kiosk.rejects)
        report = self._shadow.report if self._shadow else Report()
        return Status(
            "kiosk",
            state="alarm" if kiosk.shown and not stopped else "ready",
            reason=kiosk.shown.reason if kiosk.shown else "",
            notices=report.notices,
            deadline_ms=1000 * station.recipe.config.timing.verdict_s,
            step=str(kiosk.state),
            item=kiosk.item,
            shown=kiosk.shown,
            held=kiosk.held,
            crossings=kiosk.crossings,
            unseen=station.recipe.inspectors[0].view.unseen,
            gauges=report.gauges,
            dropped={"shadow": self._shadow.dropped} if self._shadow else {},
        )

    def show(self, status: Status) -> None:
        until = self._beam.read_at + self._station.recipe.config.timing.blind_s
        try:
            self._booth.show(self._kiosk, bool(self._out_of_service), status.state == "fault", until)
            self._write_error = ""
        except ModbusError as error:
            self._write_error = f"the booth's I/O module takes no outputs: {error}"

    def finish(self) -> None:
        for action in self._kiosk.stop(self._clock()):
            self._perform(action)

    def execute(self, command: Command) -> str:
        if command.verb not in ("clear", "rescan"):
            raise InputError(f"a kiosk takes no '{command.verb}'. Its own orders are clear and rescan.")
        if command.item not in (None, self._kiosk.item):
            raise InputError(f"item {command.item} is not the one in the booth any more. Look again.")
        if command.verb == "rescan" and self._out_of_service:
            raise InputError(f"the kiosk is out of service: {self._out_of_service}")
        button: Literal[KioskEvent.CLEAR, KioskEvent.RESCAN] = (
            KioskEvent.CLEAR if command.verb == "clear" else KioskEvent.RESCAN
        )
        text = self._kiosk.describe(button)
        if reason := self._kiosk.press(button, self._clock()):
            raise InputError(f"{reason}.")
        return text

    def activate(self, recipe: Recipe[StationFile, ScanInspector], job: int) -> None:
        if reason := recipe.inspectors[0].fault_reason(self._link.simulated or self._link.fault_reason is not None):
            raise InputError(reason)
        self._kiosk.retime(recipe.config.timing)
        if self._shadow is not None:
            self._shadow.close()
        self._shadow = _start_shadow(recipe.config)

    def _read_inputs(self) -> str:
        """Gives the reason why they cannot be trusted, if there is one."""
        asked = self._clock()
        try:
            self._inputs = self._booth.read()
        except ModbusError as error:
            return f"the booth's I/O module does not answer: {error}"
        since = self._beam.read(asked, self._clock(), self._inputs, self._station.recipe.config.timing.blind_s)
        if since is None:
            return ""
        self._journal.gap(self.next_item, self._kiosk.item, "the entry beam was not watched", since=since)
        return BLIND

    def _perform(self, action: Action) -> None:
        match action:
            case StartScan(item):
                self._scan = self._start_scan(item)
            case AbortScan():
                self._link.abort()
            case Noted(kind, text):
                self._journal.event(kind, text, "wired input" if kind in ("clear", "rescan") else "")
            case Decided():
                self._record(action)

    def _start_scan(self, item: int | None) -> _Scan:
        scan = _Scan(item, self._link.start(self._clock()), self._station.recipe)
        config = scan.recipe.config
        inspector = scan.recipe.inspectors[0]

        def inspect() -> tuple[InspectionResult, Pictures | None]:
            inspection = inspector(scan.reception, scan.reception.simulated)
            return inspection, inspector.taken if config.shadow else None

        def wipe(result: tuple[InspectionResult, Pictures | None]) -> None:
            inspector.wipe()
            if result[0].verdict is Verdict.FAULT:
                return_free_memory()  # A stalled scan leaves its queued echoes in the heap.

        allowed_s = config.timing.scan_s + config.timing.verdict_s
        self._station.inspector_thread.submit(inspect, lambda result: self._offer(scan, *result), allowed_s, wipe)
        return scan

    def _offer(self, scan: _Scan, inspection: InspectionResult, pictures: Pictures | None) -> None:
        if scan.item is None:
            self._station.challenge.scanned(inspection)
            return
        if scan is self._scan:
            scan.pictures = pictures
        if inspection.verdict is Verdict.PASS and (reason := self._station.interlocks.withheld(0, scan.item)):
            inspection = InspectionResult.fault(reason)
        self._kiosk.offer(scan.item, inspection)

    def _record(self, decided: Decided) -> None:
        """The scan is freed here, and its pictures with it."""
        station = self._station
        inspection = decided.inspection
        scan = self._scan if self._scan and self._scan.item == decided.item else None
        self._scan = None
        scored = scan if inspection.score is not None else None
        latency_ms = 1000 * (self._clock() - scored.reception.heard) if scored else None
        sample, _ = station.challenge.take(0, decided.triggered, inspection)
        item = station.publisher.record(
            scan.recipe if scan else station.recipe,
            0,
            Result(decided.item, inspection, latency_ms),
            scan.reception.scan if scan else None,
            decided.triggered,
            sample=sample,
        )
        if scored and not sample:
            station.drift.scanned(inspection, item.checksum, scored.reception.simulated)
        if self._shadow is not None:
            self._shadow.feed(item, scan.pictures if scan else None)


def open_candidate(config: StationFile) -> BodyInspector:
    assert config.shadow is not None
    return BodyInspector(with_candidate(config, 0, config.shadow.model), 1)


def _seen_rows(journal: Journal, aperture: Aperture) -> SeenRows:
    with JournalReader(journal.path) as reader:

        def load(slot: str) -> StoredRows | None:
            memo = reader.memo("rows", slot)
            return cast(StoredRows, memo.data) if memo else None

        return SeenRows(aperture, load, lambda slot, rows: journal.memo("rows", slot, dict(rows)))


def _start_shadow(config: StationFile) -> ShadowThread[Pictures] | None:
    """A thread and no sidecar, because body images never leave the inspection process."""
    if (settings := config.shadow) is None:
        return None
    return ShadowThread(lambda: Shadow(settings, config.journal.path, open_candidate(config)))
