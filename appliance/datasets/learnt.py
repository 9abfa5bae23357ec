"""Which picture files a bundle learnt from, so that it is scored on others. Copies count, under any name."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from appliance.datasets.sample import Sample, read_text
from appliance.files import replacing

LEARNT = "learnt.txt"
log = logging.getLogger(__name__)


def note_learnt(bundle: Path, images: Iterable[Path], start: Path | None = None) -> None:
    """`start` is the bundle that this one was trained on from."""
    digests = {*map(digest, images), *(_read(start) if start else ())}
    with replacing(bundle / LEARNT) as file:
        file.write("".join(f"{each}\n" for each in sorted(digests)).encode())


def unseen(bundle: Path, samples: Sequence[Sample]) -> tuple[Sequence[Sample], int]:
    """The samples that are new to the bundle, or all if none is, and how many are not."""
    known = _read(bundle)
    new = [sample for sample in samples if not (known and digest(sample.path) in known)]
    if not new:
        log.warning("the bundle learnt from all of these images, so its scores say nothing of new parts")
    elif len(new) < len(samples):
        log.warning("the bundle learnt from %d of these images, and they are left out", len(samples) - len(new))
    return new or samples, len(samples) - len(new)


def digest(image: Path) -> str:
    """Blank for a file that cannot be read, which is named when its pixels are wanted."""
    try:
        if not image.is_file():
            return ""
        with image.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ""


def _read(bundle: Path) -> set[str]:
    return set(read_text(bundle / LEARNT).split()) if (bundle / LEARNT).exists() else set()
