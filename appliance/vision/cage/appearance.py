"""How to cut frames that no bundle has described yet: their layout, and whether the part is satin or polished."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from appliance.vision.cage.silhouette import Silhouette, edge_width, find, upright
from appliance.vision.cage.surface import Surface
from appliance.vision.frame_checks import Unusable, check_size
from appliance.vision.settings import MAX_SIDE, MIN_STRIP, VIEWS, Appearance, CageViews, Quality

MUCH_SATURATED = 0.1
"""If this share of a part is white, a stain can hide in it."""
ANY_QUALITY = Quality(min_level=0, max_saturated=1, max_edge_px=8)
_TEACHABLE = Quality(min_level=20, max_saturated=0.7, max_edge_px=5)
"""Past these, no set-up shows a defect."""
_CONTRASTS = (3, 5, 8, 14, 24, 40)
_NEARLY_ALL = 0.97
_SHARP_PX, _SHARP_STEP = 3.2, 10
"""A side that is a true edge is this narrow, and steps by this many grey levels in one pixel."""
_MOST_DARK = 0.25
"""The share of the frame that a dark stretch of the part may span."""
_PLAIN_UNLIKE = 3.0


def cage_for(probes: Sequence[np.ndarray], station: CageViews | None, mm_per_px: float | None) -> CageViews | None:
    """How to cut frames like these, or None if they are no cage frames and no station says that they are."""
    for layout in [station] if station else _plain_layouts(probes[0], mm_per_px):
        if look := _plain_look(probes, layout) or _polished_look(probes, layout):
            quality = _TEACHABLE.model_copy(update=layout.quality.model_dump(exclude_unset=True))
            return layout.model_copy(update={"quality": quality, "look": look})
    return station


def _plain_layouts(pixels: np.ndarray, mm_per_px: float | None) -> list[CageViews]:
    height, width = pixels.shape[:2]
    if not VIEWS * MIN_STRIP <= min(height, width) <= max(height, width) <= MAX_SIDE:
        return []
    keys = {"width": width, "height": height, **({"mm_per_px": min(mm_per_px, 10)} if mm_per_px else {})}
    return [CageViews.model_validate({**keys, "base": base}) for base in ("bottom", "left")]


def _plain_look(probes: Sequence[np.ndarray], layout: CageViews) -> Appearance | None:
    """The look that trained bundles have, if it suits these parts: all of each shows, and its four sides are alike."""
    cage = layout.model_copy(update={"quality": Quality(), "look": Appearance()})
    surfaces = []
    for pixels in probes:
        with suppress(Unusable):
            surfaces.append(Surface.of(pixels, cage))
    if len(surfaces) < 0.75 * len(probes):
        return None
    return cage.look if np.median([surface.unlike_level(()) for surface in surfaces]) < _PLAIN_UNLIKE else None


def _polished_look(probes: Sequence[np.ndarray], layout: CageViews) -> Appearance | None:
    """With the highest contrast that loses nearly nothing of the part, and that is a step clear of the background."""
    dark_px = _MOST_DARK * layout.width * layout.height / layout.across
    looks = [Appearance(polished=True, contrast=contrast, dark_px=dark_px) for contrast in _CONTRASTS]
    found = {
        look: _silhouettes(probes, layout.model_copy(update={"quality": ANY_QUALITY, "look": look})) for look in looks
    }
    most = max(map(len, found.values()))
    if 2 * most <= len(probes):
        return None
    usable = [look for look in looks if len(found[look]) == most]
    areas = {look: np.median([part.radius.sum() for part in found[look]]) for look in usable[1:] or usable}
    look = [look for look, area in areas.items() if area >= _NEARLY_ALL * max(areas.values())][-1]
    sides = [trace.edges[1] for part in found[look] for trace in part.traces]
    sharp = [edge_width(side) <= _SHARP_PX and np.abs(np.diff(side)).max() >= _SHARP_STEP for side in sides]
    return look.model_copy(update={"faded": bool(np.mean(sharp) < 0.75)})


def _silhouettes(probes: Sequence[np.ndarray], cage: CageViews) -> list[Silhouette]:
    parts = []
    for pixels in probes:
        with suppress(Unusable):
            check_size(pixels, cage.width, cage.height)
            parts.append(find(upright(pixels, cage.base), cage))
    return parts
