"""Shadow mode: a candidate bundle inspects the live items after their verdicts have gone out.

- It holds no output and answers nobody, so nothing that it does or fails to do can reach an item.
- Since it acts on nothing, it may be a simulated bundle on a real sensor. Sensor, subject and scale must still fit.
- A kiosk's candidate runs inside the inspection process, and only its verdicts and zones are kept. It is given an
  item's data only after the verdict, holds one item's at most, and is never waited for.
"""

import logging
import os
import queue
import sqlite3
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from appliance.errors import InputError
from appliance.images import draw_boxes, write_image
from appliance.messages import ItemResult, Notice, Report, Status
from appliance.quality.shadow.store import BundlePair, ShadowSettings, ShadowStore, disagree
from appliance.records import Detection, InspectionResult

log = logging.getLogger(__name__)


Data = TypeVar("Data")
Data_contra = TypeVar("Data_contra", contravariant=True)
NICE = 10
"""No lower: a thread that is starved while it holds the GIL would hold up the loop."""
MAX_RESULTS = 64


class Candidate(Protocol[Data_contra]):
    @property
    def name(self) -> str: ...

    @property
    def checksum(self) -> str: ...

    def stored(self, data: Data_contra, /) -> InspectionResult:
        """Inspects data that the live model has already seen."""


class Shadow(Generic[Data]):
    """Compares a candidate's results with the live ones, and stores both beside the journal."""

    def __init__(self, settings: ShadowSettings, journal: Path, candidate: Candidate[Data]) -> None:
        self._camera = settings.camera
        self._job = settings.job
        self._candidate = candidate
        try:
            self._store = ShadowStore(journal, settings.keep)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{journal}-shadow: {error}. Check its permissions, or delete it.") from None
        self._lock = threading.Lock()
        self._inspected = self._disagreements = 0
        self._fault_reason = ""

    def compare(self, record: ItemResult, data: Data | None) -> None:
        """`data` is what the live model was given. A full disk loses comparisons, which then count as not judged."""
        try:
            with self._lock:
                self._compare(record, data)
            self._fault_reason = ""
        except (OSError, sqlite3.Error) as error:
            self._fault_reason = f"the shadow's results cannot be saved: {error}"
            log.warning("%s", self._fault_reason)

    def report(self) -> Report:
        text = (
            f"{self._candidate.name} has judged {self._inspected} items in shadow, and differs on {self._disagreements}"
        )
        gauges = {"shadow_judged": float(self._inspected), "shadow_disagreements": float(self._disagreements)}
        return Report((Notice("shadow", self._fault_reason or text, warning=bool(self._fault_reason)),), gauges)

    def close(self) -> None:
        with self._lock:
            self._store.close()

    def _compare(self, record: ItemResult, data: Data | None) -> None:
        item = record.result.item
        live = record.result.inspection
        if record.sample or record.job != self._job:
            self._store.leave_out(item)
            return
        pairing = BundlePair(self._candidate.name, self._candidate.checksum, record.model, record.checksum, self._job)
        self._store.see(pairing, record.epoch, item)
        if data is None:
            return
        try:
            shadow = self._candidate.stored(data)
        except InputError as error:
            shadow = InspectionResult.fault(str(error))
        draw = None if record.pixels is None else partial(_draw, record.pixels, live, shadow)
        self._store.compare(record.epoch, item, live, shadow, draw)
        self._inspected += 1
        self._disagreements += disagree(bool(record.model), live.verdict, shadow.verdict)


class ImageShadow(Shadow[np.ndarray]):
    """The sidecar of a station that inspects pictures."""

    def take(self, message: Status | ItemResult) -> None:
        if isinstance(message, ItemResult):
            own = message.by_camera[self._camera]
            self.compare(own, own.pixels)


def _draw(pixels: np.ndarray, live: InspectionResult, shadow: InspectionResult, path: Path) -> None:
    boxes = [
        Detection(f"{whose}: {finding.label}", finding.score, finding.box)
        for whose, inspection in (("live", live), ("shadow", shadow))
        for finding in inspection.findings[:20]
        if finding.box
    ]
    write_image(path, draw_boxes(pixels, boxes))


class ShadowThread(Generic[Data]):
    def __init__(self, open_shadow: Callable[[], Shadow[Data]]) -> None:
        self.dropped = 0
        self.report = Report()
        self._open_shadow = open_shadow
        self._queue: queue.SimpleQueue[tuple[ItemResult, Data | None] | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(1)
        threading.Thread(target=self._work, name="shadow", daemon=True).start()

    def feed(self, record: ItemResult, data: Data | None) -> None:
        if self._queue.qsize() >= MAX_RESULTS:
            self.dropped += 1
            return
        if data is not None and not self._room.acquire(blocking=False):
            data = None
            self.dropped += 1
        self._queue.put((record, data))

    def close(self) -> None:
        self._queue.put(None)

    def _work(self) -> None:
        shadow = None
        try:
            shadow = self._open_shadow()
            os.setpriority(os.PRIO_PROCESS, 0, max(NICE, os.getpriority(os.PRIO_PROCESS, 0)))
        except Exception as error:
            self._failed(error)
        while self._take(shadow):
            pass
        if shadow is not None:
            shadow.close()

    def _take(self, shadow: Shadow[Data] | None) -> bool:
        """A call of its own, so that the data is freed before the next wait."""
        if (queued := self._queue.get()) is None:
            return False
        try:
            if shadow is not None:
                shadow.compare(*queued)
                self.report = shadow.report()
        except Exception as error:
            self._failed(error)
        if queued[1] is not None:
            self._room.release()
        return True

    def _failed(self, error: Exception) -> None:
        """Whatever a candidate does, the station goes on."""
        text = f"the shadow judge failed: {error}"
        log.warning("%s", text)
        self.report = Report((Notice("shadow", text),))
