"""Makes a scan fit to be imaged: without its background, with the right sign, and with ranges that read true."""

import math
from typing import NamedTuple

import numpy as np

from appliance.errors import InputError
from appliance.imaging.ranging import (
    nearest_range,
    noise_floor,
    peaks,
    range_cell,
    range_period,
    range_profile,
    wrapped,
)
from appliance.imaging.scan import Scan, correct_echo
from appliance.imaging.static import KINDS, lost, mean_power, split, spread, static_part, subtract
from appliance.imaging.survey import Survey

# Removes a static background where it dominates, and keeps a flat plate, which is just as static.
#
# What tells them apart is where they lie. A plate lies at the depth at which its own edges and marks focus, or close
# behind what stands on it. Where nothing focuses, a clear echo from beyond the antennas is all the scene there is. A
# scan with too few frequencies for a range shows a plate by its holes, which cancel it.

FEWEST_FREQUENCIES = 8
DOMINANT = {"pair": 1, "channel": 10, "row": 10}
"""Times the power of the rest. An object that is long one way has much of itself in the finer kinds."""
DOMINANT_WITHOUT_RANGE = {"pair": 1, "channel": 100, "row": 100}
CLEAR_PEAK = 30
"""Times the power of what lies around it."""
STRONGEST_BACKING = 3000
"""Times the power of an object, for a plate behind it. A stronger one would leave it out of the picture."""
DEEP_BETA = 12
"""Of a Kaiser window whose side lobes are 90 dB down."""


def remove_background(survey: Survey) -> tuple[Scan, float | None]:
    """The scan without it, and how many dB it stood above the rest. Where none dominates, the same scan and None."""
    parts, rests = split(survey.sample, survey.sample_pairs)
    found = [i for i, kind in enumerate(KINDS) if _is_background(survey, kind, parts[i], rests[i])]
    if not found:
        return survey.scan, None
    rest = rests[found[-1]]
    rest_power = range_profile(rest, survey.aperture.freq_hz)[1].max() if _has_range(survey) else 0.0
    echo = survey.scan.echo
    plates = []
    for kind in KINDS[: found[-1] + 1]:
        part = static_part(echo, survey.pairs, kind)
        echo = subtract(echo, part)
        if _has_range(survey) and (plate := _plate(survey, part / survey.scale, rest_power)) is not None:
            plates.append(plate * survey.scale)
    for plate in plates:
        np.add(echo, plate, echo, where=~lost(survey.scan.echo)[..., None])
    level = mean_power(survey.sample - rest) / max(mean_power(rest), 1e-15)
    return Scan(echo, survey.aperture), 10 * math.log10(max(level, 1e-15))


def _has_range(survey: Survey) -> bool:
    return survey.aperture.shape[2] >= FEWEST_FREQUENCIES


def _is_background(survey: Survey, kind: str, part: np.ndarray, rest: np.ndarray) -> bool:
    if not part.any():
        return False
    if not _has_range(survey):
        dominates = mean_power(part) > DOMINANT_WITHOUT_RANGE[kind] * mean_power(rest)
        return dominates and survey.target is not None and not survey.target.is_hole
    ranges, power = range_profile(part, survey.aperture.freq_hz)
    rest_power = range_profile(rest, survey.aperture.freq_hz)[1].max()
    # Peaks are compared too, since noise may outweigh a background that still swamps the object.
    if mean_power(part) <= DOMINANT[kind] * mean_power(rest) and power.max() <= DOMINANT[kind] * rest_power:
        return False
    is_peak = power.max() > CLEAR_PEAK * np.median(power)
    return not (is_peak and _suits_a_plate(survey, ranges[power.argmax()], power.max(), rest_power))


def _suits_a_plate(survey: Survey, echo_range: float, power: float, rest_power: float) -> bool:
    aperture = survey.aperture
    target = survey.target
    period, nearest = range_period(aperture.freq_hz), nearest_range(aperture.wavelength)
    at_antennas = abs(wrapped(echo_range, period)) < nearest
    if target is None:
        ranges, moving, _ = survey.profiles
        moving_range = ranges[moving.argmax()]
        has_object = moving.max() > 1.3 * noise_floor(moving) and abs(wrapped(moving_range, period)) > nearest
        return not at_antennas and not (has_object and not 0.5 < echo_range / moving_range < 1.5)
    close = min(1.5 * range_cell(aperture.freq_hz), target.depth / 4)
    signed = -echo_range if target.conjugate else echo_range
    behind = wrapped(signed - target.depth - np.array([0, target.offset]), period)
    is_modest = power < STRONGEST_BACKING * rest_power
    if at_antennas:  # A plate can wrap around to there.
        return bool(abs(behind[1]) < close and is_modest and target.is_hole)
    return bool(np.abs(behind).min() < close or (0 < behind[1] < target.depth / 2 and is_modest))


