"""The good and bad parts in a folder, in whatever form a user has them: a recording, cage frames, views or pictures.

What is held back for scoring is never learnt, and nothing is taken for good that may have been set apart as bad.
"""

import logging
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from appliance.errors import InputError
from appliance.images import read_image
from appliance.io.recording import AREA
from appliance.learn.datasets.folder import read_origin, read_unheld
from appliance.learn.datasets.sample import Sample, listing
from appliance.learn.datasets.splits import unsorted_folders
from appliance.learn.teach.framing import FrameChecks, first_framing
from appliance.learn.teach.marks import is_view
from appliance.learn.teach.method import Example, some_of
from appliance.progress import progress
from appliance.settings import load_yaml
from appliance.vision.cage.appearance import cage_for
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Origin
from appliance.vision.detect.framing import Framing
from appliance.vision.detect.preprocess import Preprocess
from appliance.vision.frame_checks import Unusable, has_colour
from appliance.vision.settings import BINNING, CageViews, WholeViews

MOST_CAGE_PARTS, MOST_PICTURES, MOST_BAD = 300, 700, 100
LEAST_PARTS = 3
_PROBES, _POSE_PROBES = 5, 100
_VIEW_NAME = re.compile(r"(.+)-[0-3]")
_SUBJECTS = {"cage": "cartridge", "mmwave": "person"}
log = logging.getLogger(__name__)

Part = list[Sample]


@dataclass(slots=True)
class TrainingSet:
    """Whole pictures have a `framing`, and cage frames a `cage`. The cage's views have neither.

    `faulted` counts the bad parts whose pictures are unusable, so that a station would not pass them.
    """

    origin: Origin
    preprocess: Preprocess
    framing: Framing | None = None
    cage: CageViews | None = None
    good: list[Example] = field(default_factory=list)
    bad: list[Example] = field(default_factory=list)
    faulted: int = 0
    warnings: list[str] = field(default_factory=list)


def read_training_set(
    folder: Path, views: CageViews | WholeViews | None, stated: Mapping[str, Any], patches: int
) -> TrainingSet:
    """`views` is the station's, if one is known, and `stated` what the user says of the images' origin."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give the folder that holds the images of good parts.")
    samples = read_unheld(folder)
    good_samples = [sample for sample in samples if not _is_bad([sample])]
    if not any(sample.labels for sample in samples):
        _refuse_unsorted(folder, good_samples)
    probes = list(_readable(some_of(good_samples, _PROBES)))
    if not probes:
        raise InputError(f"{folder}: has no readable image of a good part outside 'val' and 'test'. Give 50 or more.")
    origin = read_origin(folder).model_copy(update=stated)
    if views:
        sensor = "cage" if isinstance(views, CageViews) else views.sensor
        origin = origin.model_copy(update={"sensor": sensor, "mm_per_px": views.view_mm_per_px or origin.mm_per_px})
    if isinstance(views, WholeViews) and sensor == "cage":
        views = None  # such a station hands frames or views on to the bundle as they are
    whole = _with_drawn_area(folder, views if isinstance(views, WholeViews) else WholeViews())
    found = _of_the_cage(probes, origin, views, stated.get("mm_per_px"))
    if found is None:
        found = _of_whole_pictures(folder, probes, origin)
        found.framing = first_framing(_readable(some_of(good_samples, _POSE_PROBES)), whole, patches)
    _fill(found, folder, samples, FrameChecks(whole))
    return found


def _with_drawn_area(folder: Path, views: WholeViews) -> WholeViews:
    """A station refuses a bundle that was taught with another region or mask than its file states."""
    file = folder / AREA
    if not file.is_file():
        return views
    drawn = load_yaml(file, WholeViews)
    if (views.region or views.mask) and (views.region, views.mask) != (drawn.region, drawn.mask):
        raise InputError(f"{file}: differs from the station file's 'region' and 'mask'. Remove one of the two.")
    log.info("from %s: region %s, and %d masked areas", file, list(drawn.region or ()) or "all", len(drawn.mask))
    return views.model_copy(update={"region": drawn.region, "mask": drawn.mask})


def _is_bad(part: Part) -> bool:
    return any(sample.labels or sample.bad or sample.fault_reason for sample in part)


def _refuse_unsorted(folder: Path, good: Sequence[Sample]) -> None:
    if len(names := unsorted_folders(folder, [sample.path for sample in good])) > 1:
        raise InputError(
            f"{folder}: nothing says whether these folders hold good parts or bad: {listing(names)}. "
            "Move the good ones into a folder named 'good', and the others into one named 'bad'."
        )


def _readable(samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    for sample in samples:
        with suppress(InputError):  # It is named when all are read.
            yield read_image(sample.path)


def _with_subject(origin: Origin) -> Origin:
    if "subject" in origin.model_fields_set:
        return origin
    return origin.model_copy(update={"subject": _SUBJECTS.get(origin.sensor, origin.subject)})


def _of_the_cage(
    probes: list[np.ndarray], origin: Origin, views: CageViews | WholeViews | None, mm_per_px: float | None
) -> TrainingSet | None:
    """An empty set, if these are the cage's frames or views. `mm_per_px` is that of the files, if it was stated."""
    if "sensor" in origin.model_fields_set and origin.sensor != "cage":
        return None
    origin = _with_subject(origin.model_copy(update={"sensor": "cage"}))
    grey = Preprocess(channels=1)
    if 2 * sum(map(is_view, probes)) > len(probes):
        return TrainingSet(origin, grey)
    if isinstance(views, CageViews):
        return TrainingSet(origin, grey, cage=cage_for(probes, views, None))
    mm_per_px = mm_per_px or (origin.mm_per_px and origin.mm_per_px / BINNING)
    if not (cage := cage_for(probes, None, mm_per_px)):
        return None
    if mm_per_px:
        return TrainingSet(origin.model_copy(update={"mm_per_px": cage.view_mm_per_px}), grey, cage=cage)
    assumed = (
        f"the cage is taken to have its base at the {cage.base}, four equal strips and {cage.mm_per_px:g} mm a pixel. "
        "If yours differs, give --station FILE."
    )
    return TrainingSet(origin, grey, cage=cage, warnings=[assumed])


