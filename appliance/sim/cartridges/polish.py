"""Polished metal: a microfacet (GGX) reflector with no diffuse term, under distant lamps.

Through a telecentric lens the brightness of such a surface depends on its normal alone, so each finish and lamp layout
is one table. Directions are in a view's axes: x across the part, y along it from the base, and z towards the lens.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from appliance.sim.cartridges.shading import TABLE_SIDE, WAVE_COLUMNS, WAVE_MM, F

BACKLIGHT = 225.0
"""In grey levels."""
_NORMAL_REFLECTANCE = 0.8
_WAVES = ((7.0, 1.0), (2.5, 0.3))
"""Drawing leaves long waves and polishing shorter ones: the length of each in mm, and its share of the slope."""
_AROUND_MM = 30.0


@dataclass(frozen=True, slots=True)
class Lamp:
    """An evenly bright patch of directions, from and to in degrees round the part from the lens, and above it."""

    azimuth: tuple[float, float]
    elevation: tuple[float, float]
    radiance: float = 1.0


@dataclass(frozen=True, slots=True)
class Lighting:
    """The exposure puts the brightest line of an upright wall at the grey level `peak`, which may be past white."""

    lamps: tuple[Lamp, ...]
    peak: float = 205.0


_BARS = (Lamp((-52, -38), (-30, 30)), Lamp((38, 52), (-30, 30)))
_AROUND_LENS = (Lamp((-12, 12), (12, 80)), Lamp((-12, 12), (-80, -12)))
LAYOUTS = {
    "bars": Lighting(_BARS),
    "glare": Lighting(_BARS, peak=420),
    "dome": Lighting((Lamp((-125, -12), (-80, 80)), Lamp((12, 125), (-80, 80)), *_AROUND_LENS)),
    "ring": Lighting(
        (Lamp((-30, -22), (-22, 22)), Lamp((22, 30), (-22, 22)), Lamp((-22, 22), (22, 30)), Lamp((-22, 22), (-30, -22)))
    ),
    "oblique": Lighting((Lamp((-85, -45), (-10, 50)), Lamp((10, 70), (-40, 20), 0.35))),
}


@cache
def reflectance_map(lighting: Lighting, roughness: float) -> np.ndarray:
    """Grey levels by the normal's [y, x], each from -1 to 1. `roughness` is GGX's alpha."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, TABLE_SIDE, dtype=F)] * 2, indexing="ij")
    normals = np.stack([x, y, np.sqrt(np.maximum(1 - x * x - y * y, F(1e-3)))], axis=-1)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    table = np.zeros_like(x)
    for lamp in lighting.lamps:
        for direction, solid_angle in _directions(lamp, 1.5 * roughness):
            table += F(lamp.radiance * solid_angle) * _reflected(normals, direction, roughness)
    return table * F(lighting.peak / table[TABLE_SIDE // 2].max())


def waviness(random: np.random.Generator, length_mm: float, slope: float) -> np.ndarray:
    """The surface's own slopes, [across and along, height, angle]. `slope` is about their standard deviation."""
    rows = int(length_mm / WAVE_MM) + 2
    heights = np.zeros((rows, WAVE_COLUMNS), F)
    around = np.arange(WAVE_COLUMNS) * (2 * np.pi / WAVE_COLUMNS)
    along = np.arange(rows) * WAVE_MM
    for wavelength, share in _WAVES:
        count = 12
        numbers = random.normal(0, 2 * np.pi / wavelength / np.sqrt(2), (2, count))
        turns = np.rint(numbers[0] * _AROUND_MM / (2 * np.pi))
        by_row = np.exp(1j * (np.outer(along, numbers[1]) + random.uniform(0, 2 * np.pi, count)))
        by_column = np.exp(1j * np.outer(turns, around))
        depth = slope * share * wavelength / np.pi / np.sqrt(count)
        heights += depth * (by_row.astype(np.complex64) @ by_column.astype(np.complex64)).real
    across = (np.roll(heights, -1, axis=1) - np.roll(heights, 1, axis=1)) * F(WAVE_COLUMNS / _AROUND_MM / 2)
    return np.stack([across, np.gradient(heights / F(WAVE_MM), axis=0)])


def _directions(lamp: Lamp, step: float) -> list[tuple[np.ndarray, float]]:
    """Unit vectors about `step` radians apart over a lamp, each with its solid angle."""
    bounds = np.radians([lamp.azimuth, lamp.elevation])
    spans = bounds[:, 1] - bounds[:, 0]
    counts = np.ceil(spans / step)
    azimuths, elevations = (
        start + (np.arange(count) + 0.5) * span / count
        for start, span, count in zip(bounds[:, 0], spans, counts, strict=True)
    )
    cell = (spans / counts).prod()
    return [
        (np.array([np.sin(turn) * np.cos(up), np.sin(up), np.cos(turn) * np.cos(up)], F), cell * np.cos(up))
        for turn in azimuths
        for up in elevations
    ]


def _reflected(normals: np.ndarray, light: np.ndarray, roughness: float) -> np.ndarray:
    """The BRDF times the cosine of incidence: GGX, with Smith's shadowing and Schlick's Fresnel term."""
    half = light + np.array([0, 0, 1], F)
    half /= np.linalg.norm(half)
    square = F(roughness**2)
    to_light = np.maximum(normals @ light, 0)
    to_lens = normals[..., 2]
    facets = square / (F(np.pi) * ((normals @ half) ** 2 * (square - 1) + 1) ** 2)
    shadow, mask = (cosine + np.sqrt(square + (1 - square) * cosine**2) for cosine in (to_light, to_lens))
    fresnel = F(_NORMAL_REFLECTANCE + (1 - _NORMAL_REFLECTANCE) * (1 - half[2]) ** 5)
    return facets * fresnel * to_light / (shadow * mask)
