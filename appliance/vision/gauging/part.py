"""A turned part as the calipers see it: its two ends, and its radii at any height, in every view.

A silhouette says where to look. Heights run along the part's own axis from its base, so a tilt changes no value.
A turned part is symmetric about its axis, so what shows on one side alone over a short stretch is dust, and is left
out. Frames are upright, with the base at the bottom. All is in pixels until it is returned in mm.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from appliance.vision.cage.silhouette import MEDIAN, Silhouette, running_middle
from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.edges import Calipers, Lines

DUST_PX = 17
"""Anything on one side that is shorter along the part is dust. It is half a millimetre at 0.03 mm a pixel."""
WINDOW_PX, NARROW_PX = 17, 5
"""A radius is averaged over the first length, or over the second where the part's shape changes within the first."""
_SAMPLED = 512
"""Places on the sides from which the look of an edge is learnt."""
_END_COLUMNS, _END_REACH, _LEAST_COLUMNS = 96, 14, 8
_MOST_NOD = 0.07
"""Radians. An end that bulges more than such a tilt would make it is rounded."""
_LEAST_NOISE_PX, _SIGMAS = 0.02, 5
_SIDES = np.array([-1, 1])[:, None, None]


@dataclass(frozen=True, slots=True)
class Optics:
    """`scales` is each view's mm a pixel. `offset_px` is how far a part's true edge lies outside the one that shows."""

    scales: np.ndarray
    offset_px: float
    gamma: float | None


@dataclass(frozen=True, slots=True)
class Sections:
    """In mm, as [view, height], with NaN where a view shows no edge. `centres` are to the right, as if unmirrored."""

    heights: np.ndarray
    diameters: np.ndarray
    centres: np.ndarray


