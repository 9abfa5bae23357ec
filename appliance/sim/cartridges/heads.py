"""A case's head seen end-on, with its ground truth. Head n depends on (stream, seed, n) alone.

The head is a map of heights and reflectances, under a ring light round a telecentric lens. Flat metal is bright, and
whatever slopes is darker. Lengths are in mm, and points are x + 1j * y with y running down the frame.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import cv2
import numpy as np

from appliance.records import Box
from appliance.sim.cartridges import shading
from appliance.sim.cartridges.parts import BRASS, CASE, COPPER, LINE_STREAM, NEW, NOISE_POOL, Finish, Wear, in_disc
from appliance.sim.cartridges.shading import F
from appliance.vision.settings import WholeViews

HeadDefect = Literal["primer-missing", "primer-inverted", "primer-dented"]
DEFECTS: tuple[HeadDefect, ...] = ("primer-missing", "primer-inverted", "primer-dented")
SUBJECT = "cartridge-head"
SIDE_PX, MM_PER_PX = 512, 0.03
MAX_OFFSET_MM, MAX_TILT_DEG = 1.0, 1.5
PRIMER_MM, FLASH_HOLE_MM = 4.45, 2.0
DENT_WIDTHS_MM, DENT_SLOPES = (0.6, 2.0), (0.25, 0.7)
STAMP = ("LSF", "27", "9 MM")
_FLAT_LEVEL, _BACKGROUND_LEVEL = 175.0, 11.0
_LOBE_SLOPE = 0.3
"""The slope at which metal gives half its light."""
_STREAM = 1000
"""Added to the stream, so that a head's draws are unrelated to those of the same part's wall."""


@dataclass(frozen=True, slots=True)
class Dent:
    """`place` is from the primer's centre, and `slope` is that of its steepest wall."""

    place: complex
    width_mm: float
    slope: float


@dataclass(frozen=True, slots=True)
class Head:
    """`offset` is from the frame's centre. `turn` is the stamp's angle, and `tilt` the slope of the whole face."""

    number: int
    diameter_mm: float
    finish: Finish
    defect: HeadDefect | None
    dent: Dent | None
    offset: complex
    turn: float
    tilt: complex
    stamp_depth_mm: float
    primer_dome_mm: float
    primer_reflectance: float
    lamp: float

    @property
    def defective(self) -> bool:
        return self.defect is not None

    @property
    def box(self) -> Box:
        """Of the dent, or else of the primer, in the frame's pixels."""
        centre = (self.offset + (self.dent.place if self.dent else 0)) / MM_PER_PX + (1 + 1j) * SIDE_PX / 2
        reach = (self.dent.width_mm if self.dent else PRIMER_MM) / 2 / MM_PER_PX
        return centre.real - reach, centre.imag - reach, centre.real + reach, centre.imag + reach


