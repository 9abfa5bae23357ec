"""Training batches: augmented square crops, drawn so that rare things are seen often.

Crops keep the cost of a step apart from the size of the images. Half are placed on an object, rare classes favoured.
Some go back to where the network last saw something that is not there, since a false reject is as rare as a defect.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import cv2
import numpy as np

from appliance.images import read_image
from appliance.learn.datasets.sample import Sample
from appliance.vision.detect.preprocess import GREY, Preprocess, padded

# What happens to a picture, and to its boxes, on the way into a training crop.

_LEAST_VISIBLE = 0.3
_LEVELS = np.arange(256, dtype=np.float32)[:, None]


@dataclass(frozen=True)
class Augment:
    """`flips` holds h, v, and t for quarter turns. `mosaic` and `overlay` are shares of the crops."""

    flips: str = ""
    jitter: float = 0.0
    mosaic: float = 0.0
    overlay: float = 0.0


def placement(
    rng: np.random.Generator, extent: np.ndarray, spot: np.ndarray, window: np.ndarray, augment: Augment
) -> np.ndarray:
    """The matrix [2, 3] from a picture to a window, with `spot` in view and little of the window left empty."""
    turned = "t" in augment.flips and rng.random() < 0.5
    window = window[::-1] if turned else window
    zoom = np.ones(2)
    if rng.random() < 0.6 + augment.jitter:  # the rest keep whole pixels: resampling smooths the noise that is to come
        zoom = np.exp(augment.jitter * (rng.uniform(-1, 1) + rng.uniform(-0.5, 0.5, 2)))
    spare = window - extent * zoom
    shift = rng.uniform(0.15, 0.85, 2) * window - spot * zoom
    margin = rng.uniform(0, window / 8)
    shift = np.round(np.clip(shift, np.minimum(spare, 0) - margin, np.maximum(spare, 0) + margin))
    flipped = np.array(["h" in augment.flips, "v" in augment.flips]) & (rng.random(2) < 0.5)
    matrix = np.column_stack([np.diag(np.where(flipped, -zoom, zoom)), np.where(flipped, window - shift, shift)])
    return matrix[::-1] if turned else matrix


def warp(pixels: np.ndarray, matrix: np.ndarray, window: np.ndarray, outside: int = GREY) -> np.ndarray:
    centred = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5])  # OpenCV counts from pixel centres
    crop = cv2.warpAffine(pixels, centred, window.tolist(), borderValue=(outside,) * 3)
    return crop.reshape(*window[::-1], -1)


def visible(rows: np.ndarray, matrix: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Rows of class and box, moved into the window, without those of which too little shows."""
    corners = np.sort(rows[:, 1:].reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2], 1)
    cut = corners.clip(0, window)
    seen, whole = cut[:, 1] - cut[:, 0], corners[:, 1] - corners[:, 0]
    # An object larger than the window counts as soon as it fills enough of the window.
    share = ((seen + 1e-3) / (np.minimum(whole, window) + 1e-3)).prod(1)
    inside = ((corners[:, 1] > 0) & (corners[:, 0] < window)).all(1)
    return np.column_stack([rows[:, 0], cut.reshape(-1, 4)])[inside & (share >= _LEAST_VISIBLE)]


def relight(rng: np.random.Generator, crop: np.ndarray, jitter: float) -> np.ndarray:
    gain = np.exp(jitter * rng.uniform(-1, 1))
    bias = jitter * rng.uniform(-48, 48)
    tint = np.exp(jitter * rng.uniform(-0.6, 0.6, crop.shape[2])) if crop.shape[2] > 1 else 1
    return _looked_up(crop, (255 * (_LEVELS / 255) ** tint - GREY) * gain + GREY + bias)


