"""A second renderer, which shares no code or method with the simulator.

A part is a stack of frustums. Each is projected as the convex hull of its two end ellipses, so a part that leans
towards the lens shows both rims of each end. The outline's exact area is summed into cells of a third of a pixel,
blurred there, binned, and then exposed by a camera with shot noise, a white level and a gamma.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

FINE = 3
MM_PER_PX = 0.03
AROUND = np.linspace(0, math.tau, 240, endpoint=False)


@dataclass(frozen=True)
class Part:
    """`corners` are (height, diameter). Above `bent_from`, the part's centre is moved by `eccentric`, as x + 1j * z.

    `ovality` is the greatest diameter less the least, and `oval_deg` the direction of the greatest.
    """

    corners: tuple[tuple[float, float], ...]
    ovality: float = 0.0
    oval_deg: float = 0.0
    eccentric: complex = 0j
    bent_from: float = math.inf


@dataclass(frozen=True)
class Optics:
    """Levels are those of a linear camera. `backlight` may be over 255. `uneven` is the share lost in a far corner."""

    blur_px: float = 0.7
    lens: str = "gaussian"
    gamma: float = 1.0
    noise: float = 2.5
    backlight: float = 225.0
    black: float = 8.0
    front_light: float = 0.0
    uneven: float = 0.0
    dust: int = 0
    tilt_deg: float = 1.0


def cage_frame(part, optics, random, strip=256, height=512, scales=(1, 1, 1, 1)):
    """Four views, a quarter of a turn apart. The second and the fourth are mirror images."""
    tilt = _tilt(optics, random)
    views = [
        _view(part, optics, random, tilt, turn * math.pi / 2, (strip, height), MM_PER_PX / scale)
        for turn, scale in enumerate(scales)
    ]
    return _exposed(np.hstack([view[:, ::-1] if turn % 2 else view for turn, view in enumerate(views)]), optics, random)


def single_frame(part, optics, random, size=(320, 512), tilt=None):
    """`tilt` is in radians: sideways + 1j * towards the lens."""
    tilt = _tilt(optics, random) if tilt is None else tilt
    return _exposed(_view(part, optics, random, tilt, 0, size, MM_PER_PX), optics, random)


def _tilt(optics, random):
    return math.radians(optics.tilt_deg) * math.sqrt(random.random()) * np.exp(1j * random.uniform(0, math.tau))


def _view(part, optics, random, tilt, turn, size, mm_per_px):
    """The light at each pixel."""
    seen_tilt = tilt * np.exp(1j * turn)
    along, left, right = _outline(part, turn, seen_tilt.imag)
    middle = part.corners[-1][0] / 2
    upright = np.concatenate([right + 1j * along, (left + 1j * along)[::-1]]) - 1j * middle
    centre = complex(size[0] / 2 + random.uniform(-3, 3), size[1] / 2 + random.uniform(-8, 8))
    border = (upright * np.exp(-1j * seen_tilt.real)).conj() / mm_per_px + centre
    covered = _area(border * FINE, size[0] * FINE, size[1] * FINE)
    light = (1 - covered) * np.float32(optics.backlight - optics.black)
    if optics.front_light:
        y, x = ((np.arange(side * FINE, dtype=np.float32) + 0.5) / FINE for side in size[::-1])
        x, y = x[None] - np.float32(centre.real), np.float32(centre.imag) - y[:, None]
        radius = np.interp(y * mm_per_px + middle, *np.array(part.corners).T).astype(np.float32) / 2 / mm_per_px
        sine = np.abs(x - np.float32(seen_tilt.real) * y) / radius
        light += covered * np.float32(optics.front_light) / (1 + ((sine - 0.35) / 0.2) ** 2) ** 2
    for _ in range(optics.dust):  # Every other speck lies on the outline.
        on_glass = complex(*random.uniform((0, 0), size))
        place = random.choice([on_glass, random.choice(border)]) * FINE
        cv2.circle(light, (round(place.real), round(place.imag)), round(random.uniform(0.7, 3) * FINE), 0, -1)
    blurred = cv2.filter2D(light, -1, _lens(optics)) if optics.lens == "disc" else _gaussians(light, optics)
    return cv2.resize(blurred, size, interpolation=cv2.INTER_AREA) + optics.black


def _outline(part, turn, nod):
    """The left and right borders at each place along the projected axis."""
    rings = []
    for height, diameter in part.corners:
        radii = diameter / 2 + part.ovality / 4 * np.cos(2 * (AROUND - math.radians(part.oval_deg)))
        ring = (radii * np.exp(1j * AROUND) + (part.eccentric if height > part.bent_from else 0)) * np.exp(1j * turn)
        rings.append(np.stack([ring.real, height * math.cos(nod) - ring.imag * math.sin(nod or 1e-4)], axis=1))
    heights = np.concatenate(rings)[:, 1]
    along = np.unique([*np.arange(heights.min(), heights.max(), 0.002), heights.max()])
    reach = np.full((2, len(along)), -np.inf)
    for lower, upper in pairwise(rings):
        points = np.concatenate([lower, upper])
        hull = points[cv2.convexHull(points.astype(np.float32), returnPoints=False)[:, 0]]
        hull = np.roll(hull, -hull[:, 1].argmin(), axis=0)
        top = hull[:, 1].argmax()
        for chain in (hull[: top + 1], np.concatenate([hull[:1], hull[top:][::-1]])):
            across = np.interp(along, chain[:, 1], chain[:, 0], left=np.nan, right=np.nan)
            reach = np.fmax(reach, [-across, across])
    within = np.isfinite(reach).all(0)
    return along[within], -reach[0, within], reach[1, within]


def _area(border, width, height):
    """The share of each cell that lies within the closed `border`, by Green's theorem."""
    closed = np.append(border, border[0])
    run = np.append(0, np.cumsum(np.abs(np.diff(closed))))
    points = np.interp(np.linspace(0, run[-1], round(16 * run[-1])), run, closed)
    middles, falls = (points[1:] + points[:-1]) / 2, np.diff(points.imag)
    columns = middles.real.astype(int)
    lows, highs = np.minimum(points.imag[1:], points.imag[:-1]), np.maximum(points.imag[1:], points.imag[:-1])
    rows = lows.astype(int)
    spill = np.maximum(highs - rows - 1, 0) * np.sign(falls)
    share = middles.real - columns
    steps = np.zeros((height + 1, width + 1), np.float32)
    for row, fall in ((rows, falls - spill), (rows + 1, spill)):
        np.add.at(steps, (row, columns), (fall * (1 - share)).astype(np.float32))
        np.add.at(steps, (row, columns + 1), (fall * share).astype(np.float32))
    return np.abs(np.cumsum(steps, axis=1))[:height, :width]


