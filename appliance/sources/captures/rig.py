"""The rig file: all that a raw capture does not say about itself."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from appliance.errors import InputError
from appliance.imaging.scan import MAX_POSITIONS, MAX_SAMPLES, Aperture, C
from appliance.settings import LocalPath, Settings, load_yaml
from appliance.sources.captures.profile import Chirp, read_profile

AXES = ("rows", "positions", "repeats", "transmitters", "receivers", "samples")
"""The order of a capture's samples, slowest first."""
MAX_OFFSET_M = 5
MAX_BAND = 0.25
"""Of the start frequency. No radar on a DCA1000 sweeps a tenth."""
LEAST_SLOPE = 0.3
"""MHz/us. The steepest chirp of such a radar, written in GHz/us, comes to less."""
LEAST_STEP = 0.01
"""Of a wavelength. Metres written for millimetres come to less."""


def _pairs(value: Any) -> Any:
    if not (isinstance(value, list) and all(isinstance(each, list | tuple) and len(each) == 2 for each in value)):
        raise ValueError("give each antenna's [x, y] in millimetres, as in [[0, 0], [0, 1.9]].")
    return value


Antennas = Annotated[list[tuple[float, float]], Field(min_length=1, max_length=256), BeforeValidator(_pairs)]


class RigFile(Settings):
    format: Literal["four-lane", "two-lane-iiqq", "two-lane-qqii", "mat"]
    chirp: Chirp | None = None
    cfg: LocalPath | None = None
    repeats: int | None = Field(None, ge=1, le=4096)
    tx_mm: Antennas = Field([(0, 0)])
    rx_mm: Antennas = Field([(0, 0)])
    rows: int = Field(ge=1)
    positions: int = Field(ge=1)
    row_pitch_mm: float
    position_pitch_mm: float
    serpentine: bool = False
    trigger_offset_mm: float = 0
    conjugate: bool | Literal["auto"] = "auto"
    range_offset_m: float | Literal["auto"] = "auto"
    balance: bool = True
    variable: str | None = None
    axes: list[Literal["rows", "positions", "repeats", "transmitters", "receivers", "channels", "samples"]] = Field([])

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.chirp is None) == (self.cfg is None):
            raise ValueError("give either 'chirp' or 'cfg'.")
        if (self.format == "mat") != bool(self.axes):
            raise ValueError(
                "'axes' goes with 'format: mat', and names the cube's axes, as in [samples, rows, positions]."
            )
        if len(set(self.axes)) < len(self.axes) or ("channels" in self.axes and {*AXES[3:5]} & {*self.axes}):
            raise ValueError("'axes' names an axis twice. 'channels' stands for transmitters and receivers together.")
        return self


@dataclass(frozen=True)
class Rig:
    """A rig file, with its `.cfg` read. A channel of the scan is one position, transmitter and receiver."""

    path: Path
    file: RigFile
    chirp: Chirp
    repeats: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Along AXES."""
        file = self.file
        return file.rows, file.positions, self.repeats, len(file.tx_mm), len(file.rx_mm), self.chirp.samples

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.shape[1:])

    def backwards(self, row: int) -> bool:
        return self.file.serpentine and row % 2 == 1

    def aperture(self) -> Aperture:
        """With every row in the order of the first."""
        file = self.file
        ahead = np.where([self.backwards(row) for row in range(file.rows)], -1, 1) * np.sign(file.position_pitch_mm)
        board = np.zeros((file.rows, file.positions, len(file.tx_mm), len(file.rx_mm), 3))
        board[..., 0] = file.row_pitch_mm * np.arange(file.rows)[:, None, None, None]
        along = file.position_pitch_mm * np.arange(file.positions) + file.trigger_offset_mm * ahead[:, None]
        board[..., 1] = along[..., None, None]
        tx, rx = (np.pad(np.array(places, float), ((0, 0), (0, 1))) for places in (file.tx_mm, file.rx_mm))
        tx, rx = ((board + offsets).reshape(file.rows, -1, 3) / 1000 for offsets in (tx[:, None], rx))
        try:
            return Aperture(self.chirp.freq_hz, tx, rx)
        except InputError as error:
            raise InputError(f"{self.path}: its chirp and pitches give no scan: {error}") from None

    def correct(self, echo: np.ndarray, conjugate: bool, range_offset_m: float) -> np.ndarray:
        """`echo`, `[..., samples]`, in the scan file's sign and with the electronics' delay taken out."""
        ramp = np.exp(4j * np.pi * self.chirp.freq_hz * range_offset_m / C).astype(np.complex64)
        return (echo.conj() if conjugate else echo) * ramp


def load_rig(path: Path) -> Rig:
    file = load_yaml(path, RigFile)
    chirp, repeats = file.chirp, file.repeats
    if file.cfg is not None:
        profile = read_profile(file.cfg)
        for key, wanted in (("tx_mm", profile.transmitters), ("rx_mm", profile.receivers)):
            if len(getattr(file, key)) != wanted:
                raise InputError(f"{path}: {file.cfg} uses {wanted} such antennas. List {wanted} [x, y] under '{key}'.")
        chirp, repeats = profile.chirp, repeats or profile.loops
    assert chirp is not None
    rig = Rig(path, file, chirp, repeats or 1)
    if file.format.startswith("two-lane") and chirp.samples % 2:
        raise InputError(f"{path}: two lanes carry samples in pairs, so {chirp.samples} cannot be. Correct 'samples'.")
    samples = math.prod(rig.shape) // rig.repeats
    if samples > MAX_SAMPLES or samples // chirp.samples > MAX_POSITIONS or rig.row_bytes > 1 << 30:
        raise InputError(f"{path}: a capture of {rig.shape} is over the limit of a scan. Import fewer rows at a time.")
    _check_units(rig)
    return rig


def _check_units(rig: Rig) -> None:
    """A number in the wrong unit would still give a scan, and a picture of nothing."""
    file, chirp = rig.file, rig.chirp
    band_ghz = float(np.ptp(chirp.freq_hz)) / 1e9
    too_narrow = chirp.sample_ksps >= 1e6 or 0 < abs(chirp.slope_mhz_per_us) < LEAST_SLOPE
    if file.format != "mat" and (too_narrow or band_ghz > MAX_BAND * chirp.start_ghz):
        raise InputError(
            f"{file.cfg or rig.path}: this chirp lasts {1e3 * chirp.samples / chirp.sample_ksps:.3g} us and sweeps "
            f"{band_ghz:.3g} GHz from {chirp.start_ghz:g} GHz. "
            "Check the chirp's units: 77 GHz, 60 MHz/us and 5 Msps are written 77, 60 and 5000."
        )
    steps = {
        "row_pitch_mm": file.row_pitch_mm * (file.rows > 1),
        "position_pitch_mm": file.position_pitch_mm * (file.positions > 1),
        "tx_mm": np.ptp(file.tx_mm, axis=0).max(),
        "rx_mm": np.ptp(file.rx_mm, axis=0).max(),
    }
    wavelength_mm = C / chirp.start_ghz / 1e6
    for key, step in steps.items():
        if 0 < abs(step) < LEAST_STEP * wavelength_mm:
            raise InputError(
                f"{rig.path}: {key} spans {abs(step):g} mm, and a wavelength is {wavelength_mm:.3g} mm. "
                "Give it in millimetres, not metres."
            )
    if file.range_offset_m != "auto" and abs(file.range_offset_m) > MAX_OFFSET_M:
        raise InputError(
            f"{rig.path}: range_offset_m is {file.range_offset_m:g}, and no cable is that long. Give it in metres."
        )
