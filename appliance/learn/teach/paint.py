"""Paints defects onto pictures of good parts: cracks, scratches, pits, stains and pieces from elsewhere."""

from collections.abc import Callable

import cv2
import numpy as np

_LEAST_CHANGE = 6
"""Grey levels. A pixel that changes by less is no part of the defect."""
_FRACTION_BITS = 4
_FINER = 2
"""Defects are drawn on a picture that is this many times larger, so that a crack can be thinner than a pixel."""

Shape = Callable[[np.ndarray, np.ndarray, float, np.random.Generator], None]
"""Draws in 255 on a blank picture, about a centre, for a picture of a given side."""


def paint_faint(
    pixels: np.ndarray, surface: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A copy with `count` defects of any strength on the `surface`, and each pixel's defect, counted from 1."""
    painted = pixels.astype(np.float32)
    numbers = np.zeros(pixels.shape[:2], np.uint8)
    for number in range(1, count + 1):
        shape = (_crack, _crack, _scratch, _pit, _blot, _blot)[random.integers(6)]
        cover = _cover(shape, surface, random)
        if shape is _blot and random.random() < 0.6:
            fill = _elsewhere(pixels, random)
        elif random.random() < 0.7:
            fill = painted * random.uniform(0.25, 0.7)
        else:
            fill = painted + (255 - painted) * random.uniform(0.3, 0.8)
        change = cover[:, :, None] * (fill - painted)
        numbers[np.abs(change).max(2) > _LEAST_CHANGE] = number
        painted += change
    return painted.round().astype(np.uint8), numbers


def paint_plain(pixels: np.ndarray, surface: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy with one defect that anybody would see: a blot, black on a light surface and white on a dark one."""
    cover = _cover(_large_blot, surface, random)[:, :, None]
    fill = 0 if np.average(pixels.mean(2, keepdims=True), weights=cover) > 100 else 255
    return (pixels + cover * (fill - pixels.astype(np.float32))).round().astype(np.uint8)


def _cover(shape: Shape, surface: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """How much of each pixel the defect covers, from 0 to 1."""
    row, column = np.unravel_index(random.choice(np.flatnonzero(surface)), surface.shape)
    side = _FINER * float(np.sqrt(surface.size))
    drawn = np.zeros(np.multiply(surface.shape, _FINER), np.uint8)
    shape(drawn, _FINER * np.array([column, row], float), side, random)
    return cv2.resize(cv2.blur(drawn, (2, 2)), surface.shape[::-1]) / np.float32(255)


def _elsewhere(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    centre = np.array(pixels.shape[1::-1]) * random.uniform(0.3, 0.7, 2)
    turn = cv2.getRotationMatrix2D(centre.tolist(), random.uniform(30, 330), random.uniform(0.8, 1.5))
    moved = cv2.warpAffine(pixels, turn, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return np.atleast_3d(moved).astype(np.float32)


def _line(drawn: np.ndarray, centre: np.ndarray, steps: np.ndarray, width: float) -> None:
    path = np.cumsum(steps)
    path -= path.mean()
    cv2.polylines(drawn, [_fixed(centre, path)], False, 255, max(1, round(width)), cv2.LINE_AA, _FRACTION_BITS)


def _crack(drawn: np.ndarray, centre: np.ndarray, side: float, random: np.random.Generator) -> None:
    headings = random.uniform(0, 2 * np.pi) + random.normal(0, 0.4, 12) + random.normal(0, 0.1, 12).cumsum()
    _line(drawn, centre, side * random.uniform(0.01, 0.025) * np.exp(1j * headings), side * random.uniform(1, 7) / 1000)


def _scratch(drawn: np.ndarray, centre: np.ndarray, side: float, random: np.random.Generator) -> None:
    headings = random.uniform(0, 2 * np.pi) + random.normal(0, 0.06) * np.arange(8)
    _line(drawn, centre, side * random.uniform(0.01, 0.03) * np.exp(1j * headings), side * random.uniform(1, 9) / 1000)


def _blob(drawn: np.ndarray, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    rim = radius * random.uniform(0.6, 1.2, 10) * np.exp(2j * np.pi * np.arange(10) / 10)
    stretch = random.uniform(1, 1.5)
    rim = (rim.real * stretch + 1j * rim.imag / stretch) * np.exp(1j * random.uniform(0, np.pi))
    cv2.fillPoly(drawn, [_fixed(centre, rim)], 255, cv2.LINE_AA, _FRACTION_BITS)


def _pit(drawn: np.ndarray, centre: np.ndarray, side: float, random: np.random.Generator) -> None:
    _blob(drawn, centre, side * random.uniform(0.007, 0.02), random)


def _blot(drawn: np.ndarray, centre: np.ndarray, side: float, random: np.random.Generator) -> None:
    _blob(drawn, centre, side * random.uniform(0.02, 0.06), random)


def _large_blot(drawn: np.ndarray, centre: np.ndarray, side: float, random: np.random.Generator) -> None:
    _blob(drawn, centre, side * random.uniform(0.06, 0.08), random)


def _fixed(centre: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.rint((centre + np.column_stack([points.real, points.imag])) * (1 << _FRACTION_BITS)).astype(np.int32)
