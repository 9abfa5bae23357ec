"""The picture of a person that the detector judges. The kiosk and its data sets both make it here, and nowhere else.

A flat thing that is turned a little throws its echo away from the array, and all but vanishes from a maximum
projection. It still stands proud of the skin, so the picture carries the range of each column's peak as well.
Brightness is relative to the picture's own highlights, so a panel's overall gain does not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np

from appliance.imaging.grid import Grid
from appliance.imaging.projection import enhance
from appliance.imaging.scan import Aperture

SENSOR: Final = "mmwave"
SUBJECT = "person"
"""What a bundle for these pictures says on its card."""
OBJECT = "object"
"""The label of anything that is neither body nor clothing."""
OBLIQUE_DEG = 50
"""A scanner that goes round the person is also pictured from this far to either side, for the flanks."""
BEHIND_M = 0.07
"""An oblique picture reaches this far past the axis. Beyond that, the other flank would show through the body."""
BEAM_RAD, MOST_GAIN = np.radians(19), 2
"""A turning array lights what is far from its axis less. That is made up for as if by this beam, up to this gain."""
TAPER_SHARE, BAND_PEDESTAL = 0.05, 0.3
"""The share of an arc that is tapered at each end, and the weight of its band's ends."""
PLANE_M = 0.0125
RELIEF_M = 0.015
"""A step of this height takes the relief channel three quarters of the way from grey to white."""
HAZE = 0.06
"""Uneven channels smear a bright surface along its row. This share of a row's mean power is not believed."""
DIMMEST = 0.08
"""Of the highlights: below this a column's peak is a side lobe, and its range means nothing."""
NOISE_PEAK = 3.5
"""The greatest power that noise alone reaches in a column, over its median."""


@dataclass(frozen=True, repr=False)
class BodyPicture:
    """Upright, as the panel sees it. It has no repr, so it cannot reach a log. Powers are shares of the highlights'."""

    pixels: np.ndarray
    """uint8 `[h, w, 3]`: the projection after median, smoothing and sharpening; relief; the plain projection."""
    power: np.ndarray
    """Of each column's peak, less the haze."""
    floor: np.ndarray | None
    """The power of each column away from its peak: noise, haze and side lobes. Only from straight on."""
    depth_m: np.ndarray
    """Of each column's peak, from the nearest plane of the volume."""


