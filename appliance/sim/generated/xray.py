"""An X-ray machine and its network share in simulated time. Its files are real ones, of 8 x 8 pixels."""

import errno
import math
import random
from collections import deque
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.sim import clocks
from appliance.sim.generated import simulated_time
from appliance.sim.generated.simulated_time import Fault, Timeline
from appliance.stations.baggage.folder import Share
from appliance.stations.baggage.pairing import EXPECTED, USUAL_NAMES

NAMINGS = ("counter", "time and counter", "time", "random", "ring", "fixed")
FILE_FAULTS = ("file-torn", "file-patched", "file-stalled")
FAULTS = (
    *(f"link-{kind}" for kind in simulated_time.FAULTS),
    *(f"clock-{kind}" for kind in clocks.FAULTS),
    *FILE_FAULTS,
    *("file-extra", "machine-behind", "machine-restart", "share-drop", "share-empty"),
)
KEPT_FILES = 10
CLEAN, GUN = 40, 190
"""The grey levels of a page."""
LEVELS, SHIFTS = 40, 8
"""Pictures differ in brightness and in grain, as real ones do in noise."""


@dataclass(frozen=True, slots=True)
class File:
    """`bag` is None for a picture of no bag. `whole` is false while any of the picture is missing."""

    name: str
    bag: int | None
    variant: int
    data: bytes
    whole: bool = True
    stamp: int = 0