class Heads:
    """An endless supply of heads. A defective one has one of `kinds`."""

    views = WholeViews(width=SIDE_PX, height=SIDE_PX, mm_per_px=MM_PER_PX)

    def __init__(
        self,
        seed: int,
        defect_share: float = 0.1,
        *,
        diameter_mm: float = CASE[0][1],
        finishes: tuple[Finish, ...] = (BRASS, COPPER),
        kinds: tuple[HeadDefect, ...] = DEFECTS,
        stream: int = LINE_STREAM,
    ) -> None:
        self._seed = seed % 2**64
        self._stream = _STREAM + stream
        self._defect_share = defect_share
        self._diameter_mm = diameter_mm
        self._finishes = finishes
        self._kinds = kinds
        random = self._random(0, 0)
        self._noise = random.standard_normal(NOISE_POOL + SIDE_PX, F)
        self._grain = cv2.GaussianBlur(random.standard_normal((2 * SIDE_PX, 2 * SIDE_PX), F), (0, 0), 1.2)

    def part(self, number: int) -> Head:
        random = self._random(1, number)
        defective = random.random() < self._defect_share
        defect = self._kinds[random.integers(len(self._kinds))] if defective else None
        return Head(
            number=number,
            diameter_mm=self._diameter_mm + random.uniform(-0.04, 0.04),
            finish=self._finishes[random.integers(len(self._finishes))],
            defect=defect,
            dent=_dent(random) if defect == "primer-dented" else None,
            offset=in_disc(random, MAX_OFFSET_MM),
            turn=random.uniform(0, math.tau),
            tilt=in_disc(random, math.radians(MAX_TILT_DEG)),
            stamp_depth_mm=random.uniform(0.03, 0.06),
            primer_dome_mm=random.uniform(0.01, 0.07),
            primer_reflectance=random.uniform(1.0, 1.15),
            lamp=random.uniform(0.88, 1.08),
        )

    def render(self, head: Head | None, *, wear: Wear = NEW) -> np.ndarray:
        """The frame of `head`, or of the empty belt."""
        random = self._random(2, 0 if head is None else head.number)
        light = np.full((SIDE_PX, SIDE_PX), _BACKGROUND_LEVEL, F) if head is None else self._light(head, random)
        light = wear.light(cv2.GaussianBlur(light, (5, 5), 0.7))
        frame = np.empty(light.shape, np.uint8)
        shading.expose(light, frame, 0, SIDE_PX, self._noise, random.integers(NOISE_POOL, size=SIDE_PX))
        return frame

    def _light(self, head: Head, random: np.random.Generator) -> np.ndarray:
        across = (np.arange(SIDE_PX, dtype=F) + F(0.5 - SIDE_PX / 2)) * F(MM_PER_PX)
        x = across[None, :] - F(head.offset.real)
        y = across[:, None] - F(head.offset.imag)
        radius = np.sqrt(x * x + y * y)
        height, reflectance = _turned(head, radius, random)
        height -= F(head.stamp_depth_mm) * _placed_stamp(head)
        if head.dent:
            height -= _dimple(head.dent, x, y)
        if head.defect == "primer-inverted":
            _add_anvil(height, reflectance, x, y, random.uniform(0, math.tau))
        top, left = random.integers(SIDE_PX, size=2)
        reflectance *= 1 + F(0.12) * self._grain[top : top + SIDE_PX, left : left + SIDE_PX]
        _add_blemishes(reflectance, head, random)
        slope_x = cv2.Sobel(height, -1, 1, 0, scale=1 / (8 * MM_PER_PX), delta=head.tilt.real)
        slope_y = cv2.Sobel(height, -1, 0, 1, scale=1 / (8 * MM_PER_PX), delta=head.tilt.imag)
        lobe = 1 / (1 + (slope_x * slope_x + slope_y * slope_y) * F(1 / _LOBE_SLOPE**2))
        uneven = 1 + F(0.35) * np.clip(slope_y, -1, 1)  # No ring light is equally bright all round.
        metal = F(_FLAT_LEVEL * head.lamp) * reflectance * (F(0.15) + F(0.85) * lobe) * uneven
        cover = np.clip((F(head.diameter_mm / 2) - radius) * F(1 / MM_PER_PX) + F(0.5), 0, 1)
        return F(_BACKGROUND_LEVEL) + cover * metal

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(self._stream, purpose, number)))


def _dent(random: np.random.Generator) -> Dent:
    width = random.uniform(*DENT_WIDTHS_MM)
    return Dent(in_disc(random, (PRIMER_MM - width) / 2 - 0.3), width, random.uniform(*DENT_SLOPES))


