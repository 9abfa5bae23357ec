"""From a volume to a picture."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.imaging.grid import Grid
from appliance.workers import pieces


def project(volume: np.ndarray) -> np.ndarray:
    """float32 `[nx, ny]`: the greatest magnitude along z."""
    projection = np.empty(volume.shape[:2], np.float32)
    for rows in pieces(len(volume), max(1, (1 << 16) // volume[0].size)):
        slab = np.abs(volume[rows]).astype(np.float32, copy=False)
        projection[rows] = cv2.transpose(slab.reshape(-1, slab.shape[2])).max(0).reshape(slab.shape[:2])
    return projection


def views(volume: np.ndarray, grid: Grid, angles_deg: Sequence[float]) -> list[np.ndarray]:
    """Projections `[nx, ny]` from around the grid's vertical centre line, each of the half nearer the viewer.

    At angle a the viewer looks along (y, z) = (sin a, cos a), and columns run along (cos a, -sin a) at the pitch of y.
    """
    columns = np.ascontiguousarray(np.abs(volume).astype(np.float32, copy=False).reshape(len(volume), -1).T)
    y, z = (axis.points - axis.points.mean() for axis in (grid.y, grid.z))
    step = min((abs(axis.step) for axis in (grid.y, grid.z) if axis.step), default=1.0)
    depths = -step * np.arange(int(np.hypot(y[0], z[0]) / step) + 1)[:, None]
    projections = []
    for angle in np.radians(angles_deg):
        across, along = y * np.cos(angle) + depths * np.sin(angle), depths * np.cos(angle) - y * np.sin(angle)
        # The small bias settles ties, which are common at right angles, the same way for every column.
        j = np.floor((across - y[0]) / (grid.y.step or step) + 0.499).astype(int)
        k = np.floor((along - z[0]) / (grid.z.step or step) + 0.499).astype(int)
        inside = (j >= 0) & (j < len(y)) & (k >= 0) & (k < len(z))
        rays = (columns[ray[hit]].max(0, initial=0) for ray, hit in zip((j * len(z) + k).T, inside.T, strict=True))
        projections.append(np.stack(list(rays), axis=1))
    return projections


def decibels(projection: np.ndarray, full_scale: float, range_db: float) -> np.ndarray:
    """float32 from 0, at `range_db` below `full_scale`, to 1 at it."""
    ratio = np.maximum(projection / np.float32(max(full_scale, 1e-30)), np.float32(1e-12))
    return np.clip(1 + 20 / range_db * np.log10(ratio), 0, 1).astype(np.float32)


def enhance(levels: np.ndarray) -> np.ndarray:
    """A 3 x 3 median against speckle, a slight blur against the median's steps, and an unsharp mask."""
    smooth = cv2.GaussianBlur(cv2.medianBlur(levels, 3), (0, 0), 0.6)
    return np.clip(smooth + 0.8 * (smooth - cv2.GaussianBlur(smooth, (0, 0), 1.5)), 0, 1)


def picture(projection: np.ndarray, full_scale: float | None = None, range_db: float = 30) -> np.ndarray:
    """uint8, enhanced, on a dB scale. White is `full_scale`: by default the projection's 99.9th percentile."""
    white = float(np.percentile(projection, 99.9)) if full_scale is None else full_scale
    return np.rint(255 * enhance(decibels(projection, white, range_db))).astype(np.uint8)
