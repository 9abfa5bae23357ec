"""Fourier sums over points at any places along x, by way of an FFT.

Points that already sit on an even lattice go straight onto it. Others are spread over a finer one with a
Kaiser-Bessel kernel, whose response is divided out afterwards. The same description serves both directions: stations
to modes, and modes to the grid's x axis.
"""

from dataclasses import dataclass

import numpy as np

from appliance.imaging.fourier import fast_size

TAPS = 5
OVERSAMPLING = 1.25


@dataclass(frozen=True)
class Lattice:
    size: int
    points: np.ndarray
    cells: np.ndarray
    weights: np.ndarray
    """Three lists of one length: each point is tied to each of its cells by a weight."""
    gain: np.ndarray
    """What the spreading does to each mode."""


def fit_lattice(x: np.ndarray, period: float, modes: np.ndarray) -> Lattice:
    """For sums with `exp(2j*pi*modes*x/period)`, or its conjugate. An even lattice is found only if it holds x = 0."""
    highest = int(np.abs(modes).max())
    fine = fast_size(int(2 * OVERSAMPLING * (highest + 1)) + TAPS)
    steps = np.diff(np.unique(x))
    size = round(period / max(np.median(steps), period / (4 * fine))) if len(steps) else 1
    if 1 <= size <= 2 * fine and size == fast_size(size):
        cells = np.rint(x * size / period)
        if np.abs(x / period - cells / size).max() * 2 * np.pi * highest < 0.02:
            return Lattice(
                size, np.arange(len(x)), cells.astype(np.int64) % size, np.ones(len(x)), np.ones(modes.shape)
            )
    at = x[:, None] * fine / period
    cells = np.ceil(at - TAPS / 2) + np.arange(TAPS)
    beta = np.pi * np.sqrt((TAPS * (1 - highest / fine)) ** 2 - 0.8)
    weights = np.i0(beta * np.sqrt(np.maximum(1 - (2 * (cells - at) / TAPS) ** 2, 0))) / np.i0(beta)
    root = np.sqrt(beta**2 - (np.pi * TAPS * modes / fine) ** 2)
    gain = TAPS * np.sinh(root) / root / np.i0(beta)
    return Lattice(
        fine, np.repeat(np.arange(len(x)), TAPS), cells.astype(np.int64).ravel() % fine, weights.ravel(), gain
    )
