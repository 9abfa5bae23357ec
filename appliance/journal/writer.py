"""The journal as a station sees it.

- No call touches the disk or waits for the thread that does, so the journal is never in the way of an output.
- A station asks `fault_reason` before every pass. An item may pass only if its id is already reserved on disk, so
  that after any crash a record or a gap covers it, and only while records are reaching the disk.
- When the disk fills, the reserve is given up so that the records in hand fit. Nothing passes until it fits again.
- If the file is deleted, moved or replaced, its records are rescued and nothing passes until a restart.
- The backlog is bounded. A record that finds it full is dropped, and its id gets a gap record later.
- Pruning comes after the backlog, in short steps with long rests, and a failure of it stops nothing.
"""

import logging
import sqlite3
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

from appliance.errors import InputError, without_errno
from appliance.journal.schema import Span, to_json
from appliance.journal.settings import JournalSettings
from appliance.journal.store import (
    AHEAD,
    BootSetup,
    Configured,
    Entry,
    ItemEntry,
    MemoEntry,
    NoteEntry,
    Store,
    Withdrawal,
)
from appliance.messages import job_label
from appliance.records import Result

log = logging.getLogger(__name__)

STALL_S = 5.0
RETRY_S = 0.5
MAX_BACKLOG = 50_000
MAX_BATCH = 256
PRUNE_EVERY_S = 2.0
PRUNE_SHARE = 0.05
"""The most of the time that pruning takes while it has work."""


