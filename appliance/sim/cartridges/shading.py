"""The renderer's inner loops: a surface of revolution under lamps, seen by a telecentric lens.

A satin finish is lit by `_shade`, and a polished one by a table of brightness by normal. A stain scales the reflectance
and a dent turns the normal, so how a dent looks depends on where it sits in a view, as it does on metal.

A view's axes are x across the part, y along it from the base, and z towards the lens. Lengths are in mm.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from appliance.kernels import compiled

F = np.float32
Real = Any
"""A float32. One float64 in a loop halves its speed, so every constant is cast."""
STEP_MM = 0.01
MARGIN_MM = 1.0
"""A profile is sampled every STEP_MM from MARGIN_MM below the base."""
TEXTURE_MM = 0.03
TEXTURE_COLUMNS = 1024
TABLE_SIDE = 161
WAVE_MM, WAVE_COLUMNS = 0.05, 512


class Spot(NamedTuple):
    """A mark. `long` and `short` are half axes. `contrast` is in sensor sigmas, and negative for a dark stain."""

    height: Real
    angle: Real
    long: Real
    short: Real
    cos_turn: Real
    sin_turn: Real
    bend: Real
    skew: Real
    soft: Real
    contrast: Real
    dent: Real


class CageView(NamedTuple):
    """The axis meets the base at (`axis`, `base`). Per mm of height it moves `lean` across and `nod` to the lens."""

    angle: Real
    axis: Real
    base: Real
    lean: Real
    nod: Real
    gain: Real
    falloff: Real
    left_gloss: Real
    right_gloss: Real
    background: Real


class Polish(NamedTuple):
    """Brightness by normal, the surface's own slopes, and the stray light that lies over part and backdrop alike."""

    table: np.ndarray
    waves: np.ndarray
    veil: Real


kernel = compiled(fastmath=True)
row_pass = compiled(fastmath=True, _nrt=False)
"""For code that allocates nothing: counting references to slices would cost a fifth of a frame's time."""
inline = compiled(fastmath=True, inline="always")


@inline
def noise_sigma(level: Real) -> Real:
    """Read noise and shot noise, in grey levels."""
    return math.sqrt(F(2.25) + F(0.035) * level)


@inline
def _lobe(cosine: Real) -> Real:
    square = max(cosine, F(0.1)) ** 2  # a smaller floor would underflow into slow subnormals
    fourth = square * square
    return fourth * fourth * fourth


@inline
def _normal(
    sine: Real, cosine: Real, slope: Real, across: Real, along: Real, view: CageView
) -> tuple[Real, Real, Real]:
    """x, y and z, of any length. `slope` is the profile's; `across` and `along` are the slopes of a dent."""
    ny = -slope - along
    nx, nz = sine - across * cosine, cosine + across * sine
    return nx + view.lean * ny, ny - view.lean * nx - view.nod * nz, nz + view.nod * ny


@inline
def _shade(sine: Real, cosine: Real, slope: Real, across: Real, along: Real, view: CageView) -> Real:
    """Grey level at unit reflectance."""
    nx, ny, nz = _normal(sine, cosine, slope, across, along, view)
    scale = F(1) / math.sqrt(nx * nx + ny * ny + nz * nz)
    left = _lobe((F(-0.47) * nx + F(0.20) * ny + F(0.86) * nz) * scale)
    right = _lobe((F(0.47) * nx + F(0.20) * ny + F(0.86) * nz) * scale)
    diffuse = max((F(0.30) * ny + F(0.95) * nz) * scale, F(0))
    return F(52) + F(58) * diffuse + view.left_gloss * left + view.right_gloss * right


