"""Kept images and their reviews.

- An image's row holds all that is needed to review it, train on it and judge it again, so it outlives its record.
- A row is made before its files and removed after them, and is LOOSE meanwhile. So a kill leaves no file that the quota
  does not know of, and no row in view whose files are missing.
- Records come first, so images are deleted while the disk is nearly full. Reviewed images hold people's work,
  and are deleted only past a limit that the user set.
"""

import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from appliance.errors import InputError
from appliance.journal import schema
from appliance.journal.audit import masked, storable
from appliance.journal.auxiliary import AuxiliaryDatabase
from appliance.journal.schema import pack_findings, to_date, to_json, to_ms, unpack_findings
from appliance.journal.search import EVERYTHING, Search, when, where
from appliance.journal.settings import ImageSettings
from appliance.records import MAIN_CAMERA, Box, Finding, Verdict, of_camera

# An operator's review of a kept image.

MAX_BOXES = 200
MAX_LABEL = 64
Boxes = Sequence[tuple[str, Box]]


@dataclass(frozen=True, slots=True)
class Review:
    """`boxes` are in the frame's pixels. A reject may have none, as a part of the wrong shape has."""

    verdict: Verdict
    boxes: tuple[tuple[str, Box], ...]
    actor: str
    at: datetime

    def pack(self) -> str:
        return to_json({"verdict": self.verdict, "boxes": self.boxes, "actor": self.actor, "at": to_ms(self.at)})

    @classmethod
    def unpack(cls, text: str) -> "Review":
        fields = json.loads(text)
        boxes = tuple((label, tuple(box)) for label, box in fields["boxes"])
        return cls(Verdict(fields["verdict"]), boxes, fields["actor"], to_date(fields["at"]))


def checked(boxes: Boxes, width: int, height: int, place: str) -> tuple[tuple[str, Box], ...]:
    """With corners in order and cut to the frame, as a drag of the mouse may not leave them."""
    if len(boxes) > MAX_BOXES:
        raise InputError(f"{place}: has over {MAX_BOXES} boxes. Draw one round each defect.")
    good = []
    for number, (label, box) in enumerate(boxes, 1):
        label = label.strip()
        if not 0 < len(label) <= MAX_LABEL or not label.isprintable():
            raise InputError(f"{place}: box {number} needs a class. Name it in 1 to {MAX_LABEL} printable characters.")
        if len(box) != 4 or not all(map(math.isfinite, box)):
            raise InputError(f"{place}: box {number} is not four numbers. Give x0, y0, x1 and y1 in pixels.")
        x0, x1 = sorted(min(max(float(x), 0.0), width) for x in box[::2])
        y0, y1 = sorted(min(max(float(y), 0.0), height) for y in box[1::2])
        if x0 == x1 or y0 == y1:
            raise InputError(f"{place}: box {number} covers nothing of the {width} x {height} frame. Draw it again.")
        good.append((label, (x0, y0, x1, y1)))
    return tuple(good)


# Kept images and their reviews.

REJECTS, OTHERS, REVIEWED, LOOSE = "rejects", "others", "reviewed", "loose"
"""The groups of images, stored in the `shelf` column. OTHERS are passes and faults."""
OTHERS_SHARE = 0.25
SPARE_BYTES = 1 << 30
"""Left free on the disk, or a tenth of a small one."""
BLOCK = 4096
_COLUMNS = (
    "epoch, item, at, verdict, reason, score, findings, lot, job, model, width, height, views, optics, review, camera"
)


@dataclass(frozen=True, slots=True)
class KeptImage:
    """`optics` has the station file's `views`, the job's `subject`, and whether the sensor was `simulated`.

    An item has one for each camera, with that camera's own verdict.
    """

    epoch: int
    item: int
    at: datetime
    verdict: Verdict
    reason: str
    score: float | None
    findings: tuple[Finding, ...]
    lot: str | None
    job: int
    model: str
    width: int
    height: int
    frame: Path
    views: tuple[Path, ...]
    optics: dict[str, Any]
    review: Review | None = None
    camera: str = MAIN_CAMERA


