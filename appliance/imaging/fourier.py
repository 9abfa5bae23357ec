"""Fourier sums in SIMD vectors: an FFT, and sums over points at any places along x."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from appliance.imaging.simd import ROOMY, aligned, fill, kernel, load, peek, store, times_i

# An FFT down the columns of a block, with a whole row in each vector.
#
# SciPy's FFT runs four columns at a time on any CPU, and was a fifth of a flat panel's time. This is Stockham's
# algorithm. Most passes are of radix 4; for the others a butterfly is a small plain sum, so one loop serves them all.

SPAN = 64 if ROOMY else 32
NARROW = SPAN // 4
RADICES = (4, 2, 3, 5, 7, 11)
_EVERY_SIZE_DIVIDES = math.prod(RADICES) ** 32


def fast_size(least: int) -> int:
    """The first size from `least` on that is a product of RADICES. SciPy has this, but takes 0.4 s to import."""
    return next(size for size in itertools.count(least) if _EVERY_SIZE_DIVIDES % size == 0)


class Fourier:
    """Unscaled, with `exp(sign * 2j*pi*k*n/size)`. `size` must be one that `fast_size` gives."""

    def __init__(self, size: int, sign: int) -> None:
        self._size = size
        radices = []
        self._roots = np.exp(sign * 2j * np.pi * np.arange(size) / size).astype(np.complex64).view(np.float32)
        for radix in RADICES:
            while size % radix == 0:
                radices.append(radix)
                size //= radix
        if size != 1:
            raise ValueError(f"{self._size} has a prime factor above {RADICES[-1]}")
        self._radices = np.array(radices, np.int64)

    def blocks(self, columns: int) -> np.ndarray:
        """Two blocks with room for `columns` complex values a row. The input goes into the first."""
        return aligned(2, self._size, -(-2 * columns // SPAN) * SPAN)

    def __call__(self, blocks: np.ndarray) -> np.ndarray:
        """Whichever of the two blocks ends up with the result."""
        _transform(blocks, self._roots, self._radices)
        return blocks[len(self._radices) % 2]


@njit(inline="always")
def _turned(values: Any, roots: np.ndarray, root: int) -> Any:
    return values * peek(roots, 2 * root) + times_i(values) * peek(roots, 2 * root + 1)


@njit(inline="always")
def _butterfly(blocks: np.ndarray, roots: np.ndarray, first: int, part: int, out: int, stride: int, root: int) -> None:
    """Of radix 4, from rows `part` apart to rows `stride` apart."""
    width = blocks.shape[2]
    sign = peek(roots, 2 * part + 1)
    for column in range(0, width, NARROW):
        at = first * width + column
        step = part * width
        a, b = load(blocks, at, NARROW), load(blocks, at + step, NARROW)
        c, d = load(blocks, at + 2 * step, NARROW), load(blocks, at + 3 * step, NARROW)
        across = times_i(b - d) * sign
        at = out * width + column
        step = stride * width
        store(blocks, at, (a + c) + (b + d))
        store(blocks, at + step, _turned((a - c) + across, roots, root))
        store(blocks, at + 2 * step, _turned((a + c) - (b + d), roots, 2 * root))
        store(blocks, at + 3 * step, _turned((a - c) - across, roots, 3 * root))


@kernel
def _transform(blocks: np.ndarray, roots: np.ndarray, radices: np.ndarray) -> None:
    _, size, width = blocks.shape
    source = 0
    target = size
    stride = 1
    for radix in radices:
        part = size // radix
        for row in range(part):
            group = row - row % stride
            if radix == 4:
                _butterfly(blocks, roots, source + row, part, target + row + 3 * group, stride, group)
                continue
            for k in range(radix):
                out = target + row + group * (radix - 1) + k * stride
                for column in range(0, width, SPAN):
                    cosines = sines = fill(0, SPAN)
                    root = group * k
                    for j in range(radix):
                        values = load(blocks, (source + row + j * part) * width + column, SPAN)
                        cosines = cosines + values * peek(roots, 2 * root)
                        sines = sines + values * peek(roots, 2 * root + 1)
                        root += k * part
                        root -= size if root >= size else 0
                    store(blocks, out * width + column, cosines + times_i(sines))
        source, target, stride = target, source, stride * radix


# Fourier sums over points at any places along x, by way of an FFT.
#
# Points that already sit on an even lattice go straight onto it. Others are spread over a finer one with a
# Kaiser-Bessel kernel, whose response is divided out afterwards. The same description serves both directions: stations
# to modes, and modes to the grid's x axis.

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
