"""What folders and lists say of an image: its split, and whether it shows a good part."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath

from appliance.images import SUFFIXES
from appliance.learn.datasets.sample import Sample, read_text
from appliance.learn.datasets.yolo import stated_places

log = logging.getLogger(__name__)

# Which of `train`, `val` and `test` an image belongs to, wherever its owner has said so.
#
# A folder's name, a COCO file's name, a list of images, a table, and the paths in a YOLO data file all count. Paths
# from another computer are matched by their ends, and never followed. An image that is put in two splits is held out.

_NAME = r"(train|val|test)(?:ing|id|idation)?\d*"
_CONTENTS = r"(?:images?|imgs?|set|data|split|labels|annotations)"
_SPLIT = re.compile(rf"(?:.*_)?{_NAME}|(?:obj_)?{_NAME}[-_ ]?{_CONTENTS}", re.IGNORECASE)  # obj_ is CVAT's
_WORD = re.compile(rf"(?<![a-z]){_NAME}(?![a-z])")
_PRECEDENCE = ("val", "test", "train")
_TITLE_LINES = 20
"""A table's header lies within these."""

Stated = Iterable[tuple[Path, str]]
"""Images, each with a split."""


def split_named(name: str) -> str | None:
    """By a folder's name, which must say little else: `test rig 2` is no split."""
    found = _SPLIT.fullmatch(name)
    return (found[1] or found[2]).lower() if found else None


def split_in(name: str) -> str | None:
    """By one word of a file's name, as in `instances_val2017` or `train_list`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    named = set(_WORD.findall(re.sub(r"train_?val", "train", words)))
    return named.pop() if len(named) == 1 else None


def split_of(root: Path, path: Path) -> str | None:
    return next(filter(None, map(split_named, path.parent.relative_to(root).parts)), None)


def held_out_first(*splits: str | None) -> str | None:
    return next((split for split in _PRECEDENCE if split in splits), None)


def by_split(samples: Iterable[Sample]) -> dict[str | None, list[Sample]]:
    splits = defaultdict(list)
    for sample in samples:
        splits[sample.split].append(sample)
    return splits


def is_list(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".list") and split_in(file.stem) is not None


def assign(root: Path, images: Sequence[Path], files: Sequence[Path], by_labels: Stated) -> dict[Path, str | None]:
    """The split of each image that has one. `by_labels` is what the places and names of label files say."""
    index = _Index(images)
    in_folders = [(image, split) for image in images if (split := split_of(root, image))]
    listed = _by_data_file(files, index) or [*_by_lists(files, index), *_by_tables(files, index)]
    said = defaultdict(set)
    for image, split in (*in_folders, *by_labels, *listed):
        said[image].add(split)
    if twice := [image for image, splits in said.items() if "train" in splits and len(splits) > 1]:
        log.warning("%d images are in train and in another split, and are held out, such as %s", len(twice), twice[0])
    return {image: held_out_first(*splits) for image, splits in said.items()}


class _Index:
    def __init__(self, images: Sequence[Path]) -> None:
        self._named = defaultdict(list)
        self._below = defaultdict(list)
        for image in images:
            self._named[image.stem.casefold()].append(image)
            for folder in image.parents:
                self._below[folder].append(image)

    def has(self, stem: str) -> bool:
        return stem.casefold() in self._named

    def images(self, written: str, near: Path) -> list[Path]:
        """Those that a name or path, with or without its extension, can mean in a file at `near`."""
        path = _posix(written)
        path = path.with_suffix("") if path.suffix.lower() in SUFFIXES else path
        namesakes = self._named.get(path.name.casefold(), [])
        fitting = _best_fits(path, (image.with_suffix("") for image in namesakes), near)
        return [image for image in namesakes if image.with_suffix("") in fitting]

    def below(self, written: str, near: Path) -> list[Path]:
        return [image for folder in _places_meant(written, self._below, near) for image in self._below[folder]]

    def listed(self, file: Path) -> list[Path]:
        """A line may go on after the image's name, with its label file or its class."""
        found = []
        missing = []
        for line in filter(None, map(str.strip, read_text(file).splitlines())):
            first = line.split()[0]
            columns = _posix(first).suffix.lower() in SUFFIXES or "ImageSets" in file.parts
            images = self.images(first, file) if columns else []
            found += (images := images or self.images(line, file))
            missing += [] if images else [line]
        if missing:
            log.warning("%s: %d of its lines name no image here, such as '%.80s'", file, len(missing), missing[0])
        return found


