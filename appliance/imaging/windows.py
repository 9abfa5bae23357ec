"""Weights on the echoes. They trade resolution for lower side lobes and grating lobes."""

from dataclasses import dataclass

import numpy as np

from appliance.errors import InputError
from appliance.imaging.scan import Aperture

_PEDESTALS = {"none": 1.0, "even": 1.0, "beam": 1.0, "hamming": 0.08, "hann": 0.0}
WINDOWS = tuple(_PEDESTALS)
EDGE_WAVELENGTHS = 24
"""The longest taper at each edge of an aperture. A voxel sees only part of a long one, so its middle stays as it is."""


@dataclass(frozen=True)
class Weights:
    positions: np.ndarray
    """[rows, channels]"""
    band: np.ndarray
    """[F]"""
    look: bool
    """Whether oblique looks are tapered too. Only the wavenumber path can do that."""

    def rows(self, which: slice) -> "Weights":
        return Weights(self.positions[which], self.band, self.look)


def weigh(aperture: Aperture, window: str) -> Weights:
    if window not in _PEDESTALS:
        raise InputError(f"there is no window '{window}'. Choose from {', '.join(WINDOWS)}.")
    rows, channels, count = aperture.shape
    positions = np.ones((rows, channels))
    pedestal = _PEDESTALS[window]
    centres = aperture.centres
    if window != "none":
        positions *= _travel(centres)[:, None]
    if pedestal < 1:
        for along in (centres[..., 0], _across(centres)):
            positions *= _taper(along, EDGE_WAVELENGTHS * aperture.wavelength, pedestal)
    return Weights(positions, _taper(np.arange(count), np.inf, pedestal), window not in ("none", "even"))


def _travel(centres: np.ndarray) -> np.ndarray:
    """The stretch of travel that each row stands for, against a row at full speed."""
    steps = np.linalg.norm(np.diff(centres.mean(1), axis=0), axis=1)
    if not steps.any():
        return np.ones(len(centres))
    full = np.percentile(steps[steps > 0], 75)
    steps = np.pad(np.minimum(steps / full, 1), 1, "edge")
    return (steps[1:] + steps[:-1]) / 2


def _across(centres: np.ndarray) -> np.ndarray:
    """y or z, whichever the aperture spans more of."""
    return max(centres[..., 1], centres[..., 2], key=np.ptp)


def _taper(along: np.ndarray, longest: float, pedestal: float) -> np.ndarray:
    if np.ptp(along) < 1e-6:
        return np.ones(along.shape)
    margin = np.ptp(along) / max(along.shape)
    inside = np.minimum(along - along.min(), along.max() - along) + margin
    rise = np.minimum(inside / min(longest, inside.max()), 1)
    return pedestal + (1 - pedestal) * np.sin(np.pi / 2 * rise) ** 2
