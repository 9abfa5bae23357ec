"""What a training set of cage frames teaches beside its marks: the parts' outline and profiles, and the limits.

Invariants:
- A limit lies clear of every good part, and short of what it is there to catch.
- A part that is left out as bad widens no limit.
- A limit that the station file states holds while teaching too.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.learn.teach.limit import limit_for
from appliance.vision.cage.appearance import MUCH_SATURATED
from appliance.vision.cage.bands import band, departures, logarithms, window
from appliance.vision.cage.silhouette import Silhouette
from appliance.vision.cage.surface import Surface
from appliance.vision.frame_checks import mean_level, white_share
from appliance.vision.gauging.outline import misfit, stray_mm
from appliance.vision.settings import Appearance, CageViews, Envelope, Outline, Quality

# Learns a turned part's outline from its silhouettes, and its profiles of light and width.

_FAITHFUL_PX = 1.0
_MOST_MISFITS, _WIDER, _WIDENINGS = 0.1, 1.5, 3
_SPARE, _SCARCE_POWER = 1.6, 0.7
_LEAST_TOLERANCE = np.array([[0.1], [0.025]])
"""Of the light and the width, as shares."""
_NEAR_MM, _POOLED = 1.0, 1.6
"""A training set shows little of any one height, so each allows what its neighbours need, and more than the middling
one.
"""


def learn_outline(parts: Sequence[Silhouette], cage: CageViews) -> Outline:
    """The median part, with the usual tolerances, or somewhat wider ones if over a tenth of the parts need them."""
    mm_per_px = cage.mm_per_px
    length = float(np.median([part.length for part in parts]))
    heights = np.linspace(0, length, round(length))
    radius = np.median([np.interp(heights * part.length / length, part.heights, _edge(part)) for part in parts], axis=0)
    corners = cv2.approxPolyDP(np.stack([heights, radius], axis=1).astype(np.float32), _FAITHFUL_PX, closed=False)[:, 0]
    points = (corners[:: len(corners) // 256 + 1].astype(float) * (mm_per_px, 2 * mm_per_px)).round(2)
    outline = Outline(points_mm=tuple(map(tuple, points.tolist())))
    if cage.look.polished:
        return _roomy(outline, parts, cage)
    for _ in range(_WIDENINGS):
        if sum(bool(misfit(part, outline, mm_per_px)) for part in parts) <= max(1, _MOST_MISFITS * len(parts)):
            break
        tolerances = outline.model_dump(exclude={"points_mm"})
        outline = outline.model_copy(update={name: round(_WIDER * mm, 2) for name, mm in tolerances.items()})
    return outline


def _edge(part: Silhouette) -> np.ndarray:
    return np.sort(part.radii, axis=0)[2:-2].mean(0)


def _roomy(outline: Outline, parts: Sequence[Silhouette], cage: CageViews) -> Outline:
    """A dim edge moves with the lamp and the waviness, and a faded one is no edge. The profile gauges instead."""
    mm_per_px = cage.mm_per_px
    lengths = np.abs([part.length * mm_per_px - outline.length_mm for part in parts])
    length = max(outline.length_tolerance_mm, round(_SPARE**2 * float(np.quantile(lengths, 0.8)), 2))
    outline = outline.model_copy(update={"length_tolerance_mm": length})
    strays = [stray_mm(part, outline, mm_per_px) for part in parts]
    needed = np.max(outline.points_mm, axis=0)[1] if cage.look.faded else _SPARE**2 * np.quantile(strays, 0.85)
    diameter = max(outline.diameter_tolerance_mm, round(float(needed), 2))
    return outline.model_copy(update={"diameter_tolerance_mm": diameter})


def learn_envelopes(profiles: Sequence[np.ndarray], cage: CageViews, robust: bool) -> tuple[Envelope, Envelope | None]:
    """The light's, and for a polished part the width's. `robust` ones hold though an eighth of the parts are bad."""
    measured = [logarithms(profile) for profile in profiles]
    count = int(np.median([each.shape[1] for each in measured]))
    stretched = np.array([cv2.resize(each, (count, 2)) for each in measured])
    stretched[:, 0] -= np.median(stretched[:, 0], axis=1, keepdims=True)
    usual = np.median(stretched, axis=0)
    strays = np.abs([departures(each, usual, cage.mm_per_px) for each in measured])
    tolerance = 2 * _SPARE * np.quantile(strays, 0.85, axis=0, method="lower")
    if not robust:
        tolerance = np.maximum(tolerance, _SPARE * strays.max(0))
    tolerance = np.maximum(tolerance, np.maximum(_POOLED * np.median(tolerance, axis=1)[:, None], _LEAST_TOLERANCE))
    # A few grey levels or pixels are a larger share where the part is dim or narrow.
    scarce = np.exp(_SCARCE_POWER * (np.median(usual, axis=1)[:, None] - usual))
    if cage.look.faded:
        scarce[1] = scarce.max(0)
    if cage.look.polished:
        tolerance = np.maximum(tolerance, scarce * np.median(tolerance, axis=1)[:, None])
    tolerance = cv2.dilate(tolerance, window(_NEAR_MM, cage.mm_per_px))
    if robust:
        tolerance *= _SPARE
    light, width = (
        Envelope(usual=tuple(middle.round(3).tolist()), tolerance=tuple(room.round(3).tolist()))
        for middle, room in zip(usual, tolerance, strict=True)
    )
    return light, width if cage.look.polished else None


# The limits.

_RARELY = 0.002
"""The share of good parts that may be rejected for a large mark."""
_ROOM, _POLISHED_ROOM = 1.5, 2.5
"""The limit for a large mark is once to twice this many times the usual part's. Waviness has a long tail."""
_DIMMER, _BRIGHTER = 0.55, 1.2
"""The light may change this much before a frame is dark or blown out. Drift is noticed sooner."""
_SPARE_WHITE = 0.01


