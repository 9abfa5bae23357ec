"""Bodies of varied height, build and pose, as the relief of their front and back. Lengths are metres."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.interpolate import PchipInterpolator

# Surfaces as a radar sees them: one scatterer a lattice cell, half a wavelength apart.
#
# x is height above the floor, y runs across from the middle of the booth, and `relief` is the distance from the booth's
# middle plane towards the panel. Scatterers keep to the lattice's rows, so that echoes can be computed by FFT along x.

PITCH_M = 0.005
SHAPE = (400, 144)
HEIGHTS = (np.arange(SHAPE[0], dtype=np.float32) * PITCH_M)[:, None]
ACROSS = ((np.arange(SHAPE[1], dtype=np.float32) - (SHAPE[1] - 1) / 2) * PITCH_M)[None]
MEAN_WAVENUMBER = 630.0


@dataclass(frozen=True)
class Scatterers:
    """Points, each with its row of the lattice, its y and relief in metres, and its complex amplitude."""

    row: np.ndarray
    across: np.ndarray
    relief: np.ndarray
    amplitude: np.ndarray

    @classmethod
    def join(cls, *parts: "Scatterers") -> "Scatterers":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__dataclass_fields__))


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Circular Gaussian noise of unit power."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * np.float32(0.5**0.5)


def ripple(rng: np.random.Generator, cells: float) -> np.ndarray:
    """A smooth random field of about unit variance over the lattice, with features `cells` wide."""
    coarse = rng.standard_normal([int(size / cells) + 3 for size in SHAPE], np.float32)
    return cv2.resize(coarse, SHAPE[::-1], interpolation=cv2.INTER_CUBIC)


def sample(
    rng: np.random.Generator, relief: np.ndarray, mirror: np.ndarray | float, rough: np.ndarray | float, split: int
) -> Scatterers:
    """The scatterers of a surface, which is absent where `relief` is NaN.

    `mirror` is the smooth part of the reflection. A sloping cell gets the sinc of a flat facet, without which the
    lattice would act as a grating and throw a false glint from every 45 degree slope. `rough` is the diffuse part.
    A scanner that looks from the side needs each cell `split` in two along y, for the same reason.
    """
    row, column = np.nonzero(np.isfinite(relief))
    padded = np.pad(relief, 1, constant_values=np.nan)
    here = relief[row, column]
    rises = []
    for down, right in ((1, 0), (0, 1)):
        before = here - padded[row + 1 - down, column + 1 - right]
        after = padded[row + 1 + down, column + 1 + right] - here
        # The gentler side, so that the step at a thing's rim does not count as a slope.
        rises.append(np.nan_to_num(np.where(np.isnan(after) | (np.abs(before) < np.abs(after)), before, after)))
    facet = np.sinc(np.minimum(np.abs([rises[0], rises[1] / split]) * MEAN_WAVENUMBER / np.pi, 1)).prod(0)
    smooth, diffuse = (np.broadcast_to(part, relief.shape)[row, column, None] for part in (mirror, rough))
    amplitude = smooth * facet[:, None] / split + diffuse * complex_normal(rng, (len(row), split)) / split**0.5
    shifts = (np.arange(split) + 0.5) / split - 0.5
    return Scatterers(
        np.repeat(row, split),
        (ACROSS[0, column, None] + shifts * PITCH_M).astype(np.float32).ravel(),
        (here[:, None] + shifts * rises[1][:, None]).astype(np.float32).ravel(),
        amplitude.astype(np.complex64).ravel(),
    )


# Bodies of varied height, build and pose, as the relief of their front and back.

# Sections of the trunk: height as a share of stature, half width, relief in front, relief behind, growth with girth.
TRUNK = np.array([
    (0.455, 0.060, 0.020, 0.040, 0.3),
    (0.480, 0.150, 0.065, 0.100, 0.6),
    (0.530, 0.170, 0.090, 0.120, 0.7),
    (0.610, 0.142, 0.100, 0.085, 1.0),
    (0.670, 0.148, 0.100, 0.092, 0.8),
    (0.730, 0.163, 0.112, 0.105, 0.5),
    (0.790, 0.180, 0.075, 0.100, 0.3),
    (0.822, 0.160, 0.040, 0.070, 0.2),
    (0.845, 0.058, 0.040, 0.055, 0.2),
    (0.880, 0.052, 0.050, 0.050, 0.2),
])  # fmt: skip

Joint = tuple[float, float, float, float]
"""Height, distance across, distance forwards, radius."""


@dataclass(frozen=True)
class Body:
    """`relief[0]` faces the front panel and `relief[1]` the back one, each as its own panel sees it; NaN is air."""

    stature: float
    middle: float
    relief: tuple[np.ndarray, np.ndarray]


def make_body(rng: np.random.Generator) -> Body:
    stature = float(np.clip(rng.normal(1.72, 0.1), 1.48, 1.96))
    girth = rng.triangular(-0.12, 0.0, 0.42)
    middle, forwards = np.clip(rng.normal(0, [0.012, 0.018]), -0.04, 0.04)
    lean, turn, sway = rng.normal(0, [0.02, 0.07, 0.008])
    across = (ACROSS - middle - sway * (HEIGHTS - 1)).astype(np.float32)
    sections = (
        TRUNK[:, 1:4] * (1 + girth * TRUNK[:, 4:]) * (stature / 1.72) ** 0.7 * rng.normal(1, 0.04, (len(TRUNK), 3))
    )
    width, *depths = PchipInterpolator(TRUNK[:, 0] * stature, sections, extrapolate=False)(HEIGHTS[:, 0]).T[..., None]
    squareness = rng.uniform(2.2, 2.9)
    inside = 1 - np.abs(across / width) ** squareness
    profile = np.where(inside > 0, inside, np.nan) ** (1 / squareness)
    limbs = [_head(rng, stature), *(limb for side in (-1, 1) for limb in _limbs(rng, stature, girth, side, sections))]
    sides = []
    for facing, depth in zip((1, -1), depths, strict=True):
        relief = (profile * depth).astype(np.float32)
        if facing == 1:
            bust = rng.choice([rng.uniform(0, 0.012), rng.uniform(0.015, 0.05)])
            relief += bust * np.exp(
                -(((HEIGHTS - 0.72 * stature) / 0.06) ** 2) - ((np.abs(across) - 0.08) / 0.055) ** 2
            )
        else:
            relief -= rng.uniform(0.003, 0.012) * np.exp(-((across / 0.025) ** 2))
        for limb in limbs:
            for start, end in pairwise(limb):
                _add_limb(relief, across, start, end, facing)
        relief += facing * (forwards + lean * (HEIGHTS - 1) + turn * across)
        relief += 0.0018 * ripple(rng, 16) + 0.0004 * ripple(rng, 6)
        sides.append(relief[:, ::facing])
    return Body(stature, float(middle), (sides[0], sides[1]))


def _head(rng: np.random.Generator, stature: float) -> list[Joint]:
    tilt, nod = rng.normal(0, 0.01, 2)
    return [(stature - 0.16, 0, 0.025, 0.062), (stature - 0.08, tilt, 0.01 + nod, rng.uniform(0.074, 0.085))]


def _limbs(rng: np.random.Generator, stature: float, girth: float, side: int, trunk: np.ndarray) -> list[list[Joint]]:
    """A leg and an arm, held a little away from the body as the pose prompt asks."""
    thick = (1 + 0.6 * girth) * rng.normal(1, 0.05)
    hip = 0.52 * trunk[2, 0]
    stance = rng.uniform(0.09, 0.22)
    knee = rng.normal(0.01, 0.012)
    leg = [
        (0.49 * stature, hip, 0, 0.084 * thick),
        (0.29 * stature, (hip + stance) / 2, knee, 0.054 * thick),
        (0.20 * stature, 0.35 * hip + 0.65 * stance, knee - 0.02, 0.056 * thick),
        (0.09, stance, -0.02, 0.034),
        (0.03, stance + 0.015, 0.06, 0.045),
    ]
    shoulder = trunk[6, 0] + 0.005
    elbow = shoulder + rng.uniform(0.03, 0.08)
    wrist = min(elbow + rng.uniform(0, 0.08), 0.32)
    reach = rng.uniform(-0.01, 0.08)
    lift = rng.uniform(0, 0.04)
    arm = [
        (0.79 * stature, shoulder, -0.01, 0.052 * thick),
        (0.63 * stature, elbow, rng.normal(-0.01, 0.015), 0.041 * thick),
        (0.49 * stature + lift, wrist, reach, 0.026),
        (0.45 * stature + lift, wrist + 0.008, reach, 0.038),
        (0.40 * stature + lift, wrist + 0.012, reach + 0.01, 0.022),
    ]
    return [[(x, side * y, z, radius) for x, y, z, radius in limb] for limb in (leg, arm)]


def _add_limb(relief: np.ndarray, across: np.ndarray, start: Joint, end: Joint, facing: int) -> None:
    """Raise `relief` to the tapered capsule between two joints."""
    reach = max(start[3], end[3])
    rows = slice(*np.searchsorted(HEIGHTS[:, 0], [min(start[0], end[0]) - reach, max(start[0], end[0]) + reach]))
    dx, dy, dz, growth = (float(b - a) for a, b in zip(start, end, strict=True))
    x, y = HEIGHTS[rows] - float(start[0]), across[rows] - float(start[1])
    along = np.clip((x * dx + y * dy) / (dx**2 + dy**2), 0, 1)
    inside = (float(start[3]) + along * growth) ** 2 - (x - along * dx) ** 2 - (y - along * dy) ** 2
    surface = facing * (float(start[2]) + along * dz) + np.sqrt(np.where(inside > 0, inside, np.nan))
    np.fmax(relief[rows], surface, out=relief[rows])
