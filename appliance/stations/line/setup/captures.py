"""Saves a camera's frames as good or as bad parts, in a folder that `teach` takes as it is.

- A capture is of the next so many parts. A part whose frame could not be saved still counts, so a capture never runs
  on into parts that the operator did not mean. It also ends when the job changes, and after a long wait for a part.
- One thread writes, and waits for the disk after each file. So the journal never waits behind a backlog of pictures.
- A capture stops well before the station would delete its kept images for room.
"""

import json
import re
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from appliance.errors import InputError, without_errno
from appliance.files import write_whole
from appliance.images import marked
from appliance.io.recording import AREA
from appliance.journal.image_store import SPARE_BYTES
from appliance.learn.datasets.folder import ORIGIN, write_origin
from appliance.records import InspectionResult, Verdict
from appliance.settings import load_yaml
from appliance.vision.detect.bundle import Origin
from appliance.vision.settings import WholeViews

Sorting = Literal["good", "bad"]
MAX_FRAMES = 5000
"""In one folder of good or bad parts."""
MAX_QUEUED_BYTES = 256 << 20
IDLE_S = 600.0
ARMING_S = 1.0
"""A running station takes up to this long to hear that every frame is wanted."""
_NUMBERED = re.compile(r"(\d{6})\.bmp")


@dataclass(frozen=True, slots=True)
class Shot:
    """One part's frame. A running station adds its result. `pixels` is None if they were lost or not asked for."""

    pixels: np.ndarray | None
    at: float
    job: int
    simulated: bool = False
    item: int | None = None
    inspection: InspectionResult | None = None


@dataclass(frozen=True, slots=True)
class CaptureFolder:
    """Holds `good/`, `bad/`, the subject and the drawn area."""

    path: Path

    def frames(self, sorting: Sorting) -> list[int]:
        folder = self.path / sorting
        names = (file.name for file in folder.iterdir()) if folder.is_dir() else ()
        return [int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name))]

    def area(self) -> WholeViews | None:
        return load_yaml(self.path / AREA, WholeViews) if (self.path / AREA).is_file() else None

    def save_area(self, area: WholeViews) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.path / AREA, area_text(area).encode(), 0o644)

    def claim(self, origin: Origin) -> None:
        """Two kinds of part in one folder would be taught as one."""
        if (self.path / ORIGIN).is_file() and (self.frames("good") or self.frames("bad")):
            subject = load_yaml(self.path / ORIGIN, Origin).subject
            if subject != origin.subject:
                raise InputError(f"{self.path}: holds '{subject}', and this job is '{origin.subject}'. Name another.")
        write_origin(self.path, origin)

    def require_room(self) -> None:
        disk = shutil.disk_usage(self.path)
        if disk.free < 2 * min(SPARE_BYTES, disk.total // 10):
            raise InputError(f"{self.path}: only {disk.free >> 20:,} MB are free. Delete old captures.")


def area_text(area: WholeViews) -> str:
    """As the keys stand under `views` in a station file, with one polygon on each line."""
    polygons = "".join(f"\n- {json.dumps(polygon)}" for polygon in area.mask)
    return f"region: {json.dumps(area.region)}\nmask:{polygons or ' []'}\n"


@dataclass(slots=True)
class Progress:
    """`rejected` and `doubtful` count among the saved: those that the station rejected, and those with a `warning`.

    `stopped` says why the capture ended early.
    """

    folder: str
    sorting: Sorting
    parts: int
    saved: int = 0
    missed: int = 0
    rejected: int = 0
    doubtful: int = 0
    warning: str = ""
    stopped: str = ""
    running: bool = True


class Capture:
    """`warning_of` is called on the `writer` thread, for each frame that is saved."""

    def __init__(
        self,
        folder: CaptureFolder,
        sorting: Sorting,
        parts: int,
        job: int,
        writer: Executor,
        warning_of: Callable[[np.ndarray], str],
    ) -> None:
        present = folder.frames(sorting)
        if len(present) + parts > MAX_FRAMES:
            raise InputError(f"{folder.path / sorting}: may hold {MAX_FRAMES:,} frames. Name another folder.")
        (folder.path / sorting).mkdir(parents=True, exist_ok=True)
        folder.require_room()
        self._folder = folder
        self._job = job
        self._writer = writer
        self._warning_of = warning_of
        self._progress = Progress(str(folder.path), sorting, parts)
        self._last_number = max(present, default=0)
        self._files: list[Path] = []
        self._began = time.monotonic()
        self._last_part_at = self._began
        self._taken = 0
        self._queued_bytes = 0
        self._lock = threading.Lock()

    @property
    def wants_frames(self) -> bool:
        if self._is_open() and time.monotonic() - self._last_part_at > IDLE_S:
            self.stop(f"no part came for {IDLE_S / 60:.0f} minutes")
        return self._is_open()

    def progress(self) -> Progress:
        running = self.wants_frames or self._queued_bytes > 0
        with self._lock:
            return replace(self._progress, running=running)

    def offer(self, shot: Shot) -> None:
        """Never waits for the disk. A part that passed the camera before the capture began is not one of its own."""
        if shot.at < self._began or (shot.pixels is None and shot.at < self._began + ARMING_S):
            return
        if self.wants_frames and shot.job != self._job:
            self.stop("the job was changed")
        self.add(shot)

    def add(self, shot: Shot) -> None:
        with self._lock:
            if not self._is_open():
                return
            self._taken += 1
            self._last_part_at = time.monotonic()
            if shot.pixels is None or self._queued_bytes > MAX_QUEUED_BYTES:
                self._progress.missed += 1
                return
            self._queued_bytes += shot.pixels.nbytes
        self._writer.submit(self._save, shot, shot.pixels)

    def stop(self, reason: str) -> None:
        with self._lock:
            if self._is_open():
                self._progress.stopped = reason

    def undo(self) -> int:
        """Deletes what it saved, after any frames that are still queued. Gives their number."""
        self.stop("it was undone")
        return self._writer.submit(self._delete).result()

    def _is_open(self) -> bool:
        return self._taken < self._progress.parts and not self._progress.stopped

    def _save(self, shot: Shot, pixels: np.ndarray) -> None:
        progress = self._progress
        try:
            self._write(pixels, shot.simulated)
            progress.saved += 1
            progress.rejected += bool(shot.inspection and shot.inspection.verdict is Verdict.REJECT)
            if warning := self._warning_of(pixels):
                progress.doubtful += 1
                progress.warning = warning
        except (InputError, OSError) as error:
            progress.missed += 1
            progress.stopped = without_errno(str(error))
        finally:
            with self._lock:
                self._queued_bytes -= pixels.nbytes

    def _write(self, pixels: np.ndarray, simulated: bool) -> None:
        """As BMP, since compressing sensor noise would take longer than a part does."""
        self._folder.require_room()
        file = self._folder.path / self._progress.sorting / f"{self._last_number + 1:06}.bmp"
        encoded = cv2.imencode(".bmp", pixels)[1].tobytes()
        write_whole(file, marked(encoded) if simulated else encoded, 0o644)
        self._last_number += 1
        self._files.append(file)

    def _delete(self) -> int:
        for file in self._files:
            file.unlink(missing_ok=True)
        return len(self._files)
