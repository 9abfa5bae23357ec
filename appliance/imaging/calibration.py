"""What each channel of an array does to an echo, measured so that it can be undone.

    measured = gain * exp(-2j*pi*(f - f_middle)*delay) * true + crosstalk

- Crosstalk is what an empty booth gives, averaged over rows. Gain, phase and delay come from a flat plate parallel
  to the array. Only differences between channels can be told from one plate: the mean delay is taken as right,
  unless the plate's distance is given, which fixes that too.
- Crosstalk passes through the same electronics as an echo but lies at zero range, far from any person. So every
  scan shows whether its channels are still the ones that were calibrated, with no plate.
- A file holds no echo of a person: one number of each kind a channel, and the crosstalk.
"""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from appliance.errors import InputError
from appliance.imaging.scan import Aperture, C, Scan, read_arrays, write_arrays

VERSION = 1
DEAD_DB = 15
"""A channel this far from the median gain, either way, is dead."""
MAX_LEFT_OVER = 0.35
"""The correlation of a plate's echo with the crosstalk that was taken out of it."""
MAX_DEAD_SHARE = 0.1
MAX_DRIFT = 0.25
"""Of a channel's complex gain: about 2 dB or 14 degrees."""
MAX_DRIFTED_SHARE = 0.03
"""This share of channels, all wrong, still leaves an image that correlates 0.98 with the true one."""


@dataclass(frozen=True, eq=False)
class Calibration:
    created: datetime
    freq_hz: np.ndarray = field(repr=False)
    layout: np.ndarray = field(repr=False)
    """[channels, 2]: how far each transmitter and receiver is from the first channel's centre."""
    gain: np.ndarray = field(repr=False)
    """Complex [channels], at the middle of the band. 0 for a dead channel."""
    delay_s: np.ndarray = field(repr=False)
    crosstalk: np.ndarray = field(repr=False)
    """Complex [channels, F]."""
    noise: np.ndarray = field(repr=False)
    """[channels]: the variance of one sample in the empty booth."""

    @property
    def dead(self) -> list[int]:
        return np.flatnonzero(self.gain == 0).tolist()

    def apply(self, echo: np.ndarray) -> np.ndarray:
        """A corrected copy of any rows, `[..., channels, F]`. Dead channels become 0."""
        corrected = np.subtract(echo, self.crosstalk, dtype=np.complex64)
        corrected *= self._correction
        return corrected

    @cached_property
    def _correction(self) -> np.ndarray:
        inverse = np.divide(1, self.gain, out=np.zeros(len(self.gain), complex), where=self.gain != 0)
        return (inverse[:, None] * _ramp(self.freq_hz, self.delay_s).conj()).astype(np.complex64)

    def mismatch(self, aperture: Aperture) -> str | None:
        """Why this calibration is not for that aperture, if it is not."""
        if aperture.shape[1:] != self.crosstalk.shape:
            return f"it is for {self.crosstalk.shape} channels and frequencies, not {aperture.shape[1:]}"
        if not np.allclose(aperture.freq_hz, self.freq_hz, rtol=1e-5):
            return f"it is for {self.freq_hz[0] / 1e9:g} to {self.freq_hz[-1] / 1e9:g} GHz, which is another band"
        if np.abs(_layout(aperture) - self.layout).max() > aperture.wavelength / 4:
            return "it is for an array whose antennas lie elsewhere"
        return None

    def stale(self, now: datetime, max_days: float) -> str | None:
        age = (now - self.created) / timedelta(days=1)
        if age < -1:
            return f"the calibration is dated {self.created:%Y-%m-%d}, in the future: check the clock"
        return f"the calibration is {age:.0f} days old, and {max_days:g} are allowed" if age > max_days else None

    def drift(self, mean_echo: np.ndarray, rows: int) -> np.ndarray:
        """Each channel's complex gain now, over its gain then, from the raw mean `[channels, F]` of `rows` rows.

        NaN where the channel is dead or its crosstalk is too faint to tell. The booth need not be empty.
        """
        weighted = np.hanning(len(self.freq_hz) + 2)[1:-1] * self.crosstalk.conj()
        energy = (weighted * self.crosstalk).real.sum(1)
        watched = (self.gain != 0) & (energy * rows * (MAX_DRIFT / 4) ** 2 > 2 * self.noise)
        return np.where(watched, (weighted * mean_echo).sum(1) / np.where(watched, energy, 1), np.nan)

    def fault(self, mean_echo: np.ndarray, rows: int) -> str | None:
        """Why a scan with this raw mean cannot be trusted, if it cannot. See `drift`."""
        ratios = self.drift(mean_echo, rows)
        ratios = ratios[np.isfinite(ratios)]
        if len(ratios) < len(self.gain) / 2:
            return "the calibration's crosstalk is too faint to check the channels by"
        # What all channels share, such as the phase of a warm cable, does no harm to an image.
        common = np.median(np.abs(ratios)) * np.exp(1j * np.angle(ratios.sum()))
        if not 0.5 < abs(common) < 2:
            return "the array's crosstalk is not the calibrated one: another array, or its gain has changed"
        drifted = int((np.abs(ratios / common - 1) > MAX_DRIFT).sum())
        if drifted > MAX_DRIFTED_SHARE * len(ratios):
            return f"{drifted} of {len(self.gain)} channels have drifted or died since the calibration"
        return None

    def save(self, path: Path) -> None:
        arrays = {part.name: getattr(self, part.name) for part in fields(self)}
        write_arrays(path, arrays | {"version": VERSION, "created": self.created.isoformat()})