class Journal:
    """`station_settings` is the station file as JSON, and is kept with every record."""

    def __init__(self, settings: JournalSettings, station: str, kind: str, station_settings: str):
        self.path = settings.path
        self._store = Store(settings, station, kind, _date())
        self.epoch: int = self._store.epoch
        try:
            self._store.hold_space()
        except OSError as error:
            self._store.close_epoch(0, _date())
            self._store.close()
            raise InputError(
                f"{self.path}: cannot reserve {settings.reserve_mb} MB: {error.strerror}. "
                "Free some space, or lower journal.reserve_mb."
            ) from None
        self.lot = settings.lot
        self._settings = settings
        self._prune_at = time.monotonic() + PRUNE_EVERY_S
        self._setup = BootSetup("", "", None, station_settings)
        self._backlog: deque[tuple[float, Entry]] = deque()
        self._highest = self._used = 0
        self._fault_reason = self._displaced = ""
        self._closing = False
        self._wake = threading.Event()
        self.configure(station_settings, "station file")
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
        self._thread.start()

    def use(
        self,
        model: str,
        checksum: str,
        job: str | int | None = None,
        settings: str | None = None,
        job_name: str | None = None,
    ) -> None:
        """Records the model and settings for the items from here on."""
        old = self._setup
        self._setup = BootSetup(model, checksum, None if job is None else str(job), settings or old.settings, job_name)
        if (model, checksum, self._setup.job) != (old.model, old.checksum, old.job):
            self.event("model", f"{model} {checksum}" + ("" if job is None else f", job {job_label(job, job_name)}"))

    def configure(self, station_settings: str, actor: str) -> None:
        """Audits how these settings differ from the last."""
        self._add(Configured(_date(), station_settings, actor))

    def retain(self, settings: JournalSettings) -> None:
        """Applies new limits of age and size."""
        self._settings = settings.model_copy(update={"path": self.path})

    def record(
        self,
        result: Result,
        tag: str | int | None = None,
        triggered: float | None = None,
        frame: int | None = None,
        sample: str | None = None,
    ) -> None:
        """Items count from 1 in each boot. A second record of an item replaces the first.

        `tag` is the external id. `sample` names a challenge's part, which is accounted for and is no product.
        """
        self._use_up(result.item)
        tag = None if tag is None else str(tag)
        frame = None if frame is None else int(frame)
        self._add(ItemEntry(result, _date(triggered), tag, frame, self.lot or None, self._setup, sample))

    def amend(self, result: Result, tag: str, triggered: float, frame: int | None, lot: str, setup: BootSetup) -> None:
        """Replaces an earlier item's record, whatever lot and model have come into force since."""
        self._add(ItemEntry(result, _date(triggered), tag, frame, lot or None, setup, None))

    def withdraw_from(self, epoch: int, first: int, reason: str) -> None:
        """An earlier boot's passes from this item on become faults."""
        self._add(Withdrawal(_date(), epoch, first, reason))

    def gap(self, first: int, last: int, reason: str, since: float | None = None) -> None:
        """Items that went by unseen, from `since` until now. Uncounted ones have last = first - 1."""
        self._use_up(last)
        self._add(Span(self.epoch, first, last, _date(since), _date(), reason))

    def event(self, kind: str, text: str = "", actor: str = "") -> None:
        """A line of the audit trail. `ready` also ends the gaps that a crash left open."""
        self._add(NoteEntry(_date(), kind, without_errno(text), actor))

    def memo(self, kind: str, key: str, data: dict[str, Any]) -> None:
        """Stores data across restarts, such as a baseline. It replaces the last of its kind and key."""
        self._add(MemoEntry(kind, key, _date(), to_json(data)))

    def fault_reason(self, item: int) -> str | None:
        """Why this item must not pass, if it must not. It may be one that has not come yet."""
        self._see(item)
        if reason := self._displaced or self._fault_reason:
            return reason
        try:
            waited = time.monotonic() - self._backlog[0][0]
        except IndexError:
            waited = 0.0
        if waited > STALL_S or not self._thread.is_alive():
            return f"records are not reaching {self.path}. Its disk is stalled or failing."
        if item > self._store.reserved:
            return f"this item's id is not reserved in {self.path} yet. Its disk is slow, or many items went unseen."
        return None

    @property
    def written(self) -> bool:
        """Everything handed in so far would survive this process being killed."""
        return not self._backlog

    def close(self, clean: bool = True) -> None:
        """After an unclean end, items may have been in flight, so the next boot covers the reserved ids with a gap."""
        self._closing = True
        self._wake.set()
        self._thread.join(STALL_S)
        if self._thread.is_alive():
            return
        try:
            if clean and not self._backlog:
                self._store.close_epoch(self._used, _date())
        except sqlite3.Error as error:
            log.error("cannot close %s: %s", self.path, error)
        self._store.close()

    def _use_up(self, item: int) -> None:
        self._used = max(self._used, int(item))
        self._see(item)

    def _see(self, item: int) -> None:
        self._highest = max(self._highest, int(item))
        if self._renewal_due():
            self._wake.set()

    def _renewal_due(self) -> bool:
        return self._highest > self._store.reserved - AHEAD // 2

    def _add(self, entry: Entry) -> None:
        if len(self._backlog) < MAX_BACKLOG:
            self._backlog.append((time.monotonic(), entry))
            self._wake.set()

    def _work(self) -> None:
        while True:
            self._wake.wait(RETRY_S if self._fault_reason else min(RETRY_S, max(0, self._prune_at - time.monotonic())))
            self._wake.clear()
            closing = self._closing
            try:
                if self._store.displaced():
                    self._rescue()
                self._drain()
                if self._fault_reason:
                    self._store.hold_space()
                    self._fault_reason = ""
                    log.info("%s takes records again", self.path)
            except (sqlite3.Error, OSError) as error:
                first = not self._fault_reason
                self._fault_reason = f"cannot record in {self.path}: {error}. Its disk is full or failing."
                log.error("%s", self._fault_reason)
                self._store.release_space()
                if first:
                    self._wake.set()
                    continue
                time.sleep(0 if closing else RETRY_S)
            if closing:
                return
            self._prune()

    def _rescue(self) -> None:
        cause = f"{self.path} was deleted, moved or replaced while the station ran"
        self._displaced = f"{cause}."
        try:
            outcome = f"Its records are safe in {self._store.rescue(_date())}"
        except (sqlite3.Error, OSError, InputError) as error:
            outcome = f"Its records could not be copied back: {error}"
        self._displaced = f"{cause}. {outcome}. Restart the station."
        log.error("%s", self._displaced)
        self.event("journal", self._displaced)

    def _prune(self) -> None:
        if (began := time.monotonic()) < self._prune_at:
            return
        try:
            more = self._store.prune(self._settings, _date())
        except (sqlite3.Error, OSError) as error:
            more = False
            log.warning("cannot prune %s: %s", self.path, error)
        self._prune_at = began + (time.monotonic() - began) / PRUNE_SHARE if more else began + PRUNE_EVERY_S

    def _drain(self) -> None:
        while self._backlog or self._renewal_due():
            batch = [self._backlog[index][1] for index in range(min(len(self._backlog), MAX_BATCH))]
            # An id still in the backlog must not be settled as lost.
            waiting = len(self._backlog) > len(batch)
            highest = self._store.reserved - AHEAD // 2 if waiting else self._highest
            self._store.write(batch, highest)
            for _ in batch:
                self._backlog.popleft()


def _date(moment: float | None = None) -> int:
    """The date of a moment on the monotonic clock, or of now."""
    ago = 0.0 if moment is None else time.monotonic() - moment
    return round((datetime.now(UTC).timestamp() - ago) * 1000)
