"""The good parts in a folder, in whatever form a user has them: a recording, cage frames, views or other pictures.

What is known to be bad, or is held back for scoring, is never learnt. Nor is simulated data ever taken for real: its
mark is looked for above the folder too, since users point at the subfolder that holds the pictures.
"""

import logging
import math
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from appliance.cage.quality import Unusable
from appliance.cage.settings import MAX_SIDE, MIN_STRIP, VIEWS, CageViews, WholeViews
from appliance.cage.surface import Surface
from appliance.datasets.folder import ORIGIN, _by_split, _from_coco, _from_sidecars, read_origin
from appliance.datasets.sample import Sample
from appliance.detect.bundle import Origin
from appliance.detect.preprocess import Preprocess
from appliance.detect.taught import PATCH
from appliance.errors import InputError
from appliance.pictures import files_under, image_files, read_image
from appliance.sources.recording import INDEX, read_recording
from appliance.teaching.marks import is_view

MOST_CAGE_PARTS, MOST_PICTURES = 300, 1000
LEAST_PARTS = 3
_PROBES = 5
_VIEW_NAME = re.compile(r"(.+)-[0-3]")
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Example:
    """One good part: a whole picture, or the cage's views of it, with the `surface` if they were cut from a frame."""

    name: str
    pictures: list[np.ndarray]
    group: str | None = None
    surface: Surface | None = None


