"""Learns which marks a good turned part may carry, from the cage's flattened views.

A view of a good part is noise, dust and a trace of shading, so there is no pattern to remember. What is learnt is how
strongly each filter answers at each height and angle, and how far past that a good part's worst spot goes. Dust thus
raises the threshold for the smallest filters alone, and the end of a highlight only where it ends.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from appliance.learn.teach.graph import Graph, seven_bits, single
from appliance.learn.teach.method import Example, Fitted
from appliance.learn.teach.paint import paint_plain
from appliance.progress import progress
from appliance.vision.cage.unroll import NEUTRAL
from appliance.vision.detect.decoders import INPUT
from appliance.vision.detect.detector import open_session
from appliance.vision.detect.preprocess import GREY
from appliance.vision.detect.taught import as_view

# A fixed bank of INT8 filters for the shapes that a defect can have. None was fitted to any data.
#
# Spots answer to a stain, slopes to the light and dark walls of a dent, lines to a crack and edges to a scratch. The
# same bank runs on each halving of the picture. A filter's answer is the strongest within a cell, for each sign apart.

CELLS = (8, 8, 8, 16)
"""Pixels of the picture to a cell's side, at each halving."""
SAFE_STEPS = (6.0,) * len(CELLS)
"""Steps of the answers' bytes at which hardly a picture can exceed their range."""
FOLDS = 5
LEAST_SPREAD = 0.4
_REACH, _COLUMNS = 5, 12
"""A filter's columns are fed as channels. ONNX Runtime's fast kernel wants those in fours, and filters in sixteens."""
_SURROUND = 0.7
"""The share of the light around a filter that is taken off. Without it, the broad shading of a tilt swamps a pit."""


def _bank() -> np.ndarray:
    """[filter, column, row, 1], of length 1."""
    x, y = np.mgrid[-_REACH : _COLUMNS - _REACH, -_REACH : _REACH + 1]

    def turned(count: int) -> list[np.ndarray]:
        return [(x + 1j * y) * np.exp(-1j * np.pi * turn / count) for turn in range(count)]

    def bell(place: np.ndarray, along: float, across: float) -> np.ndarray:
        return np.exp(-((place.real / along) ** 2 + (place.imag / across) ** 2) / 2)

    spots = [bell(x + 1j * y, width, width) for width in (1, 1.5)]
    slopes = [place.real * bell(place, 1.15, 1.15) for place in turned(6)]
    lines = [bell(place, 3.5, 0.7) for place in turned(8)]
    edges = [place.imag * bell(place, 3.5, 0.7) for place in turned(8)]
    around = bell(x + 1j * y, 3, 3)
    shapes = [each - _SURROUND * around * each.sum() / around.sum() for each in (*spots, *slopes, *lines, *edges)]
    return np.array([sign * each / np.linalg.norm(each) for sign in (1, -1) for each in shapes])[..., None]


def answers(graph: Graph, plane: str, steps: Sequence[float]) -> list[str]:
    """For each halving, [1, filter, row, column] in its steps. `plane` is floats [1, 1, h, w], and GREY is nothing."""
    weights, scales = seven_bits(_bank())
    coding = (single(1), np.array(GREY, np.uint8))
    found = []
    for halving, (cell, step) in enumerate(zip(CELLS, steps, strict=True)):
        if halving:
            plane = graph("AveragePool", plane, kernel_shape=[2, 2], strides=[2, 2])
        coded = graph("QuantizeLinear", plane, single(1), np.array(0, np.uint8))
        coded = graph("Pad", coded, [0, 0, _REACH, _REACH, 0, 0, _REACH, _COLUMNS - _REACH], coding[1])
        coded = graph("Concat", *(graph("Slice", coded, [x], [x - _COLUMNS], [3]) for x in range(_COLUMNS)), axis=1)
        inputs = (coded, *coding, weights, scales, np.zeros(len(scales), np.int8), single(step), np.array(0, np.uint8))
        side = [cell >> halving] * 2
        filtered = graph("QLinearConv", *inputs)
        found.append(graph.floats(graph("MaxPool", filtered, kernel_shape=side, strides=side)))
    return found