class Machine(Share):
    """It is the share too. It notes for the checker what the station cannot know.

    `delivered` has the time at which each bag's file first appeared. `lost_at` is when a file last replaced one that
    had not been read. `disguised_at` is when a picture of no bag last came with no usual form of name to tell it by.
    """

    def __init__(self, timeline: Timeline, rng: random.Random, period_s: float) -> None:
        super().__init__(Path("share"))
        self.naming = rng.choice(NAMINGS)
        self.pages = rng.choice((1, 1, 2))
        self.suffix = ".tif" if self.pages > 1 else rng.choice((".jpg", ".png"))
        self.last_read: dict[tuple[str, int], File] = {}
        self.disguised_at = self.lost_at = self.busy_until = -math.inf
        self.delivered: dict[int, float] = {}
        self._pictures = 0
        self._were_cards: deque[bool] = deque(maxlen=EXPECTED)
        self._timeline = timeline
        self._rng = rng
        self._period_s = period_s
        self._clock = clocks.DeviceClock(0, rng.uniform(1e5, 1e9), rng.choice((1, 1, 0.999, 1.001)))
        self._stamp_unit = rng.choice((1e9, 1e9, 1e8, 1e12))
        self._link = simulated_time.Link(timeline, self._write, rng, 0.01)
        self._count = rng.choice((0, rng.randrange(10_000)))
        self._files: dict[str, File] = {}
        self._changes = 0
        self._held: list[File] = []
        self._spoil: dict[str, Fault] = {}
        self._until = dict.fromkeys(("machine-behind", "machine-restart", "share-drop", "share-empty"), -math.inf)
        self._away_until = -math.inf
        self._behind_by = 1
        self._separator = rng.choice(("-", ""))

    def __str__(self) -> str:
        return f"{self.pages}-page {self.suffix} files named by {self.naming}"

    @property
    def idle(self) -> bool:
        """It has no file left to write."""
        return not self._held and self._timeline.now > self.busy_until

    def inject(self, fault: Fault) -> float:
        """Gives how long the fault may show."""
        now = self._timeline.now
        party, _, kind = fault.kind.partition("-")
        if party == "clock":
            return self._clock.inject(kind, now, fault.size)
        if party == "link":
            self._link.inject(kind, fault)
            return self._busy_for(fault.lasts + fault.size)
        if fault.kind == "file-extra":
            self._link.send(self._picture(f"test card {self._rng.randrange(99)}{self.suffix}", None, None))
            return self._busy_for(0)
        if fault.kind in FILE_FAULTS:
            self._spoil[fault.kind] = fault
            self._timeline.after(fault.lasts + self._period_s, self._spoil.clear)
            return fault.lasts + self._period_s + fault.size
        lasts = fault.lasts * (5 if fault.kind == "machine-behind" else 1)
        self._until[fault.kind] = max(now + lasts, self._until[fault.kind])
        self._away_until = max(self._until["share-drop"], self._until["share-empty"])
        if fault.kind == "machine-behind":
            self._behind_by = self._rng.choice((1, 1, 1, 2))
        elif fault.kind == "machine-restart":
            self._held = []
            self._count = 0
        self._timeline.after(lasts + 1e-6, self._flush)
        return lasts

    def scanned(self, bag: int, gun: bool) -> None:
        if self._timeline.now >= self._until["machine-restart"]:
            self._count += 1
            self._held.append(self._picture(self._name(), bag, self._rng.randrange(self.pages) if gun else None))
            self._flush()

    def clock(self) -> float:
        return self._timeline.now

    def stamp(self) -> int:
        if self._timeline.now < self._until["share-drop"]:
            raise OSError(errno.EHOSTDOWN, "Host is down")
        return self._changes

    def names(self) -> set[str]:
        return set(self._files) if self._reachable else set()

    def state(self, name: str) -> tuple[int, int] | None:
        file = self._files.get(name)
        return (file.stamp, len(file.data)) if file and self._reachable else None

    def read(self, name: str) -> bytes:
        if name not in self.names():
            raise InputError(f"{name}: No such file or directory.")
        file = self._files[name]
        self.last_read[name, file.stamp] = file
        return file.data

    @property
    def _reachable(self) -> bool:
        return self._timeline.now >= self._away_until

    def _busy_for(self, seconds: float) -> float:
        self.busy_until = max(self.busy_until, self._timeline.now) + seconds + 0.1
        return self.busy_until - self._timeline.now

    def _name(self) -> str:
        seconds = int(self._clock.read(self._timeline.now))
        fields = (seconds // 3600 % 24, seconds // 60 % 60, seconds % 60)
        time = self._separator.join(f"{field:02}" for field in fields) + f"_{self._rng.randrange(1000):03}"
        return {
            "counter": f"bag{self._count:06}",
            "time and counter": f"{time}_{self._count}",
            "time": time,
            "random": f"{self._rng.getrandbits(64):016x}",
            "ring": f"slot{self._count % 4}",
            "fixed": "latest",
        }[self.naming] + self.suffix

    def _picture(self, name: str, bag: int | None, gun_on: int | None) -> File:
        self._pictures += 1
        variant = self._pictures % (LEVELS * SHIFTS)
        return File(name, bag, variant, _encoded(self.suffix, self.pages, gun_on, variant))

    def _flush(self) -> None:
        kept = self._behind_by if self._timeline.now < self._until["machine-behind"] else 0
        while len(self._held) > kept and self._reachable:
            self._link.send(self._held.pop(0))
            self.busy_until = max(self.busy_until, self._timeline.now + 0.1)

    def _write(self, file: File) -> None:
        """A file grows in two steps. The first step of a file of two pages is a valid file of one."""
        if file.bag is not None:
            self.delivered.setdefault(file.bag, self._timeline.now)
        elif self.naming == "random" or len(self._were_cards) < EXPECTED or self._were_cards.count(False) < USUAL_NAMES:
            self.disguised_at = self._timeline.now
        self._were_cards.append(file.bag is None)
        if (old := self._files.get(file.name)) and not (old.whole and (old.name, old.stamp) in self.last_read):
            self.lost_at = self._timeline.now
        begun = _encoded(self.suffix, 1, None, file.variant) if self.pages > 1 else file.data[: len(file.data) - 5]
        spoil = self._spoil
        self._spoil = {}
        if "file-patched" in spoil and self.suffix == ".jpg":
            self._store(replace(file, data=begun + b"\xff\xd9", whole=False))
            return
        self._store(replace(file, data=begun, whole=False))
        if "file-torn" not in spoil:
            pause_s = spoil["file-stalled"].size if "file-stalled" in spoil else 0.02
            self._timeline.after(pause_s, partial(self._finish, file))
            self.busy_until = max(self.busy_until, self._timeline.now + pause_s)

    def _finish(self, file: File) -> None:
        if (begun := self._files.get(file.name)) and begun.bag == file.bag:
            self._store(file)

    def _store(self, file: File) -> None:
        if self._files.pop(file.name, None) is None:
            self._changes += 1
        self._files[file.name] = replace(file, stamp=round(self._stamp_unit * self._clock.read(self._timeline.now)))
        if len(self._files) > KEPT_FILES:
            del self._files[next(iter(self._files))]


@cache
def _encoded(suffix: str, pages: int, gun_on: int | None, variant: int) -> bytes:
    shift, level = divmod(variant, LEVELS)
    grain = np.roll(np.arange(64, dtype=np.uint8), 3 * shift).reshape(8, 8) % 23 + level
    pictures = [grain + (GUN if page == gun_on else CLEAN) for page in range(pages)]
    return (
        cv2.imencodemulti(suffix, pictures)[1].tobytes() if pages > 1 else cv2.imencode(suffix, *pictures)[1].tobytes()
    )
