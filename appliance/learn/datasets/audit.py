"""What is wrong with a labelled folder, said before any time is spent on it.

An image with a bad box is left out whole: without that box it would teach that a defect is background. Where many are
bad, the cause is a common one, such as labels made at another size, and nothing is trained.
"""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.images import read_image, read_pages
from appliance.learn.datasets.sample import Label, Sample, read_text
from appliance.progress import progress

log = logging.getLogger(__name__)

# Which picture files a bundle learnt from, so that it is scored on others. Copies count, under any name.
#
# A line of the list has a file's digest, and then its score by cross-validation, if it has one.

LEARNT = "learnt.txt"


def learnt_list(
    images: Iterable[Path], start: Path | None = None, held_out: Mapping[Path, float] | None = None
) -> dict[str, bytes]:
    """As a file for `Bundle.save`. `start` is the bundle that this one was trained on from."""
    lines = {each: each for each in (*map(digest, images), *(_read(start) if start else ()))}
    lines |= {digest(image): f"{digest(image)} {score:.6f}" for image, score in (held_out or {}).items()}
    return {LEARNT: "".join(f"{each}\n" for each in sorted(lines.values())).encode()}


def learnt_digests(bundle: Path) -> set[str]:
    """Of the images that the bundle learnt from and has no held-out score for."""
    return {each for each, score in _read(bundle).items() if score is None}


def unseen(bundle: Path, samples: Sequence[Sample]) -> tuple[Sequence[Sample], int]:
    """The samples that are new to the bundle or have a held-out score, or all if none is, and how many are not."""
    known = learnt_digests(bundle)
    new = [sample for sample in samples if not (known and digest(sample.path) in known)]
    if not new:
        log.warning("the bundle learnt from all of these images, so its scores say nothing of new parts")
    elif len(new) < len(samples):
        log.warning("the bundle learnt from %d of these images, and they are left out", len(samples) - len(new))
    return new or samples, len(samples) - len(new)


def held_out_scores(bundle: Path) -> dict[str, float]:
    """By digest."""
    return {each: score for each, score in _read(bundle).items() if score is not None}


def digest(image: Path) -> str:
    """Blank for a file that cannot be read, which is named when its pixels are wanted."""
    try:
        if not image.is_file():
            return ""
        with image.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ""


def _read(bundle: Path) -> dict[str, float | None]:
    text = read_text(bundle / LEARNT) if (bundle / LEARNT).exists() else ""
    return {each: float(score) if score else None for each, score in re.findall(r"^(\w+) ?(\d\.\d+)?", text, re.M)}


# What is wrong with a labelled folder, said before any time is spent on it.

MOST_BAD_SHARE = 0.2
FEW_BOXES = 10
_SHOWN = 10
_THUMBNAIL = 32
_SAME_LEVELS = 2
_OVERHANG = 2


@dataclass(frozen=True)
class Checked:
    """A sound sample, with what was learnt from reading its image."""

    sample: Sample
    shape: tuple[int, int]
    coloured: bool
    thumbnail: np.ndarray


def sound(samples: Sequence[Sample], doing: str, paged: bool = False) -> Iterator[tuple[Sample, list[np.ndarray]]]:
    """Each usable sample with its pages. The rest are reported at the end.

    With `paged`, an image that has no box may have several pages. Nothing says on which page a box would lie.
    """
    errors = []
    resized = []
    for sample in progress(samples, doing):
        try:
            if sample.fault_reason:
                raise InputError(sample.fault_reason)
            pages = list(read_pages(sample.path)) if paged and not sample.labels else [read_image(sample.path)]
            fitted = _fitted(sample, pages[0].shape[1], pages[0].shape[0])
        except InputError as error:
            errors.append(str(error))
        else:
            resized += [sample] if fitted.labels != sample.labels else []
            yield fitted, pages
    if resized:
        log.warning(
            "%d images were labelled at another size, and their boxes are scaled to fit, such as %s, at %d x %d",
            *(len(resized), resized[0].path, *(resized[0].size or ())),
        )
    listed = "\n".join(errors[:_SHOWN]) + f"\nand {len(errors) - _SHOWN} more" * (len(errors) > _SHOWN)
    if len(errors) > MOST_BAD_SHARE * len(samples):
        raise InputError(f"{len(errors)} of {len(samples)} images cannot be used:\n{listed}")
    if errors:
        log.warning("%d of %d images are left out:\n%s", len(errors), len(samples), listed)