class Part:
    """Raises Unusable, from any method, if what it needs cannot be seen."""

    def __init__(self, frame: np.ndarray, silhouette: Silhouette, optics: Optics) -> None:
        self._silhouette = silhouette
        self._optics = optics
        self._measured: dict[tuple[float, float], Sections] = {}
        self._lean = silhouette.lean[:, None]
        self._secant = np.hypot(1, self._lean)
        self._x0, self._y0 = silhouette.origins.T[:, :, None]
        self.views = len(silhouette.origins)
        self.mm_per_px = float(optics.scales.mean())
        self._calipers = Calipers(frame, self._sides(self._rows_at(self._wall_heights())), optics.gamma)
        self._ends, self._nod = self._find_ends()
        if np.isnan(self._ends[0]).any():
            raise Unusable("the part's base does not show clearly")

    @cached_property
    def length(self) -> float:
        """Between the middles of the two ends."""
        base, top = self._ends
        if np.isnan(top).any():
            raise Unusable("the part's top does not show clearly")
        return float(np.median((top - base) * self._mm_per_height))

    @property
    def rough_length(self) -> float:
        return self._silhouette.length * self.mm_per_px

    def sections(self, low: float, high: float) -> Sections:
        """At every pixel's height from `low` to `high`, in mm."""
        if (low, high) not in self._measured:
            self._measured[low, high] = self._sections(low, high)
        return self._measured[low, high]

    def _sections(self, low: float, high: float) -> Sections:
        margin = DUST_PX + WINDOW_PX
        count = round((high - low) / self.mm_per_px) + 1
        step = (high - low) / (count - 1) if count > 1 else self.mm_per_px
        heights = low + step * np.arange(-margin, count + margin)
        along = self._ends[0][:, None] + heights / self._mm_per_height[:, None]
        left, right = self._edges_at(along)
        radii, centres = _without_dust(left, right)
        scales = self._optics.scales[:, None]
        diameters = 2 * (_smoothed(radii) + self._optics.offset_px) * scales
        centres = running_middle(centres, WINDOW_PX, 0.5) * scales * self._silhouette.sense[:, None]
        return Sections(heights[margin:-margin], diameters[:, margin:-margin], centres[:, margin:-margin])

    def face_height(self, height: float, radii: np.ndarray, outer_radius: float, facing: int) -> float:
        """Of a steep face near `height`, at the middle one of three `radii`. `facing` is 1 if it faces the top.

        Its edge is found along columns. A part that leans to the lens shows the face's rim in front of it.
        """
        scales = self._optics.scales[:, None]
        centres = self.sections(height, height).centres * self._silhouette.sense[:, None]
        across = (np.nan_to_num(centres) + np.concatenate([-radii, radii])) / scales
        along = self._ends[0][:, None] + height / self._mm_per_height[:, None]
        found, across = self._along_columns(
            np.broadcast_to(along, across.shape), across, np.full(self.views, facing), 10
        )
        if np.isnan(found).any():
            raise Unusable("the step's face does not show clearly")
        offsets = np.abs(across * scales - np.nan_to_num(centres)) - radii[1]
        spread = offsets - offsets.mean(1, keepdims=True)
        rise = (spread * found).sum(1) / (spread**2).sum(1)
        middles = found.mean(1) - rise * offsets.mean(1) - self._ends[0]
        heights = (middles + facing * self._optics.offset_px) * self._mm_per_height
        by_cone = radii[1] * self._nod**2 / np.maximum(2 * np.abs(rise) * self._optics.scales, 1e-9)
        by_rim = np.abs(self._nod) * np.sqrt(max(outer_radius**2 - radii[1] ** 2, 0))
        # A square face's rim is an ellipse, whose own slope makes `by_cone` half of `by_rim`.
        return float(np.median(heights - facing * np.where(by_cone > 0.3 * by_rim, by_rim, by_cone)))

    @property
    def _mm_per_height(self) -> np.ndarray:
        return self._optics.scales / np.cos(self._nod)

    def _wall_heights(self) -> np.ndarray:
        """Spread over where the wall is upright, since a slope makes an edge look blurred."""
        heights = self._silhouette.heights
        radius = self._silhouette.radius
        changes = np.abs(radius[16:] - radius[:-16])
        if len(changes):
            heights = heights[8:-8][changes <= max(3, np.sort(changes)[len(changes) // 4])]
        count = _SAMPLED // (2 * self.views)
        return np.tile(heights[np.arange(count) * len(heights) // count], (self.views, 1))

    def _in_frame(self, along: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both are [view, point], from the silhouette's origin."""
        x = self._x0 + (across + self._lean * along) / self._secant
        return x, self._y0 - (along - self._lean * across) / self._secant

    def _on_part(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `_in_frame`."""
        right = x - self._x0
        up = self._y0 - y
        return (up + self._lean * right) / self._secant, (right - self._lean * up) / self._secant

    def _rows_at(self, along: np.ndarray) -> np.ndarray:
        """The rows on which the left and the right edge are at these heights, as [side, view, height]."""
        radius = np.interp(along, self._silhouette.heights, self._silhouette.radius)
        return np.floor(self._in_frame(along, _SIDES * radius)[1])

    def _sides(self, rows: np.ndarray) -> Lines:
        """Where the silhouette has the edges on these rows, but for dust, which is in no other view or row nearby."""
        silhouette = self._silhouette
        traced = np.empty(rows.shape)
        for view, trace in enumerate(silhouette.traces):
            traced[0, view] = np.interp(rows[0, view] + 0.5, trace.rows, trace.left)
            traced[1, view] = np.interp(rows[1, view] + 0.5, trace.rows, trace.right)
        along, across = self._on_part(traced, rows + 0.5)
        radii = (across * _SIDES).reshape(2 * self.views, -1)
        elsewhere = np.interp(along, silhouette.heights, silhouette.radius).reshape(radii.shape)
        nearby = running_middle(radii, 2 * DUST_PX + 1, MEDIAN)
        dust = np.maximum(radii - np.maximum(elsewhere, nearby) - 1, 0).reshape(rows.shape)
        guesses = traced - _SIDES * dust * self._secant
        return Lines(rows.reshape(radii.shape), guesses.reshape(radii.shape), np.repeat([1, -1], self.views))

    def _edges_at(self, along: np.ndarray) -> np.ndarray:
        """How far the left and the right edge lie from the axis at these heights, as [side, view, height]."""
        rows = self._rows_at(along)
        rows = rows.max(2, keepdims=True) + 1 - np.arange(np.ptp(rows, axis=2).max() + 3)
        lines = self._sides(rows)
        places = self._calipers.locate(lines)[0]
        shown = np.isfinite(places)
        heights, across = self._on_part(np.where(shown, places, lines.guesses).reshape(rows.shape), rows + 0.5)
        radii = np.where(shown.reshape(rows.shape), across * _SIDES, np.nan)
        rising = np.maximum.accumulate(heights, axis=2)
        found = np.empty((2, *along.shape))
        for side, view in np.ndindex(2, self.views):
            found[side, view] = np.interp(along[view], rising[side, view], radii[side, view], np.nan, np.nan)
        return found

    def _along_columns(
        self, along: np.ndarray, across: np.ndarray, facing: np.ndarray, reach: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The edges nearest to these points, on the columns through them. Arrays may have an axis before the views."""
        x, y = self._in_frame(along, across)
        count = x.shape[-1]
        lines = Lines(np.floor(x).reshape(-1, count), y.reshape(-1, count), facing.ravel(), reach, columns=True)
        places, steps = self._calipers.locate(lines)
        # Where a highlight is nearly as bright as the backlight, the end hardly shows.
        places[steps < 0.3 * steps.max(1, keepdims=True)] = np.nan
        along, found_across = self._on_part(np.floor(x) + 0.5, places.reshape(x.shape))
        return along, np.where(np.isnan(found_across), across, found_across)

    def _find_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the axis meets the base and the top, as [end, view], and each view's tilt towards the lens.

        A flat end that is tilted so shows as half an ellipse, which reaches beyond the end's middle.
        """
        silhouette = self._silhouette
        traces = silhouette.traces
        rows = np.array([[[each.bottom] for each in traces], [[each.top] for each in traces]])
        radii = np.array([silhouette.radius[:8].max(), silhouette.radius[-8:].max()])[:, None, None] + 2
        across = np.broadcast_to(radii * np.linspace(-1, 1, _END_COLUMNS), (2, self.views, _END_COLUMNS))
        along = np.broadcast_to((self._y0 - rows) * self._secant, across.shape)
        facing = np.array([[-1], [1]])
        along, across = self._along_columns(along, across, np.repeat(facing, self.views), _END_REACH)
        outward = (along * facing[:, :, None]).reshape(-1, _END_COLUMNS)
        apex, bulge, radius = _fit_ends(outward, across.reshape(outward.shape)).reshape(3, 2, self.views)
        shown = np.where(np.abs(bulge) < _MOST_NOD * radius, bulge / radius, np.nan)
        nod = np.abs(silhouette.nod) if self.views > 1 else np.nan_to_num(np.fmin(*np.abs(shown)))
        expected = nod * radius
        flat = (np.abs(bulge) < 2 * expected + 0.3) | (np.abs(shown) < nod + 0.02)
        overhang = np.where(np.abs(bulge) > 0.6 * expected, np.sign(bulge) * expected, bulge)
        return facing * (apex - np.where(flat, overhang, 0) + self._optics.offset_px), nod


def _fit_ends(outward: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Half an ellipse through the middle of each row's contour: its apex or NaN, its bulge, and its radius."""
    typical = running_middle(outward, 9, MEDIAN)
    clean = np.abs(outward - typical) < 0.5
    peaks = np.fmax.reduce(running_middle(outward, 15, MEDIAN), axis=1)[:, None]
    depth = _MOST_NOD * np.abs(across).max(1, keepdims=True)
    for _ in range(2):
        face = outward > peaks - depth - 1.5
        first = np.where(face, across, 1e6).min(1, keepdims=True)
        last = np.where(face, across, -1e6).max(1, keepdims=True)
        radius = np.maximum((last - first + across[:, 1:2] - across[:, :1]) / 2, 1)
        share = (across - (first + last) / 2) / radius
        used = face & clean & (np.abs(share) < 0.9)
        terms = np.stack([np.ones_like(share), share, np.sqrt(np.maximum(1 - share**2, 0)) - 1], axis=2)
        levels = np.where(used, outward, 0)
        for limit in (0.5, 0.2):
            weighted = (terms * used[:, :, None]).transpose(0, 2, 1)
            fit = np.linalg.solve(weighted @ terms + 1e-9 * np.eye(3), weighted @ levels[:, :, None])
            strays = np.abs((terms @ fit)[:, :, 0] - levels)
            spread = np.sqrt((strays**2 * used).sum(1, keepdims=True) / np.maximum(used.sum(1, keepdims=True), 1))
            used &= strays < np.maximum(limit * 0.5, 2 * spread)
        depth = np.minimum(np.abs(fit[:, 2]) + np.abs(fit[:, 1]), depth)
    apex = np.where(used.sum(1) >= _LEAST_COLUMNS, fit[:, 0, 0], np.nan)
    return np.array([apex, fit[:, 2, 0], radius[:, 0]])


def _without_dust(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Radii and centres. Where two sides disagree, the one that is more like the wall nearby stands for both."""
    centres = (right - left) / 2
    axis = running_middle(centres, 2 * DUST_PX + 1, MEDIAN)
    left = left + axis
    right = right - axis
    radii = (left + right) / 2
    limit = _SIGMAS * _noise(centres)
    apart = ~(np.abs(centres - axis) < limit)
    apart[:, 1:-1] |= apart[:, :-2] | apart[:, 2:]
    wall = running_middle(np.fmin(left, right), 2 * DUST_PX + 1, MEDIAN)
    likelier = np.where((np.abs(left - wall) < np.abs(right - wall)) | np.isnan(right), left, right)
    likelier = np.where(np.abs(likelier - wall) > limit, wall, likelier)  # Both sides have dust.
    return np.where(apart, likelier, radii), np.where(apart, axis, centres)


def _smoothed(radii: np.ndarray) -> np.ndarray:
    wide = running_middle(radii, WINDOW_PX, 0.7)
    narrow = running_middle(radii, NARROW_PX, 0.6)
    return np.where(np.abs(narrow - wide) > _SIGMAS * _noise(radii), narrow, wide)


def _noise(values: np.ndarray) -> float:
    """The standard deviation of one value, from how neighbours differ."""
    steps = np.abs(values[:, 2:] - values[:, :-2])
    steps = steps[np.isfinite(steps)]
    return max(float(np.median(steps)) / 0.95 if len(steps) else 0, _LEAST_NOISE_PX)