def learn_cage(
    surfaces: Sequence[Surface], names: Sequence[str], least: int
) -> tuple[CageViews, Outline, dict[int, str]]:
    """The cage with its learnt limits, the parts' outline, and why each part that does not fit them is left out.

    At least `least` parts must fit.
    """
    cage = surfaces[0].cage
    outline = learn_outline([surface.part for surface in surfaces], cage)
    light, width = learn_envelopes([surface.profile for surface in surfaces], cage, robust=True)
    trial = cage.model_copy(update={"look": cage.look.model_copy(update={"light": light, "width": width})})
    reasons = (misfit(each.part, outline, cage.mm_per_px) or band(each.profile, trial) for each in surfaces)
    wrong = {index: why for index, why in enumerate(reasons) if why}
    if len(surfaces) - len(wrong) < max(least, 0.6 * len(surfaces)):
        first = min(wrong)
        raise InputError(
            f"{len(wrong)} of the {len(surfaces)} parts differ in shape or shade from the rest, such as "
            f"{names[first]} ({wrong[first]}). Teach one kind of part at a time, all the same way up."
        )
    good = [surface for index, surface in enumerate(surfaces) if index not in wrong]
    learnt = {"quality": _quality(good), "max_unlike_level": _unlike_limit(good), "look": _look(good)}
    return cage.model_copy(update=learnt), outline, wrong


def _quality(surfaces: Sequence[Surface]) -> Quality:
    """Room for a lamp that wanders, and for the place of an edge between two pixels."""
    traces = [trace for surface in surfaces for trace in surface.part.traces]
    saturated, brighter = (max(white_share(trace.counts, gain) for trace in traces) for gain in (1, _BRIGHTER))
    widest = np.quantile([trace.edge_px for trace in traces], 0.98)
    return Quality(
        min_level=round(_DIMMER * min(mean_level(trace.counts) for trace in traces)),
        max_saturated=round(min(_SPARE_WHITE + brighter, saturated + 0.4 * (1 - saturated)), 3),
        max_edge_px=round(min(1 + 1.2 * widest, 5.5), 2),
    )


def _unlike_limit(surfaces: Sequence[Surface]) -> float:
    levels = np.array([surface.unlike_level(()) for surface in surfaces])
    usual = float(np.median(levels))
    room = _POLISHED_ROOM if surfaces[0].cage.look.polished else _ROOM
    limit = np.clip(limit_for(levels.clip(max=2 * room * usual), _RARELY), room * usual, 2 * room * usual)
    return round(max(float(limit), CageViews().max_unlike_level), 2)


def _look(surfaces: Sequence[Surface]) -> Appearance:
    cage = surfaces[0].cage
    light, width = learn_envelopes([surface.profile for surface in surfaces], cage, robust=False)
    traces = [trace for surface in surfaces for trace in surface.part.traces]
    learnt = {
        "dark_px": round(32 + 2 * max(trace.dark_px for trace in traces)) if cage.look.polished else 0,
        "min_grain": round(0.7 * min(trace.grain for trace in traces), 3) if cage.look.faded else 0,
    }
    return cage.look.model_copy(update={**learnt, "light": light, "width": width})


def cage_warnings(surfaces: Sequence[Surface], cage: CageViews) -> list[str]:
    """What a user should know of the parts that were learnt. `cage` is from `learn_cage`."""
    warnings = []
    stated = surfaces[0].cage
    blotchy = sum(surface.unlike_level(()) > stated.max_unlike_level for surface in surfaces)
    if "max_unlike_level" in stated.model_fields_set and blotchy > max(1, 0.02 * len(surfaces)):
        warnings.append(
            f"a station would reject {blotchy} of these parts as 'large mark'. Remove 'max_unlike_level' from the "
            f"station file's 'views', so that the learnt {cage.max_unlike_level:g} applies."
        )
    saturated = np.median([white_share(trace.counts) for surface in surfaces for trace in surface.part.traces])
    if saturated > MUCH_SATURATED:
        warnings.append(f"{saturated:.0%} of each part is burnt out, and can hide a stain. Lower the exposure.")
    if cage.look.faded:
        warnings.append(
            "the parts' flanks fade into the background, so a diameter is that of the lit part, and a stain may not "
            "show where the metal is dark. A backlight gives the true outline, and a dome lights more of the part."
        )
    return warnings