def audit(train: Sequence[Sample], val: Sequence[Sample], named: Collection[str]) -> tuple[list[Checked], list[Sample]]:
    """The sound samples of each split. `named` are the classes that the folder declares, with boxes or not."""
    checked = [_checked(sample, pages[0]) for sample, pages in sound([*train, *val], "checking")]
    in_val = {sample.path for sample in val}
    kept, held = ([each for each in checked if (each.sample.path in in_val) == side] for side in (False, True))
    duplicates = _near_duplicates(kept, held)
    if duplicates:
        first, other = next(iter(duplicates.items()))
        log.warning(
            "%d training images are in validation too, and are left out, such as %s, which is %s",
            *(len(duplicates), kept[first].sample.path, other.path),
        )
    kept = [each for index, each in enumerate(kept) if index not in duplicates]
    _report_classes(_counts(kept), _counts(held), named)
    return kept, [each.sample for each in held]


def _fitted(sample: Sample, width: int, height: int) -> Sample:
    """With its boxes in the image's own pixels. A stated size that is turned, or that the boxes overrun, is wrong."""
    extent = np.array([width, height])
    if sample.labels and sample.size is not None and sample.size != (width, height):
        if sample.size == (height, width):
            if _stored_size(sample) == sample.size:
                raise InputError(
                    f"{sample.path}: was labelled as it is stored, and its EXIF tag turns it. "
                    "Remove the tag, or label anew."
                )
        elif all(max(np.subtract(box[2:], sample.size)) <= _OVERHANG for _, box in sample.labels):
            scale = np.tile(extent / sample.size, 2)
            labels = tuple(Label(name, tuple((scale * box).tolist())) for name, box in sample.labels)
            sample = replace(sample, labels=labels, size=(width, height))
    for name, box in sample.labels:
        low, high = np.reshape(box, (2, 2))
        shown = np.minimum(high, extent) - np.maximum(low, 0)
        if (shown < (high - low) / 2 - 1).any():
            size = "{} x {}".format(*extent)
            raise InputError(f"{sample.path}: the box of '{name}' lies outside the image. Label it at {size}.")
    return sample


def _stored_size(sample: Sample) -> tuple[int, ...]:
    stored = cv2.imdecode(np.fromfile(sample.path, np.uint8), cv2.IMREAD_UNCHANGED)
    return () if stored is None else stored.shape[1::-1]


def _checked(sample: Sample, pixels: np.ndarray) -> Checked:
    coloured = pixels.ndim == 3 and bool(np.ptp(pixels[::8, ::8], axis=2).max() > 8)
    small = cv2.resize(pixels, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
    return Checked(sample, pixels.shape[:2], coloured, np.atleast_3d(small).mean(2, np.float32).ravel())


def _near_duplicates(train: Sequence[Checked], val: Sequence[Checked]) -> dict[int, Sample]:
    """Training images that are a validation image, perhaps saved again or resized.

    Parts on a line look alike at a glance, so thumbnails only find the nearest, and its fine grain then decides.
    """
    if not train or not val:
        return {}
    ours = np.array([each.thumbnail for each in train])
    duplicates = {}
    for other in val:
        gaps = np.abs(ours - other.thumbnail).mean(1)
        for index in np.argsort(gaps)[:3].tolist():
            if gaps[index] > _SAME_LEVELS or not _same_grain(train[index].sample, other.sample):
                break
            duplicates[index] = other.sample
    return duplicates


def _same_grain(first: Sample, second: Sample) -> bool:
    pictures = [np.atleast_3d(read_image(each.path)).mean(2, np.float32) for each in (first, second)]
    size = min(pixels.shape for pixels in pictures)[::-1]
    a, b = (cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for pixels in pictures)
    grains = [cv2.blur(pixels, (3, 3)) - cv2.blur(pixels, (7, 7)) for pixels in (a, b)]
    apart = np.abs(grains[0] - grains[1])
    return bool(np.median(apart) <= 0.3 * np.median(np.abs(grains[0])) and apart.max() < 16)


def _counts(split: Sequence[Checked]) -> Counter[str]:
    return Counter(name for each in split for name, _ in each.sample.labels)


def _report_classes(train: Counter[str], val: Counter[str], named: Collection[str]) -> None:
    names = sorted({*named, *train, *val})
    log.info("boxes in training / validation: %s", ", ".join(f"{name} {train[name]} / {val[name]}" for name in names))
    for name in names:
        if not train[name]:
            log.warning("class '%s' is empty in training, so the bundle will not find it", name)
        elif not val[name]:
            log.warning("class '%s' is empty in validation, so nothing shows how well it is found", name)
        elif train[name] < FEW_BOXES:
            log.warning("class '%s' has only %d boxes to train on. Label more", name, train[name])
        if twin := next((other for other in names if other < name and other.casefold() == name.casefold()), None):
            log.warning("'%s' and '%s' are two classes. If they are one, spell them alike", twin, name)
