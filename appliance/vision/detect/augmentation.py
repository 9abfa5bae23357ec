"""Test-time augmentation at what scores near its threshold, for a cage bundle that has no second stage.

A network's score for a faint spot swings with where the spot falls on its grid of cells, and most false alarms are
lucky swings. So a doubtful spot is cut out at several shifts and mirrorings, and judged by its mean score.

The constants are shares of a class's threshold. That was chosen on single passes, whose highest false score is higher
than any mean's, so a mean is held to a lower threshold. A spot that gets no test-time augmentation is held to the
threshold itself.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from appliance.records import Detection
from appliance.vision.detect.detector import Detector
from appliance.vision.detect.preprocess import GREY
from appliance.vision.detect.second_stage import Doubt, Spot, sort_by_doubt

DOUBTFUL = 0.58
MEAN_SHARE = 0.85
MOST_SPOTS = 4
"""Bounds the time that a frame can take."""
_SIDE = 64
_AUGMENTATIONS = ((0, 0, 1), (2, 6, -1), (4, 4, -1), (6, 2, 1), (1, 3, -1), (3, 1, 1), (5, 7, 1), (7, 5, -1))
"""Shifts across and down within a cell, and -1 for a mirror image."""


def detect_augmented(detector: Detector, views: Sequence[np.ndarray]) -> tuple[list[list[Detection]], float]:
    """Each grey view's detections, and the first stage's highest score."""
    thresholds = detector.bundle.thresholds
    preprocess = detector.bundle.manifest.preprocess
    # A crop is not what the network saw if the bundle resizes or levels each picture as a whole.
    most_spots = 0 if preprocess.size or preprocess.level else MOST_SPOTS
    kept, doubtful, score = sort_by_doubt(detector, views, Doubt(DOUBTFUL, most_spots, _SIDE, _stands_alone))
    looks = detector.detect([crop for view, found in doubtful for crop in _crops(views[view], found)], min_score=0.99)
    means = np.reshape([seen.score for seen in looks], (-1, len(_AUGMENTATIONS))).mean(1).tolist()
    for (view, found), mean in zip(doubtful, means, strict=True):
        if mean >= MEAN_SHARE * thresholds[found.label]:
            kept[view].append(replace(found, score=mean))
    return kept, score


def _stands_alone(spot: Spot, stronger: Sequence[Spot]) -> bool:
    """A stronger spot in the same crop would lend this one its score."""
    view, found = spot
    return not any(view == other_view and _in_crop(found, other) for other_view, other in stronger)


def _centre(found: Detection) -> tuple[int, int]:
    x0, y0, x1, y1 = found.box
    return int(x0 + x1) // 2, int(y0 + y1) // 2


def _in_crop(found: Detection, other: Detection) -> bool:
    x, y = _centre(found)
    x0, y0, x1, y1 = other.box
    return max(x0 - x, x - x1, y0 - y, y - y1) < _SIDE / 2 + 4


def _crops(view: np.ndarray, found: Detection) -> list[np.ndarray]:
    padded = cv2.copyMakeBorder(view, _SIDE, _SIDE, _SIDE, _SIDE, cv2.BORDER_CONSTANT, value=GREY)
    x, y = (middle + _SIDE // 2 - 4 for middle in _centre(found))
    return [
        padded[y + down :, x + across :][:_SIDE, :_SIDE][:, ::sense].copy() for across, down, sense in _AUGMENTATIONS
    ]
