"""The silhouette of one dark part on a backlight, in a frame that has one view."""

import cv2
import numpy as np

from appliance.vision.cage.silhouette import LEAST_ROWS, REACH, Silhouette, Trace, fit_axis, solid
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import CONTRAST, Appearance

_DUST_SHARE, _SAME_ROWS = 0.03, 0.8
"""A piece with under this share of the largest one's area is dust. Pieces of one part share this much of their rows."""


def find_alone(frame: np.ndarray) -> Silhouette:
    """`frame` is grey and upright."""
    points = 2 * _outline(np.ascontiguousarray(frame[1::2, 1::2])) + 1
    if points.min() < REACH or (points.max(0) >= np.array(frame.shape[::-1]) - REACH).any():
        raise Unusable("cut off: the part reaches the border; check the trigger's delay, the guides and views.region")
    x, y = points.T
    rows, row_of = np.unique(y, return_inverse=True)
    left, right = np.full((2, len(rows)), [[np.inf], [-np.inf]])
    np.minimum.at(left, row_of, x - 0.5)
    np.maximum.at(right, row_of, x + 1.5)
    wide = right - left >= np.median(right - left) / 2
    axis, slant = fit_axis(rows[wide], (left + right)[wide] / 2)
    # Each end's outermost point, moved square to the axis until it lies on it.
    on_axis = (y + slant * (x - axis)) / (1 + slant**2)
    trace = Trace(rows.astype(float), left, right, axis, slant, on_axis.min() - 0.5, on_axis.max() + 1.5)
    return solid([trace], np.ones(1), Appearance())


def _outline(half: np.ndarray) -> np.ndarray:
    """Points round the part, as [x, y]. Highlights from a front light may split it lengthwise into pieces."""
    backlight = np.quantile(np.concatenate([half[0], half[-1], half[:, 0], half[:, -1]]), 0.25)
    darkest = float(half[::4, ::4].min())
    if backlight - darkest < 2 * CONTRAST:
        raise Unusable("empty: no dark part shows on a backlight; check the trigger's delay and that the lamp fires")
    mask = cv2.threshold(half, (backlight + darkest) / 2, 1, cv2.THRESH_BINARY_INV)[1]
    pieces = [piece[:, 0] for piece in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]]
    areas = np.array([cv2.contourArea(piece) for piece in pieces])
    largest = pieces[areas.argmax()]
    if np.ptp(largest[:, 1]) < LEAST_ROWS:
        raise Unusable("empty: nothing on the backlight is large enough to be a part; check the trigger's delay")
    pieces = [piece for piece, area in zip(pieces, areas, strict=True) if area >= _DUST_SHARE * areas.max()]
    own = [_shared_rows(piece, largest) >= _SAME_ROWS for piece in pieces]
    points = np.concatenate([piece for piece, whole in zip(pieces, own, strict=True) if whole])
    hull = cv2.convexHull(points)
    if any(cv2.pointPolygonTest(hull, piece.mean(0), False) < 0 for piece in pieces):
        raise Unusable("crowded: more than one thing is on the backlight; parts are too close, or debris lies there")
    return points


def _shared_rows(one: np.ndarray, other: np.ndarray) -> float:
    tops = (one[:, 1].min(), other[:, 1].min())
    bottoms = (one[:, 1].max(), other[:, 1].max())
    return (min(bottoms) - max(tops)) / max(max(bottoms) - min(tops), 1)