def calibrate(plate: Scan, empty: Scan, distance_m: float | None = None, now: datetime | None = None) -> Calibration:
    """From a scan of a plate that overhangs the array, or on a cylinder of a pole on its axis, and one of nothing."""
    aperture = plate.aperture
    if empty.echo.shape[1:] != aperture.shape[1:] or not np.allclose(empty.aperture.freq_hz, aperture.freq_hz):
        raise InputError("the two scans differ in channels or frequencies. Take both with the same array and sweep.")
    crosstalk = empty.echo.mean(0, dtype=complex)
    response = _common_row(plate.echo - crosstalk.astype(np.complex64))
    _require_cancelled(plate, empty, crosstalk, response)
    known = distance_m is not None
    if distance_m is None:
        distance_m = float(np.median(_delays(response, aperture.freq_hz, signed=False))) * C / 2
    gaps = np.linalg.norm(aperture.tx_m[0] - aperture.rx_m[0], axis=-1)
    response *= np.exp(1j * np.hypot(2 * distance_m, gaps)[:, None] * aperture.wavenumbers)

    delay = _delays(response, aperture.freq_hz, signed=True)
    gain = (response * _ramp(aperture.freq_hz, delay).conj()).mean(1)
    steady = np.abs(gain) ** 2 > 0.5 * (np.abs(response) ** 2).mean(1)
    level = np.abs(gain) / max(np.median(np.abs(gain)), 1e-300)
    alive = steady & (level > 10 ** (-DEAD_DB / 20)) & (level < 10 ** (DEAD_DB / 20))
    if (~alive).mean() > MAX_DEAD_SHARE:
        raise InputError(
            f"{(~alive).sum()} of {len(alive)} channels show no clear plate. "
            "Check that the plate faces the whole array, that the booth was empty for the other scan, and the cables."
        )
    gain = np.where(alive, level * np.exp(1j * (np.angle(gain) - np.angle(gain[alive].sum()))), 0)
    delay = np.where(alive, delay - (0 if known else delay[alive].mean()), 0)
    noise = empty.echo.var(0).mean(1).astype(float)
    created = now or datetime.now(UTC)
    return Calibration(created, aperture.freq_hz, _layout(aperture), gain, delay, crosstalk.astype(np.complex64), noise)


