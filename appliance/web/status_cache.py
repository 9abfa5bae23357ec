"""What the pages know of their station. Any thread may call it; time is an argument.

- If the loop's last heartbeat is too old, the state is `lost`, even though this process still answers.
- All viewers share one serialised status, so ten cost what one does. A change of state is never held back by it.
"""

import json
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from math import ceil
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic_core import to_jsonable_python

from appliance.errors import InputError
from appliance.journal.image_store import ImageStore, KeptImage
from appliance.journal.reader import JournalReader, Record, Search
from appliance.messages import MAX_HELD, Held, ItemResult, Status
from appliance.records import MAIN_CAMERA, OTHER, Finding, InspectionResult, Verdict, causes

log = logging.getLogger(__name__)

# A station's rate and latency, from its results. No I/O; time is an argument.
#
# Everything is a window of bounded size, so a year's running costs no more than an hour's.

RATE_S = 60.0
LATENCIES = 1000
MINUTES = 30


class Statistics:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=10_000)
        self._first = float("inf")
        self._minutes: dict[int, Counter[str]] = {}
        self._latencies: deque[float] = deque(maxlen=LATENCIES)

    def add(self, seen: ItemResult) -> None:
        inspection = seen.result.inspection
        now = seen.at
        self._times.append(now)
        self._first = min(self._first, now)
        self._minutes.setdefault(int(now // 60), Counter())[inspection.verdict] += 1
        self._minutes = {minute: counts for minute, counts in self._minutes.items() if minute > now // 60 - MINUTES}
        if seen.result.latency_ms is not None:
            self._latencies.append(seen.result.latency_ms)

    def withdraw(self, seen: ItemResult) -> None:
        """A pass that was added has become a fault."""
        counts = self._minutes.get(int(seen.at // 60))
        if counts and counts[Verdict.PASS]:
            counts[Verdict.PASS] -= 1
            counts[Verdict.FAULT] += 1

    def figures(self, now: float) -> dict[str, Any]:
        minute = int(now // 60)
        return {
            "rate_per_min": self._rate(now),
            "latency_ms": self._latency(),
            "minutes": [_by_verdict(self._minutes.get(minute - ago, Counter())) for ago in reversed(range(MINUTES))],
        }

    def _rate(self, now: float) -> float:
        """In the first minute the window opens at the first item, which is then not counted."""
        while self._times and self._times[0] <= now - RATE_S:
            self._times.popleft()
        window = min(RATE_S, now - self._first)
        return round(60 * (len(self._times) - (window < RATE_S)) / max(window, 1), 1) if self._times else 0.0

    def _latency(self) -> dict[str, float] | None:
        ordered = sorted(self._latencies)
        shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
        if not ordered:
            return None
        return {name: round(ordered[ceil(share * len(ordered)) - 1], 1) for name, share in shares.items()}


def _by_verdict(counts: Counter[str]) -> dict[str, int]:
    return {verdict.value: counts[verdict] for verdict in Verdict}


# The last few items that did not pass, the newest of all, and those that are held, with small pictures.
#
# - A picture is encoded once, when it comes, so a viewer costs no image work. None is written to disk.
# - For a kiosk no picture is stored, even if one is passed in.
# - What this process has not seen, as after a restart, is filled in from the journal.

KEPT = {Verdict.REJECT: 6, Verdict.FAULT: 3}
"""Kept separately, so that a run of faults does not push out the rejects."""
LONGEST_SIDE = 1280
Id = tuple[int, int]
Facts = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Thumbnail:
    facts: Facts
    jpegs: dict[str, bytes]
    """By camera."""


def describe(epoch: int, item: int, inspection: InspectionResult, at: datetime | None = None, lot: str = "") -> Facts:
    when = at and at.isoformat("T", "milliseconds")
    return {"epoch": epoch, "item": item, "at": when, "lot": lot, **asdict(inspection), **_pictured({})}


def thumbnail(seen: ItemResult, pictured: bool) -> Thumbnail:
    result = seen.result
    frames = {camera: own.pixels for camera, own in seen.by_camera.items() if pictured and own.pixels is not None}
    facts = describe(seen.epoch, result.item, result.inspection, datetime.now(UTC), seen.lot)
    address = f"/api/pictures/{seen.epoch}/{result.item}"
    pictures = {camera: (address, pixels.shape[1], pixels.shape[0]) for camera, pixels in frames.items()}
    return Thumbnail(facts | _pictured(pictures), {camera: _shrunk(pixels) for camera, pixels in frames.items()})


def _pictured(pictures: Mapping[str, tuple[str, int, int]]) -> Facts:
    """From each camera's address, width and height. `picture` and `size` are the first camera's."""
    listed = [
        {
            "camera": camera,
            "picture": address if len(pictures) == 1 and camera == MAIN_CAMERA else f"{address}?camera={camera}",
            "size": tuple(size),
        }
        for camera, (address, *size) in pictures.items()
    ]
    first = next((each for each in listed if each["camera"] == MAIN_CAMERA), {})
    return {"picture": first.get("picture"), "size": first.get("size"), "pictures": listed}


class RecentRejects:
    def __init__(self, kind: str) -> None:
        """A bag is seen before the status says that it is held, so a lane has room for as many as it can hold."""
        self._room = {verdict: MAX_HELD if kind == "baggage" else most for verdict, most in KEPT.items()}
        self._shown: dict[Id, Thumbnail] = {}
        self._latest: Id | None = None

    def add(self, shown: Thumbnail) -> None:
        """An item that comes again keeps its picture, unless it brings one."""
        key = _id(shown.facts)
        verdict = shown.facts["verdict"]
        before = self._shown.get(key)
        if before and not shown.jpegs:
            shown = Thumbnail(shown.facts | {name: before.facts[name] for name in _pictured({})}, before.jpegs)
        self._shown[key] = shown
        self._latest = self._latest if before else key
        alike = [other for other, one in self._shown.items() if one.facts["verdict"] == verdict]
        for old in alike[: -self._room.get(verdict, 2)]:
            del self._shown[old]

    def facts(self, live: Status, recorded: Mapping[Id, Facts], since: datetime | None) -> Facts:
        """Rejects and faults are those of the present lot, from `since`."""
        known = dict(recorded)
        for key, shown in self._shown.items():
            if shown.jpegs or key not in known:
                known[key] = shown.facts
        start = since.isoformat("T", "milliseconds") if since else ""
        newest = [known[key] for key in sorted(known, reverse=True)]
        newest = [facts for facts in newest if facts["lot"] == live.lot and facts["at"] >= start]
        last = {verdict: [one for one in newest if one["verdict"] == verdict][:most] for verdict, most in KEPT.items()}
        return {
            "latest": self._latest and known.get(self._latest),
            "rejects": last[Verdict.REJECT],
            "faults": last[Verdict.FAULT],
            "held": [_held(each, known) for each in live.held],
        }

    def jpeg(self, epoch: int, item: int, camera: str) -> bytes | None:
        shown = self._shown.get((epoch, item))
        return shown.jpegs.get(camera) if shown else None


def _id(facts: Facts) -> Id:
    return facts["epoch"], facts["item"]


def _held(held: Held, known: Mapping[Id, Facts]) -> Facts:
    """The station's own result for the item, with whatever picture there is."""
    facts = describe(held.epoch, held.item, held.judgement)
    seen = known.get((held.epoch, held.item), facts)
    return facts | {name: seen[name] for name in ("at", "lot", *_pictured({}))}


def _shrunk(pixels: np.ndarray) -> bytes:
    """Halving is many times faster than any other ratio."""
    while max(pixels.shape[:2]) > LONGEST_SIDE:
        size = max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


# What the journal holds of the present lot. So the page's figures outlive a restart, and agree with a search.
#
# - With no lot, the period runs from the station's start, or from its last change of lot or job.
# - One thread reads, and only when something has changed. No request waits for it.
# - It rests many times as long as it read, so a lot of millions makes the figures older and the box no busier.

EVERY_S = 0.4
UNCHANGED_S = 5.0
"""An image is kept a little after its record is written, so the journal is read this often even if it is the same."""
REST = 30
QUERY_S = 30.0
PLACES = 500
COLUMNS, ROWS = 24, 12
MAX_CLASSES = 64


@dataclass(frozen=True, slots=True)
class Period:
    """`lot` is None until the journal has been read. `recent` are the last rejects and faults, and the held items."""

    lot: str | None = None
    since: datetime | None = None
    counts: dict[str, int] = field(default_factory=lambda: {verdict.value: 0 for verdict in Verdict})
    classes: dict[str, int] = field(default_factory=dict)
    places: tuple[Finding, ...] = ()
    recent: dict[Id, dict[str, Any]] = field(default_factory=dict)

    def figures(self, frame_size: tuple[int, int] | None) -> dict[str, Any]:
        items = sum(self.counts.values())
        frame_size = frame_size or next((shown["size"] for shown in self.recent.values() if shown["size"]), None)
        return {
            "period": None if self.lot is None else {"lot": self.lot, "since": self.since},
            "yield": self.counts[Verdict.PASS] / items if items else None,
            "run": self.counts,
            "classes": self.classes,
            "map": draw_map(self.places, frame_size),
        }


def read_period(reader: JournalReader, live: Status) -> Period:
    if live.lot:
        terms: dict[str, Any] = {"lot": live.lot}
        since = reader.lot_times(live.lot)[0]
    else:
        since = reader.last_change(live.epoch)
        terms = {"since": since}
    rejects = list(reader.records(Search(verdict=Verdict.REJECT, **terms), PLACES))
    faults = list(reader.records(Search(verdict=Verdict.FAULT, **terms), KEPT[Verdict.FAULT]))
    held = [record for each in live.held if (record := reader.record(each.epoch, each.item))]
    shown = [*rejects[-KEPT[Verdict.REJECT] :], *faults, *held]
    kept: list[list[KeptImage]] = [[] for _ in shown]
    if live.kind != "kiosk":
        with ImageStore(reader.path) as store:
            kept = [store.of_item(record.epoch, record.item) for record in shown]
    places = [finding for record in rejects for finding in causes(record.reason, record.findings) if not finding.camera]
    return Period(
        live.lot,
        since,
        reader.counts(Search(**terms)),
        _commonest(reader.causes(Search(**terms))),
        tuple(places[-PLACES:]),
        {(record.epoch, record.item): _facts(record, image) for record, image in zip(shown, kept, strict=True)},
    )


class PeriodReader:
    """`live` gives the station's last status, and `publish` takes each reading."""

    def __init__(self, journal: Path, live: Callable[[], Status], publish: Callable[[Period], None]) -> None:
        self._journal = journal
        self._live = live
        self._publish = publish
        self._closing = threading.Event()
        self._read_for: object = None
        self._read_at = 0.0
        threading.Thread(target=self._work, name="period", daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    def _work(self) -> None:
        rest_s = 0.0
        while not self._closing.wait(max(EVERY_S, rest_s)):
            began = time.thread_time()
            try:
                self._read(self._live())
            except InputError as error:
                log.warning("the page's figures cannot be read: %s", error)
                self._publish(Period())
                self._closing.wait(UNCHANGED_S)
            rest_s = REST * (time.thread_time() - began)

    def _read(self, live: Status) -> None:
        if not live.epoch:
            return
        with JournalReader(self._journal, timeout_s=QUERY_S) as reader:
            state = (reader.progress(), live.epoch, live.lot, live.held)
            if state != self._read_for or time.monotonic() - self._read_at > UNCHANGED_S:
                self._publish(read_period(reader, live))
                self._read_for = state
                self._read_at = time.monotonic()


def draw_map(places: tuple[Finding, ...], frame_size: tuple[int, int] | None) -> dict[str, Any] | None:
    """Cells are [column, row, findings], with row 0 at the top: of the unrolled part, or else of the picture."""
    placed = [(f.angle_deg, f.height_mm) for f in places if None not in (f.angle_deg, f.height_mm)]
    boxes = [finding.box for finding in places if finding.box]
    points: list[Any]
    if placed:
        unit = "mm"
        width = 360
        height = max(5, 5 * ceil(max(up or 0 for _, up in placed) / 5))
        points = [(angle, height - (up or 0)) for angle, up in placed]
    elif boxes and frame_size:
        unit = "px"
        width, height = frame_size
        points = [((x0 + x1) / 2, (y0 + y1) / 2) for x0, y0, x1, y1 in boxes]
    else:
        return None
    cells = Counter((_cell(x / width, COLUMNS), _cell(y / height, ROWS)) for x, y in points)
    grid = {"columns": COLUMNS, "rows": ROWS, "cells": [[*cell, count] for cell, count in sorted(cells.items())]}
    return {"unit": unit, "width": width, "height": height, **grid}


def _cell(share: float, cells: int) -> int:
    return min(max(int(share * cells), 0), cells - 1)


def _commonest(counts: Counter[str]) -> dict[str, int]:
    classes = Counter(dict(counts.most_common(MAX_CLASSES)))
    classes[OTHER] += counts.total() - classes.total()
    return dict((+classes).most_common())


def _facts(record: Record, kept: list[KeptImage]) -> dict[str, Any]:
    inspection = InspectionResult(record.verdict, record.reason, record.findings, record.score, record.dimensions)
    facts = describe(record.epoch, record.item, inspection, record.at, record.lot or "")
    address = f"/api/kept/{record.epoch}/{record.item}/frame"
    return facts | _pictured({each.camera: (address, each.width, each.height) for each in kept})


# What the pages know of their station.

LOST_S = 1.5
SHARED_S = 0.4
SILENT = "the inspection loop has stopped answering. Nothing is being inspected."


class StatusCache:
    def __init__(self, kind: str, name: str):
        self.kind = kind
        self._live = Status(kind, name)
        self._statistics = Statistics()
        self._recent_rejects = RecentRejects(kind)
        self._period = Period()
        self._frame_size: tuple[int, int] | None = None
        self._lock = threading.Lock()
        self._shared = b""
        self._until = 0.0

    def hear(self, live: Status) -> None:
        with self._lock:
            before = self._live
            self._live = live
            if replace(before, beat=live.beat, counts=live.counts, gauges=live.gauges, dropped=live.dropped) != live:
                self._until = 0.0

    def live(self) -> Status:
        return self._live

    def read(self, period: Period) -> None:
        self._period = period

    def see(self, seen: ItemResult) -> None:
        shown = thumbnail(seen, pictured=self.kind != "kiosk")
        with self._lock:
            self._frame_size = shown.facts["size"] or self._frame_size
            if not seen.again:
                self._statistics.add(seen)
            elif self.kind == "line":
                self._statistics.withdraw(seen)
            self._recent_rejects.add(shown)
            if self.kind != "line":
                self._until = 0.0

    def status(self, now: float) -> dict[str, Any]:
        with self._lock:
            return self._status(now)

    def shared(self, now: float) -> bytes:
        """The status as JSON. It is not reused past the moment at which its heartbeat would be too old."""
        with self._lock:
            if now >= self._until:
                plain = to_jsonable_python(self._status(now), inf_nan_mode="null", fallback=float)
                self._shared = json.dumps(plain, separators=(",", ":")).encode()
                self._until = min(now + SHARED_S, self._live.beat + LOST_S)
            return self._shared

    def jpeg(self, epoch: int, item: int, camera: str = MAIN_CAMERA) -> bytes | None:
        with self._lock:
            return self._recent_rejects.jpeg(epoch, item, camera)

    def _status(self, now: float) -> dict[str, Any]:
        status = {field.name: getattr(self._live, field.name) for field in fields(Status)}
        beat = status.pop("beat")
        status["beat_age_s"] = round(max(now - beat, 0), 3) if beat else None
        if now - beat >= LOST_S and status["state"] != "starting":
            status |= {"state": "lost", "reason": SILENT, "step": ""}
        period = self._period if self._period.lot == self._live.lot else Period()
        shown = self._recent_rejects.facts(self._live, period.recent, period.since)
        return status | self._statistics.figures(now) | period.figures(self._frame_size) | shown