class ImageStore(AuxiliaryDatabase):
    def get(self, epoch: int, item: int, camera: str | None = None) -> KeptImage | None:
        """With no camera, the one that decided."""
        return next((kept for kept in self.of_item(epoch, item) if camera in (None, kept.camera)), None)

    def of_item(self, epoch: int, item: int) -> list[KeptImage]:
        """The worst first."""
        found = self._find({"epoch = ?": epoch, "item = ?": item}, None) if schema.is_id(epoch, item) else []
        return sorted(found, key=lambda kept: (Verdict.REJECT, Verdict.FAULT, Verdict.PASS).index(kept.verdict))

    def search(
        self,
        search: Search = EVERYTHING,
        reviewed: bool | None = None,
        last: int | None = None,
        job: int | None = None,
        before: tuple[int, int] | None = None,
        camera: str | None = None,
    ) -> list[KeptImage]:
        """Oldest first. Verdict and class are the model's, not the review's. `before` is an epoch and an item."""
        terms = {"job = ?": job, "(epoch, item) < (?, ?)": before, "camera = ?": camera}
        return self._find(_terms(search, reviewed) | terms, last)[::-1]

    def count(self, search: Search = EVERYTHING, reviewed: bool | None = None) -> int:
        clause, values = where(_terms(search, reviewed) | {"shelf != ?": LOOSE})
        return self.db.execute(f"SELECT count(*) FROM images{clause}", values).fetchone()[0]

    def files(self, epoch: int, item: int, views: int, camera: str = MAIN_CAMERA) -> tuple[Path, tuple[Path, ...]]:
        """The paths of an item's frame and views."""
        folder = self.folder / "images" / f"{epoch}-{item // 100_000}"
        name = f"{epoch}-{item}" if camera == MAIN_CAMERA else f"{epoch}-{item}-{camera}"
        return folder / f"{name}.png", tuple(folder / f"{name}-{view}.png" for view in range(views))

    def keep(self, kept: KeptImage, encoded: Sequence[bytes], of_a_reject: bool = False) -> None:
        """`encoded` is the frame, then each view. All pictures `of_a_reject` last as long as rejects do."""
        fields = (
            *(kept.epoch, kept.item, to_ms(kept.at), kept.verdict.value, masked(kept.reason), kept.score),
            *(pack_findings(kept.findings), kept.lot and storable(kept.lot), kept.job, kept.model),
            *(kept.width, kept.height, len(kept.views), to_json(kept.optics), None, kept.camera),
            *(LOOSE, size_of(encoded)),
        )
        query = f"INSERT OR IGNORE INTO images ({_COLUMNS}, shelf, bytes) VALUES ({', '.join('?' * len(fields))})"
        with self.db:
            added = self.db.execute(query, fields)
        if added.rowcount:
            kept.frame.parent.mkdir(parents=True, exist_ok=True)
            for file, data in zip((kept.frame, *kept.views), encoded, strict=True):
                with file.open("wb") as opened:
                    opened.write(data)
                    opened.flush()
                    os.fdatasync(opened)
            shelf = REJECTS if of_a_reject or kept.verdict is Verdict.REJECT else OTHERS
            with self.db:
                self.db.execute("UPDATE images SET shelf = ? WHERE id = ?", (shelf, added.lastrowid))

    def review(
        self, epoch: int, item: int, verdict: Verdict | str, boxes: Boxes | None, actor: str, camera: str | None = None
    ) -> Review:
        """`boxes` None keeps the model's boxes, unless the item is corrected to a pass. Replaces an earlier review."""
        place = f"item {epoch}-{item}"
        gone = InputError(f"{place}: has no kept image in {self.folder}. Choose one that 'journal --images' lists.")
        if (kept := self.get(epoch, item, camera)) is None:
            raise gone
        if verdict not in (Verdict.PASS, Verdict.REJECT):
            raise InputError(f"{place}: a review's verdict is pass or reject. Give one of them.")
        found = [(finding.label, finding.box) for finding in kept.findings if finding.box]
        if boxes is None:
            boxes = found if verdict in (Verdict.REJECT, kept.verdict) else []
        review = Review(Verdict(verdict), checked(boxes, kept.width, kept.height, place), masked(actor), _now())
        outcome = "confirmed" if verdict == kept.verdict and list(boxes) in (found, []) else "corrected"
        drawn = "".join(f"; {label} at {','.join(f'{edge:.0f}' for edge in box)}" for label, box in review.boxes)
        with self.db:
            query = "UPDATE images SET review = ?, shelf = ? WHERE epoch = ? AND item = ? AND camera = ? AND shelf != ?"
            if not self.db.execute(query, (review.pack(), REVIEWED, epoch, item, kept.camera, LOOSE)).rowcount:
                raise gone
            which = of_camera(kept.camera, f"{epoch}-{item}")
            self.event("review", f"{which} {outcome}: {kept.verdict} -> {verdict}{drawn}", actor, epoch)
        return review

    def prune(self, settings: ImageSettings, now: datetime, coming: int = 0) -> bool:
        """Brings every group within its limits, with room for `coming` bytes, and says whether the disk has room too.

        Only the image writer may call it.
        """
        ordinary = (REJECTS, OTHERS)
        disk = shutil.disk_usage(self.folder)
        short = min(SPARE_BYTES, disk.total // 10) - disk.free
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")  # Or a review could come between choosing an image and taking it.
            if settings.keep_days:
                cutoff = to_ms(now) - settings.keep_days * schema.DAY_MS
                self.db.execute(
                    "UPDATE images SET shelf = ? WHERE shelf IN (?, ?) AND at < ?", (LOOSE, *ordinary, cutoff)
                )
            held = Counter(dict(self.db.execute("SELECT shelf, sum(bytes) FROM images GROUP BY shelf")))
            over = max(held[REJECTS] + held[OTHERS] + coming - (settings.max_mb << 20), short - held[LOOSE])
            spare = held[OTHERS] - int(OTHERS_SHARE * (settings.max_mb << 20))
            over -= sum(self._mark_loose(min(over, spare), "shelf = ? ORDER BY id", OTHERS))
            self._mark_loose(over, "+shelf IN (?, ?) ORDER BY id", *ordinary)
            over = held[REVIEWED] - (settings.reviewed_mb << 20) if settings.reviewed_mb else 0
            if lost := len(self._mark_loose(over, "shelf = ? ORDER BY json_extract(review, '$.at'), id", REVIEWED)):
                self.event("pruned", f"the {lost} oldest reviewed images went, past journal.images.reviewed_mb")
        self._sweep()
        return short <= 0 or shutil.disk_usage(self.folder).free >= disk.free + short

    def _mark_loose(self, size: int, which: str, *shelves: str) -> list[int]:
        """Marks the first of these images for deletion, enough to free `size` bytes, and gives their sizes."""
        taken: dict[int, int] = {}
        if size > 0:
            with closing(self.db.execute(f"SELECT id, bytes FROM images WHERE {which}", shelves)) as rows:
                for row, held in rows:
                    taken[row] = held
                    size -= held
                    if size <= 0:
                        break
            self.db.executemany("UPDATE images SET shelf = ? WHERE id = ?", [(LOOSE, row) for row in taken])
        return list(taken.values())

    def _sweep(self) -> None:
        loose = self.db.execute("SELECT epoch, item, views, camera FROM images WHERE shelf = ?", (LOOSE,)).fetchall()
        for row in loose:
            frame, views = self.files(*row)
            for file in (frame, *views):
                file.unlink(missing_ok=True)
            with suppress(OSError):
                frame.parent.rmdir()
        if loose:
            with self.db:
                self.db.execute("DELETE FROM images WHERE shelf = ?", (LOOSE,))

    def _find(self, terms: dict[str, Any], most: int | None) -> list[KeptImage]:
        clause, values = where(terms | {"shelf != ?": LOOSE})
        query = f"SELECT {_COLUMNS} FROM images{clause} ORDER BY epoch DESC, item DESC, id LIMIT ?"
        rows = self.db.execute(query, [*values, most or -1])
        return list(map(self._kept, rows.fetchall()))

    def _kept(self, row: Any) -> KeptImage:
        epoch, item, at, verdict, reason, score, findings, lot, job, model, width, height, views, optics = row[:-2]
        review, camera = row[-2:]
        judged = (Verdict(verdict), reason, score, unpack_findings(findings), lot, job, model)
        picture = (width, height, *self.files(epoch, item, views, camera), json.loads(optics))
        return KeptImage(epoch, item, to_date(at), *judged, *picture, review and Review.unpack(review), camera)


def _terms(search: Search, reviewed: bool | None) -> dict[str, Any]:
    return when(search, "at") | {
        "verdict = ?": search.verdict,
        "lot = ?": search.lot,
        "(review IS NOT NULL) = ?": reviewed,
        "? IN (SELECT json_extract(value, '$.label') FROM json_each(findings))": search.label,
    }


def size_of(encoded: Sequence[bytes]) -> int:
    """What an item's files take on the disk."""
    return sum(math.ceil(len(data) / BLOCK) * BLOCK for data in encoded)


def _now() -> datetime:
    return to_date(to_ms(datetime.now(UTC)))