def _of_whole_pictures(folder: Path, probes: list[np.ndarray], origin: Origin) -> TrainingSet:
    if origin.sensor == "cage":
        raise InputError(
            f"{folder}: holds neither the cage's views nor usable frames of four equal strips. Give --station FILE."
        )
    return TrainingSet(_with_subject(origin), Preprocess(channels=3 if all(map(has_colour, probes)) else 1))


def _fill(found: TrainingSet, folder: Path, samples: Sequence[Sample], checks: FrameChecks) -> None:
    by_part = defaultdict(list)
    for sample in samples:
        named = not (found.framing or found.cage) and _VIEW_NAME.fullmatch(sample.path.stem)
        by_part[sample.path.with_name(named[1]) if named else sample.path].append(sample)
    good = [part for part in by_part.values() if not _is_bad(part)]
    bad = [part for part in by_part.values() if _is_bad(part) and not any(sample.fault_reason for sample in part)]
    if len(folders := Counter(str(part[0].path.parent.relative_to(folder)) for part in good)) > 1:
        log.info("taken for good: %s", listing([f"{count} in {name}" for name, count in folders.items()]))
    parts = [
        *_at_most(good, MOST_PICTURES if found.framing else MOST_CAGE_PARTS, "good"),
        *_at_most(bad, MOST_BAD, "bad"),
    ]
    seen: dict[int, Example] = {}
    copies = 0
    for part in progress(parts, "reading", "part"):
        try:
            example = _example(found, folder, part, checks)
        except InputError as error:
            found.warnings.append(f"left out {error}")
        except Unusable as error:
            found.faulted += _is_bad(part)
            found.warnings.append(f"left out {part[0].path}: {error}")
        else:
            first = seen.setdefault(zlib.crc32(b"".join(pixels.tobytes() for pixels in example.pictures)), example)
            if first is example:
                (found.bad if _is_bad(part) else found.good).append(example)
            elif _is_bad(part) and any(first is each for each in found.good):
                raise InputError(
                    f"{folder}: {first.name} is sorted as good, and its copy {example.name} as bad. Remove one."
                )
            else:
                copies += 1
    if copies:
        found.warnings.append(f"left out {copies} images that are copies of others.")
    if len(found.good) < LEAST_PARTS:
        lack = f"{folder}: too few images: {len(found.good)} usable good parts. Give 50 or more."
        raise InputError("\n".join([*found.warnings[:_PROBES], lack]))
    if found.framing:
        found.framing = checks.learnt(found.framing)
        found.warnings += checks.warnings()


def _at_most(parts: list[Part], most: int, kind: str) -> list[Part]:
    if len(parts) > most:
        log.info("of %d %s parts, %d are taken at even steps", len(parts), kind, most)
    return some_of(parts, most)


def _example(found: TrainingSet, folder: Path, part: Part, checks: FrameChecks) -> Example:
    files = [sample.path for sample in part]
    name = str(files[0].relative_to(folder))
    pictures = [read_image(file) for file in files]
    if found.cage:
        surface = Surface.of(pictures[0], found.cage)
        return Example(name, files, list(surface.views), surface=surface)
    if found.framing:
        framed = found.framing(found.preprocess(pictures[0]))
        if framed.fault:
            raise Unusable(framed.fault)
        if not _is_bad(part):
            checks.measure(pictures[0], framed.pixels)
        return Example(name, files, [framed.pixels], part[0].group)
    if not all(map(is_view, pictures)):
        raise Unusable("is no view of the cage, as the others are")
    return Example(name, files, pictures)
