"""Is it the right part, whole and the right way up? Its silhouette is held to the outline."""

import cv2
import numpy as np

from appliance.vision.cage.silhouette import Silhouette
from appliance.vision.settings import BINNING, Outline

_SUSTAINED_MM = 0.3
"""An edge must deviate over this length, so that dust on it does not count."""


def misfit(part: Silhouette, outline: Outline, mm_per_px: float) -> str | None:
    """Why the part does not have this outline, or None if it does."""
    length, heights, radii = part.length * mm_per_px, part.heights * mm_per_px, part.radii * mm_per_px
    if abs(length - outline.length_mm) > outline.length_tolerance_mm:
        name = "short part" if length < outline.length_mm else "wrong part"
        return f"{name}: {length:.2f} mm long, not {outline.length_mm:g}"
    wanted = _radius_at(heights, outline)
    excess = _excess(radii, wanted, outline, mm_per_px * BINNING)
    if excess.max() <= 0:
        return None
    if _excess(radii[:, ::-1], wanted, outline, mm_per_px * BINNING).max() <= 0:
        return "upside-down part"
    side, at = np.unravel_index(excess.argmax(), excess.shape)
    return f"wrong part: {2 * radii[side, at]:.2f} mm across at height {heights[at]:.1f}, not {2 * wanted[at]:.2f}"


def stray_mm(part: Silhouette, outline: Outline, mm_per_px: float) -> float:
    """The least tolerance of the diameter with which the part fits."""
    excess = _excess(
        part.radii * mm_per_px, _radius_at(part.heights * mm_per_px, outline), outline, mm_per_px * BINNING
    )
    return 2 * float(excess.max()) + outline.diameter_tolerance_mm


def _radius_at(heights: np.ndarray, outline: Outline) -> np.ndarray:
    corners, diameters = np.array(outline.points_mm).T
    return np.interp(heights, corners, diameters / 2)


def _excess(radii: np.ndarray, wanted: np.ndarray, outline: Outline, step_mm: float) -> np.ndarray:
    """How far each edge lies outside the band round the outline. Steps may move by half the length's tolerance."""
    slack, sustained = (
        np.ones((1, 2 * round(mm / 2 / step_mm) + 1), np.uint8) for mm in (outline.length_tolerance_mm, _SUSTAINED_MM)
    )
    outside = np.maximum(cv2.erode(wanted[None], slack) - radii, radii - cv2.dilate(wanted[None], slack))
    return cv2.erode(outside, sustained) - outline.diameter_tolerance_mm / 2