@inline
def _effect(spot: Spot, arc: Real, rise: Real) -> tuple[Real, Real, Real]:
    """A mark at unit strength, `arc` and `rise` from its centre: change of reflectance, and slopes across and along."""
    cos_turn = spot.cos_turn
    sin_turn = spot.sin_turn
    p = (arc * cos_turn + rise * sin_turn) / spot.long
    q = (rise * cos_turn - arc * sin_turn) / spot.short
    q = (q - spot.bend * (p * p - F(0.4))) * (F(1) + spot.skew * min(max(p, F(-1)), F(1)))
    square = p * p + q * q
    if spot.dent:
        wall = F(2.6) * max(F(1) - square, F(0))
        p *= wall * spot.short / spot.long
        q *= wall
        return F(0), p * cos_turn - q * sin_turn, p * sin_turn + q * cos_turn
    edge = min(max((F(1) - math.sqrt(square)) / (F(2) * spot.soft) + F(0.5), F(0)), F(1))
    return edge * edge * (F(3) - F(2) * edge), F(0), F(0)


@inline
def _wrap(angle: Real) -> Real:
    return angle - F(2 * math.pi) * np.floor(angle * F(0.5 / math.pi) + F(0.5))


@inline
def _sample(height: Real, last: int) -> Any:
    return np.uint32(np.int32(min(max((height + F(MARGIN_MM)) * F(1 / STEP_MM) + F(0.5), F(0)), F(last))))


@inline
def _spot(row: np.ndarray) -> Spot:
    return Spot(*to_fixed_tuple(row, 11))


