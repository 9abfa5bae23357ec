"""Each kind of dimension, from a part's sections. All are in mm, and raise Unusable for what cannot be measured.

The cage's four views give a diameter in two directions, a quarter of a turn apart. One view gives it in one.
"""

import numpy as np

from appliance.vision.cage.silhouette import runs_of
from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.part import NARROW_PX, Part, Sections
from appliance.vision.gauging.settings import Dimension, Zone

_LONGEST_GAP_PX = 12
"""A square step shows no side edge over a few rows. A longer stretch without one could hide anything."""
_ALIKE = 0.01
"""The share by which opposite views may differ. Past it, the wider has dirt on it."""
_LEAST_STEP_PX, _CROSSING_PX, _STEEP = 2.0, 3.0, 1.0
"""Of radius: the least step, and how far either side of its middle its slope is taken. Then the slope of a face."""
_BEARING_PX = 64
_TURN = np.linspace(0, 2 * np.pi, 360, endpoint=False)


def measure(part: Part, dimension: Dimension) -> float:
    """The dimension's zones must have been `placed`."""
    height = dimension.height_mm or 0
    match dimension.measure:
        case "length":
            return part.length
        case "diameter":
            return float(_diameters(_at(part, height)).mean())
        case "ovality":
            return float(np.ptp(_diameters(_at(part, height))))
        case "min_diameter":
            return float(np.nanmin(_diameters(_within(part, dimension.zone))))
        case "max_diameter":
            return float(np.nanmax(_diameters(_within(part, dimension.zone))))
        case "step":
            return _step(part, _within(part, dimension.zone), dimension.diameter_mm)
        case "runout":
            return _runout(_at(part, height), _bearings(part, dimension.datum))


def _at(part: Part, height: float) -> Sections:
    if height >= part.rough_length:
        raise Unusable(f"the part is only {part.rough_length:.1f} mm long")
    sections = part.sections(height, height)
    if np.isnan(_diameters(sections)).any():
        raise Unusable(f"no edge shows at height {height:g}")
    return sections


def _on_part(part: Part, zone: Zone | None) -> tuple[float, float]:
    """A zone may reach past an end, as the rules' zones do, but most of it must lie on the part."""
    assert isinstance(zone, tuple)
    clear = NARROW_PX * part.mm_per_px
    low = max(zone[0], clear)
    high = min(zone[1], part.length - clear) if zone[1] > part.rough_length - 4 * clear else zone[1]
    if 2 * (high - low) < zone[1] - zone[0]:
        raise Unusable(f"most of the zone is off the part, which is {part.rough_length:.1f} mm long")
    return low, high


def _bearings(part: Part, datum: Zone | None) -> list[Sections]:
    """A datum's two ends, on which it would turn in V-blocks, or all of a short one."""
    low, high = _on_part(part, datum)
    width = _BEARING_PX * part.mm_per_px
    if high - low < 3 * width:
        return [part.sections(low, high)]
    return [part.sections(low, low + width), part.sections(high - width, high)]


def _within(part: Part, zone: Zone | None) -> Sections:
    sections = part.sections(*_on_part(part, zone))
    hidden = np.isnan(_diameters(sections)).any(0)
    if len(runs_of(hidden, _LONGEST_GAP_PX)) or 2 * hidden.sum() > len(hidden):
        start, end = max(runs_of(hidden, 1), key=np.ptp)
        raise Unusable(f"no edge shows at height {sections.heights[(start + end) // 2]:.1f}")
    return sections


def _diameters(sections: Sections) -> np.ndarray:
    """As [direction, height]."""
    if len(sections.diameters) == 1:
        return sections.diameters
    front, back = np.split(sections.diameters, 2)
    return np.where(np.abs(front - back) < _ALIKE * front, (front + back) / 2, np.fmin(front, back))


def _step(part: Part, sections: Sections, diameter: float | None) -> float:
    """The height at which the part has this diameter, or else the mean of those at the zone's two ends."""
    radii = _diameters(sections).mean(0) / 2
    seen = np.isfinite(radii)
    heights = sections.heights[seen]
    radii = radii[seen]
    inner, outer = sorted(radii[[0, -1]])
    target = (inner + outer) / 2 if diameter is None else diameter / 2
    reach = min(target - inner, outer - target, _CROSSING_PX * 2 * part.mm_per_px) / 2
    if 4 * reach < _LEAST_STEP_PX * part.mm_per_px:
        raise Unusable(f"no step shows: the zone runs from {2 * radii[0]:.2f} to {2 * radii[-1]:.2f} mm across")
    facing = 1 if radii[0] > radii[-1] else -1
    beyond = (target - radii) * facing
    before, after = np.flatnonzero(beyond < -reach)[-1], np.flatnonzero(beyond > reach)[0]
    if before > after:
        raise Unusable("the zone has more than one step")
    if (after - before - 1) * part.mm_per_px > max(2 * reach / _STEEP, NARROW_PX * part.mm_per_px):
        return float(np.polyfit(beyond[before + 1 : after], heights[before + 1 : after], 1)[1])
    across = target + max(reach, part.mm_per_px / 2) * np.array([-1, 0, 1])
    return part.face_height(heights[[before, after]].mean(), across, outer, facing)


def _runout(section: Sections, bearings: list[Sections]) -> float:
    """What an indicator on this section would show in one turn about the datum's axis."""
    offsets = np.empty(len(section.centres))
    heights = np.hstack([each.heights for each in bearings])
    for view, centres in enumerate(np.hstack([each.centres for each in bearings])):
        seen = np.isfinite(centres)
        if seen.mean() < 0.75 or seen.sum() < 2:
            raise Unusable("the datum's edges do not show in every view")
        axis = np.polyfit(heights[seen] - section.heights[0], centres[seen], 1)
        offsets[view] = section.centres[view, 0] - axis[1]
    if np.isnan(offsets).any():
        raise Unusable(f"no edge shows at height {section.heights[0]:g}")
    if len(offsets) == 1:
        return float(2 * abs(offsets[0]))
    x, z = (offsets[:2] - offsets[2:]) / 2
    ovality = np.subtract(*_diameters(section)[:, 0])
    return float(np.ptp(x * np.cos(_TURN) + z * np.sin(_TURN) + ovality / 4 * np.cos(2 * _TURN)))