def overlaid(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One X-ray picture seen through another: transmissions multiply. Both are thinned, or little would show."""
    thinned = (_looked_up(crop, 255 * (_LEVELS / 255) ** rng.uniform(0.6, 1)) for crop in (first, second))
    return cv2.multiply(*thinned, scale=1 / 255).reshape(first.shape)


def _looked_up(crop: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(crop, levels.round().clip(0, 255).astype(np.uint8)[None]).reshape(crop.shape)


# Training batches: augmented square crops, drawn so that rare things are seen often.

CACHE_BYTES = 4 << 30
_ON_OBJECT = 0.5
_ON_MISTAKE = 0.2
_MISTAKE_SCORE = 0.2

Piece = tuple[int, np.ndarray, np.ndarray]
"""Where a part of a crop came from: its sample, the matrix from there, and its corner in the crop."""


class Batch(NamedTuple):
    pixels: np.ndarray  # uint8 [n, side, side, channels]
    objects: np.ndarray  # float32 rows of image, class, x0, y0, x1, y1
    sources: list[list[Piece]]


class Crops:
    """Crops have `side` pixels a side, rounded up to what the networks take."""

    def __init__(
        self,
        samples: Iterable[Sample],
        classes: Sequence[str],
        preprocess: Preprocess,
        side: int,
        augment: Augment,
    ) -> None:
        self._preprocess = preprocess
        self._augment = augment
        self._samples: list[Sample] = []
        self._objects: list[np.ndarray] = []
        self._cache: dict[int, np.ndarray] = {}
        self.sizes: list[tuple[int, ...]] = []
        held = 0
        for index, sample in enumerate(samples):
            original = read_image(sample.path)
            pixels = preprocess(original)
            self._samples.append(sample)
            self._objects.append(_objects(sample, classes, original, pixels))
            self.sizes.append(pixels.shape[:2])
            held += pixels.nbytes
            if held < CACHE_BYTES:
                self._cache[index] = pixels
        self.side = padded(side)
        self._spots = [(index, row) for index, rows in enumerate(self._objects) for row in rows]
        self.objects = np.vstack(self._objects)  # rows of class and box, in prepared pixels
        counts = Counter(row[0] for _, row in self._spots)
        self._odds = np.cumsum([counts[row[0]] ** -0.5 for _, row in self._spots])
        self._mistakes: deque[tuple[int, np.ndarray]] = deque(maxlen=512)

    def batch(self, rng: np.random.Generator, count: int, augment: Augment | None = None) -> Batch:
        crops = []
        objects = []
        sources = []
        for slot in range(count):
            crop, rows, pieces = self._crop(rng, augment or self._augment)
            crops.append(crop)
            objects += [(slot, *row) for row in rows]
            sources.append(pieces)
        return Batch(np.stack(crops), np.array(objects, np.float32).reshape(-1, 6), sources)

    def note_mistakes(self, batch: Batch, false_scores: np.ndarray) -> None:
        """Remember the worst false alarm of each crop, from scores [n, h, w] that are zero near real objects."""
        for pieces, scores in zip(batch.sources, false_scores, strict=True):
            if pieces and scores.max() > _MISTAKE_SCORE:
                spot = (np.array(np.unravel_index(scores.argmax(), scores.shape)) + 0.5)[::-1] * self.side / len(scores)
                index, matrix, corner = next(piece for piece in reversed(pieces) if (spot >= piece[2]).all())
                self._mistakes.append((index, np.linalg.solve(matrix[:, :2], spot - corner - matrix[:, 2])))

    def _crop(self, rng: np.random.Generator, augment: Augment) -> tuple[np.ndarray, np.ndarray, list[Piece]]:
        whole = np.full(2, self.side)
        corner = np.zeros(2, int)
        draw = rng.random()
        if draw < augment.overlay:
            (first, rows, _), (second, more, _) = (self._piece(rng, whole, augment, outside) for outside in (GREY, 255))
            return relight(rng, overlaid(rng, first, second), augment.jitter), np.vstack([rows, more]), []
        parts = [(corner, whole)]
        if draw < augment.overlay + augment.mosaic:
            cut = rng.permutation([0, int(self.side * rng.uniform(0.35, 0.65))])
            parts = [(corner, np.where(cut, cut, whole)), (cut, whole - cut)]
        crop = np.empty((*whole, self._preprocess.channels), np.uint8)
        objects = []
        pieces = []
        for corner, window in parts:
            pixels, rows, source = self._piece(rng, window, augment)
            crop[corner[1] :, corner[0] :][: window[1], : window[0]] = relight(rng, pixels, augment.jitter)
            objects.append(rows + np.r_[0, corner, corner])
            pieces.append((*source, corner))
        return crop, np.vstack(objects), pieces

    def _piece(
        self, rng: np.random.Generator, window: np.ndarray, augment: Augment, outside: int = GREY
    ) -> tuple[np.ndarray, np.ndarray, tuple[int, np.ndarray]]:
        index, spot = self._choose(rng)
        pixels = self._cache[index] if index in self._cache else self._preprocess(read_image(self._samples[index].path))
        matrix = placement(rng, np.array(pixels.shape[1::-1]), spot, window, augment)
        return warp(pixels, matrix, window, outside), visible(self._objects[index], matrix, window), (index, matrix)

    def _choose(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        draw = rng.random()
        if draw < _ON_OBJECT and self._spots:
            index, row = self._spots[np.searchsorted(self._odds, rng.random() * self._odds[-1])]
            return index, (row[1:3] + row[3:]) / 2
        if draw < _ON_OBJECT + _ON_MISTAKE and len(self._mistakes) > 64:
            return self._mistakes[rng.integers(len(self._mistakes))]
        index = int(rng.integers(len(self._samples)))
        return index, rng.random(2) * self.sizes[index][::-1]


class Prefetcher:
    """Cuts the next batch on another thread while this one trains.

    Only that thread touches `crops`, and in a fixed order, so a seed gives the same batches on any machine.
    """

    def __init__(self, crops: Crops, rng: np.random.Generator, count: int) -> None:
        self._crops = crops
        self._cut = partial(crops.batch, rng, count)
        self._worker = ThreadPoolExecutor(1, "crops")
        self._next = self._worker.submit(self._cut)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.shutdown()

    def take(self) -> Batch:
        batch = self._next.result()
        self._next = self._worker.submit(self._cut)
        return batch

    def note_mistakes(self, batch: Batch, false_scores: np.ndarray) -> None:
        self._worker.submit(self._crops.note_mistakes, batch, false_scores)


def _objects(sample: Sample, classes: Sequence[str], original: np.ndarray, prepared: np.ndarray) -> np.ndarray:
    """Rows of class and box in the prepared image."""
    extent = np.array(original.shape[1::-1] * 2)
    rows = []
    for name, box in (label for label in sample.labels if label.name in classes):
        rows.append([classes.index(name), *np.clip(box, 0, extent) / extent * (prepared.shape[1::-1] * 2)])
    return np.reshape(rows, (-1, 5))