def _turned(head: Head, radius: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The heights and reflectances of all that is round: the face with its tool marks, the pocket and the primer."""
    step = MM_PER_PX / 4
    radii = np.arange(0, head.diameter_mm / 2 + 0.2, step)
    pocket = PRIMER_MM / 2
    feed = random.uniform(0.12, 0.3)
    rings = np.sin(radii * math.tau / feed + random.uniform(0, math.tau))
    rim = _rounding(head.diameter_mm / 2 - radii, random.uniform(0.25, 0.4))
    heights = -rim - _rounding(radii - pocket, random.uniform(0.18, 0.28))
    reflectances = head.finish.reflectance * random.uniform(0.95, 1.05) * (1 + head.finish.tool_marks * rings)
    inside = radii < pocket
    heights[inside], reflectances[inside] = _pocket(head, radii[inside], random)
    reflectances[np.abs(radii - pocket) < random.uniform(0.03, 0.06)] *= 0.25  # the gap round the primer
    places = np.minimum(radius * F(1 / step), F(len(radii) - 2))
    rows = np.zeros_like(places)
    height, reflectance = (
        cv2.remap(values.astype(F)[None], places, rows, cv2.INTER_LINEAR) for values in (heights, reflectances)
    )
    return height, reflectance


def _pocket(head: Head, radii: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The heights and reflectances within the primer's radius."""
    inset = PRIMER_MM / 2 - radii
    if head.defect == "primer-missing":  # The pocket's wall shades its floor, and the flash hole gives no light.
        floor = random.uniform(0.45, 0.8) * head.finish.reflectance * (1 - 0.6 * np.exp(-inset / 0.4))
        return np.full(len(radii), -3.0), np.where(radii < FLASH_HOLE_MM / 2, 0.02, floor)
    if head.defect == "primer-inverted":  # The cup's open end: its thin wall, and the foil over the compound.
        wall = inset < 0.4
        return np.where(wall, -0.1, -0.6), np.where(wall, head.primer_reflectance, random.uniform(0.15, 0.45))
    dome = head.primer_dome_mm * (2 * radii / PRIMER_MM) ** 2
    heights = -0.08 - dome - _rounding(inset, random.uniform(0.3, 0.45))
    return heights, np.full(len(radii), head.primer_reflectance)


def _rounding(inset: np.ndarray, radius: float) -> np.ndarray:
    """How far an edge that is rounded to `radius` lies below the face, at `inset` from the edge."""
    beyond = np.clip(radius - inset, 0, radius)
    return radius - np.sqrt((radius - beyond) * (radius + beyond))


def _dimple(dent: Dent, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    half = dent.width_mm / 2
    square = ((x - F(dent.place.real)) ** 2 + (y - F(dent.place.imag)) ** 2) * F(1 / half**2)
    steepest = 8 / math.sqrt(27)  # of (1 - r * r) ** 2
    return F(dent.slope * half / steepest) * np.maximum(1 - square, 0) ** 2


def _add_anvil(height: np.ndarray, reflectance: np.ndarray, x: np.ndarray, y: np.ndarray, turn: float) -> None:
    """Three brass legs, which rise from a hollow at the centre."""
    radius = np.sqrt(x * x + y * y)
    reach = F(1.25) + F(0.6) * np.cos(3 * (np.arctan2(y, x) - F(turn)))
    anvil = radius < reach
    height[anvil] = F(-0.15) - F(0.5) * np.exp(-((radius[anvil] / F(0.6)) ** 2))
    reflectance[anvil] = BRASS.reflectance


def _add_blemishes(reflectance: np.ndarray, head: Head, random: np.random.Generator) -> None:
    """Dust, and faint scuffs from handling, which good heads have too."""

    def pixel(place: complex) -> tuple[int, int]:
        point = (head.offset + place) / MM_PER_PX + (1 + 1j) * SIDE_PX / 2
        return round(point.real), round(point.imag)

    tint = np.ones_like(reflectance)
    for _ in range(random.poisson(3)):
        start = in_disc(random, head.diameter_mm / 2)
        cv2.line(tint, pixel(start), pixel(start + in_disc(random, 1.5)), random.uniform(0.9, 1.05))
    for _ in range(random.poisson(3)):
        cv2.circle(tint, pixel(in_disc(random, head.diameter_mm / 2)), 1, random.uniform(0.6, 0.85), cv2.FILLED)
    reflectance *= tint


def _placed_stamp(head: Head) -> np.ndarray:
    middle = (SIDE_PX - 1) / 2
    placing = cv2.getRotationMatrix2D((middle, middle), math.degrees(head.turn), 1)
    placing[:, 2] += np.array([head.offset.real, head.offset.imag]) / MM_PER_PX
    return cv2.warpAffine(_stamp(round(head.diameter_mm)), placing, (SIDE_PX, SIDE_PX))


@cache
def _stamp(diameter_mm: int) -> np.ndarray:
    """The maker's letters round a centred head, with a depth of 1."""
    radius_px = (diameter_mm + PRIMER_MM) / 4 / MM_PER_PX - 4
    band = np.zeros((64, round(math.tau * radius_px)), np.uint8)
    for place, word in enumerate(STAMP):
        start = (10 + place * band.shape[1] // len(STAMP), 48)
        cv2.putText(band, word, start, cv2.FONT_HERSHEY_SIMPLEX, 1.5, 255, 4, cv2.LINE_AA)
    y, x = np.mgrid[:SIDE_PX, :SIDE_PX].astype(F) - F((SIDE_PX - 1) / 2)
    columns = (np.arctan2(y, x) + F(math.pi)) * F(radius_px)
    rows = F(radius_px + len(band) / 2) - np.hypot(x, y)
    return cv2.GaussianBlur(cv2.remap(band, columns, rows, cv2.INTER_LINEAR).astype(F) / 255, (0, 0), 1.2)
