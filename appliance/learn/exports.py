"""A journal's kept images, written out for training or to be judged again.

- Only what an operator reviewed becomes a label. A reject with no box is left out, or it would be learnt as good.
- An item is wholly in `train` or wholly in `val`, and its id decides which. So a later export does not move what
  an earlier bundle was trained on into validation.
- A cage's boxes are drawn on the frame. Each goes to every view that shows its place, since neighbouring views overlap.
"""

import io
import itertools
import logging
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from appliance.errors import InputError
from appliance.images import files_under, marked, read_image
from appliance.io.recording import FRAMES, Take, write_index
from appliance.journal.image_store import Boxes, KeptImage
from appliance.learn.datasets.folder import VALIDATION_EVERY, write_origin
from appliance.learn.datasets.voc import write_voc
from appliance.progress import progress
from appliance.records import Box, Verdict
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Origin
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import BINNING, VIEWS, CageViews, Views, WholeViews

log = logging.getLogger(__name__)

ZIPPED = "reviewed"
LEAST_COLUMNS = 1.5
"""A narrower sliver at a neighbouring view's edge gets no box."""
_VIEWS: TypeAdapter[CageViews | WholeViews] = TypeAdapter(Views)
Labelled = list[tuple[str, Box]]


def write_labelled(reviewed: Sequence[KeptImage], out: Path) -> dict[str, int]:
    """Makes the empty folder `out` a Pascal VOC one. Counts the items in each split, and those left out."""
    counts = Counter({"train": 0, "val": 0, "left_out": 0})
    counts.update(progress(write_labelled_items(reviewed, out), "exporting", total=len(reviewed)))
    return dict(counts)


def write_labelled_items(reviewed: Sequence[KeptImage], out: Path) -> Iterator[str]:
    """Yields each item's split, or "left_out", once its files are written. No file is opened twice."""
    write_origin(out, common_origin(reviewed))
    classes: set[str] = set()
    names: dict[str, list[str]] = {"train": [], "val": []}
    for kept, split in zip(reviewed, _splits(reviewed), strict=True):
        try:
            pictures = _labelled(kept)
        except (Unusable, InputError) as error:
            log.warning("item %d-%d is left out: %s", kept.epoch, kept.item, error)
            yield "left_out"
            continue
        for view, (pixels, labels) in enumerate(pictures):
            names[split].append(f"{kept.at:%Y%m%d-%H%M%S}-{kept.epoch}-{kept.item}-{view}")
            write_voc(out / split, names[split][-1], pixels, labels, kept.optics["simulated"])
            classes |= {label for label, _ in labels}
        yield split
    _write_lines(out / "classes.txt", sorted(classes))
    for split in (split for split in names if names[split]):
        _write_lines(out / split / "ImageSets" / "Main" / f"{split}.txt", names[split])


def zipped_labelled(reviewed: Sequence[KeptImage]) -> Iterator[bytes]:
    """The folder of `write_labelled` as a ZIP file, in pieces. One item at a time is on the disk, or in memory."""
    stream = _Stream()
    with tempfile.TemporaryDirectory(prefix="linesift-") as scratch, zipfile.ZipFile(stream, "w") as archive:
        for _ in itertools.chain(write_labelled_items(reviewed, Path(scratch, ZIPPED)), ["the lists of names"]):
            for file in files_under(Path(scratch)):
                archive.write(file, file.relative_to(scratch))
                file.unlink()
            yield from stream.drain()
    yield from stream.drain()


class _Stream(io.RawIOBase):
    """It cannot seek, so a ZIP file is written to it strictly in order."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def drain(self) -> Iterator[bytes]:
        if piece := bytes(self._written):
            self._written.clear()
            yield piece


def common_origin(reviewed: Sequence[KeptImage]) -> Origin:
    if len(origins := {_origin(kept) for kept in reviewed}) > 1:
        raise InputError("the reviews differ in subject, scale or sensor. Export one job, lot or period at a time.")
    return origins.pop()


def write_frames(images: Sequence[KeptImage], out: Path) -> dict[str, int]:
    """Makes the empty folder `out` a recording, with each frame's verdict as it was first judged."""
    (out / FRAMES).mkdir()
    takes = []
    for kept in progress(images, "exporting"):
        file = f"{FRAMES}/{kept.frame.name}"
        try:
            data = kept.frame.read_bytes()
        except FileNotFoundError:  # The station pruned it meanwhile.
            continue
        (out / file).write_bytes(marked(data) if kept.optics["simulated"] else data)
        takes.append(
            Take(file=file, simulated=kept.optics["simulated"], job=kept.job, verdict=kept.verdict, score=kept.score)
        )
    write_index(out, takes)
    return {"frames": len(takes), "left_out": len(images) - len(takes)}


