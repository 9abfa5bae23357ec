"""The loops of the wavenumber path. `wavenumber.py` explains the method and owns every index used here.

A block is HALF neighbouring modes along x followed by their negatives, which share a filter. A complex block is stored
as WIDTH real parts and then WIDTH imaginary parts.
"""

from typing import Any

import numpy as np
from numba import njit

from appliance.imaging.simd import (
    ROOMY,
    absolute,
    add_product,
    any_positive,
    fill,
    floor,
    kernel,
    load,
    peek,
    phasor,
    repeat,
    sqrt,
    store,
    transposed,
)

HALF = 16
WIDTH = 2 * HALF
PAIR = 2 * WIDTH
LINES = 16
"""Lines whose range profiles are made and used together, so that they stay in the second-level cache."""
RANGES = 4
STEP, SHARED = (WIDTH, HALF) if ROOMY else (8, 8)
"""Ranges and modes summed at once, in registers, and how many of those modes have a filter of their own."""
PIECE = WIDTH if ROOMY else HALF
"""Modes back-projected at once, in registers."""
BAND = 32
"""Frequencies summed at once, so that their filter stays in the first-level cache."""


@kernel
def mix(
    source: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    into: np.ndarray,
    column: int,
    width: int,
) -> None:
    """`target[into, column : column + width] += weights * source[rows, :width]`, where `into` may repeat."""
    whole = width - width % HALF
    for tie in range(len(rows)):
        start = rows[tie] * source.shape[1]
        at = into[tie] * target.shape[1] + column
        weight = weights[tie]
        for i in range(0, whole, HALF):
            store(target, at + i, load(target, at + i, HALF) + load(source, start + i, HALF) * weight)
        for i in range(whole, width):
            store(target, at + i, load(target, at + i, 1) + load(source, start + i, 1) * weight)


@kernel
def pack(spectrum: np.ndarray, cells: np.ndarray, factors: np.ndarray, spectra: np.ndarray, line: int) -> None:
    """One line's `spectrum[cell, 2 F]` into `spectra[block, line, F, PAIR]`, times `factors[block, PAIR]`."""
    blocks, lines, count, _ = spectra.shape
    zero = fill(0, WIDTH)
    row = spectrum.shape[1]
    for block in range(blocks):
        first = (block * lines + line) * count * PAIR
        for lane in range(0, WIDTH, 4):
            a, b = cells[block, lane] * row, cells[block, lane + 1] * row
            c, d = cells[block, lane + 2] * row, cells[block, lane + 3] * row
            for part in range(0, 2 * count, 4):
                at = first + part * WIDTH + lane
                turned = transposed(
                    (
                        load(spectrum, a + part, 4),
                        load(spectrum, b + part, 4),
                        load(spectrum, c + part, 4),
                        load(spectrum, d + part, 4),
                    )
                )
                store(spectra, at, turned[0])
                store(spectra, at + WIDTH, turned[1])
                if part + 2 < 2 * count:
                    store(spectra, at + 2 * WIDTH, turned[2])
                    store(spectra, at + 3 * WIDTH, turned[3])
        factor = load(factors, block * PAIR, WIDTH), load(factors, block * PAIR + WIDTH, WIDTH)
        for at in range(first, first + count * PAIR, PAIR):
            re, im = add_product((zero, zero), (load(spectra, at, WIDTH), load(spectra, at + WIDTH, WIDTH)), factor)
            store(spectra, at, re)
            store(spectra, at + WIDTH, im)


@kernel
def unpack(planes: np.ndarray, cells: np.ndarray, slots: np.ndarray, spectrum: np.ndarray) -> None:
    """Adds the `slots` of `planes[block, slot, PAIR]` into `spectrum[cell, 2 * len(slots)]`."""
    count = len(slots)
    row = spectrum.shape[1]
    for block in range(len(planes)):
        start = block * planes.shape[1] * PAIR
        for i in range(0, count, 2):
            # Rows have room for a whole number of pairs. An odd one out is paired with itself.
            one = start + peek(slots, i) * PAIR
            other = start + peek(slots, i + (i + 1 < count)) * PAIR
            for lane in range(0, WIDTH, 4):
                turned = transposed(
                    (
                        load(planes, one + lane, 4),
                        load(planes, one + WIDTH + lane, 4),
                        load(planes, other + lane, 4),
                        load(planes, other + WIDTH + lane, 4),
                    )
                )
                for k in range(4):
                    target = peek(cells, block * WIDTH + lane + k) * row + 2 * i
                    store(spectrum, target, load(spectrum, target, 4) + turned[k])


@njit(inline="always")
def _filter(filters: np.ndarray, at: int) -> tuple[Any, Any]:
    return repeat(load(filters, at, SHARED), STEP), repeat(load(filters, at + HALF, SHARED), STEP)


