"""The proof that a scan shows a whole person, sharply. Without it, finding nothing means nothing.

Every measure is a ratio within the scan, or a length, so none depends on gain or on a model. A reason begins with its
cause, by which the person's screen chooses what to ask of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from appliance.imaging.body import BodyPicture, turns
from appliance.imaging.grid import Grid
from appliance.imaging.motion import Steadiness, motion
from appliance.imaging.scan import Aperture
from appliance.stations.kiosk.array import ScanError
from appliance.stations.kiosk.settings import LimitSettings
from appliance.vision.zones import ARM_FROM_M, LEVELS, SIDES, SOLES, USUAL_STATURE_M

SMOOTH_M = 0.0075
"""Speckle is averaged over this."""
SMALLEST_M2 = 0.2
"""Every person shows more than this to a panel, so the power that so much of a picture reaches is the body's level."""
SURFACE_CONTRAST = 8
"""A column whose peak has this many times the power of its floor holds a surface. Noise reaches about 5."""
NOISE_DB = 7.5
"""The contrast of noise alone is just under this."""
CLEAR_ECHO = 0.4
"""With this share of its power, an echo would give a picture far above the noise, if it came from the volume."""
UNCALIBRATED_DEG = 35
"""Channels that differ by this much also differ in gain, so that some seem dead."""
FAINT, PLAIN = 0.03, 0.4
"""Of the body's level. Below the first nothing was seen, and above the second something surely was."""
FAINT_ON_ARC = 0.01
"""Most of a body glints for some place on an arc, so there the level is that of a glint."""
AT_EDGE = 0.085
"""Of the body's level. The edge of a picture lies beyond the scanner's, so a body there is dim, but haze is dimmer."""
ARC_EDGE_GAIN = 7
"""An arc lights the sides of its picture so much less than a flat panel does."""
ABSORBED = 0.2
"""Of the diffuse echo of the legs and head. Clothes and slant do not dim the trunk so much."""
LEAST_LIMB_M = 0.04
HOLE_M = 0.05
"""A part of the body that is unseen over this width and height could hide something."""
LIT_SHARE_OF_ARC = 0.58
"""An array on an arc looks at its axis, and lights well only this share of the arc's width."""
LEAST_STATURE_M = 1.0
WIDEST_HEAD_M = 0.28
HIGHEST_SHOULDERS_M = 1.75
WHOLE_FROM_M, WHOLE_TO_M, WHOLE_REACH_M = 0.1, 1.8, 0.3
"""A scanner that covers less is not meant to hold a whole person, and answers only for what it covers."""


@dataclass(frozen=True)
class FieldOfView:
    """What a scanner covers: heights above the floor, and its reach to either side of `middle`, which is a y."""

    grid: Grid
    floor_m: float
    low: float
    high: float
    middle: float
    reach: float
    turning: bool

    @classmethod
    def of(cls, aperture: Aperture, grid: Grid, floor_m: float) -> "FieldOfView":
        x, y = aperture.centres[..., 0], aperture.centres[..., 1]
        lit = (y.max() - y.min()) / 2 * (LIT_SHARE_OF_ARC if turns(aperture) else 1)
        left, right = np.clip(grid.y.bounds, (y.max() + y.min()) / 2 - lit, (y.max() + y.min()) / 2 + lit)
        low, high = np.clip(grid.x.bounds, x.min(), x.max()) - floor_m
        return cls(
            grid, floor_m, float(low), float(high), float(left + right) / 2, float(right - left) / 2, turns(aperture)
        )

    @property
    def heights(self) -> np.ndarray:
        """Of a picture's rows."""
        return self.grid.x.points[::-1] - self.floor_m

    @property
    def across(self) -> np.ndarray:
        """Of a picture's columns, from the middle."""
        return self.grid.y.points - self.middle

    @cached_property
    def unseen(self) -> tuple[str, ...]:
        """The parts of a person of usual stature that are not wholly covered."""
        tops = [1.0, *LEVELS.values()]
        spans = {part: (start, top) for (part, start), top in zip(LEVELS.items(), tops, strict=False)}
        spans["arm"] = (LEVELS["waist"], LEVELS["head"])
        low = (self.low - WHOLE_FROM_M) / USUAL_STATURE_M
        high = self.high / USUAL_STATURE_M
        parts = {part for part, (start, top) in spans.items() if start < low or top > high}
        if self.reach < WHOLE_REACH_M:
            parts |= {"arm"} if self.reach > ARM_FROM_M else spans.keys() - {"head"}
        return (*(part for part in spans if part in parts), SOLES)

    def pixels(self, metres: float) -> int:
        return max(round(metres / self.grid.y.step), 1)


