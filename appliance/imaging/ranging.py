"""Range from the delay of an echo. It wraps around, it is wrong by any cable, and one frequency has none."""

import math
from typing import NamedTuple

import numpy as np

from appliance.imaging.scan import C

NEAREST_M = 0.08
MOST_CANDIDATES, WEAKEST_CANDIDATE = 3, 0.1
FLUTTER = 50
MOST_DISCOUNT = 30
"""Of a far echo, which may be a near one behind a long cable."""


def range_cell(freq_hz: np.ndarray) -> float:
    """The range resolution."""
    return C / (2 * float(np.ptp(freq_hz))) if len(freq_hz) > 1 else math.inf


def range_period(freq_hz: np.ndarray) -> float:
    """The range past which echoes wrap around."""
    return range_cell(freq_hz) * max(len(freq_hz) - 1, 1)


def nearest_range(wavelength: float) -> float:
    """What lies nearer than this belongs to the antennas."""
    return float(np.clip(NEAREST_M, 3.5 * wavelength, 8 * wavelength))


def wrapped(ranges: np.ndarray | float, period: float) -> np.ndarray:
    """Into half a period to either side of zero."""
    return (np.asarray(ranges) + period / 2) % period - period / 2


def range_profile(echo: np.ndarray, freq_hz: np.ndarray, beta: float = 6) -> tuple[np.ndarray, np.ndarray]:
    """Ranges over one period, and the mean power of `echo`, `[..., F]`, at each. `beta` is that of a Kaiser window."""
    count = len(freq_hz)
    spectra = echo.reshape(-1, count)[:, np.argsort(freq_hz)]
    window = np.kaiser(count + 2, beta)[1:-1]
    size = 4 * count if len(spectra) > 64 else 16 * count
    profiles = np.fft.ifft(spectra * (size * window / window.sum()).astype(np.float32), size)
    return np.arange(size) / size * range_period(freq_hz), np.square(np.abs(profiles)).mean(0, dtype=float)


def peaks(power: np.ndarray) -> np.ndarray:
    """The indices of a profile's local maxima, strongest first."""
    found = np.flatnonzero((power >= np.roll(power, 1)) & (power > np.roll(power, -1)))
    return found[np.argsort(-power[found])]


def noise_floor(power: np.ndarray) -> float:
    return float(np.percentile(power, 25))


class Profiles(NamedTuple):
    ranges: np.ndarray
    moving: np.ndarray
    static: np.ndarray
    """The power that varies at each range, and the power that does not."""

    @classmethod
    def of(cls, echo: np.ndarray, moving: np.ndarray, freq_hz: np.ndarray) -> "Profiles":
        return cls(*range_profile(moving, freq_hz), range_profile(echo - moving, freq_hz)[1])

    def likely_ranges(self, size: float, wavelength: float, weakest: float = WEAKEST_CANDIDATE) -> list[float]:
        """The strong peaks, best first. One at the antennas, or far for an aperture of `size`, counts for less.

        Where far more is static than varies, a peak may be a plate's marks or only a background's flutter. The best of
        those is offered too, but it keeps no other out.
        """
        found = peaks(self.moving)
        floor = noise_floor(self.moving)
        away = np.abs(wrapped(self.ranges[found], self.ranges[1] * len(self.ranges)))
        worth = (self.moving[found] - floor) / np.minimum(1 + (away / (3 * size)) ** 4, MOST_DISCOUNT)
        worth[away < nearest_range(wavelength)] *= WEAKEST_CANDIDATE
        order = np.argsort(-worth)
        flutters = self.static[found] > FLUTTER * self.moving[found]
        others = [i for i in order if not flutters[i] and (i == order[0] or self.moving[found[i]] > 1.3 * floor)]
        best = [i for i in others[:MOST_CANDIDATES] if worth[i] >= weakest * worth[others[0]]]
        if len(order) and flutters[order[0]]:
            best.insert(0, order[0])
        return self.ranges[found[best]].tolist() or [0.0]

    def freest(self, ranges: list[float]) -> float:
        """The first of `ranges` that is surely no flutter, or else the first."""
        moving, static = (np.interp(ranges, self.ranges, power) for power in (self.moving, self.static))
        return ranges[int(np.argmax(static <= FLUTTER * moving))]


def hologram(echo: np.ndarray, freq_hz: np.ndarray, band: slice, echo_range: float) -> tuple[np.ndarray, float]:
    """The echo from about `echo_range` at the middle of `band`, `[..., 1]`, and the wavenumber there.

    The gate is symmetrical about that frequency, so it changes the strength of an echo and never its phase.
    """
    wavenumbers = 2 * np.pi * freq_hz[band] / C
    window = np.hanning(len(wavenumbers) + 2)[1:-1]
    gate = window / window.sum() * np.exp(2j * (wavenumbers - wavenumbers.mean()) * echo_range)
    return np.einsum("...f,f->...", echo[..., band], gate.astype(np.complex64))[..., None], float(wavenumbers.mean())