def _plate(survey: Survey, static: np.ndarray, rest_power: float) -> np.ndarray | None:
    """A plate's echo within `static`: a peak that stands alone at its range. A cable's ringing has many."""
    aperture = survey.aperture
    period, nearest = range_period(aperture.freq_hz), nearest_range(aperture.wavelength)
    spectra = static.reshape(-1, static.shape[2])
    ranges, power = range_profile(spectra[spread(len(spectra), 256)], aperture.freq_hz, DEEP_BETA)
    found = peaks(power)
    found = found[np.abs(wrapped(ranges[found], period)) > nearest]
    top = next((i for i in found if _suits_a_plate(survey, ranges[i], power[i], rest_power)), None)
    if top is None:
        return None
    reach = max(survey.target.depth / 2, 6 * range_cell(aperture.freq_hz)) if survey.target else period
    others = found[(np.abs(wrapped(ranges[found] - ranges[top], period)) < reach) & (found != top)]
    if power[top] < CLEAR_PEAK * max(power[others].max(initial=0), noise_floor(power)):
        return None
    before, at, after = np.log(power.take([top - 1, top, top + 1], mode="wrap") + 1e-300)
    echo_range = ranges[top] + ranges[1] * (after - before) / (2 * (2 * at - before - after))
    tone = np.exp(-2j * aperture.wavenumbers * echo_range).astype(np.complex64)
    window = np.kaiser(len(tone) + 2, DEEP_BETA)[1:-1]
    return (np.average(static * tone.conj(), -1, window, keepdims=True) * tone).astype(np.complex64)


# Makes a scan fit to be imaged: without its background, with the right sign, and with ranges that read true.


class Correction(NamedTuple):
    conjugate: bool
    offset: float

    @property
    def cause(self) -> str:
        causes = ["the echo has the wrong sign, and focuses behind the antennas"] if self.conjugate else []
        if self.offset:
            causes.append(
                f"ranges read {abs(self.offset):.3f} m {'longer' if self.offset > 0 else 'shorter'} than the focus"
            )
        return "; ".join(causes)


class Cleaned(NamedTuple):
    scan: Scan
    notes: list[str]
    """What was changed, in words."""
    survey: Survey


def clean(scan: Scan, empty: Scan | None = None, keep_background: bool = False, keep_ranges: bool = False) -> Cleaned:
    """Each step is taken only where the scan calls for it. With none, the result is the same scan."""
    notes = []
    if empty:
        scan = subtract_empty(scan, empty)
        notes.append("the empty scan was subtracted")
    survey = Survey(scan)
    if correction := find_correction(survey, keep_ranges):
        survey = Survey(Scan(correct_echo(scan.echo, scan.aperture.freq_hz, *correction), scan.aperture))
        notes.append(f"corrected: {correction.cause}")
    if not keep_background:
        scan, level_db = remove_background(survey)
        if level_db is not None:
            target = survey.target
            survey = Survey(scan)
            survey.target = target
            notes.append(f"a static background was removed, {level_db:+.0f} dB against the rest")
    return Cleaned(survey.scan, notes, survey)


def find_correction(survey: Survey, keep_ranges: bool = False) -> Correction | None:
    if (target := survey.target) is None:
        return None
    correction = Correction(target.conjugate, 0.0 if target.delay_fits or keep_ranges else target.offset)
    return correction if any(correction) else None


def subtract_empty(scan: Scan, empty: Scan) -> Scan:
    """An empty scan of the same positions is subtracted at each, with the room in it. Of any other, the mean row is."""
    ours = scan.aperture
    its = empty.aperture
    if its.shape[2] != ours.shape[2] or not np.allclose(its.freq_hz, ours.freq_hz, rtol=1e-6):
        raise InputError(
            "the empty scan has other frequencies. Record it alike, and give raw captures to 'linesift import --empty'."
        )
    if its.shape == ours.shape and np.abs(its.centres - ours.centres).max() < ours.wavelength / 4:
        background = empty.echo
    elif its.shape[1] in (1, ours.shape[1]):
        background = empty.echo.sum(0, complex) / np.maximum(empty.echo.any(-1, keepdims=True).sum(0), 1)
    else:
        raise InputError(f"the empty scan has {its.shape[1]} channels, not {ours.shape[1]}. Record it alike.")
    return Scan(subtract(scan.echo, background.astype(np.complex64)) * background.any(-1, keepdims=True), ours)