class Silhouette:
    """Where one panel saw a body. `middle` is from the middle of the booth, and `stature` is None if it is cut off."""

    def __init__(self, picture: BodyPicture, view: FieldOfView) -> None:
        assert picture.floor is not None
        power, floor = (
            cv2.GaussianBlur(each, (0, 0), SMOOTH_M / view.grid.y.step) for each in (picture.power, picture.floor)
        )
        share = min(SMALLEST_M2 / view.grid.y.step**2 / power.size, 0.25)
        level = max(float(np.quantile(power, 1 - share)), 1e-12)
        surface = power > SURFACE_CONTRAST * floor
        self.seen = _opened(surface & (power > (FAINT_ON_ARC if view.turning else FAINT) * level), view.pixels(0.015))
        self.plain = self.seen & (power > PLAIN * level)
        self.contrast_db = 10 * float(np.log10(level / (np.median(floor) + 1e-12) + 1e-12))
        """Of the body's level over the noise."""
        self.middle = float(np.average(view.across, weights=self.seen.sum(0) + 1e-9))
        spine = np.abs(view.across - self.middle) < 0.04
        filled = np.flatnonzero(_opened(self.seen[:, spine].mean(1, keepdims=True) > 0.5, view.pixels(0.09)))
        top = float(view.heights[filled[0]]) if len(filled) else 0.0
        self.stature = top if top < view.high - 0.03 or view.high >= WHOLE_TO_M else None
        self.power = power / level
        """As shares of the body's level."""
        ends = picture.depth_m[self.plain] / np.ptp(view.grid.z.bounds)
        self.at_range_ends = float(np.mean((ends < 0.05) | (ends > 0.95))) if len(ends) else 0.0


def require_whole_person(
    silhouettes: Sequence[Silhouette],
    echoes: Sequence[Steadiness],
    known_dead: Sequence[Sequence[int]],
    view: FieldOfView,
    limits: LimitSettings,
) -> None:
    """Raises ScanError. The scanner's own faults are looked for first, since they distort all that follows."""
    for side, silhouette, steadiness, dead in zip(SIDES, silhouettes, echoes, known_dead, strict=True):
        _require_echo(side, silhouette, steadiness, limits)
        _require_channels(side, steadiness, dead, limits)
    if (moved := motion(*echoes)) > limits.max_lurch:
        raise ScanError(f"the person moved during the scan (lurch {moved:.2f})")
    for side, steadiness in zip(SIDES, echoes, strict=True):
        if (error := steadiness.row_error_deg()) > limits.max_phase_error_deg:
            raise ScanError(f"out of focus: the {side} panel's rows differ by {error:.0f} degrees, so something shook")
    for side, silhouette in zip(SIDES, silhouettes, strict=True):
        _require_inside(side, silhouette, view, limits)
    for side, silhouette, other in zip(SIDES, silhouettes, silhouettes[::-1], strict=True):
        _require_no_holes(side, silhouette, other, view)


def _require_echo(side: str, silhouette: Silhouette, steadiness: Steadiness, limits: LimitSettings) -> None:
    if len(blank := steadiness.blank()):
        raise ScanError(f"blank rows on the {side} panel, between rows {blank[0]} and {blank[-1]}")
    if silhouette.contrast_db >= limits.min_contrast_db:
        return
    if steadiness.echo_share() > CLEAR_ECHO:
        raise ScanError(
            f"off the marks: the {side} panel has an echo, but from outside its volume. The person is too near or too "
            "far, or else its crosstalk is not calibrated away"
        )
    if silhouette.contrast_db < NOISE_DB:
        raise ScanError(f"the {side} panel sees no person: the booth is empty, or the panel is dead")
    raise ScanError(f"too noisy: the body is only {silhouette.contrast_db:.0f} dB above the {side} panel's noise")


