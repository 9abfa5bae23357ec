"""Learns a turned part's outline from its silhouettes."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.cage.outline import misfit
from appliance.cage.settings import Outline
from appliance.cage.silhouette import Silhouette

_FAITHFUL_PX = 1.0
_MOST_MISFITS, _WIDER, _WIDENINGS = 0.1, 1.5, 3


def learn_outline(parts: Sequence[Silhouette], mm_per_px: float) -> Outline:
    """The median part, with the usual tolerances, or somewhat wider ones if over a tenth of the parts need them."""
    length = float(np.median([part.length for part in parts]))
    heights = np.linspace(0, length, round(length))
    radius = np.median([np.interp(heights * part.length / length, part.heights, part.radius) for part in parts], axis=0)
    corners = cv2.approxPolyDP(np.stack([heights, radius], axis=1).astype(np.float32), _FAITHFUL_PX, closed=False)[:, 0]
    points = (corners[:: len(corners) // 256 + 1].astype(float) * (mm_per_px, 2 * mm_per_px)).round(2)
    outline = Outline(points_mm=tuple(map(tuple, points.tolist())))
    for _ in range(_WIDENINGS):
        if sum(bool(misfit(part, outline, mm_per_px)) for part in parts) <= max(1, _MOST_MISFITS * len(parts)):
            break
        tolerances = outline.model_dump(exclude={"points_mm"})
        outline = outline.model_copy(update={name: round(_WIDER * mm, 2) for name, mm in tolerances.items()})
    return outline