def _lens(optics):
    """A lens that is out of focus spreads a point over a disc."""
    radius = 2 * optics.blur_px * FINE
    reach = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    disc = np.clip(radius + 0.5 - np.hypot(*np.meshgrid(reach, reach)), 0, 1)
    return disc / disc.sum()


def _gaussians(light, optics):
    core = cv2.GaussianBlur(light, (0, 0), optics.blur_px * FINE)
    if optics.lens == "gaussian":
        return core
    other = cv2.GaussianBlur(light, (0, 0), 3 * optics.blur_px * FINE)
    return {"halo": 0.85 * core + 0.15 * other, "sharpened": 1.15 * core - 0.15 * other}[optics.lens]


def _exposed(light, optics, random):
    y, x = np.meshgrid(*(np.linspace(0, 1, side, dtype=np.float32) for side in light.shape), indexing="ij", sparse=True)
    lamp = random.uniform(0.96, 1.04) * (1 - optics.uneven * ((x - 0.3) ** 2 + (y - 0.4) ** 2) / 0.85)
    light = np.maximum(light * lamp, 0)
    light += optics.noise * np.sqrt(0.1 + 0.9 * light / 255) * random.standard_normal(light.shape, np.float32)
    return np.rint(255 * (light.clip(0, 255) / 255) ** (1 / optics.gamma)).astype(np.uint8)