@kernel
def strength_of(spot: Spot, view: CageView, profile: np.ndarray) -> Real:
    """How deep or dark a mark must be for its largest change of grey level in `view` to be its contrast."""
    sign = F(1) if spot.dent or spot.contrast > 0 else F(-1)
    strength = sign * F(0.05)
    lit = view.gain * (F(1) + view.falloff * spot.height)
    for _ in range(4):
        peak = F(1e-3)
        for point in range(11 * 11):
            long, short = spot.long * F((point // 11 - 5) / 5.2), spot.short * F((point % 11 - 5) / 5.2)
            arc, rise = long * spot.cos_turn - short * spot.sin_turn, long * spot.sin_turn + short * spot.cos_turn
            at = _sample(spot.height + rise, profile.shape[1] - 1)
            radius = profile[0, at]
            slope = profile[1, at]
            reflected = lit * profile[2, at]
            angle = _wrap(spot.angle - view.angle) + arc / radius
            sine, cosine = math.sin(angle), math.cos(angle)
            tint, across, along = _effect(spot, arc, rise)
            clean = reflected * _shade(sine, cosine, slope, F(0), F(0), view)
            marked = reflected * _shade(sine, cosine, slope, strength * across, strength * along, view)
            peak = max(peak, abs(marked * (F(1) + strength * tint) - clean) / noise_sigma(clean))
        strength = sign * min(abs(strength) * (abs(spot.contrast) / peak) ** F(0.9), F(0.8))
    return strength


# One row is made in passes over these buffers. A pass touches few of them, or the compiler would not vectorise it.
RADIUS, SINE, COSINE, HEIGHT, ANGLE, SLOPE, REFLECTANCE, ACROSS, ALONG, LEVEL = range(10)


def buffers(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Scratch for `paint`. The padding keeps the buffers from lying a whole page apart, which stalls loads."""
    return np.empty((10, width + 80), F), np.empty((2, width + 80), np.uint32)


@row_pass
def _locate(row: np.ndarray, count: int, x0: Real, dx: Real, middle: Real, view: CageView, radii: np.ndarray) -> None:
    """Where each pixel's ray meets the surface. Pixel i is `x0 + i * dx` from the axis, which is at height `middle`."""
    radius, sine, cosine, height, angle = row[RADIUS], row[SINE], row[COSINE], row[HEIGHT], row[ANGLE]
    last = len(radii) - 1
    rise = view.lean * dx
    start = middle + view.lean * x0
    left = radii[_sample(start, last)]
    right = radii[_sample(start + rise * F(count), last)]
    if abs(right - left) < F(0.004):  # a plain wall, as most rows are, needs no look-up
        step = (right - left) / F(count)
        for i in range(count):
            radius[i] = left + step * F(np.int32(i))
    else:
        for i in range(count):
            radius[i] = radii[_sample(start + rise * F(np.int32(i)), last)]
    for i in range(count):
        s = min(max((x0 + F(np.int32(i)) * dx) / radius[i], F(-1)), F(1))
        sine[i], cosine[i] = s, math.sqrt(max(F(1) - s * s, F(0)))
    for i in range(count):
        height[i] = middle + view.lean * (x0 + F(np.int32(i)) * dx) + view.nod * radius[i] * cosine[i]
    for i in range(count):  # a rational arcsine
        angle[i] = view.angle + sine[i] * (F(14) + cosine[i]) / (F(9) + F(6) * cosine[i])


@row_pass
def _finish(row: np.ndarray, count: int, profile: np.ndarray, texels: np.ndarray, index: np.ndarray) -> None:
    height, angle, slope, reflectance = row[HEIGHT], row[ANGLE], row[SLOPE], row[REFLECTANCE]
    slopes, rings, sample, texel = profile[1], profile[2], index[0], index[1]
    for i in range(count):
        at = _sample(height[i], len(slopes) - 1)
        around = np.int32((angle[i] + F(2 * math.pi)) * F(TEXTURE_COLUMNS / (2 * math.pi))) & (TEXTURE_COLUMNS - 1)
        sample[i], texel[i] = at, np.int32(F(np.int32(at)) * F(STEP_MM / TEXTURE_MM)) * TEXTURE_COLUMNS + around
    for i in range(count):
        slope[i] = slopes[sample[i]]
        reflectance[i] = rings[sample[i]] * (F(1) + F(texels[texel[i]]) * F(0.001))
    _fill(row[ACROSS], F(0))
    _fill(row[ALONG], F(0))


@row_pass
def _mark(row: np.ndarray, count: int, spot: Spot, strength: Real) -> None:
    angle, radius, height, reflectance = row[ANGLE], row[RADIUS], row[HEIGHT], row[REFLECTANCE]
    across, along = row[ACROSS], row[ALONG]
    if spot.dent:
        for i in range(count):
            _, u, v = _effect(spot, _wrap(angle[i] - spot.angle) * radius[i], height[i] - spot.height)
            across[i] += strength * u
            along[i] += strength * v
    else:
        for i in range(count):
            tint, _, _ = _effect(spot, _wrap(angle[i] - spot.angle) * radius[i], height[i] - spot.height)
            reflectance[i] *= F(1) + strength * tint


@row_pass
def _light(row: np.ndarray, count: int, lit: Real, view: CageView) -> None:
    sine, cosine, slope, across, along = row[SINE], row[COSINE], row[SLOPE], row[ACROSS], row[ALONG]
    reflectance = row[REFLECTANCE]
    for i in range(count):
        reflectance[i] *= lit * _shade(sine[i], cosine[i], slope[i], across[i], along[i], view)


@row_pass
def _reflect(row: np.ndarray, count: int, lit: Real, view: CageView, polish: Polish) -> None:
    """`_light` for polished metal. The two glosses give the lamps' imbalance."""
    sine, cosine, slope, across, along = row[SINE], row[COSINE], row[SLOPE], row[ACROSS], row[ALONG]
    height, angle, reflectance = row[HEIGHT], row[ANGLE], row[REFLECTANCE]
    table, waves, veil = polish
    imbalance = (view.right_gloss - view.left_gloss) / (view.right_gloss + view.left_gloss)
    middle = F((TABLE_SIDE - 1) / 2)
    for i in range(count):
        up = min(max(int(height[i] * F(1 / WAVE_MM)), 0), waves.shape[1] - 1)
        around = np.int32((angle[i] + F(2 * math.pi)) * F(WAVE_COLUMNS / (2 * math.pi))) & (WAVE_COLUMNS - 1)
        across[i] += waves[0, up, around]
        along[i] += waves[1, up, around]
    for i in range(count):  # The two slopes give way to the normal's x and y.
        nx, ny, nz = _normal(sine[i], cosine[i], slope[i], across[i], along[i], view)
        scale = F(1) / math.sqrt(nx * nx + ny * ny + nz * nz)
        across[i] = nx * scale
        along[i] = ny * scale
    for i in range(count):
        x, y = middle + middle * F(0.999) * across[i], middle + middle * F(0.999) * along[i]
        column, line = np.uint32(x), np.uint32(y)
        right, down = x - F(column), y - F(line)
        upper = table[line, column] + right * (table[line, column + 1] - table[line, column])
        lower = table[line + 1, column] + right * (table[line + 1, column + 1] - table[line + 1, column])
        reflectance[i] *= lit * (F(1) + imbalance * across[i]) * (upper + down * (lower - upper))
        reflectance[i] += veil


@row_pass
def _cover(row: np.ndarray, first: int, count: int, x0: Real, dx: Real, length: Real) -> None:
    """Lay the lit metal over the background, with edges as soft as a good lens leaves them."""
    radius = row[RADIUS]
    height = row[HEIGHT]
    metal = row[REFLECTANCE]
    level = row[LEVEL][first:]
    ramp = F(1) / (F(1.5) * abs(dx))
    for i in range(count):
        inside = min(radius[i] - abs(x0 + F(np.int32(i)) * dx), min(height[i], length - height[i]))
        level[i] += min(max(inside * ramp + F(0.5), F(0)), F(1)) * (metal[i] - level[i])


@row_pass
def _expose(level: np.ndarray, draws: np.ndarray, pixels: np.ndarray) -> None:
    for i in range(len(level)):
        pixels[i] = np.int32(min(max(level[i] + noise_sigma(level[i]) * draws[i] + F(0.5), F(0)), F(255)))


@kernel
def expose(light: np.ndarray, frame: np.ndarray, start: int, end: int, noise: np.ndarray, starts: np.ndarray) -> None:
    """The sensor alone, over one view's columns, with the noise that `paint` would have given them."""
    for line in range(len(frame)):
        _expose(light[line, start:end], noise[starts[line] :], frame[line, start:])


@row_pass
def _fill(level: np.ndarray, value: Real) -> None:
    for i in range(len(level)):
        level[i] = value


@row_pass
def paint(
    row: np.ndarray,
    index: np.ndarray,
    frame: np.ndarray,
    start: int,
    width: int,
    dx: Real,
    view: CageView,
    length: Real,
    profile: np.ndarray,
    texels: np.ndarray,
    spots: np.ndarray,
    strengths: np.ndarray,
    polish: Polish | None,
    noise: np.ndarray,
    noise_starts: np.ndarray,
) -> None:
    """Render one view into `width` columns of `frame`. `dx` is mm a pixel, and negative in a mirrored view.

    The three rows of `profile` are radius, slope and reflectance. Each row of pixels takes its noise from its own
    random place in a pool.
    """
    upright = F(1) / math.sqrt(F(1) + view.lean * view.lean)
    level = row[LEVEL][:width]
    radii = profile[0]
    last = profile.shape[1] - 1
    for line in range(len(frame)):
        _fill(level, view.background)
        y = F(len(frame) - line - 0.5) * abs(dx) - view.base
        centre = F(width / 2) + (view.axis + view.lean * y) / dx
        widest = max(radii[_sample(y - F(0.2), last)], radii[_sample(y, last)], radii[_sample(y + F(0.2), last)])
        reach = (int(widest / abs(dx)) + 18) // 16 * 16  # whole vectors, with no scalar tail
        first = max(int(centre) - reach, 0)
        count = min(int(centre) + reach, width) - first
        if count > 0 and -MARGIN_MM < y < length + MARGIN_MM:
            x0 = (F(first + 0.5) - centre) * dx * upright
            middle = y / upright
            _locate(row, count, x0, dx * upright, middle, view, radii)
            _finish(row, count, profile, texels, index)
            for number in range(len(spots)):
                spot = _spot(spots[number])
                near = abs(middle - spot.height) < F(1.7) * spot.long + F(0.3)
                if near and abs(_wrap(spot.angle - view.angle)) < 1.6 + 1.7 * spot.long / row[RADIUS, count // 2]:
                    _mark(row, count, spot, strengths[number])
            lit = view.gain * (F(1) + view.falloff * middle)
            if polish is None:
                _light(row, count, lit, view)
            else:
                _reflect(row, count, lit, view, polish)
            _cover(row, first, count, x0, dx * upright, length)
        _expose(level, noise[noise_starts[line] :], frame[line, start:])