@dataclass(frozen=True, slots=True)
class Tray:
    """`cage` is the frames' layout, if they are cage frames."""

    origin: Origin
    preprocess: Preprocess
    in_views: bool
    cage: CageViews | None
    examples: list[Example] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_tray(folder: Path, views: CageViews | WholeViews | None, patches: int) -> Tray:
    """`views` is the station's, if one is known. Whole pictures keep detail enough for this many `patches`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give the folder that holds the images of good parts.")
    samples = read_unheld(folder)
    probes = _readable(samples[:: max(1, len(samples) // _PROBES)])
    if not probes:
        raise InputError(f"{folder}: has no readable image outside 'val' and 'test'. Give a folder of good parts.")
    tray = _empty_tray(folder, views, probes, round(2.4 * PATCH * math.sqrt(patches)))
    parts = defaultdict(list)
    for sample in samples:
        named = tray.in_views and not tray.cage and _VIEW_NAME.fullmatch(sample.path.stem)
        parts[sample.path.with_name(named[1]) if named else sample.path].append(sample)
    good = [part for part in parts.values() if not any(sample.labels or sample.flaw for sample in part)]
    if len(good) < len(parts):
        log.info("%d parts are labelled as defective, and are left out", len(parts) - len(good))
    most = MOST_CAGE_PARTS if tray.in_views else MOST_PICTURES
    if len(good) > most:
        log.info("of %d parts, %d are taken at even steps", len(good), most)
        good = [good[index * len(good) // most] for index in range(most)]
    _fill(tray, folder, good)
    if len(tray.examples) < LEAST_PARTS:
        lack = f"{folder}: too few images: {len(tray.examples)} usable good parts. Give 50 or more."
        raise InputError("\n".join([*tray.warnings[:_PROBES], lack]))
    return tray


def read_unheld(root: Path) -> list[Sample]:
    """The images outside any `val` or `test` split, flawed ones too. The folder need have no labels."""
    images, files = image_files([root]), files_under(root)
    samples = (_from_sidecars(root, images, files) or _from_coco(root, images, files))[0]
    splits = _by_split(root, samples or [Sample(image, ()) for image in images])
    return splits["train"] + splits[None]


def _readable(samples: list[Sample]) -> list[np.ndarray]:
    pictures = []
    for sample in samples:
        try:
            pictures.append(read_image(sample.path))
        except InputError:
            continue  # it is named when the tray is filled
    return pictures


def _empty_tray(
    folder: Path, views: CageViews | WholeViews | None, probes: list[np.ndarray], longest_side: int
) -> Tray:
    origin, warnings = _origin(folder), []
    if views:
        sensor = "cage" if isinstance(views, CageViews) else views.sensor
        origin = origin.model_copy(update={"sensor": sensor, "mm_per_px": views.view_mm_per_px or origin.mm_per_px})
    cut = 2 * sum(map(is_view, probes)) > len(probes)
    cage = None if cut or isinstance(views, WholeViews) else views or _cage_of(probes, origin)
    if not cut and not cage:
        if origin.sensor == "cage" and not views:
            raise InputError(f"{folder}: its cage frames are not in four equal strips. Give --station FILE.")
        colour = any(pixels.ndim == 3 and np.ptp(pixels[::8, ::8], axis=2).max() > 0 for pixels in probes)
        size = longest_side if np.median([max(pixels.shape) for pixels in probes]) > longest_side else None
        return Tray(origin, Preprocess(channels=3 if colour else 1, size=size, level=True), False, None)
    if cage and not origin.mm_per_px:
        warnings.append(
            f"the cage is taken to have its base at the {cage.base}, four equal strips and {cage.mm_per_px:g} mm a "
            "pixel. If yours differs, give --station FILE."
        )
    subject = origin.subject if "subject" in origin.model_fields_set else "cartridge"
    origin = origin.model_copy(update={"sensor": "cage", "subject": subject})
    return Tray(origin, Preprocess(channels=1), True, cage, warnings=warnings)


def _origin(folder: Path) -> Origin:
    places = [folder.resolve(), *folder.resolve().parents[:2]]
    origin = next((read_origin(place) for place in places if (place / ORIGIN).exists()), Origin())
    indexes = {*folder.rglob(INDEX), *(place / INDEX for place in places if (place / INDEX).exists())}
    marks = [read_origin(file.parent) for file in folder.rglob(ORIGIN)]
    simulated = any(mark.simulated for mark in marks) or any(
        take.simulated for index in indexes for take in read_recording(index.parent)
    )
    return origin.model_copy(update={"simulated": True}) if simulated else origin


def _cage_of(probes: list[np.ndarray], origin: Origin) -> CageViews | None:
    """The plain layout in which most of these pictures show four views of one part, if there is one."""
    height, width = probes[0].shape[:2]
    if not VIEWS * MIN_STRIP <= min(height, width) <= max(height, width) <= MAX_SIDE:
        return None
    scale = {"mm_per_px": origin.mm_per_px / 2} if origin.sensor == "cage" and origin.mm_per_px else {}
    for base in ("bottom", "left"):
        cage = CageViews.model_validate({"width": width, "height": height, "base": base, **scale})
        if 2 * sum(_fits(pixels, cage) for pixels in probes) > len(probes):
            return cage
    return None


def _fits(pixels: np.ndarray, cage: CageViews) -> bool:
    try:
        Surface.of(pixels, cage)
    except Unusable:
        return False
    return True


def _fill(tray: Tray, folder: Path, parts: list[list[Sample]]) -> None:
    seen: set[int] = set()
    copies = 0
    for part in tqdm(parts, "reading", unit="part", delay=2):
        try:
            example = _example(tray, str(part[0].path.relative_to(folder)), part)
        except InputError as error:
            tray.warnings.append(f"left out {error}")
        except Unusable as error:
            tray.warnings.append(f"left out {part[0].path}: {error}")
        else:
            digest = zlib.crc32(b"".join(pixels.tobytes() for pixels in example.pictures))
            copies += digest in seen
            tray.examples.extend([] if digest in seen else [example])
            seen.add(digest)
    if copies:
        tray.warnings.append(f"left out {copies} images that are copies of others.")


def _example(tray: Tray, name: str, part: list[Sample]) -> Example:
    pictures = [read_image(sample.path) for sample in part]
    if tray.cage:
        surface = Surface.of(pictures[0], tray.cage)
        return Example(name, list(surface.views), surface=surface)
    if not tray.in_views:
        return Example(name, [tray.preprocess(pictures[0])], part[0].group)
    if not all(map(is_view, pictures)):
        raise Unusable("is no view of the cage, as the others are")
    return Example(name, pictures)
