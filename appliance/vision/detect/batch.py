"""Runs a bundle over image files, in order, in memory that does not grow with their number.

A few files are judged one at a time on every thread, which gives each its answer soonest. In a bulk job each thread
takes files of its own, so decoding overlaps inference, and small pictures share one run of the network.
"""

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.images import read_pages
from appliance.vision.detect.bundle import Bundle
from appliance.vision.detect.detector import Detector, Prediction
from appliance.workers import in_order

BULK_FILES, BULK_BYTES = 1000, 200 << 20
BATCH_FILES, BATCH_BYTES = 16, 1 << 18
"""A batch ends at either limit: the number of files, or the number of pixels."""
T = TypeVar("T")


class FilePrediction(NamedTuple):
    """`ms` runs from pixels to detections. The pictures of a batch share its time evenly.

    `page` counts from 1, and is None in a file of one picture.
    """

    file: Path
    page: int | None
    pixels: np.ndarray
    seen: Prediction
    ms: float


def survey(
    bundle: Bundle, files: Sequence[Path], threads: int, min_score: float | None, report: Callable[[FilePrediction], T]
) -> Generator[T | InputError, None, None]:
    """For each page, what `report` makes of it, or why it is unreadable. `report` may be called on any thread."""
    sizes = [os.path.getsize(file) if os.path.isfile(file) else 0 for file in files]
    bulk = len(files) >= BULK_FILES or sum(sizes) >= BULK_BYTES
    at_once = min(threads, len(files), len(os.sched_getaffinity(0))) if bulk else 1
    each = 1 if at_once > 1 else threads
    cv2.setNumThreads(each)
    detector = Detector(bundle, each)

    def predict(some: list[Path]) -> list[T | InputError]:
        results: list[T | InputError] = []
        batch: list[tuple[Path, int | None, np.ndarray]] = []

        def run_batch() -> None:
            start = time.perf_counter()
            predictions = detector.detect([pixels for *_, pixels in batch], min_score)
            ms = 1000 * (time.perf_counter() - start) / len(batch)
            results.extend(
                report(FilePrediction(*read, seen, ms)) for read, seen in zip(batch, predictions, strict=True)
            )
            batch.clear()

        for read in chain.from_iterable(map(_numbered_pages, some)):
            if isinstance(read, InputError):
                results.append(read)
                continue
            batch.append(read)
            if sum(pixels.nbytes for *_, pixels in batch) >= BATCH_BYTES:
                run_batch()
        if batch:
            run_batch()
        return results

    with closing(in_order(predict, _batches(files, sizes) if bulk else ([file] for file in files), at_once)) as judged:
        for results in judged:
            yield from results


def _numbered_pages(file: Path) -> Iterator[tuple[Path, int | None, np.ndarray] | InputError]:
    try:
        pages = read_pages(file)
        first = list(islice(pages, 2))
        for number, pixels in enumerate(chain(first, pages), 1):
            yield file, number if len(first) > 1 else None, pixels
    except InputError as error:
        yield error


def _batches(files: Sequence[Path], sizes: Sequence[int]) -> Iterator[list[Path]]:
    batch = []
    held = 0
    for file, size in zip(files, sizes, strict=True):
        batch.append(file)
        held += size
        if len(batch) == BATCH_FILES or held >= BATCH_BYTES:
            yield batch
            batch = []
            held = 0
    yield batch
