"""Chooses a grid that shows the object, or says why it cannot."""

import math

import numpy as np

from appliance.errors import InputError
from appliance.imaging.correction import find_correction
from appliance.imaging.grid import Grid, Span
from appliance.imaging.ranging import nearest_range, noise_floor, peaks, range_cell, range_period, wrapped
from appliance.imaging.scan import Aperture, Scan
from appliance.imaging.survey import Survey
from appliance.imaging.sweep import fit_arc

MAX_SIDE = 1024
MAX_PLANES = 64
SECTION_POINTS = (96, 512)
COARSEST_CELL = 0.12
"""Metres. With a band that resolves less, an object that focuses is shown on its sharpest plane."""
STATIC_WEIGHT = 0.03
"""A flat plate's echo is strong for its brightness in the picture, and must not crowd out what stands before it."""
PANEL_LEVEL, PANEL_REACH = 0.1, 2.5
"""The weakest echo that a grid takes in, against the object's, and how many times nearer or further it may be."""
RAIL_LEVEL, RAIL_REACH = 0.01, 4
_ASK = "Give the grid in metres, as in --z=0.2:0.4:21."


def choose_grid(
    scan: Scan, x: Span | None = None, y: Span | None = None, z: Span | None = None, threads: int = 2
) -> Grid:
    """Fills in the axes that are not given. The search takes one thread, whatever `threads` allows."""
    if x and y and z:
        return Grid(x, y, z)
    survey = Survey(scan)
    if z is None and (correction := find_correction(survey)):
        raise InputError(f"{correction.cause}. Pass the scan through appliance.imaging.clean first.")
    return fit_grid(survey, x, y, z)