def worst_spots(worst: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread for each filter of `worst` [part, filter], each part's strongest answer in deviations.

    A bad part that has not been found yet must not raise the threshold enough to hide another, so far values are drawn
    in.
    """
    middle, high = np.quantile(worst, (0.5, 0.8), axis=0, method="lower")
    worst = np.minimum(worst, middle + 8 * np.maximum(high - middle, LEAST_SPREAD))
    return worst.mean(0), np.maximum(worst.std(0), LEAST_SPREAD)


# Learns which marks a good turned part may carry, from the cage's flattened views.

_SPARE_ROWS = 32
"""A view's height is rounded up to this, so a good part may come one step taller than any that was taught."""
_HEADROOM = 4
"""A filter's range, in the strongest answers of a usual part. The limit lies well inside it."""
_TRUST = (1, 0.8, 0.5, 0.5)
"""The weight of each halving. Tilt and water marks give the coarse ones longer tails than a training set can show."""
_STANDARD_ERRORS = 2


class _Threshold(NamedTuple):
    """A cell's anomaly score is (answer - level) * gain. Both are [filter, row, column]."""

    level: np.ndarray
    gain: np.ndarray


class Marks:
    """Methods take the indices of the good parts to learn from."""

    def __init__(self, good: Sequence[Example], bad: Sequence[Example], threads: int) -> None:
        self._good = good
        parts = [example.pictures for example in good]
        rows, columns = np.quantile([view.shape for views in parts for view in views], 0.75, axis=0, method="lower")
        self._size = (int(rows) + _SPARE_ROWS, int(columns))
        self._threads = threads
        probes = self._answers(parts[:: max(1, len(parts) // 5)], SAFE_STEPS)
        strongest = [np.median(each.max((1, 2, 3))) + 1 for each in probes]
        self._steps = [step * min(1, _HEADROOM * most / 255) for step, most in zip(SAFE_STEPS, strongest, strict=True)]
        self._halvings = self._answers(progress(parts, "measuring", "part"), self._steps)
        self._bad_halvings = self._answers([example.pictures for example in bad], self._steps)

    def fit(self, kept: np.ndarray) -> Fitted:
        """Bad parts are only scored."""
        held_out = np.empty(len(kept))
        folds = np.arange(len(kept)) % FOLDS
        for fold in np.unique(folds):
            held = folds == fold
            held_out[held] = self._scores(kept[~held], [cells[kept[held]] for cells in self._halvings])

        def with_plain_defect(positions: Sequence[int]) -> np.ndarray:
            random = np.random.default_rng(0)
            views = [_with_blot(self._good[kept[position]].pictures[0], random) for position in positions]
            return self._scores(kept, self._answers([[view] for view in views], self._steps))

        def model(metadata: dict[str, str]) -> bytes:
            graph, output = self._network(kept)
            return graph.model([output], **metadata)

        bad = self._scores(kept, self._bad_halvings) if self._bad_halvings else np.empty(0)
        return Fitted(held_out, bad, with_plain_defect, model)

    def _network(self, kept: np.ndarray) -> tuple[Graph, str]:
        graph, found = self._graph(self._steps)
        maps = []
        for answer, cells, cell, trust in zip(found, self._halvings, CELLS, _TRUST, strict=True):
            level, gain = (graph.floats(each.astype(np.float16)) for each in _learn(cells[kept], trust))
            highest = graph("ReduceMax", graph("Mul", graph("Sub", answer, level), gain), [1])
            maps.append(graph("Resize", highest, "", single([1, 1, *[cell / CELLS[0]] * 2]), mode="nearest"))
        return graph, graph("Squeeze", graph("Max", *maps), [1])

    def _scores(self, kept: np.ndarray, judged: Sequence[np.ndarray]) -> np.ndarray:
        """`judged` holds the answers of some parts, for each halving."""
        scores = []
        for cells, others, trust in zip(self._halvings, judged, _TRUST, strict=True):
            threshold = _learn(cells[kept], trust)
            scores.append(((others - threshold.level) * threshold.gain).max((1, 2, 3)))
        return np.max(scores, axis=0).astype(float)

    def _graph(self, steps: Sequence[float]) -> tuple[Graph, list[str]]:
        graph = Graph()
        plane = graph("Reshape", graph.bytes_in(INPUT, [1, *self._size, 1]), [1, 1, *self._size])
        return graph, answers(graph, graph.floats(plane), steps)

    def _answers(self, parts: Iterable[Sequence[np.ndarray]], steps: Sequence[float]) -> list[np.ndarray]:
        """For each halving, [part, filter, row, column]: the strongest answer of any of the part's views."""
        graph, found = self._graph(steps)
        session = open_session(graph.model(found), self._threads)
        each_part = []
        for views in parts:
            runs = [session.run(None, {INPUT: as_view(view, *self._size)[0][None]}) for view in views]
            each_part.append([np.max(cells, axis=0)[0].astype(np.uint8) for cells in zip(*runs, strict=True)])
        return [np.array(cells) for cells in zip(*each_part, strict=True)]


def is_view(pixels: np.ndarray) -> bool:
    """Whether the cage cut this picture: it is NEUTRAL on the whole, and blank below the part's base."""
    if pixels.ndim != 2 or any(side % _SPARE_ROWS for side in pixels.shape):
        return False
    change = np.abs(pixels.astype(np.int16) - NEUTRAL)
    return bool(abs(np.median(pixels) - NEUTRAL) <= 4 and change[-4:].mean() < change[len(pixels) // 2 :].mean() / 2)


def _with_blot(view: np.ndarray, random: np.random.Generator) -> np.ndarray:
    middle = np.zeros(view.shape, bool)
    middle[len(view) // 3 : -len(view) // 3] = True
    return paint_plain(view[:, :, None], middle, random)[:, :, 0]


def _learn(parts: np.ndarray, trust: float) -> _Threshold:
    cells = parts.astype(np.float32)
    mean, variance = cells.mean(0), cells.var(0)
    # A training set says little of one cell, and a part's ends, steps and highlights move. So no cell is held to be
    # calmer than those around it, or than the middling height at its angle. It keeps a higher level only where that is
    # no chance.
    proven = mean - _STANDARD_ERRORS * np.sqrt(variance / len(cells))
    level = np.maximum(_pooled(mean), proven)
    spread = np.sqrt(_pooled(variance)) + LEAST_SPREAD
    spread = np.maximum(spread, np.median(spread, axis=(1, 2), keepdims=True))
    cells -= level
    cells /= spread
    usual, varies = (each[:, None, None] for each in worst_spots(cells.max((2, 3))))
    return _Threshold(level + spread * usual, trust / (spread * varies))


def _pooled(values: np.ndarray) -> np.ndarray:
    around = np.array([cv2.blur(each, (3, 3), borderType=cv2.BORDER_REFLECT) for each in values])
    return np.maximum(around, np.median(values, axis=1, keepdims=True))
