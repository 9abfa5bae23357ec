"""Pictures that another machine writes into a folder.

- The folder is polled, because a network share sends no notice of what its other clients do. Nothing in it is changed.
- A file is its name and its modification time: a name that is written again is a new picture.
- A file is complete when it has stopped changing and decodes to its end. Neither is enough alone: a writer can stall,
  and a copy over SMB sets the full length first. A file of several pages is valid after each, so it must also have as
  many as the files before it.
- Each picture gives one `Appeared` and later one `Picture`, whatever becomes of the file.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import Field

from appliance.errors import InputError
from appliance.images import SUFFIXES, decode_pages, read_bytes
from appliance.settings import LocalPath, Settings
from appliance.vision.frame_checks import Repeats, Unusable

MAX_FILES = 100_000
LIST_SHARE = 0.05
"""The share of time that goes on listing a folder whose date has not changed, as a share may report that late."""
SWEEP_S, SWEEP_LEAST = 0.001, 8
"""At each look, this much time and at least this many old files go on finding one that was overwritten."""
LOOK_LAG_S = 1.0
"""The belt waits when the folder has not been seen for this long."""
BLANK_TAIL = 4096
MAX_PAGES = 16
RECENT = 8
"""This many of the latest files are looked at every time."""
REMEMBERED_PICTURES = 32
USUAL = 3
"""This many files in a row with more pages than before raise the number that a file must have."""


class FolderSettings(Settings):
    folder: LocalPath
    settle_ms: int = Field(200, ge=0, le=10_000)
    bits: int | None = Field(None, ge=8, le=16)
    pages: int | None = Field(None, ge=1, le=MAX_PAGES)
    lost_after_s: float | None = Field(None, gt=0, le=3600)


class Share:
    """All that a watch asks of the outside."""

    def __init__(self, folder: Path):
        self.folder = folder

    def clock(self) -> float:
        return time.monotonic()

    def stamp(self) -> int:
        return self.folder.stat().st_mtime_ns

    def names(self) -> set[str]:
        return set(os.listdir(self.folder))

    def state(self, name: str) -> tuple[int, int] | None:
        """The file's stamp and size."""
        try:
            status = os.stat(f"{self.folder}/{name}")
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def read(self, name: str) -> bytes:
        return read_bytes(self.folder / name)


@dataclass(frozen=True, slots=True)
class Appeared:
    """`backlog` marks a file that was there at the first look. A `resumed` one was given up as incomplete before."""

    name: str
    backlog: bool
    resumed: bool = False


@dataclass(frozen=True, slots=True)
class Picture:
    """`written` is when it was last seen to change. Without `pages`, `fault_reason` says why.

    A `repeated` picture has the same first page as a recent one.
    """

    name: str
    stamp: int | None
    written: float
    pages: tuple[np.ndarray, ...]
    fault_reason: str = ""
    repeated: bool = False


@dataclass(frozen=True, slots=True)
class FolderMemory:
    """What a watch has learned, which should outlive a restart. `usual_pages` is by suffix."""

    usual_pages: dict[str, int] = field(default_factory=dict)
    digests: tuple[int, ...] = ()
    given_up: tuple[str, ...] = ()
    """For each of the latest pictures, its name if it was incomplete, or else a blank."""


@dataclass(slots=True)
class _Growing:
    state: tuple[int, int] | None
    changed: float
    tried: bool = False