def fit_grid(survey: Survey, x: Span | None, y: Span | None, z: Span | None) -> Grid:
    """The inside of a cylinder, a panel's face at the depth of its object, or a section in range below a rail."""
    if x and y and z:
        return Grid(x, y, z)
    aperture = survey.aperture
    centres = aperture.centres
    if arc := fit_arc(centres[..., 1:].reshape(-1, 2), aperture.wavelength):
        middle, radius = arc
        if not (y or z):
            _require_inside(survey, radius)
        side = min(round(2 * radius / aperture.wavelength), MAX_SIDE // 4)
        across = [(at - radius / 2, at + radius / 2, side) for at in middle]
        return Grid(x or _lateral(aperture, 0, radius), y or across[0], z or across[1])
    plane = float(centres[..., 2].mean())
    if z:
        depth = abs((z[0] + z[1]) / 2 - plane)
        return Grid(x or _lateral(aperture, 0, depth), y or _lateral(aperture, 1, depth), z)
    if not survey.sides:
        sizes = " x ".join(f"{1000 * extent:.0f}" for extent in np.ptp(centres, axis=(0, 1)))
        raise InputError(
            f"the antennas span {sizes} mm and form no panel or rail that looks along z, nor a cylinder about x, so "
            "the object cannot be found. Give --x, --y and --z, or store the positions with z as range."
        )
    near, far, count = _section(survey) if len(survey.sides) == 1 else _slab(survey)
    x, y = (given or _across(survey, axis, near, far) for axis, given in enumerate((x, y)))
    return Grid(x, y, (plane + near, plane + far, count))


def _require_inside(survey: Survey, radius: float) -> None:
    if range_cell(survey.aperture.freq_hz) > radius / 4:
        return
    ranges, power = _echoes(survey)
    period = range_period(survey.aperture.freq_hz)
    inside, mirrored = (power[np.abs(wrapped(sign * ranges - radius, period)) < 0.6 * radius].sum() for sign in (1, -1))
    if mirrored > 2 * inside and mirrored > power.sum() / 2:
        raise InputError(
            "the echo comes from outside the cylinder, and its conjugate from inside, so it seems to have the wrong "
            "sign. Store its conjugate, or give --y and --z."
        )
    if inside < power.sum() / 10:
        raise InputError("the echo comes from outside the cylinder. Take out any cable's delay, or give --y and --z.")


def _echoes(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Ranges, and the power from each that is neither noise nor the antennas' own."""
    ranges, moving, static = survey.profiles
    aperture = survey.aperture
    away = np.abs(wrapped(ranges, range_period(aperture.freq_hz)))
    nearest = nearest_range(aperture.wavelength)
    has_crosstalk = not nearest < away[static.argmax()] < 4 * range_cell(aperture.freq_hz)
    beyond = away > max(nearest, 2.5 * range_cell(aperture.freq_hz) * has_crosstalk)
    power = moving + STATIC_WEIGHT * static * beyond
    chance = 1 + 4 / math.sqrt(survey.sample[..., 0].size)
    return ranges, np.maximum(power - chance * noise_floor(power), 0)


def _depths(survey: Survey, level: float, reach: float) -> tuple[float, float]:
    """The least and the greatest depth of the object, and of what echoes nearly as strongly around it."""
    aperture = survey.aperture
    target = survey.target
    cell, period = range_cell(aperture.freq_hz), range_period(aperture.freq_hz)
    if aperture.shape[2] < 4 or (target and cell > COARSEST_CELL and len(survey.sides) == 2):
        if target is None:
            raise InputError(f"nothing comes to a clear focus, and so few frequencies give no range. {_ASK}")
        return target.depth, target.depth
    ranges, power = _echoes(survey)
    middle = target.depth + target.offset if target else _strongest_range(survey, ranges, power)
    if target and cell > middle / 2:
        return target.depth, target.depth
    ranges = middle + wrapped(ranges - middle, period)
    nearest = nearest_range(aperture.wavelength)
    around = (ranges >= max(middle / reach, nearest)) & (ranges <= middle * reach)
    # The flank of a strong echo from nearer still is no part of the scene.
    rising = ranges[around & (power > np.roll(power, 1))]
    around &= ranges >= min(rising.min(initial=middle), middle - cell)
    own = power[np.abs(ranges - middle) <= max(cell, middle / 4)].max()
    lit = np.r_[middle, ranges[around & (power > level * own)]]
    slant = math.hypot(1, *target.slopes) if target else 1
    near = max(lit.min() / slant - cell / 2, nearest)
    return near, max(lit.max() + cell / 2, near + cell)


def _strongest_range(survey: Survey, ranges: np.ndarray, power: np.ndarray) -> float:
    """For a scan in which nothing focuses: a plate, a smooth body, or an object too far for the aperture."""
    aperture = survey.aperture
    period = range_period(aperture.freq_hz)
    found = peaks(power)
    nearest = max(nearest_range(aperture.wavelength), range_cell(aperture.freq_hz) / 2)
    found = found[np.abs(wrapped(ranges[found], period)) > nearest]
    if not len(found) or power[found[0]] < max(0.3 * noise_floor(survey.profiles[1]), 1e-3 * power.max()):
        raise InputError(f"nothing comes to a clear focus, and no range has a clear echo. {_ASK}")
    if ranges[found[0]] > 0.75 * period:
        raise InputError(
            f"nothing comes to a clear focus, and the echo comes from {period - ranges[found[0]]:.3g} m behind the "
            f"antennas, so it seems to have the wrong sign. Store its conjugate, or give --z."
        )
    return float(ranges[found[0]])


def _slab(survey: Survey) -> Span:
    near, far = _depths(survey, PANEL_LEVEL, PANEL_REACH)
    step = min(range_cell(survey.aperture.freq_hz) / 2, 2.5 * survey.aperture.wavelength)
    return near, far, min(math.ceil((far - near) / step) + 1, MAX_PLANES)


def _section(survey: Survey) -> Span:
    near, far = _depths(survey, RAIL_LEVEL, RAIL_REACH)
    near = max(0.7 * near, nearest_range(survey.aperture.wavelength))
    far = 1.2 * far
    return near, far, int(np.clip(4 * (far - near) / range_cell(survey.aperture.freq_hz), *SECTION_POINTS))


def _across(survey: Survey, axis: int, near: float, far: float) -> Span:
    """The aperture's face, widened at the same step to take in an object that lies beside it."""
    along = survey.aperture.centres[..., axis]
    is_rail = len(survey.sides) == 1
    if is_rail and axis not in survey.sides:
        return float(along.mean()), float(along.mean()), 1
    start, stop, count = _lateral(survey.aperture, axis, near if is_rail else (near + far) / 2)
    low = start
    high = stop
    if is_rail:  # A section is cheap, so it spans a wide beam.
        half = 0.3 * (near + far)
        low, high = min(low, along.mean() - half), max(high, along.mean() + half)
    if target := survey.target:
        depth = np.clip(target.depth + target.offset, near, far)
        place = target.seen_from[axis] + depth * target.slopes[axis]
        if not low <= place <= high:
            margin = max(np.ptp(along) / 2, depth / 8)
            low, high = min(low, place - margin), max(high, place + margin)
    if count == 1 or (low, high) == (start, stop):
        return start, stop, count
    step = (stop - start) / (count - 1)
    before, after = math.ceil((start - low) / step), math.ceil((high - stop) / step)
    return start - before * step, stop + after * step, min(count + before + after, max(count, MAX_SIDE))


def _lateral(aperture: Aperture, axis: int, depth: float) -> Span:
    """The aperture's own extent, widened where it is too short to resolve much, at about two points a cell."""
    along = aperture.centres[..., axis]
    wavelength = aperture.wavelength
    low, high = float(along.min()), float(along.max())
    if high - low < wavelength / 4:
        return (low + high) / 2, (low + high) / 2, 1
    resolution = wavelength * depth / (2 * (high - low))
    if high - low < min(12 * resolution, depth):
        half = min(6 * resolution, depth / 2)
        return (low + high) / 2 - half, (low + high) / 2 + half, 65
    # Whole fractions of the pitch keep the grid on the aperture's own lattice, where there is one.
    steps = max(along.shape, key=lambda n: np.ptp(along, axis=along.shape.index(n)).max()) - 1
    finest = max(0.55 * wavelength, resolution / 2)
    pitch = (high - low) / max(steps, 1)
    steps = max(steps, 1) * math.ceil(pitch / finest) if pitch > finest / 2.5 else math.ceil((high - low) / finest)
    return low, high, min(steps + 1, MAX_SIDE * max(1, round((high - low) / (MAX_SIDE * wavelength))))