def _require_channels(side: str, steadiness: Steadiness, dead: Sequence[int], limits: LimitSettings) -> None:
    silent = np.setdiff1d(steadiness.silent(), dead)
    error = steadiness.channel_error_deg()
    if len(silent) > limits.max_silent_channels and error < UNCALIBRATED_DEG:
        raise ScanError(f"dead channels on the {side} panel, at {silent[:12].tolist()}")
    if error > limits.max_phase_error_deg or len(silent) > limits.max_silent_channels:
        raise ScanError(
            f"out of focus: the {side} panel's channels differ by {error:.0f} degrees. "
            "Calibrate them with 'linesift channels calibrate', and name the files under 'calibration'"
        )


def _require_inside(side: str, silhouette: Silhouette, view: FieldOfView, limits: LimitSettings) -> None:
    if silhouette.seen.mean() < limits.min_body_share:
        raise ScanError(f"off the marks: the {side} panel sees only a little of a person")
    if abs(silhouette.middle) > limits.max_off_centre_m:
        raise ScanError(f"off the marks: the person is {100 * abs(silhouette.middle):.0f} cm or more off centre")
    if silhouette.at_range_ends > 0.1:
        raise ScanError(f"off the marks: the person is too near to the {side} panel, or too far from it")
    sides = silhouette.power[:, [2, -3]]
    sides = sides - 3 * np.quantile(sides, 0.3, axis=0)  # A cylinder's picture has more noise at its sides.
    sides = sides * (ARC_EDGE_GAIN if view.turning else 1)
    top = (silhouette.power * silhouette.seen)[[3]].T
    for edge, power, held in (("side", sides, view.reach >= WHOLE_REACH_M), ("top", top, view.high >= WHOLE_TO_M)):
        if held and any(_opened(line[:, None] > AT_EDGE, view.pixels(LEAST_LIMB_M)).any() for line in power.T):
            raise ScanError(f"outside the picture: the person reaches past the {edge} of the {side} panel")


def _require_no_holes(side: str, silhouette: Silhouette, other: Silhouette, view: FieldOfView) -> None:
    heights = view.heights[:, None]
    across = view.across - silhouette.middle
    covered = (heights > view.low + 0.05) & (heights < view.high - 0.05) & (np.abs(view.across) < view.reach - 0.08)
    unseen = ~silhouette.seen & covered
    hole = view.pixels(HOLE_M)

    def refuse(rows: np.ndarray, what: str) -> None:
        if rows.any():
            raise ScanError(f"partly hidden: the {side} panel {what}. Something absorbs or turns away the echo")

    if (stature := silhouette.stature) is not None:
        if stature < LEAST_STATURE_M:
            raise ScanError(f"partly hidden: the {side} panel sees nobody standing upright")
        solid = silhouette.power > AT_EDGE
        crown = solid[np.abs(view.heights - stature + 0.06).argmin(), np.abs(across) < WIDEST_HEAD_M / 2]
        if stature < HIGHEST_SHOULDERS_M and crown.all() and not silhouette.plain[view.heights > stature + 0.04].any():
            raise ScanError(f"partly hidden: the {side} panel sees no head")
        trunk = (heights > 0.55 * stature) & (heights < 0.73 * stature) & (np.abs(across) < 0.08)
        rest = _opened(silhouette.seen, hole) & ((heights < 0.45 * stature) | (heights > 0.8 * stature))
        dim = silhouette.power < (ABSORBED * np.quantile(silhouette.power[rest], 0.2) if rest.any() else 0)
        refuse(_opened((unseen | dim) & covered & trunk, hole), "sees a hole in the trunk")
    if stature is not None and view.reach >= WHOLE_REACH_M:
        legs = (heights > max(view.low, 0) + 0.15) & (heights < 0.45 * stature)
        for half in (across < 0, across > 0):
            width = (silhouette.seen & half).sum(1, keepdims=True)
            refuse(_opened(legs & (width < view.pixels(0.02)), hole), "sees a gap in a leg")
    mirrored = np.roll(
        other.plain[:, ::-1], round(2 * (view.middle - np.mean(view.grid.y.bounds)) / view.grid.y.step), 1
    )
    refuse(_opened(unseen & mirrored, hole), "sees nothing where the other sees a body")


def _opened(mask: np.ndarray, side: int) -> np.ndarray:
    """What is left of a mask once everything narrower than `side` pixels has been taken away."""
    kernel = np.ones((side, min(side, mask.shape[1])), np.uint8)
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, kernel) > 0
