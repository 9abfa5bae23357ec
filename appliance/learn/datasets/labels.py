"""Which labels belong to which image.

No layout is spelt out. Labels go to the image of their name that shares most of their path, in the same split. That
covers `train/images`, `images/train`, `JPEGImages`, a flat folder, and a folder a lot with the same names in each.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from appliance.errors import InputError
from appliance.images import SUFFIXES, read_image
from appliance.learn.datasets.coco import read_coco
from appliance.learn.datasets.sample import Sample, head
from appliance.learn.datasets.splits import by_name, held_out_first, is_list, split_in, split_of
from appliance.learn.datasets.voc import read_voc
from appliance.learn.datasets.yolo import NAME_FILES, read_classes, read_yolo

log = logging.getLogger(__name__)

# Files that tools leave beside a data set, and that are no part of it: previews, masks, plots and scripts.
#
# A preview that is taken for an image would count as a good part, with its defect in plain sight. But `mask` and
# `label` may name a kind of defect too, so a name that could is believed only with more evidence.

_DERIVED_FOLDER = re.compile(
    r".*visuali[sz](ations?|ed)|segmentation(class|object).*|ground_?truth|previews?|thumbnails?|thumbs|@eadir"
)
_PLAIN_WORD = r"masks?|vis|viz|visuali[sz]ations?|previews?|overlays?|thumb(nail)?s?"
_VAGUE_WORD = r"labels?|annotations?|gt|seg|segmentations?|boxes|heat|annotated|labell?ed|drawn"
_TWIN_FOLDER = re.compile(rf"(.*[-_ ])?({_PLAIN_WORD})([-_ ](images?|imgs?))?")
_LABEL_FOLDER = re.compile(rf"(.*[-_ ])?({_VAGUE_WORD})([-_ ](images?|imgs?))?")
_TWIN_NAME = re.compile(
    rf"(?P<base>.+?)([-_. ]({_PLAIN_WORD}|{_VAGUE_WORD}))+([-_]?\d+)?|({_PLAIN_WORD})[-_](?P<after>.+)"
)
_IMAGE_FOLDER = re.compile(r"(jpeg|png)?images?|imgs?")
_PLOT = re.compile(r"(train|val)_batch\d+(_labels|_pred)?|confusion_matrix.*|labels_correlogram|\w*(f1|pr?|r)_curve")
"""Ultralytics' names."""
_SCRIPTS = frozenset({".py", ".ipynb", ".sh", ".bat", ".ps1", ".m"})
MASK_COLOURS = 16


def data_images(root: Path, files: Sequence[Path]) -> list[Path]:
    """The images among `files`, less those that were made from others. Those, and scripts, are named in the log."""
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    plots = {image.parent for image in images if _PLOT.fullmatch(image.stem.lower())}
    plots &= {file.parent for file in files if file.name in ("args.yaml", "results.csv")} - {root}
    kept = [
        image
        for image in images
        if not (image.parent in plots or _PLOT.fullmatch(image.stem.lower()) or _under(root, image, _DERIVED_FOLDER))
    ]
    namesakes = defaultdict(list)
    for image in kept:
        namesakes[image.stem.lower()].append(image)
    labelled = {file.stem.lower() for file in files if file.suffix.lower() in (".xml", ".txt")}
    kept = [
        image
        for image in kept
        if not _has_namesake_original(root, image, namesakes[image.stem.lower()])
        and (image.stem.lower() in labelled or not _is_named_after_original(root, image, namesakes))
    ] or images
    name_passed_over(sorted(set(images) - set(kept)), "previews, masks or plots")
    name_passed_over([file for file in files if file.suffix.lower() in _SCRIPTS], "scripts")
    return kept


def in_image_folder(root: Path, image: Path) -> bool:
    """In a folder such as `images` or `JPEGImages`."""
    return _under(root, image, _IMAGE_FOLDER)


def name_passed_over(files: Sequence[Path], what: str) -> None:
    if files:
        examples = list({file.parent: str(file) for file in reversed(files)}.values())[-3:]
        log.warning("%d files are passed over as %s, such as %s", len(files), what, ", ".join(reversed(examples)))


def _under(root: Path, image: Path, *folders: re.Pattern[str]) -> bool:
    return any(folder.fullmatch(name.lower()) for name in image.parts[len(root.parts) : -1] for folder in folders)


