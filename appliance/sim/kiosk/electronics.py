"""Uncalibrated receivers, and the calibration that a technician would make of them with a plate."""

from pathlib import Path

import numpy as np

from appliance.imaging.calibration import calibrate
from appliance.imaging.scan import Aperture, Scan
from appliance.sim.people.surface import complex_normal

GAIN_DB, PHASE_DEG, DELAY_S, LEAK_DELAY_S = 3.0, 40.0, 15e-12, 60e-12
LEAK, PLATE, PLATE_M, PLATE_ROWS = 20.0, 50.0, 0.45, 32
"""Amplitudes are on the scale where a person's echo is about 16."""


def plate_echo(aperture: Aperture) -> np.ndarray:
    paths = np.hypot(2 * PLATE_M, np.linalg.norm(aperture.tx_m - aperture.rx_m, axis=-1))
    return PLATE * np.exp(-1j * paths[..., None] * aperture.wavenumbers)


class Electronics:
    """One panel's: each channel has its own gain, phase and delay, and a leak from transmitter to receiver."""

    def __init__(self, rng: np.random.Generator, aperture: Aperture) -> None:
        self._aperture, channels = aperture, aperture.shape[1]
        offsets = -2j * np.pi * (aperture.freq_hz - aperture.freq_hz.mean())
        decibels, degrees, delay = rng.normal(0, [[[GAIN_DB]], [[PHASE_DEG]], [[DELAY_S]]], (3, channels, 1))
        self._gain = (10 ** (decibels / 20) * np.exp(1j * np.radians(degrees) + delay * offsets)).astype(np.complex64)
        size, turn, late = rng.random((3, channels, 1))
        self._leak = (LEAK * (0.5 + size) * np.exp(2j * np.pi * turn + late * LEAK_DELAY_S * offsets)).astype(
            np.complex64
        )

    def __call__(self, echo: np.ndarray) -> np.ndarray:
        return (echo + self._leak) * self._gain

    def calibrate(self, rng: np.random.Generator, path: Path) -> None:
        aperture = self._aperture.rows(slice(0, PLATE_ROWS))
        plate = plate_echo(aperture)
        facing, empty = (Scan(self(seen + complex_normal(rng, aperture.shape)), aperture) for seen in (plate, 0))
        calibrate(facing, empty).save(path)