class FolderWatch:
    """`judged(name, stamp)` knows earlier runs' files. A file that rests unreadable for `patience_s` is given up."""

    def __init__(
        self,
        settings: FolderSettings,
        share: Share,
        patience_s: float,
        judged: Callable[[str, int], bool],
        memory: FolderMemory,
    ):
        self._share = share
        self._settle_s = settings.settle_ms / 1000
        self._stated_pages = settings.pages
        self._recent: deque[str] = deque(maxlen=RECENT)
        self._page_counts: deque[int] = deque(maxlen=USUAL)
        self._usual_pages = memory.usual_pages
        self._given_up = memory.given_up
        self._repeats = Repeats(REMEMBERED_PICTURES, memory.digests)
        self._patience_s = patience_s
        self._inspected = judged
        self._done: dict[str, int] = {}
        self._growing: dict[str, _Growing] = {}
        self._listed: int | None = None
        self._list_at = 0.0
        self._unswept: list[str] = []
        self.files = 0
        """How many the folder held when it was last listed."""

    @property
    def memory(self) -> FolderMemory:
        return FolderMemory(self._usual_pages, self._repeats.seen, self._given_up)

    def look(self, now: float) -> Iterator[Appeared | Picture]:
        """Raises InputError while the folder cannot be read."""
        try:
            fresh = self._fresh(now)
        except OSError as error:
            raise InputError(
                f"{self._share.folder}: {error.strerror}. Check the path, and that the share is mounted."
            ) from None
        for appeared in fresh:
            self._growing[appeared.name] = _Growing(None, now)
            yield appeared
        for name, growing in list(self._growing.items()):
            if picture := self._ripe(name, growing, now):
                del self._growing[name]
                others = ["" if other == name else other for other in self._given_up]
                self._given_up = (*others, "" if picture.pages else name)[-RECENT:]
                if picture.stamp is not None:
                    self._done[name] = picture.stamp
                    self._recent.append(name)
                yield picture

    def _fresh(self, now: float) -> list[Appeared]:
        listed = self._share.stamp()
        first = self._listed is None
        names = self._overwritten()
        if listed != self._listed or now >= self._list_at:
            began = self._share.clock()
            names |= self._unknown()
            self._list_at = now + (self._share.clock() - began) / LIST_SHARE
        stamps = {name: state[0] for name in names - self._growing.keys() if (state := self._share.state(name))}
        fresh = []
        for name in sorted(stamps, key=lambda name: (stamps[name], name)):
            if name not in self._done and self._inspected(name, stamps[name]):
                self._done[name] = stamps[name]
            else:
                fresh.append(Appeared(name, first, name in self._given_up))
        self._listed = listed
        return fresh

    def _overwritten(self) -> set[str]:
        """Among the latest files and the next few old ones. Looking at all of them at once would hold up a new one."""
        self._unswept = self._unswept or list(self._done)
        found = set(filter(self._changed, self._recent))
        until = self._share.clock() + SWEEP_S
        looked = 0
        while self._unswept and (looked < SWEEP_LEAST or self._share.clock() < until):
            name = self._unswept.pop()
            looked = looked + 1
            if self._changed(name):
                found.add(name)
        return found

    def _changed(self, name: str) -> bool:
        state = self._share.state(name) if name in self._done else None
        return state is not None and state[0] != self._done[name]

    def _unknown(self) -> set[str]:
        """Lists the folder, and forgets the files that have gone."""
        names = self._share.names()
        self.files = len(names)
        if self.files > MAX_FILES:
            raise InputError(f"{self._share.folder}: holds over {MAX_FILES:,} files. Move the old ones away.")
        unknown = names.difference(self._done)
        # A share that has dropped leaves an empty folder, and comes back with all its old files.
        if names and len(names) - len(unknown) < len(self._done):
            self._done = {name: stamp for name, stamp in self._done.items() if name in names}
        return {name for name in unknown if name[0] != "." and name[name.rfind(".") :].lower() in SUFFIXES}

    def _ripe(self, name: str, growing: _Growing, now: float) -> Picture | None:
        state = self._share.state(name)
        if state is None:
            return Picture(name, None, now, (), "the file vanished before it was complete. Check what else moves it.")
        if state != growing.state:
            growing.state = state
            growing.changed = now
            growing.tried = False
        rested = now - growing.changed
        if rested < (self._patience_s if growing.tried else self._settle_s):
            return None
        try:
            pages = self._read_whole(name)
        except InputError as error:
            last = growing.tried
            growing.tried = True
            return Picture(name, state[0], growing.changed, (), f"incomplete picture: {error}") if last else None
        if self._share.state(name) != state:
            return None
        try:
            self._repeats.check(pages[0])
        except Unusable:
            return Picture(name, state[0], growing.changed, pages, repeated=True)
        return Picture(name, state[0], growing.changed, pages)

    def _read_whole(self, name: str) -> tuple[np.ndarray, ...]:
        data = self._share.read(name)
        path = f"{self._share.folder}/{name}"
        pages = tuple(islice(decode_pages(data, path, strict=True), MAX_PAGES + 1))
        if len(pages) > MAX_PAGES:
            raise InputError(f"{path}: has over {MAX_PAGES} pages. Check the X-ray machine's export.")
        if not data.startswith(b"\xff\xd8") and not any(data[-BLANK_TAIL:]):  # Plain formats decode zeros as black.
            raise InputError(f"{path}: its end was never written. Check the X-ray machine's export.")
        suffix = Path(name).suffix.lower()
        least = self._stated_pages or self._usual_pages.get(suffix, 1)
        if len(pages) < least:
            raise InputError(f"{path}: has {len(pages)} of {least} pages. Check the export, or set source.pages.")
        self._page_counts.append(len(pages))
        if len(self._page_counts) == USUAL and min(self._page_counts) > least:
            self._usual_pages = self._usual_pages | {suffix: min(self._page_counts)}
        return pages