def _posix(written: str) -> PurePosixPath:
    return PurePosixPath(written.strip().strip('"').replace("\\", "/"))


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths begin with alike."""
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), zip(first, second, strict=False))))


def _best_fits(written: PurePosixPath, places: Iterable[Path], near: Path) -> list[Path]:
    """The places whose path ends most like `written`, and of those the nearest."""
    fits = {
        place: (ending, _shared(place.parent.parts, near.parts), -len(place.parts))
        for place in places
        if (ending := _shared(place.parts[::-1], written.parts[::-1]))
    }
    best = max(fits.values(), default=None)
    return [place for place, fit in fits.items() if fit == best]


def _places_meant(written: str, places: Iterable[Path], data_file: Path) -> list[Path]:
    """One of the two paths must end the other, or a `test/images` that is not there would be `train/images`."""
    path = PurePosixPath(*(part for part in _posix(written).parts if part != ".."))
    return [
        place
        for place in _best_fits(path, places, data_file)
        if _shared(place.parts[::-1], path.parts[::-1])
        >= min(len(path.parts), len(place.parts) - _shared(place.parts, data_file.parent.parts))
    ]


def _by_data_file(files: Sequence[Path], index: _Index) -> Stated:
    """A data file that gives the same images for two splits has not split them."""
    stated = []
    for file in files:
        members: dict[str, set[Path]] = defaultdict(set)
        for split, written in stated_places(file):
            if lists := _places_meant(written, files, file):
                members[split].update(index.listed(lists[0]) if lists[0].suffix.lower() != ".json" else ())
            else:
                members[split].update(index.below(written, file))
        train = members.pop("train", set())
        if held := [(image, split) for split, images in members.items() if images != train for image in images]:
            others = train - {image for image, _ in held}  # `train: images` may hold `val: images/check`
            stated += [*held, *((image, "train") for image in others)]
    return stated


def _by_lists(files: Sequence[Path], index: _Index) -> Stated:
    lists = [file for file in files if is_list(file) and not index.has(file.stem)]
    # Pascal VOC adds a list for each class, and `trainval` beside its two halves.
    whole = {(file.parent, split_in(file.stem)) for file in lists if "_" not in file.stem and split_named(file.stem)}
    for file in lists:
        plain = "_" not in file.stem and split_named(file.stem)
        split = split_in(file.stem)
        if split and (plain or (file.parent, split) not in whole):
            yield from ((image, split) for image in index.listed(file))


def _by_tables(files: Sequence[Path], index: _Index) -> Iterator[tuple[Path, str]]:
    """A CSV file with a column `split`, and one of image files."""
    for file in (file for file in files if file.suffix.lower() == ".csv" and file.is_file()):
        with file.open(encoding="utf-8-sig", errors="replace", newline="") as table:
            for header in islice(table, _TITLE_LINES):
                delimiter = max(",;\t", key=header.count)
                if "split" in (names := [name.strip().strip('"').lower() for name in header.split(delimiter)]):
                    break
            else:
                continue
            for row in csv.reader(table, delimiter=delimiter):
                split = split_named(dict(zip(names, row, strict=False)).get("split", "").strip())
                written = next((cell for cell in row if _posix(cell).suffix.lower() in SUFFIXES), None)
                if split and written:
                    yield from ((image, split) for image in index.images(written, file))


# Pictures that somebody sorted into folders, such as `good` and `bad`, or `OK` and `NG`, and drew no boxes on.

_SORTING_WORD = re.compile(
    r"\b(?P<no>(?:not?|non|without) )?"
    r"(?:(?P<good>good|ok|normal)|bad|ng|nok|scrap|defect(?:s|ive)?|reject(?:s|ed)?|fail(?:s|ed)?"
    r"|abnormal|anomal(?:y|ies|ous)|faulty|damaged)"
    r"(?P<free> free)?\b"
)


def says_bad(name: str) -> bool | None:
    """Whether a folder of this name holds bad parts or good ones. None if it says neither, or both."""
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", name.casefold()))
    said = {bool(word["good"]) == bool(word["no"] or word["free"]) for word in _SORTING_WORD.finditer(words)}
    return said.pop() if len(said) == 1 else None


def by_name(root: Path, images: Sequence[Path]) -> dict[Path, bool]:
    """Whether each image is bad, by the nearest folder below `root` that says. Other images are left out."""
    said = {folder: _nearest(folder.relative_to(root).parts) for folder in {image.parent for image in images}}
    return {image: bad for image in images if (bad := said[image.parent]) is not None}


def sort(root: Path, images: Sequence[Path]) -> dict[Path, bool]:
    """As `by_name`, and a folder beside one of good parts is taken to be named for a defect.

    Where only bad parts are set apart, or `root` itself is called just `good`, the rest are good.
    """
    named = by_name(root, images)
    if not named:
        return {}
    if all(named.values()) or root.resolve().name.casefold() in ("good", "ok"):
        return {image: named.get(image, False) for image in images}
    below = {image.parent.relative_to(root) for image, bad in named.items() if not bad}
    homes = {step.parent for folder in below for step in (folder, *folder.parents) if says_bad(step.name) is False}

    def beside(image: Path) -> bool:
        steps = image.relative_to(root).parents[:-1]
        return any(step.parent in homes and not split_named(step.name) for step in steps)

    return {image: named.get(image, True) for image in images if image in named or beside(image)}


def unsorted_folders(root: Path, images: Sequence[Path]) -> list[str]:
    """The folders of those images that nothing calls good or bad, not even the name of `root`."""
    if says_bad(root.resolve().name) is not None:
        return []
    named = by_name(root, images)
    return sorted({str(image.parent.relative_to(root)) for image in images if image not in named})


def _nearest(names: Sequence[str]) -> bool | None:
    return next((bad for name in reversed(names) if (bad := says_bad(name)) is not None), None)
