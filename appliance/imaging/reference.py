"""The reference scanners, and echoes of point targets by the direct sum. For benchmarks, tests and the simulator."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from appliance.imaging.grid import Grid
from appliance.imaging.scan import Aperture

KINDS = ("flat", "ramped", "mimo", "cylinder")
PITCH = 0.005
BEAM = np.radians(19)
"""The round trip's amplitude falls to 1/e this far off the antennas' axis."""
RADIUS = 0.63


@dataclass(frozen=True)
class ReferenceRig:
    aperture: Aperture
    grid: Grid
    aim: np.ndarray
    """Unit vectors along the antennas' axes, which broadcast to [rows, channels, 3]."""


def rig(kind: str, height: int = 400, width: int = 144, frequencies: int = 64) -> ReferenceRig:
    """A scanner whose scene is `height` by `width` steps of 5 mm. The defaults give the full size."""
    x = np.arange(height)[:, None] * PITCH
    y = np.arange(width) * PITCH
    z = 0.0
    aim = np.array([0, 0, 1.0])
    grid = Grid((0, x[-1, 0], height), (0, y[-1], width), (0.3, 0.6875, 32))
    if kind == "ramped":
        ramp = height * 3 // 20
        tick = np.arange(height + ramp)
        x = PITCH * np.minimum(np.minimum(tick + 1, len(tick) - tick) / (ramp + 1), 1).cumsum()[:, None]
    if kind == "cylinder":
        angles = np.radians(np.linspace(-60, 60, width * 5 // 3))[:, None]
        aim = _points(0.0, np.sin(angles), np.cos(angles))
        side = width * 8 // 9
        across = (-(side - 1) * PITCH / 2, (side - 1) * PITCH / 2, side)
        grid = Grid(grid.x, across, across)
        tx = rx = _points(x.T, 0.0, 0.0) - RADIUS * aim
    elif kind == "mimo":
        sender, listener = np.divmod(np.arange(width // 8 * 16), 16)
        tx, rx = _points(x, 0.0175 + 0.04 * sender, z), _points(x, -0.0575 + 0.04 * sender + 0.01 * listener, z)
    elif kind in KINDS:
        tx = rx = _points(x, y, z)
    else:
        raise ValueError(f"no reference scanner is called {kind!r}")
    return ReferenceRig(Aperture(np.linspace(27.2e9, 32.9e9, frequencies), tx, rx), grid, aim)


def point_echoes(aperture: Aperture, targets: ArrayLike, aim: np.ndarray | None = None) -> np.ndarray:
    """The echo of unit scatterers at `targets`, `[n, 3]`, through the reference beam, or with no `aim` through none."""
    echo = np.zeros(aperture.shape, np.complex64)
    for target in np.reshape(targets, (-1, 3)):
        path = _paths(aperture, target)
        gain = np.ones(path.shape)
        if aim is not None:
            look = target - aperture.centres
            cosine = np.clip((look * aim).sum(-1) / np.linalg.norm(look, axis=-1), -1, 1)
            gain = np.exp(-((np.arccos(cosine) / BEAM) ** 2))
        lit = gain > 1e-4
        echo[lit] += gain[lit, None] * np.exp(-1j * path[lit, None] * aperture.wavenumbers)
    return echo


def matched_sum(aperture: Aperture, echo: np.ndarray, voxels: ArrayLike) -> np.ndarray:
    """The definition of an image at `voxels`, `[n, 3]`, in float64.

    Slow, and what every reconstructor is judged against.
    """
    phases = (_paths(aperture, voxel)[..., None] * aperture.wavenumbers for voxel in np.reshape(voxels, (-1, 3)))
    return np.array([(echo * np.exp(1j * phase)).sum() for phase in phases])


def _paths(aperture: Aperture, point: np.ndarray) -> np.ndarray:
    return np.linalg.norm(aperture.tx_m - point, axis=-1) + np.linalg.norm(aperture.rx_m - point, axis=-1)


def _points(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> np.ndarray:
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1).astype(float)
