"""One frame as a surface: its views, and the way from a box in a view to a place on the part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from appliance.records import Box, Detection, Finding
from appliance.vision.cage.bands import band, profiles
from appliance.vision.cage.silhouette import Silhouette, as_sent, find, upright
from appliance.vision.cage.unroll import (
    KNEE,
    MARGIN,
    NEUTRAL,
    broad_changes,
    flatten,
    flatten_polished,
    project,
    unroll,
    used_rows,
    view_size,
)
from appliance.vision.frame_checks import check_size
from appliance.vision.gauging.outline import misfit
from appliance.vision.settings import BINNING, VIEWS, CageViews, Outline

Coordinate = TypeVar("Coordinate", float, np.ndarray)
_SAME_SPOT_MM = 0.2
_FRINGE_PX, _FRINGE_SHARE = 1.5, 0.15
"""A mark fades out this far beyond its box, in a view's pixels and as a share of the box."""
_CELL, _BROAD = 4, 4
"""A broad patch is _BROAD cells a side, and a cell _CELL pixels of a view."""
_SLOPED, _ON_SLOPE = 0.15, 0.6
"""A tilted part's shoulder is lit differently from each side, so a difference counts for less on such a slope."""


@dataclass(frozen=True, slots=True)
class _Patch:
    """Heights in mm and angles in radians. `right` may pass a full turn, so that it always exceeds `left`."""

    low: float
    high: float
    left: float
    right: float
    views: frozenset[int]
    best: tuple[int, Detection]


