"""Capturing a line's frames, and judging them again. Neither touches an output, and capture needs no bundle."""

import logging
import math
import queue
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.images import read_image, write_image
from appliance.io.cameras.source import FrameSource
from appliance.io.events import BadFrame, CameraState, SourceEvent
from appliance.io.recording import FRAMES, INDEX, Take, view_name
from appliance.learn.datasets.folder import read_origin, write_origin
from appliance.progress import progress
from appliance.records import Frame, InspectionResult
from appliance.stations.line.setup.measure import FrameMeter
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Origin
from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.gauge import Gauge
from appliance.vision.jobs import Job
from appliance.vision.settings import CageViews

log = logging.getLogger(__name__)

Inspect = Callable[[np.ndarray, bool], InspectionResult]
"""From a frame, and whether it is simulated."""

QUEUED_FRAMES = 64
SPARE_BYTES = 512 << 20
"""A recording stops short of this, so that it cannot fill the disk under the journal."""
OVERRUN = "the disk was too slow to record this frame"


class FrameWarnings:
    """Gives each saved frame its `warning` on a thread of its own, and logs the first of each kind at once."""

    def __init__(self, meter: FrameMeter, folder: Path) -> None:
        self._meter = meter
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "warnings")
        self._checks: list[Future[None]] = []
        self._counts: Counter[str] = Counter()

    def check(self, take: Take) -> None:
        if take.file:
            self._checks.append(self._thread.submit(self._check, take, self._folder / take.file))

    def counts(self) -> dict[str, int]:
        """Frames by the name of their warning, such as `dark`. Ctrl-C leaves the rest unchecked."""
        with suppress(KeyboardInterrupt):
            for check in progress(self._checks, "checking", "frame"):
                check.result()
        self._thread.shutdown(cancel_futures=True)
        return dict(self._counts)

    def _check(self, take: Take, file: Path) -> None:
        take.warning = self._meter.measure(read_image(file)).warning
        if name := take.warning.partition(":")[0]:
            if name not in self._counts:
                log.warning("warning: %s: %s", file, take.warning)
            self._counts[name] += 1


def capture(
    source: FrameSource, out: Path, frames: int, patience_s: float, fire_s: float | None, saved: Callable[[Take], None]
) -> list[Take]:
    """Save `frames` exposures, or as many as come before Ctrl-C, a full disk or `patience_s` with none."""
    events: queue.Queue[SourceEvent] = queue.Queue()

    def hear(event: SourceEvent) -> None:
        if isinstance(event, Frame) and events.qsize() >= QUEUED_FRAMES:
            event = BadFrame(event.id, event.captured, OVERRUN)
        events.put(event)

    camera = threading.Thread(target=source.serve, args=(hear,), daemon=True)
    camera.start()
    takes: list[Take] = []
    state = CameraState("the camera has not answered")
    started = time.monotonic()
    deadline = started + patience_s
    next_fire = started if fire_s else math.inf
    with suppress(KeyboardInterrupt), progress(None, "recording", "frame", total=frames) as bar:
        while len(takes) < frames and (now := time.monotonic()) < deadline:
            if now >= next_fire and not state.fault_reason:
                next_fire = now + (fire_s or 0)
                source.fire()
            with suppress(queue.Empty):
                event = events.get(timeout=0.01)
                if isinstance(event, CameraState):
                    state = event
                    continue
                takes.append(_save(event, out, len(takes) + 1, started, state.simulated))
                deadline = time.monotonic() + patience_s
                saved(takes[-1])
                bar.update()
                if shutil.disk_usage(out).free < SPARE_BYTES:
                    log.warning("%s: the disk is nearly full, so the recording ends here", out)
                    break
    source.close()
    camera.join(5)
    if not takes:
        why = state.fault_reason or "send parts past the trigger, or fire the camera with --every"
        raise InputError(f"no frame came in {time.monotonic() - started:.0f} s: {why}.")
    return takes


def _save(event: Frame | BadFrame, out: Path, number: int, started: float, simulated: bool) -> Take:
    take = Take(id=event.id, seconds=round(event.captured - started, 6), simulated=simulated)
    out.mkdir(parents=True, exist_ok=True)
    if isinstance(event, Frame):
        take.file = f"{FRAMES}/{number:06}.bmp"  # compressing sensor noise would take longer than a part does
        write_image(out / take.file, event.pixels, simulated)
    else:
        take.flaw = event.reason
    with (out / INDEX).open("a", encoding="utf-8") as index:
        index.write(take.line())
    return take


def gauge_alone(job: Job) -> Inspect:
    """For a job that has no bundle yet. Each frame is measured, and is a fault as it would be on the line."""
    gauge = Gauge(job, job.views)

    def inspect(pixels: np.ndarray, simulated: bool) -> InspectionResult:
        try:
            return gauge.of_frame(pixels).added_to(InspectionResult.fault("no live bundle"))
        except Unusable as error:
            return InspectionResult.fault(str(error))

    return inspect


def inspect_takes(inspector: Inspect, folder: Path, takes: Sequence[Take]) -> Iterator[tuple[Take, InspectionResult]]:
    """Frames of unknown source are judged by any bundle, since no verdict here acts on anything."""
    for take in progress(takes, "judging", "frame"):
        if take.file is None:
            yield take, InspectionResult.fault(take.flaw)
        else:
            yield take, inspector(read_image(folder / take.file), take.simulated is not False)


def save_views(cage: CageViews, subject: str, folder: Path, takes: Sequence[Take], out: Path) -> int:
    """Write what the detector would see of each usable frame, to be labelled and trained on, and count those frames."""
    simulated = read_origin(folder).simulated
    usable = 0
    write_origin(out, Origin(sensor="cage", subject=subject, mm_per_px=cage.view_mm_per_px, simulated=simulated))
    for file in progress([take.file for take in takes if take.file], "cutting views"):
        try:
            views = Surface.of(read_image(folder / file), cage).views
        except Unusable as error:
            log.warning("%s: %s", folder / file, error)
            continue
        usable += 1
        for number, view in enumerate(views):
            write_image(out / f"{view_name(file, number)}.png", view, simulated)
    return usable
