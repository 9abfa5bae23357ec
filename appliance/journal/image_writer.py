"""Saves the images that a `SamplingPolicy` chose, and prunes old ones, beside a line or a baggage station.

- It cannot be made for a kiosk. That is decided by the station's kind, which no setting changes.
- A frame is saved without loss, so it can be judged again to the same score. A cage's views are cut from it by the
  code that cut them for the detector, and are the same to the bit.
- If the disk fails, images are skipped with a warning. It never ends the process.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import cv2
import numpy as np

from appliance.images import marked
from appliance.journal.image_store import ImageStore, KeptImage, size_of
from appliance.journal.settings import JournalSettings
from appliance.messages import ItemResult, Notice, Report, Status
from appliance.records import Verdict
from appliance.vision.cage.surface import Surface
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import CageViews, WholeViews

log = logging.getLogger(__name__)

KINDS = ("line", "baggage")
PRUNE_EVERY_S = 10.0


class Optics(NamedTuple):
    """What one camera shows in one job."""

    subject: str
    views: CageViews | WholeViews


class ImageWriter:
    """`optics` is by job and camera. `views` serves for a job that a reload has removed."""

    def __init__(
        self,
        settings: JournalSettings,
        kind: str,
        views: CageViews | WholeViews,
        optics: Mapping[tuple[int, str], Optics],
    ):
        if kind not in KINDS:
            raise ValueError(f"a {kind} keeps no image")
        self._settings = settings.images
        self._unknown = Optics("part", views)
        self._optics = optics
        self._images = ImageStore(settings.path, create=True)
        self._fault_reason = ""
        self._disk_lock = threading.Lock()
        self._closing = threading.Event()
        self._prune()
        self._thread = threading.Thread(target=self._prune_regularly, name="images", daemon=True)
        self._thread.start()

    def take(self, news: Status | ItemResult) -> None:
        if not isinstance(news, ItemResult) or not news.pixel_bytes or news.sample or not self._settings.enabled:
            return
        if self._fault_reason:
            self._prune()
        for camera, own in news.by_camera.items():
            if own.pixels is not None and not self._fault_reason:
                self._keep(own, own.pixels, camera, news.result.inspection.verdict is Verdict.REJECT)

    def report(self) -> Report:
        return Report(notices=(Notice("images", self._fault_reason),) if self._fault_reason else ())

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._images.db.close()

    def _keep(self, seen: ItemResult, pixels: np.ndarray, camera: str, of_a_reject: bool) -> None:
        optics = self._optics.get((seen.job, camera), self._unknown)
        pictures = [pixels, *_cut(pixels, optics.views)]
        encoded = [cv2.imencode(".png", picture)[1].tobytes() for picture in pictures]
        encoded = [marked(each) for each in encoded] if seen.simulated else encoded
        with self._using_the_disk():
            if (size := size_of(encoded)) <= self._settings.max_mb << 20 and self._make_room(size):
                self._images.keep(self._describe(seen, pictures, camera, optics), encoded, of_a_reject)

    def _describe(self, seen: ItemResult, pictures: list[np.ndarray], camera: str, optics: Optics) -> KeptImage:
        item = int(seen.result.item)
        inspection = seen.result.inspection
        at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - seen.at)
        score = None if inspection.score is None else float(inspection.score)
        cut_by = {"views": optics.views.model_dump(mode="json"), "subject": optics.subject, "simulated": seen.simulated}
        judged = (
            inspection.verdict,
            inspection.reason,
            score,
            inspection.findings,
            seen.lot or None,
            seen.job,
            seen.model,
        )
        height, width = pictures[0].shape[:2]
        files = self._images.files(seen.epoch, item, len(pictures) - 1, camera)
        return KeptImage(seen.epoch, item, at, *judged, width, height, *files, cut_by, camera=camera)

    def _prune_regularly(self) -> None:
        while not self._closing.wait(PRUNE_EVERY_S):
            self._prune()

    def _prune(self) -> None:
        with self._using_the_disk():
            self._make_room()

    def _make_room(self, coming: int = 0) -> bool:
        room = self._images.prune(self._settings, datetime.now(UTC), coming)
        self._note("" if room else "the disk is nearly full")
        return room

    @contextmanager
    def _using_the_disk(self) -> Iterator[None]:
        with self._disk_lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._note(str(error))

    def _note(self, cause: str) -> None:
        fault_reason = (
            cause and f"no images are kept in {self._images.folder}: {cause}. Check the disk, and free some space."
        )
        if fault_reason and fault_reason != self._fault_reason:
            log.warning("%s", fault_reason)
        self._fault_reason = fault_reason


def _cut(pixels: np.ndarray, views: CageViews | WholeViews) -> list[np.ndarray]:
    if isinstance(views, CageViews):
        with suppress(Unusable):
            return list(Surface.of(pixels, views).views)
    return []
