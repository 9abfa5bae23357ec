"""A made-up frame that takes every step a real one does, to compile kernels and to time them."""

import numpy as np

from appliance.vision.cage.silhouette import MEDIAN, running_middle
from appliance.vision.settings import CageViews, Outline, Quality, WholeViews

_ANY_SIZE = (1024, 768)


def card(
    views: CageViews | WholeViews, outline: Outline | None, size: tuple[int, int] | None = None, colour: bool = False
) -> tuple[np.ndarray, CageViews | WholeViews]:
    """The frame, and `views` without the user's limits of quality, which were set for real frames.

    `size` is the width and height to take where `views` states none.
    """
    size = size or _ANY_SIZE
    width, height = views.width or size[0], views.height or size[1]
    if isinstance(views, WholeViews):
        _, _, right, bottom = views.region or (0, 0, 0, 0)
        ramp = (np.add.outer(np.arange(max(height, bottom)), np.arange(max(width, right))) % 64 + 96).astype(np.uint8)
        left, top, right, bottom = views.region or (0, 0, width, height)
        quarter, eighth = (bottom - top) // 4, (right - left) // 8
        ramp[top + quarter : bottom - quarter, left + 3 * eighth : right - 3 * eighth] = 20  # a part to gauge
        lax = WholeViews(region=views.region, mask=views.mask, min_lit=0, min_contrast=0, min_sharpness=0)
        return np.dstack([ramp, ramp, ramp // 2]) if colour else ramp, lax
    running_middle(np.zeros((1, 1)), 1, MEDIAN)  # Only a backlit frame takes this step.
    along = height * width // views.across
    narrowest = min(strip.end - strip.start for strip in views.layout)
    length, diameter = 0.85 * along, 0.65 * narrowest
    if outline:
        length, diameter = np.max(outline.points_mm, axis=0) / views.mm_per_px
    top, radius = (
        int(np.clip(*each))
        for each in (((along - length) / 2, 14, along / 2 - 18), (diameter / 2, 10, narrowest / 2 - 14))
    )
    frame = np.full((along, views.across), 10, np.uint8)
    for strip in views.layout:
        centre = (strip.start + strip.end) // 2
        frame[top:-top, centre - radius : centre + radius] = 120
    pixels = frame if views.base in ("bottom", "top") else np.ascontiguousarray(frame.T)
    look = views.look.model_copy(update={"min_grain": 0})
    return pixels, views.model_copy(update={"quality": Quality(), "look": look})