@dataclass(frozen=True, slots=True)
class Surface:
    cage: CageViews
    part: Silhouette
    views: np.ndarray
    frame: np.ndarray
    """Grey and upright. It may be the camera's own buffer, and so holds only while the frame is being judged."""
    profile: np.ndarray
    """From `bands.profiles`."""
    unlike: np.ndarray
    """For each row of cells, the most that a broad patch there differs from the other sides, in grey levels."""

    @classmethod
    def of(cls, pixels: np.ndarray, cage: CageViews) -> "Surface":
        """Raises Unusable if the frame proves nothing."""
        check_size(pixels, cage.width, cage.height)
        frame = upright(pixels, cage.base)
        part = find(frame, cage)
        levels = unroll(frame, part)
        profile = profiles(levels, part, cage.look.faded)
        if cage.look.polished:
            return cls(cage, part, flatten_polished(levels, part), frame, profile, _unlike_polished(levels, part))
        views = flatten(levels, part)
        return cls(cage, part, views, frame, profile, _unlike(views))

    @property
    def rows(self) -> slice:
        """The rows of a view that show the part."""
        return used_rows(self.part)

    @property
    def quarter_turn_px(self) -> float:
        """The columns between the places where two neighbouring views see one spot."""
        return self.views.shape[2] * math.pi / 4 / self.part.span

    def height_px(self, y: Coordinate) -> Coordinate:
        """How far a view's row lies above the part's base, in the frame's pixels."""
        return (self.views.shape[1] - MARGIN - y) * BINNING

    def angle(self, x: Coordinate) -> Coordinate:
        """How far a view's column lies round the part from the view's middle, in radians."""
        return (2 * x / self.views.shape[2] - 1) * self.part.span

    def in_upright_frame(self, view: int, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where points of a view lie in `frame`."""
        return project(self.part, view, self.height_px(y), self.angle(x))

    def misfit(self, outline: Outline | None) -> str | None:
        """Why the part as a whole rejects, for its shape or for a band all round it, or None."""
        shape = outline and misfit(self.part, outline, self.cage.mm_per_px)
        return shape or band(self.profile, self.cage)

    def large_mark(self, explained: Sequence[Finding]) -> str | None:
        """Large marks are the rarest in training and the easiest to measure, so they are not left to a detector."""
        level = self.unlike_level(explained)
        if level <= self.cage.max_unlike_level:
            return None
        return f"large mark: a patch differs from the other sides by {level:.1f} grey levels"

    def unlike_level(self, explained: Sequence[Finding]) -> float:
        """The most that any broad patch differs from the other sides, in grey levels, away from `explained`."""
        rows = self.views.shape[1] // _CELL
        heights = (rows * _CELL - MARGIN - (np.arange(rows) + 0.5) * _CELL) * self.cage.view_mm_per_px
        reach = _CELL * _BROAD * self.cage.view_mm_per_px
        near = self.radius_mm(heights[:, None] + reach * np.linspace(-0.5, 0.5, 5))
        weights = np.where(np.ptp(near, axis=1) > _SLOPED * reach, _ON_SLOPE, 1)
        for finding in explained:
            weights *= np.abs(heights - (finding.height_mm or 0)) > (finding.size_mm or 0) / 2 + reach
        return float((weights * self.unlike).max())

    def without(self, detections: Sequence[Sequence[Detection]]) -> list[np.ndarray]:
        """The views with each view's detections blanked, both there and where its neighbours see the same place."""
        views = self.views.copy()
        quarter = self.quarter_turn_px
        for view, seen in enumerate(detections):
            for x0, y0, x1, y1 in (detection.box for detection in seen):
                across, down = (_FRINGE_PX + _FRINGE_SHARE * side for side in (x1 - x0, y1 - y0))
                for turn in (-1, 0, 1):
                    corners = [x0 - across - turn * quarter, y0 - down, x1 + across - turn * quarter, y1 + down]
                    left, top, right, bottom = (max(round(each), 0) for each in corners)
                    views[(view + turn) % VIEWS, top:bottom, left:right] = NEUTRAL
        return list(views)

    def radius_mm(self, height_mm: float | np.ndarray) -> np.ndarray:
        scale = self.cage.mm_per_px
        return np.maximum(np.interp(height_mm / scale, self.part.heights, self.part.radius), 1) * scale

    def in_view(self, view: int, height_mm: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where points of the surface lie in a view's pixels, or would if it reached so far."""
        rows, columns = self.views.shape[1:]
        turn = (angle - view * math.pi / 2 + math.pi) % math.tau - math.pi
        return (turn / self.part.span + 1) * columns / 2, rows - MARGIN - height_mm / self.cage.view_mm_per_px

    def findings(self, detections: Sequence[Sequence[Detection]]) -> list[Finding]:
        """Each view's detections placed on the part. Those of one label that touch become one finding."""
        merged: list[_Patch] = []
        for view, seen in enumerate(detections):
            for patch in (self._patch(view, detection) for detection in seen):
                apart = []
                for other in merged:
                    joined = self._join(patch, other)
                    patch = joined or patch
                    apart += [] if joined else [other]
                merged = [*apart, patch]
        return [self._finding(patch) for patch in merged]

    def _patch(self, view: int, detection: Detection) -> _Patch:
        x0, y0, x1, y1 = detection.box
        low, high = (self.height_px(y) * self.cage.mm_per_px for y in (y1, y0))
        left, right = (view * math.pi / 2 + self.angle(x) for x in (x0, x1))
        return _Patch(low, high, left, right, frozenset([view]), (view, detection))

    def _join(self, one: _Patch, other: _Patch) -> _Patch | None:
        gap = max(one.low, other.low) - min(one.high, other.high)
        if one.best[1].label != other.best[1].label or gap > _SAME_SPOT_MM:
            return None
        turns = math.tau * round((one.left + one.right - other.left - other.right) / 2 / math.tau)
        other = replace(other, left=other.left + turns, right=other.right + turns)
        if (max(one.left, other.left) - min(one.right, other.right)) * self.radius_mm(one.low) > _SAME_SPOT_MM:
            return None
        heights = (min(one.low, other.low), max(one.high, other.high))
        angles = (min(one.left, other.left), max(one.right, other.right))
        return _Patch(*heights, *angles, one.views | other.views, max(one.best, other.best, key=lambda b: b[1].score))

    def _finding(self, patch: _Patch) -> Finding:
        view, best = patch.best
        height = (patch.low + patch.high) / 2
        arc = min(patch.right - patch.left, math.tau) * float(self.radius_mm(height))
        return Finding(
            best.label,
            best.score,
            self.in_frame(view, best.box),
            tuple(sorted(patch.views)),
            height_mm=round(height, 2),
            angle_deg=round(math.degrees(patch.left + patch.right) / 2 % 360, 1) % 360,
            size_mm=round(max(arc, patch.high - patch.low), 2),
        )

    def in_frame(self, view: int, box: Box) -> Box:
        """Where a box of a view lies in the frame as the camera sent it."""
        x0, y0, x1, y1 = box
        x, y = self.in_upright_frame(view, np.array([x0, x0, x1, x1]), np.array([y0, y1, y0, y1]))
        x, y = as_sent(x, y, self.cage)
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())


def _unlike(views: np.ndarray) -> np.ndarray:
    patches = [cv2.blur(view, (_BROAD, _BROAD), borderType=cv2.BORDER_REFLECT) for view in _cells(views)]
    most = np.abs(np.array(patches, np.int16) - NEUTRAL).max((0, 2))
    return KNEE * most / np.sqrt(np.maximum(127**2 - most**2, 1))


def _unlike_polished(levels: np.ndarray, part: Silhouette) -> np.ndarray:
    rows = used_rows(part)
    first = rows.start // _CELL + 1
    end = rows.stop // _CELL
    unlike = np.zeros(view_size(part)[0] // _CELL)
    whole_cells = levels[:, first * _CELL - rows.start : end * _CELL - rows.start]
    unlike[first:end] = np.abs(broad_changes(_cells(whole_cells))).max((0, 2))
    return unlike


def _cells(views: np.ndarray) -> np.ndarray:
    cells = views.reshape(-1, views.shape[2])
    for _ in range(2):  # two halvings give the cells' means many times faster than one resize
        cells = cv2.resize(cells, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cells.reshape(VIEWS, -1, cells.shape[1])