def why_left_out(kept: KeptImage) -> str:
    """Why `write_labelled` would leave this reviewed item out, if it would."""
    try:
        _labelled(kept)
    except (Unusable, InputError) as error:
        return str(error)
    return ""


def boxes_in_views(surface: Surface, boxes: Boxes) -> list[Labelled]:
    """Boxes in the frame's pixels, as each view's. Raises Unusable for one that is not on the part."""
    rows, columns = surface.views.shape[1:]
    down, across = np.mgrid[:rows, :columns] + 0.5
    places = [surface.in_upright_frame(view, across, down) for view in range(VIEWS)]
    drawn: list[Labelled] = [[] for _ in places]
    for label, box in boxes:
        upright = _upright(box, surface.cage)
        found = {view: within for view, (x, y) in enumerate(places) if (within := _within(x, y, upright))}
        if not found:
            raise Unusable(f"its box of '{label}' is not on the part. Review it again")
        for view, within in found.items():
            drawn[view].append((label, within))
    labels = [list(each) for each in drawn]
    quarter = surface.quarter_turn_px
    for view, side in ((view, side) for view in range(VIEWS) for side in (-1, 1)):
        for label, (x0, y0, x1, y1) in drawn[view]:
            other = (view + side) % VIEWS
            seen = (max(x0 - side * quarter, 0), y0, min(x1 - side * quarter, columns), min(y1, rows))
            known = any(name == label and _touch(seen, box) for name, box in drawn[other])
            if seen[2] - seen[0] >= LEAST_COLUMNS and not known:
                labels[other].append((label, seen))
    return labels


def _upright(box: Box, cage: CageViews) -> Box:
    x0, y0, x1, y1 = (box[1], box[0], box[3], box[2]) if cage.base in ("left", "right") else box
    side = {"top": cage.height, "left": cage.width}.get(cage.base)
    return (x0, side - y1, x1, side - y0) if side else (x0, y0, x1, y1)


def _within(x: np.ndarray, y: np.ndarray, box: Box) -> Box | None:
    """Measured through the middle, because the corners of an upright box overhang a leaning part."""
    x0, y0, x1, y1 = box
    reach = [max(high - low, BINNING) / 2 for low, high in ((x0, x1), (y0, y1))]
    down, across = np.nonzero((np.abs(x - (x0 + x1) / 2) <= reach[0]) & (np.abs(y - (y0 + y1) / 2) <= reach[1]))
    if not len(down):
        return None
    middle = np.argmin(np.hypot(down - down.mean(), across - across.mean()))
    wide, tall = across[down == down[middle]], down[across == across[middle]]
    return float(wide.min()), float(tall.min()), float(wide.max() + 1), float(tall.max() + 1)


def _touch(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _labelled(kept: KeptImage) -> list[tuple[np.ndarray, Labelled]]:
    assert kept.review is not None
    if kept.review.verdict is Verdict.REJECT and not kept.review.boxes:
        raise Unusable("it is a reject with no box")
    pixels = read_image(kept.frame)
    views = _VIEWS.validate_python(kept.optics["views"])
    if not isinstance(views, CageViews):
        return [(pixels, list(kept.review.boxes))]
    surface = Surface.of(pixels, views)
    return list(zip(surface.views, boxes_in_views(surface, kept.review.boxes), strict=True))


def _origin(kept: KeptImage) -> Origin:
    views = _VIEWS.validate_python(kept.optics["views"])
    return Origin(
        sensor="cage" if isinstance(views, CageViews) else views.sensor,
        subject=kept.optics["subject"],
        mm_per_px=views.view_mm_per_px,
        simulated=kept.optics["simulated"],
        terms="kept by a station, and labelled by its model and its reviews",
    )


def _splits(reviewed: Sequence[KeptImage]) -> list[str]:
    """Training needs a box in each split, so among very few items one may have to cross over."""
    lots = [zlib.crc32(f"{kept.epoch}-{kept.item}".encode()) / 2**32 for kept in reviewed]
    splits = ["val" if lot < 1 / VALIDATION_EVERY else "train" for lot in lots]
    boxed = sorted((n for n, kept in enumerate(reviewed) if kept.review and kept.review.boxes), key=lots.__getitem__)
    if len(boxed) > 1:
        splits[boxed[0]] = "val"
        splits[boxed[-1]] = "train"
    return splits


def _write_lines(file: Path, lines: Sequence[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