def _is_named_after_original(root: Path, image: Path, namesakes: dict[str, list[Path]]) -> bool:
    """As `a_mask.png` is after `a.jpg`."""
    if (named := _TWIN_NAME.fullmatch(image.stem.lower())) and (base := named["base"] or named["after"]):
        for original in namesakes.get(base) or namesakes.get(Path(base).stem, []):
            if original.parent == image.parent or _under(root, image, _TWIN_FOLDER, _LABEL_FOLDER) or _is_mask(image):
                return True
    return False


def _has_namesake_original(root: Path, image: Path, namesakes: list[Path]) -> bool:
    others = [other for other in namesakes if other != image]
    if others and _under(root, image, _TWIN_FOLDER):
        return not all(_under(root, other, _TWIN_FOLDER) for other in others)
    if others and _under(root, image, _LABEL_FOLDER):
        originals = [other for other in others if not _under(root, other, _LABEL_FOLDER)]
        if originals and (any(in_image_folder(root, other) for other in originals) or _is_mask(image)):
            return True
    beside = [other for other in others if other.parent == image.parent]
    return bool(beside) and _is_mask(image) and not any(map(_is_mask, beside))


def _is_mask(image: Path) -> bool:
    """Soft edges aside, it has only a few levels."""
    if image.suffix.lower() in (".jpg", ".jpeg"):
        return False
    try:
        counts = np.sort(np.bincount(read_image(image)[::2, ::2].ravel()))
    except InputError:
        return False
    return bool(np.count_nonzero(counts) <= MASK_COLOURS or counts[-2:].sum() > 0.9 * counts.sum())


# Labels in formats that are not read. They are named, or their pictures would be taken for good parts.

_FORMATS = (
    (".xml", rb"<annotations>", "CVAT's own format"),
    (".json", rb'"shapes"\s*:', "LabelMe's format"),
    (".json", rb'"(rectanglelabels|polygonlabels|completed_by)"\s*:', "Label Studio's own format"),
    (".json", rb'"coordinates"\s*:\s*\{', "the CreateML format"),
    (".csv", rb"\A.*\b(xmin|region_shape_attributes)\b|rectanglelabels", "a table"),
)


def refuse_foreign(files: Iterable[Path]) -> None:
    for file in files:
        for suffix, sign, name in _FORMATS:
            if file.suffix.lower() == suffix and re.search(sign, head(file)):
                raise InputError(f"{file}: holds labels in {name}. Export them as Pascal VOC, YOLO or COCO.")


# Which labels belong to which image.

_UPLOAD = re.compile(r"^[0-9a-f]{8}(-|__)")
"""Label Studio puts this before the name of a file that it was given."""
_NO_LABELS = re.compile(r"readme|licen[cs]e|labelmap|class_?names|default$", re.IGNORECASE)
_LABELS = {
    ".xml": re.compile(rb"\A\s*\Z|\A\xff\xfe|annotation|box|object", re.IGNORECASE),
    ".txt": re.compile(rb"\A(\xef\xbb\xbf)?\s*(\Z|\d+\b(?![-:/]))|\A\xff\xfe|(\d[\s,]++-?[\d.]*){3}\d"),
}
"""What any label file has, even an empty or damaged one, and a camera's notes beside an image have not."""


class _Images:
    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self._root = root
        self._exact = defaultdict(list)
        self._loose = defaultdict(list)
        self._good = {image for image, bad in by_name(root, images).items() if not bad}
        self._splits = {image: split_of(root, image) for image in images}
        for image in images:
            self._exact[image.stem.casefold()].append(image)
            self._loose[_loosely(image.stem)].append(image)

    def meant_by(self, path: Path) -> list[Path]:
        """The images that labels at `path` fit best. A name that a tool has changed counts only if no other does."""
        split = split_of(self._root, path)
        parts = set(path.parts)
        named = self._exact.get(path.stem.casefold()) or self._loose.get(_loosely(_UPLOAD.sub("", path.stem)), [])
        fits = {
            image: (len(parts.intersection(image.parts)), image not in self._good, in_image_folder(self._root, image))
            for image in named
            if split is None or self._splits[image] in (split, None)
        }
        best = max(fits.values(), default=None)
        return [image for image, fit in fits.items() if fit == best]


