"""Decoders: the interface, what they all share, and the one-stage network's."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from onnxruntime import InferenceSession

from appliance.vision.detect.preprocess import stack

# What every architecture gives the detector.
#
# A decoder is built from an ONNX Runtime session. Whatever else it needs is in the model's own metadata, which the
# bundle's checksum covers.

INPUT = "pixels"
"""The name of the input of every model that linesift exports: prepared bytes, [n, h, w, channels]."""


class Detections(NamedTuple):
    """One picture's detections, best first. Scores run from 0 to 1, and boxes are in the prepared picture's pixels."""

    peaks: np.ndarray  # each class's highest score, before any threshold
    class_ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    heat: np.ndarray | None = None  # a map of scores that spans the prepared picture, at any resolution
    input: tuple[int, int] | None = None  # what the network saw, if that is not the padded picture
    fault: str = ""  # why nothing can be proven from this picture


class OutputDecoder(Protocol):
    classes: int
    """How many classes the model was made with."""

    tiles: bool
    """Whether a part of a picture is judged as it would be within the whole, so that a large one may be cut up."""

    def __call__(self, prepared: Sequence[np.ndarray], thresholds: np.ndarray) -> list[Detections]:
        """`prepared` pictures pad to one size. `thresholds` holds the lowest score wanted of each class."""


# From the one-stage network's two maps to boxes. This stays outside the graph, where INT8 would cost accuracy.
#
# Each cell of STRIDE pixels gives a logit a class, and four box offsets, to the left, top, right and bottom of its box.
# An offset t means STRIDE * sinh(t) pixels: fine near zero, fast-growing for large objects, and free to be negative,
# which a box smaller than a cell needs.

STRIDE = 8
SLACK = STRIDE / 2
"""Boxes grow by this much a side before overlaps are measured, so that a pixel's error does not part two tiny ones."""

