"""A labelled folder in any of the usual layouts.

No layout is spelt out. An image belongs to the label file of its own name that shares most of its path, and to the
split that a folder on that path names. That covers `train/images`, `images/train`, `JPEGImages` and a flat folder.
"""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import yaml

from appliance.datasets.audit import Checked, audit
from appliance.datasets.coco import read_coco
from appliance.datasets.sample import Sample, read_text
from appliance.datasets.voc import read_voc
from appliance.datasets.yolo import class_names, read_yolo
from appliance.detect.bundle import Origin
from appliance.errors import InputError
from appliance.pictures import SUFFIXES, files_under, image_files
from appliance.settings import load_yaml

ORIGIN = "origin.yaml"
VALIDATION_EVERY = 5
_SPLIT = re.compile(r"(?:^|_)(train|val|test)(?:ing|id|idation)?\d*$", re.IGNORECASE)
log = logging.getLogger(__name__)


def read_folder(root: Path) -> list[Sample]:
    """Every labelled image below `root`. The first bad label is an error."""
    samples, _ = _read(root)
    if flaw := next((sample.flaw for sample in samples if sample.flaw), None):
        raise InputError(flaw)
    return samples


def _read(root: Path) -> tuple[list[Sample], list[str]]:
    """The samples, flawed ones too, and the classes that the folder declares."""
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder. Give the folder that holds the images and their labels.")
    files = files_under(root)
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"{root}: holds no image. Give the folder that holds the images and their labels.")
    samples, named = _from_sidecars(root, images, files) or _from_coco(root, images, files)
    if not samples:
        raise InputError(f"{root}: holds no labels for its images. Export them as Pascal VOC, YOLO or COCO.")
    return [replace(sample, labels=tuple(dict.fromkeys(sample.labels))) for sample in samples], named


def read_splits(root: Path) -> tuple[list[Checked], list[Sample]]:
    """The sound training and validation samples. No item is in both, and a `test` split is in neither."""
    samples, named = _read(root)
    splits = _by_split(root, samples)
    train, val = splits["train"] or splits[None], splits["val"]
    if not val:
        keys = {each.path: _digest(each.group.encode() if each.group else each.path.read_bytes()) for each in train}
        # Sorting by class first deals every class, and the good items, evenly into both splits.
        ordered = sorted(train, key=lambda sample: (sorted({name for name, _ in sample.labels}), keys[sample.path]))
        held = set(list(dict.fromkeys(keys[sample.path] for sample in ordered))[::VALIDATION_EVERY])
        val = [sample for sample in train if keys[sample.path] in held]
        train = [sample for sample in train if keys[sample.path] not in held]
    checked, val = audit(train, val, named)
    if not any(each.sample.labels for each in checked) or not any(sample.labels for sample in val):
        raise InputError(f"{root}: training and validation each need an image with a box. Label more images.")
    return checked, val


def read_held_out(root: Path, flawed: bool = False) -> list[Sample]:
    """What to score a bundle on: the validation split where the folder has one, else all of it.

    With `flawed`, a sample with a bad label is given rather than refused.
    """
    splits = _by_split(root, _read(root)[0] if flawed else read_folder(root))
    return splits["val"] or [sample for samples in splits.values() for sample in samples]


def read_unheld(root: Path) -> list[Sample]:
    """The images outside any `val` or `test` split, flawed ones too. The folder need have no labels."""
    images, files = image_files([root]), files_under(root)
    samples, _ = _from_sidecars(root, images, files) or _from_coco(root, images, files)
    splits = _by_split(root, samples or [Sample(image, ()) for image in images])
    return splits["train"] + splits[None]


def read_origin(root: Path) -> Origin:
    return load_yaml(root / ORIGIN, Origin) if (root / ORIGIN).exists() else Origin()


def write_origin(root: Path, origin: Origin) -> None:
    root.mkdir(parents=True, exist_ok=True)
    (root / ORIGIN).write_text(yaml.safe_dump(origin.model_dump(), sort_keys=False, allow_unicode=True), "utf-8")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _split_of(root: Path, path: Path) -> str | None:
    names = (_SPLIT.search(part) for part in path.parent.relative_to(root).parts)
    return next((name[1].lower() for name in names if name), None)


def _by_split(root: Path, samples: list[Sample]) -> dict[str | None, list[Sample]]:
    lists = {split: root / "ImageSets" / "Main" / f"{split}.txt" for split in ("train", "test", "val")}
    listed = {
        stem.strip(): split for split, file in lists.items() if file.exists() for stem in read_text(file).splitlines()
    }
    splits = defaultdict(list)
    for sample in samples:
        splits[listed.get(sample.path.stem) or _split_of(root, sample.path)].append(sample)
    return splits


def _index(files: Iterable[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for file in files:
        index[key(file).casefold()].append(file)
    return index


def _nearest(root: Path, path: Path, candidates: list[Path]) -> Path | None:
    split = _split_of(root, path)
    fitting = (other for other in candidates if split is None or _split_of(root, other) in (split, None))
    return max(fitting, key=lambda other: len(set(other.parts) & set(path.parts)), default=None)


def _from_sidecars(root: Path, images: list[Path], files: list[Path]) -> tuple[list[Sample], list[str]] | None:
    for suffix in (".xml", ".txt"):
        index = _index((file for file in files if file.suffix.lower() == suffix), lambda file: file.stem)
        pairs = {image: _nearest(root, image, index[image.stem.casefold()]) for image in images}
        found = {image: file for image, file in pairs.items() if file}
        if found:
            break
    else:
        return None
    if len(found) < len(images):
        first = next(image for image in images if image not in found)
        log.warning("%d images have no label file and count as good items, such as %s", len(images) - len(found), first)
    names = {} if suffix == ".xml" else class_names(next(iter(found.values())))

    def sample(image: Path) -> Sample:
        if not (file := found.get(image)):
            return Sample(image, ())
        try:
            return Sample(image, tuple(read_voc(file) if suffix == ".xml" else read_yolo(file, image, names)))
        except InputError as error:
            return Sample(image, (), flaw=str(error))

    return [sample(image) for image in images], list(names.values())


def _from_coco(root: Path, images: list[Path], files: list[Path]) -> tuple[list[Sample], list[str]]:
    index = _index(images, lambda image: image.name)
    samples, named = {}, []
    for file in (file for file in files if file.suffix.lower() == ".json"):
        listed, names = read_coco(file)
        named += names
        for sample in listed:
            # `instances_val2017.json` names its split as a folder would.
            spelt = file.with_suffix("") / sample.path.as_posix().lstrip("/")
            image = _nearest(root, spelt, index[sample.path.name.casefold()])
            if image is None:
                raise InputError(f"{file}: labels {sample.path}, which is not under {root}. Copy the image there.")
            samples[image] = replace(sample, path=image)
    return list(samples.values()), named