def load_calibration(path: Path, aperture: Aperture) -> Calibration:
    """Read a calibration, and refuse one that was not made for `aperture`."""
    cure = "Make it again with 'linesift channels'."
    version = read_arrays(path, ["version"], "calibration file")["version"].tolist()
    if version != VERSION:
        raise InputError(f"{path}: is a calibration of version {version}, and only {VERSION} is known. {cure}")
    arrays = read_arrays(path, [part.name for part in fields(Calibration)], "calibration file")
    try:
        created = datetime.fromisoformat(str(arrays.pop("created"))).astimezone(UTC)
        channels, count = arrays["crosstalk"].shape
        shapes = {"freq_hz": (count,), "layout": (channels, 2), "crosstalk": (channels, count)}
        sound = all(a.shape == shapes.get(name, (channels,)) and np.isfinite(a).all() for name, a in arrays.items())
    except (ValueError, TypeError):
        sound = False
    if not sound or (arrays["gain"] == 0).mean() > MAX_DEAD_SHARE:
        raise InputError(f"{path}: its arrays are damaged. {cure}")
    calibration = Calibration(created, **arrays)
    if reason := calibration.mismatch(aperture):
        raise InputError(f"{path}: does not fit: {reason}. {cure}")
    return calibration


def _require_cancelled(plate: Scan, empty: Scan, crosstalk: np.ndarray, response: np.ndarray) -> None:
    """What the plate adds lies at another range than anything in the empty booth. A narrow band cannot tell."""
    freq_hz = plate.aperture.freq_hz
    if len(freq_hz) < 16 or np.ptp(freq_hz) < 2e9:
        return
    with_plate, without = (np.mean(np.abs(scan.echo) ** 2, dtype=float) for scan in (plate, empty))
    if without - with_plate > 0.5 * np.mean(np.abs(plate.echo - crosstalk.astype(np.complex64)) ** 2, dtype=float):
        raise InputError(
            "the empty booth echoes more than the plate. Swap the two, or check that both are of one panel."
        )
    sizes = np.linalg.norm(response, axis=1) * np.linalg.norm(crosstalk, axis=1)
    if np.median(np.abs((response * crosstalk.conj()).sum(1)) / np.maximum(sizes, 1e-300)) > MAX_LEFT_OVER:
        raise InputError(
            "their crosstalk differs, so no clear plate is left. Take both from the same panel, one after the other."
        )


def _layout(aperture: Aperture) -> np.ndarray:
    """Distances, which do not change as the array travels or turns."""
    antennas = np.stack([aperture.tx_m[0], aperture.rx_m[0]], axis=1)
    return np.linalg.norm(antennas - antennas[0].mean(0), axis=-1)


def _ramp(freq_hz: np.ndarray, delay_s: np.ndarray) -> np.ndarray:
    return np.exp(-2j * np.pi * np.outer(delay_s, freq_hz - freq_hz.mean()))


def _common_row(echo: np.ndarray) -> np.ndarray:
    """The rows averaged in phase with the strongest, so a plate may lean, or face only some of them."""
    strongest = echo[(np.abs(echo) ** 2).sum((1, 2)).argmax()]
    likeness = np.einsum("rcf,cf->rf", echo, strongest.conj()).astype(complex)
    weights = likeness.conj() / np.maximum(np.abs(likeness).sum(0), 1e-300)
    return np.einsum("rcf,rf->cf", echo, weights.astype(np.complex64)).astype(complex)


def _delays(response: np.ndarray, freq_hz: np.ndarray, signed: bool) -> np.ndarray:
    """Of each channel's strongest echo, to a 256th of the range resolution."""
    if len(freq_hz) < 2:
        return np.zeros(len(response))
    size = 128 * len(freq_hz)
    step = abs(np.diff(freq_hz).mean())
    turns = np.abs(np.fft.ifft(response[:, np.argsort(freq_hz)], size)).argmax(1) / size
    return (turns - signed * np.round(turns)) / step