@kernel
def compress(spectra: np.ndarray, filters: np.ndarray, first: int, stop: int, profiles: np.ndarray) -> None:
    """`profiles[line, range, PAIR]`: `spectra[line, F, PAIR]` times `filters[range, F, WIDTH]`, summed over F."""
    lines, count, _ = spectra.shape
    ranges = profiles.shape[1]
    row = count * WIDTH
    zero = fill(0, STEP)
    for near in range(first, stop, RANGES):
        for low in range(0, count, BAND):
            for piece in range(0, lines * WIDTH, STEP):
                line, lane = piece // WIDTH, piece % WIDTH
                out = (line * ranges + near) * PAIR + lane
                a = b = c = d = zero, zero
                if low:
                    a = load(profiles, out, STEP), load(profiles, out + WIDTH, STEP)
                    b = load(profiles, out + 2 * WIDTH, STEP), load(profiles, out + 3 * WIDTH, STEP)
                    c = load(profiles, out + 4 * WIDTH, STEP), load(profiles, out + 5 * WIDTH, STEP)
                    d = load(profiles, out + 6 * WIDTH, STEP), load(profiles, out + 7 * WIDTH, STEP)
                for f in range(low, low + BAND if low + BAND < count else count):
                    at = (line * count + f) * PAIR + lane
                    echo = load(spectra, at, STEP), load(spectra, at + WIDTH, STEP)
                    at = near * row + f * WIDTH + lane % HALF
                    a = add_product(a, echo, _filter(filters, at))
                    b = add_product(b, echo, _filter(filters, at + row))
                    c = add_product(c, echo, _filter(filters, at + 2 * row))
                    d = add_product(d, echo, _filter(filters, at + 3 * row))
                store(profiles, out, a[0])
                store(profiles, out + WIDTH, a[1])
                store(profiles, out + 2 * WIDTH, b[0])
                store(profiles, out + 3 * WIDTH, b[1])
                store(profiles, out + 4 * WIDTH, c[0])
                store(profiles, out + 5 * WIDTH, c[1])
                store(profiles, out + 6 * WIDTH, d[0])
                store(profiles, out + 7 * WIDTH, d[1])


@njit(inline="always")
def _piece(blocks: np.ndarray, at: int) -> tuple[Any, Any]:
    return load(blocks, at, PIECE), load(blocks, at + WIDTH, PIECE)


@njit(inline="always")
def _between(profiles: np.ndarray, at: int, part: float) -> tuple[Any, Any]:
    re, im = _piece(profiles, at)
    next_re, next_im = _piece(profiles, at + PAIR)
    return re + (next_re - re) * part, im + (next_im - im) * part


@kernel
def gather(
    profiles: np.ndarray,
    lines: np.ndarray,
    pixels: np.ndarray,
    nearest: float,
    carrier: float,
    lag: float,
    edge: float,
    bistatic: bool,
    starts: np.ndarray,
    notes: np.ndarray,
    plane: np.ndarray,
) -> None:
    """Back-project `profiles[line, range, PAIR]` onto `plane[pixel, PAIR]`. Lengths are in range steps.

    `lines[line]` is the transmitter's y and z, the receiver's, the square of half their distance along x, and the
    line's aim. `pixels[tile]` is WIDTH values of y and then of z. `carrier` and `lag` are turns a step. If `edge` is
    not 0, looks are tapered to nothing where their sine reaches 1 / `edge`. `starts` and `notes` are one scratch
    array `[line, 4, WIDTH]`, seen as int32 and as float32.
    """
    count = len(lines)
    ranges = profiles.shape[1]
    for tile in range(len(pixels)):
        y, z = load(pixels, tile * PAIR, WIDTH), load(pixels, tile * PAIR + WIDTH, WIDTH)
        kept = 0
        for line in range(count):
            at = line * lines.shape[1]
            dy, dz = y - peek(lines, at), z - peek(lines, at + 1)
            reach = sqrt(dy * dy + dz * dz + peek(lines, at + 4))
            turns = reach * carrier
            if bistatic:
                ey, ez = y - peek(lines, at + 2), z - peek(lines, at + 3)
                back = sqrt(ey * ey + ez * ez + peek(lines, at + 4))
                uneven = (reach - back) * 0.5
                reach, dy, dz = (reach + back) * 0.5, (dy + ey) * 0.5, (dz + ez) * 0.5
                turns = reach * carrier + uneven * uneven / reach * lag
            cos, sin = phasor(turns)
            if edge:
                off = (dy * peek(lines, at + 6) - dz * peek(lines, at + 5)) * edge / reach
                inside = 1 - off * off
                if not any_positive(inside):
                    continue
                inside = (inside + absolute(inside)) * 0.5
                cos, sin = cos * inside * inside, sin * inside * inside
            below = floor(reach - nearest)
            at = kept * 4 * WIDTH
            kept += 1
            store(starts, at, (below + line * ranges) * PAIR)
            store(notes, at + WIDTH, reach - nearest - below)
            store(notes, at + 2 * WIDTH, cos)
            store(notes, at + 3 * WIDTH, sin)
        for lane in range(WIDTH if kept else 0):
            out = (tile * WIDTH + lane) * PAIR
            for piece in range(0, WIDTH, PIECE):
                re_cos, im_cos = _piece(plane, out + piece)
                re_sin = im_sin = fill(0, PIECE)  # With a sum for each product, none waits for another.
                for line in range(kept):
                    note = line * 4 * WIDTH + lane
                    re, im = _between(profiles, peek(starts, note) + piece, peek(notes, note + WIDTH))
                    cosine, sine = peek(notes, note + 2 * WIDTH), peek(notes, note + 3 * WIDTH)
                    re_cos, im_cos = re_cos + re * cosine, im_cos + im * cosine
                    re_sin, im_sin = re_sin + re * sine, im_sin + im * sine
                store(plane, out + piece, re_cos - im_sin)
                store(plane, out + piece + WIDTH, im_cos + re_sin)