MAX_CANDIDATES = 1000
MAX_DETECTIONS = 100
_SAME_OBJECT = 0.45
_VOTES = 0.6
OUTWARD = np.array([-1, -1, 1, 1], np.float32)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair of boxes, [len(first), len(second)]."""
    return _overlap(first.T[:, :, None], second.T[:, None])


def _overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of boxes whose edges lie along the first axis."""
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    shared = width * np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    return shared / np.maximum((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared, 1e-9)


def suppress(class_ids: np.ndarray, scores: np.ndarray, boxes: np.ndarray, same: float = _SAME_OBJECT) -> np.ndarray:
    """Indices, best first, of the boxes that no better box of their class overlaps by more than `same`."""
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return np.asarray(cv2.dnn.NMSBoxesBatched(sized, scores, class_ids.astype(np.int32), 0, same), int)[:MAX_DETECTIONS]


def decode(
    logits: np.ndarray, offsets: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Classes, logits and boxes, best first, from maps [classes, h, w] and [4, h, w] and each class's lowest logit."""
    found = np.flatnonzero(logits >= thresholds[:, None, None])
    if not len(found):
        return found, np.empty(0, logits.dtype), np.empty((0, 4))
    if len(found) > MAX_CANDIDATES:
        strengths = logits.take(found)
        found = found[strengths >= np.partition(strengths, -MAX_CANDIDATES)[-MAX_CANDIDATES]]
    found = found[np.argsort(-logits.take(found), kind="stable")[:MAX_CANDIDATES]]
    class_ids, rows, columns = np.unravel_index(found, logits.shape)
    strengths = logits[class_ids, rows, columns]
    centres = np.stack([columns, rows, columns, rows], 1, dtype=np.float32) + 0.5
    boxes = STRIDE * (centres + OUTWARD * np.sinh(offsets[:, rows, columns].T.clip(-8, 8)))
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    grown = boxes + SLACK * OUTWARD
    scores = sigmoid(strengths)
    kept = suppress(class_ids, scores, grown)
    # Box voting: the suppressed boxes help to place the edges of the box that was kept.
    survivor, voter = _voters(class_ids, grown, kept)
    votes = np.square(scores[voter])
    edges = [np.bincount(survivor, votes * edge, len(kept)) for edge in boxes[voter].T]
    return class_ids[kept], strengths[kept], (edges / np.bincount(survivor, votes, len(kept))).T


def _voters(class_ids: np.ndarray, boxes: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a place in `kept` and a box of its class that overlaps it by _VOTES. Its centre then lies inside."""
    x0, y0, x1, y1 = boxes[kept].T[:, :, None]
    x, y = (boxes[:, 0] + boxes[:, 2]) / 2, (boxes[:, 1] + boxes[:, 3]) / 2
    near = (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1) & (class_ids[kept, None] == class_ids)
    survivor, voter = np.divmod(np.flatnonzero(near), len(boxes))
    agree = _overlap(boxes[kept[survivor]].T, boxes[voter].T) >= _VOTES
    return survivor[agree], voter[agree]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -40, 40), dtype=np.float64))


def logit(scores: np.ndarray) -> np.ndarray:
    scores = np.clip(scores, 1e-12, 1 - 1e-12)
    return np.log(scores / (1 - scores))


# Runs the one-stage network, on the picture alone or on its mirror images as well.

OUTPUTS = ("logits", "reaches")
MIRRORS = "mirrors"
"""Metadata: `h`, `v` or `h,v`. The maps of those mirror images are averaged with the picture's own."""
_TO_FOUR_CHANNELS = {1: cv2.COLOR_GRAY2BGRA, 3: cv2.COLOR_BGR2BGRA}


class OneStageDecoder:
    tiles = True

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self.classes = session.get_outputs()[0].shape[1]
        self._takes_four_channels = session.get_inputs()[0].shape[3] == 4
        mirrors = session.get_modelmeta().custom_metadata_map.get(MIRRORS, "")
        self._senses = [(y, x) for y in (1, -1)[: 1 + ("v" in mirrors)] for x in (1, -1)[: 1 + ("h" in mirrors)]]

    def __call__(self, prepared: Sequence[np.ndarray], thresholds: np.ndarray) -> list[Detections]:
        if self._takes_four_channels:
            prepared = [cv2.cvtColor(each, _TO_FOUR_CHANNELS[each.shape[2]]) for each in prepared]
        batch = stack(prepared)
        lowest = logit(thresholds).astype(np.float32)
        found = []
        looks = [self._maps(batch, *senses) for senses in self._senses]
        maps = looks[0] if len(looks) == 1 else _joined(*map(np.array, zip(*looks, strict=True)))
        for logits, offsets in zip(*maps, strict=True):
            class_ids, strengths, boxes = decode(logits, offsets, lowest)
            found.append(Detections(sigmoid(logits.max((1, 2))), class_ids, sigmoid(strengths), boxes))
        return found

    def _maps(self, batch: np.ndarray, y: int, x: int) -> tuple[np.ndarray, np.ndarray]:
        if x < 0:  # OpenCV does this 40 times as fast as NumPy.
            batch = cv2.flip(batch.reshape(-1, *batch.shape[2:]), 1).reshape(batch.shape)
        logits, offsets = self._session.run(OUTPUTS, {INPUT: np.ascontiguousarray(batch[:, ::y])})
        if x < 0 or y < 0:
            offsets = offsets[:, [1 - x, 2 - y, 1 + x, 2 + y]]
        return logits[:, :, ::y, ::x], offsets[:, :, ::y, ::x]


def _joined(logits: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges maps [flips, n, ...]. Only a few cells answer for a large object, and other ones do in its mirror image,
    so each flip is weighted at a cell by its score there.
    """
    power = np.square(sigmoid(logits))
    say = power.max(2, keepdims=True)
    return logit(np.sqrt(power.mean(0))).astype(np.float32), (say * offsets).sum(0) / say.sum(0)
