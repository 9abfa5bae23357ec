"""Which of `train`, `val` and `test` a file belongs to: by a folder on its path, or by Pascal VOC's lists."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from appliance.datasets.sample import Sample, read_text

_NAME = r"(train|val|test)(?:ing|id|idation)?\d*"
_SPLIT = re.compile(rf"(?:.*_)?{_NAME}|obj_{_NAME}_data", re.IGNORECASE)  # the second is CVAT's


def split_named(name: str) -> str | None:
    found = _SPLIT.fullmatch(name)
    return (found[1] or found[2]).lower() if found else None


def split_of(root: Path, path: Path) -> str | None:
    return next(filter(None, map(split_named, path.parent.relative_to(root).parts)), None)


def by_split(root: Path, samples: list[Sample]) -> dict[str | None, list[Sample]]:
    listed, splits = _listed(root / "ImageSets" / "Main"), defaultdict(list)
    for sample in samples:
        parts = sample.path.with_suffix("").parts
        names = (parts[start:] for start in range(len(parts)))
        splits[next(filter(None, map(listed.get, names)), None) or split_of(root, sample.path)].append(sample)
    return splits


def _listed(folder: Path) -> dict[tuple[str, ...], str]:
    """By the end of an image's path. One that two lists name goes to `val`, else to `test`."""
    lists = [
        (split, file) for file in folder.glob("*.txt") if "_" not in file.stem and (split := split_named(file.stem))
    ]
    return {
        PurePosixPath(line.strip()).parts: split
        for split, file in sorted(lists, key=lambda pair: ("train", "test", "val").index(pair[0]))
        for line in read_text(file).splitlines()
    }