def _loosely(stem: str) -> str:
    """Without what an upload or another system does to a name, nor the extension in `a.jpg.xml`."""
    name = unicodedata.normalize("NFC", unquote(stem)).casefold().replace(" ", "_")
    bare, dot, suffix = name.rpartition(".")
    return re.sub(r"[^\w.-]", "", bare if dot + suffix in SUFFIXES else name)


def labelled(root: Path, images: Sequence[Path], files: Sequence[Path]) -> tuple[dict[Path, Sample], list[str], bool]:
    """The images that have labels, the classes declared, and whether an image with none may be taken for good."""
    index = _Images(root, images)
    samples, named = _from_sidecars(root, index, files)
    if all(sample.fault_reason for sample in samples.values()):
        listed, listed_names = _from_coco(root, index, files)
        if listed or not samples:
            return listed, listed_names, False
    with suppress(InputError):  # COCO files beside other labels may still state the split.
        for image, listed_sample in _from_coco(root, index, filter(_names_split, files))[0].items():
            if image in samples and samples[image].split is None:
                samples[image] = replace(samples[image], split=listed_sample.split)
    return samples, named, True


def _names_split(file: Path) -> bool:
    return split_in(file.stem) is not None


def _from_sidecars(root: Path, index: _Images, files: Iterable[Path]) -> tuple[dict[Path, Sample], list[str]]:
    """LabelImg changes format at a click, so one folder may hold both kinds."""
    offers = defaultdict(list)
    doubts = {}
    strays = []
    notes = []
    for file in (file for file in files if file.suffix.lower() in (".xml", ".txt")):
        meant = index.meant_by(file)
        if not meant and _is_list(file):
            continue
        if not _LABELS[file.suffix.lower()].search(head(file)):
            notes.append(file)
            continue
        for image in meant:
            offers[image].append(file)
        if len({image.parent for image in meant}) > 1:
            doubts[file] = f"{file}: may label {meant[0]} or {meant[1]}. Put it beside its image."
        elif not meant:
            strays.append(file)
    name_passed_over(notes, "holding no labels")
    if offers and strays:
        log.warning("%d label files have no image of their name, such as %s", len(strays), strays[0])
    classes_in = cache(read_classes)
    samples = {}
    named: dict[str, None] = {}
    for image, own in offers.items():
        file = max(own, key=partial(_fit, image))
        classes = classes_in(root, file.parent) if file.suffix.lower() == ".txt" else None
        named |= dict.fromkeys(classes.names.values() if classes else ())
        try:
            if file in doubts:
                raise InputError(doubts[file])
            sample = read_voc(file, image) if classes is None else read_yolo(file, image, classes)
        except InputError as error:
            sample = Sample(image, (), fault_reason=str(error))
        samples[image] = replace(sample, split=split_of(root, file))
    return samples, list(named)


def _fit(image: Path, file: Path) -> tuple[bool, bool, int]:
    same = file.stem.casefold() == image.stem.casefold()
    return same, file.suffix.lower() == ".xml", len(set(file.parts) & set(image.parts))


def _is_list(file: Path) -> bool:
    """Tools write these beside their labels."""
    return bool(
        file.name.lower() in NAME_FILES or "ImageSets" in file.parts or is_list(file) or _NO_LABELS.match(file.stem)
    )


def _from_coco(root: Path, index: _Images, files: Iterable[Path]) -> tuple[dict[Path, Sample], list[str]]:
    samples: dict[Path, Sample] = {}
    named = []
    others = []
    for file in (file for file in files if file.suffix.lower() == ".json"):
        listed, names = read_coco(file)
        named += names
        others += [] if listed else [file]
        its_split = split_of(root, file) or split_in(file.stem)
        for sample in listed:
            # `instances_val2017.json` names its split as a folder would.
            meant = index.meant_by(file.with_suffix("") / sample.path.as_posix().lstrip("/"))
            if not meant:
                raise InputError(f"{file}: labels {sample.path}, which is not under {root}. Copy the image there.")
            doubt = f"{file}: {sample.path} may be {meant[0]} or {meant[-1]}. Give its folder in 'file_name'."
            for image in meant:
                known = samples.get(image, Sample(image, ()))
                fault_reason = doubt if len(meant) > 1 else sample.fault_reason or known.fault_reason
                split = held_out_first(known.split, sample.split or its_split)
                samples[image] = replace(
                    sample, path=image, labels=known.labels + sample.labels, fault_reason=fault_reason, split=split
                )
    if samples:
        name_passed_over(others, "holding no boxes")
    return samples, named