class Viewpoint:
    """A direction from which a panel's volume is pictured: at angle a, the viewer looks along (y, z) = (sin a, cos a).

    `axis` is the y and z that the picture turns about.
    """

    def __init__(self, grid: Grid, angle_deg: float, axis: np.ndarray, gains: np.ndarray | None = None) -> None:
        self.grid = grid
        self.angle_deg = angle_deg
        self.axis = axis
        stride = max(1, int(PLANE_M / grid.z.step + 0.01))
        self._step_m = stride * grid.z.step
        cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
        self._turn = np.array([[cos, -sin], [sin, cos]])
        depths = grid.z.points[::stride] - axis[1]
        if angle_deg:
            depths = np.arange(axis[0] - grid.y.stop, BEHIND_M, self._step_m)
        self._depths_m = depths[0], depths[-1]
        places = np.stack(np.meshgrid(grid.y.points - axis[0], depths, indexing="ij"), -1) @ self._turn + axis
        cells = (places - (grid.y.start, grid.z.start)) / (grid.y.step, grid.z.step)
        self._planes = len(depths)
        self._cells, self._weights = _taps(cells.reshape(-1, 2), grid, bool(angle_deg))
        if gains is not None:
            self._weights *= (self._weights * gains.ravel()[self._cells]).sum(0)

    def picture(self, magnitudes: np.ndarray) -> BodyPicture:
        """From the magnitudes of a volume, in which x rises."""
        from appliance.imaging.body_kernels import trace_rays

        sections = magnitudes.reshape(len(magnitudes), -1)
        facts, plane, sparse = trace_rays(sections, self._cells, self._weights, self._planes, HAZE)
        highlight = max(float(np.percentile(facts[0], 99)), 1e-10)
        powers = facts[1:] / highlight**2
        before, at, after = np.log(powers[:3] + 1e-12)
        between = np.clip((after - before) / (2 * np.maximum(2 * at - before - after, 1e-3)), -1, 1)
        depth_m = (plane.astype(np.float32) + between) * self._step_m
        clear = powers[1] - powers[3]
        floor = None if self.angle_deg else np.sort(sparse, axis=2)[..., self._planes // 5] / highlight**2
        # Noise is the same in every row. An oblique ray lies partly outside the volume, where there is none.
        noise = NOISE_PEAK * np.quantile(np.median(sparse[::16], 0), 0.75, axis=1) / highlight**2
        trust = np.clip((clear - noise) / np.maximum(noise, DIMMEST**2), 0, 1).astype(np.float32) ** 2
        return BodyPicture(_pixels(facts[0] / highlight, trust, depth_m), clear, floor, depth_m)

    def pixels_of(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Rows of column and row, from the picture's corner, for those of these points that it holds."""
        across, depth = self._turn @ np.array([y - self.axis[0], z - self.axis[1]])
        columns = (across + self.axis[0] - self.grid.y.start) / self.grid.y.step + 0.5
        rows = (self.grid.x.stop - x) / self.grid.x.step + 0.5
        pixels = np.column_stack([columns, rows])
        inside = ((pixels >= 0.5) & (pixels <= np.array(self.grid.shape[1::-1]) - 0.5)).all(1)
        return pixels[inside & (depth >= self._depths_m[0]) & (depth <= self._depths_m[1])]

    def y_of(self, column: float, depth_m: float) -> float:
        """Where across the booth a point of the picture lies."""
        across = self.grid.y.start + (column - 0.5) * self.grid.y.step - self.axis[0]
        return float(self.axis[0] + self._turn[:, 0] @ (across, self._depths_m[0] + depth_m))


def turns(aperture: Aperture) -> bool:
    """Whether the rows go round the person on an arc."""
    across, deep = np.ptp(aperture.centres[:, 0, 1:], axis=0)
    return bool(deep > max(across / 8, 0.02))


def echo_weights(aperture: Aperture) -> np.ndarray:
    """`[rows, 1, frequencies]`. On an arc, side lobes in range fall beside the body, so band and arc are tapered."""
    rows, _, frequencies = aperture.shape
    if not turns(aperture):
        return np.ones((rows, 1, frequencies), np.float32)
    inside = (np.minimum(np.arange(rows), np.arange(rows)[::-1]) + 1) / (TAPER_SHARE * rows)
    band = BAND_PEDESTAL + (1 - BAND_PEDESTAL) * np.hanning(frequencies + 2)[1:-1]
    return (np.sin(np.pi / 2 * np.minimum(inside, 1))[:, None, None] ** 2 * band).astype(np.float32)


def viewpoints(aperture: Aperture, grid: Grid) -> list[Viewpoint]:
    """Straight on comes first. An array whose arc is wide enough adds one to either side."""
    places = aperture.centres[:, 0, 1:]
    if not turns(aperture):
        return [Viewpoint(grid, 0, np.array([np.mean(grid.y.bounds), np.mean(grid.z.bounds)]))]
    axis = np.linalg.lstsq(np.c_[2 * places, np.ones(len(places))], (places**2).sum(1))[0][:2]
    bearings = np.arctan2(*(axis - places).T)
    radius = np.linalg.norm(places - axis, axis=1).mean()
    cells = np.stack(np.meshgrid(grid.y.points, grid.z.points, indexing="ij"), -1) - axis
    light = np.zeros(grid.shape[1:])
    for bearing in (some := np.linspace(bearings.min(), bearings.max(), 24)):
        looks = cells + radius * np.array([np.sin(bearing), np.cos(bearing)])
        light += np.exp(-2 * ((np.arctan2(looks[..., 0], looks[..., 1]) - bearing) / BEAM_RAD) ** 2) / len(some)
    gains = np.minimum((light + 1e-9) ** -0.5, MOST_GAIN).astype(np.float32)
    wide = np.degrees(min(-bearings.min(), bearings.max())) > 0.9 * OBLIQUE_DEG
    return [Viewpoint(grid, angle, axis, gains) for angle in ((0, -OBLIQUE_DEG, OBLIQUE_DEG) if wide else (0,))]


def body_pictures(volume: np.ndarray, seen_from: Sequence[Viewpoint]) -> list[BodyPicture]:
    magnitudes = np.abs(volume)
    magnitudes /= max(magnitudes[::8].max(), 1e-30)  # Whatever the gain, their squares then fit in 32 bits.
    return [viewpoint.picture(magnitudes) for viewpoint in seen_from]


def _taps(places: np.ndarray, grid: Grid, between: bool) -> tuple[np.ndarray, np.ndarray]:
    """For places in a section of the volume: the cells that each is read from, and their weights. Outside it is 0."""
    corners = np.floor(places) + np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]]) if between else places.round()[None]
    inside = np.clip(corners, 0, np.array(grid.shape[1:]) - 1)
    weights = (1 - np.abs(corners - places)).prod(2) * (corners == inside).all(2)
    return (inside @ (grid.z.size, 1)).astype(np.uint32), weights.astype(np.float32)


def _pixels(level: np.ndarray, trust: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
    around = cv2.GaussianBlur(depth_m * trust, (0, 0), 4) / (cv2.GaussianBlur(trust, (0, 0), 4) + 1e-12)
    relief = (1 + np.tanh((around - depth_m) * trust / RELIEF_M)) / 2
    bright = np.minimum(level / 1.5, 1) ** 0.6
    return np.rint(255 * np.dstack([enhance(bright), relief, bright])).astype(np.uint8)
