"""A folder of images, labelled or sorted into good and bad, and what it says of where they came from."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from appliance.errors import InputError
from appliance.images import SUFFIXES, files_under, is_marked
from appliance.io.recording import INDEX, read_recording
from appliance.learn.datasets.audit import Checked, audit, digest
from appliance.learn.datasets.labels import data_images, in_image_folder, labelled, refuse_foreign
from appliance.learn.datasets.sample import LEAST_PARTS, Sample, listing
from appliance.learn.datasets.splits import assign, by_name, by_split, says_bad, sort
from appliance.settings import load_yaml
from appliance.vision.detect.bundle import Origin

ORIGIN = "origin.yaml"
VALIDATION_EVERY = 5
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")
"""Its augmented copies of one image share the first part."""
_VIEW_ENDINGS = ({"0", "1", "2", "3"}, {"front", "back"}, {"front", "front1", "front2", "back", "back1", "back2"})
log = logging.getLogger(__name__)


def read_folder(root: Path, with_faulty: bool = False) -> list[Sample]:
    """Every labelled or sorted image below `root`.

    With `with_faulty`, one with a bad label is given rather than refused.
    """
    samples, _ = _read(root, says_bad(root.resolve().name))
    if not with_faulty and (
        fault_reason := next((sample.fault_reason for sample in samples if sample.fault_reason), None)
    ):
        raise InputError(fault_reason)
    return samples


def read_held_out(root: Path, with_faulty: bool = False) -> list[Sample]:
    """What to score a bundle on: the validation split, else the test split, else all of the folder."""
    samples = read_folder(root, with_faulty)
    splits = by_split(samples)
    return splits["val"] or splits["test"] or samples


def read_unheld(root: Path) -> list[Sample]:
    """The images outside any `val` or `test` split, faulty ones too. With no labels or sorting, all are good."""
    splits = by_split(_read(root, False)[0])
    return splits["train"] + splits[None]


def read_splits(root: Path) -> tuple[list[Checked], list[Sample]]:
    """The sound training samples, and those that are held out: of `val`, and of `test` if that has boxes."""
    samples, named = _read(root, False)
    if not any(sample.labels or sample.fault_reason for sample in samples):
        raise InputError(
            f"{root}: holds no labels for its images. Export them as Pascal VOC, YOLO or COCO, or learn from the good "
            "ones alone with 'linesift teach'."
        )
    if unboxed := [sample.path for sample in samples if sample.bad]:
        log.warning("%d images of bad parts have no box and are left out, such as %s", len(unboxed), unboxed[0])
    splits = by_split([sample for sample in samples if not sample.bad])
    train = splits["train"] or splits[None]
    val = splits["val"]
    if splits["train"]:
        _name_some([sample.path for sample in splits[None]], "are in no split, and are left out")
    if not val:
        train, val = _hold_out(train, VALIDATION_EVERY)
    test = splits["test"] if any(sample.labels for sample in splits["test"]) else []
    checked, held = audit(train, [*val, *test], named)
    if not any(each.sample.labels for each in checked) or not any(each.labels for each in held if each.split != "test"):
        raise InputError(f"{root}: training and validation each need an image with a box. Label more images.")
    return checked, held


def set_apart(held: Sequence[Sample], learnt: Collection[str] = ()) -> tuple[list[Sample], list[Sample]]:
    """The held-out samples that may choose a checkpoint and thresholds, and those that choose nothing.

    With no `test` split, every second part is set apart, if there are enough. `learnt` has the digests of images that
    the starting weights were trained on, which cannot test anything.
    """
    val = [sample for sample in held if sample.split != "test"]
    test = [sample for sample in held if sample.split == "test"]
    if not test and len({sample.part for sample in val if sample.labels}) >= 2 * LEAST_PARTS:
        val, test = _hold_out(val, 2)
    seen = {sample.part for sample in val} | {each.part for each in test if learnt and digest(each.path) in learnt}
    return val, [sample for sample in test if sample.part not in seen]


def read_origin(root: Path) -> Origin:
    """Simulated data is never taken for real. Users point at a subfolder, join folders and copy pictures about."""
    places = [root.resolve(), *root.resolve().parents[:2]]
    files = files_under(root)
    above = [place / name for place in places for name in (ORIGIN, INDEX) if (place / name).exists()]
    near = next((load_yaml(file, Origin) for file in above if file.name == ORIGIN), None)
    below = {load_yaml(file, Origin) for file in files if file.name == ORIGIN}
    simulated = (
        any(each.simulated for each in below)
        or any(
            take.simulated for file in (*above, *files) if file.name == INDEX for take in read_recording(file.parent)
        )
        or any(is_marked(file) for file in files if file.suffix.lower() in SUFFIXES)
    )
    origin = near or (below.pop() if len(below) == 1 else Origin())
    return origin.model_copy(update={"simulated": True}) if simulated else origin


def write_origin(root: Path, origin: Origin) -> None:
    root.mkdir(parents=True, exist_ok=True)
    (root / ORIGIN).write_text(yaml.safe_dump(origin.model_dump(), sort_keys=False, allow_unicode=True), "utf-8")


def _read(root: Path, all_bad: bool | None) -> tuple[list[Sample], list[str]]:
    """The samples, faulty ones too, and the classes declared. `all_bad` holds where nothing else tells them apart."""
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder. Give the folder that holds the images.")
    files = files_under(root)
    images = data_images(root, files)
    if not images:
        raise InputError(f"{root}: holds no image. Give a folder of {', '.join(sorted(SUFFIXES))} files.")
    found, named, rest_good = labelled(root, images, files)
    if found:
        found |= _unlabelled(root, images, found, rest_good)
    else:
        refuse_foreign(files)
        found = {image: Sample(image, (), bad=bad) for image, bad in _sorted(root, images, all_bad).items()}
    _name_some([image for image in images if image not in found], "are neither labelled nor sorted, and are left out")
    splits = assign(root, images, files, [(image, sample.split) for image, sample in found.items() if sample.split])
    parts = _parts_by_name(root, images)
    return [_tidy(found[image], splits.get(image), parts.get(image)) for image in images if image in found], named


def _unlabelled(root: Path, images: list[Path], found: dict[Path, Sample], rest_good: bool) -> dict[Path, Sample]:
    named = by_name(root, images)
    if len(named) == len(images) and all(named.values()):  # `pcb-defects` is the name of the set, and sorts nothing
        named = {}
    if rest_good and all(in_image_folder(root, image) for image in found):  # then pictures elsewhere are not the data
        images = [image for image in images if image in named or in_image_folder(root, image)]
    rest = [image for image in images if image not in found and (rest_good or image in named)]
    _name_some([image for image in rest if image not in named], "have no label file and count as good items")
    return {image: Sample(image, (), bad=named.get(image, False)) for image in rest}


def _sorted(root: Path, images: list[Path], all_bad: bool | None) -> dict[Path, bool]:
    if known := sort(root, images):
        folders = sorted({str(image.parent.relative_to(root)) for image, bad in known.items() if bad})
        if folders:
            log.info("the images in these folders are taken for bad parts: %s", listing(folders))
        return known
    if all_bad is None:
        raise InputError(
            f"{root}: holds no labels for its images. Sort them into folders named 'good' and 'bad', or export labels "
            "as Pascal VOC, YOLO or COCO."
        )
    if all_bad:
        log.info("by the folder's name, all its images are taken for bad parts")
    return dict.fromkeys(images, all_bad)


def _name_some(images: Sequence[Path], what: str) -> None:
    if images:
        log.warning("%d images %s, such as %s", len(images), what, images[0])


def _parts_by_name(root: Path, images: Sequence[Path]) -> dict[Path, str]:
    """The part that each image shows, where its name says: Roboflow's copies, a cage's views, a person's two sides."""
    parts = {image: copy[1] for image in images if (copy := _ROBOFLOW.fullmatch(image.stem))}
    endings: dict[Path, dict[str, Path]] = defaultdict(dict)
    for image in images:
        name, _, ending = image.stem.rpartition("-")
        endings[image.parent / name][ending] = image
    for part, views in endings.items():
        if set(views) in _VIEW_ENDINGS:
            parts |= dict.fromkeys(views.values(), part.relative_to(root).as_posix())
    return parts


def _tidy(sample: Sample, split: str | None, part: str | None) -> Sample:
    return replace(sample, labels=tuple(dict.fromkeys(sample.labels)), group=sample.group or part, split=split)


def _hold_out(samples: list[Sample], every: int) -> tuple[list[Sample], list[Sample]]:
    keys = {
        each.path: hashlib.sha256(each.group.encode()).hexdigest() if each.group else digest(each.path)
        for each in samples
    }
    # Sorting by class first deals every class, and the good items, evenly into both splits.
    ordered = sorted(samples, key=lambda sample: (sorted({name for name, _ in sample.labels}), keys[sample.path]))
    held = set(list(dict.fromkeys(keys[sample.path] for sample in ordered))[::every])
    train, val = ([each for each in samples if (keys[each.path] in held) == side] for side in (False, True))
    return train, val
