"""A scan: echoes, and where and at which frequencies they were taken.

A scatterer at p gives `exp(-2j*pi*f*(|tx-p| + |rx-p|)/c)`. An `Aperture` or a `Scan` that exists has passed every
check here, so the kernels, which check nothing, can trust its shapes and numbers.
"""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from appliance.errors import InputError
from appliance.files import replacing
from appliance.imaging.grid import MAX_METRES

# Reading and writing `.npz` files. Sizes are checked before anything is unpacked, and nothing is unpickled.

MAX_BYTES = 2 << 30
MAX_HEADER_BYTES = 1 << 16
"""NumPy would unpack as long a header as the file claims, and only then refuse it."""


def read_arrays(path: Path, names: Sequence[str], kind: str) -> dict[str, np.ndarray]:
    """The named arrays of the file at `path`. `kind` says in messages what the file should be."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: is empty. Copy or write the {kind} again.")
        with zipfile.ZipFile(path) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            if missing := [name for name in names if name not in held]:
                raise InputError(
                    f"{path}: has no array '{missing[0]}' (it holds: {', '.join(held[:12]) or 'nothing'}). "
                    f"Write a {kind} with {', '.join(names)}."
                )
            arrays = {}
            for name in names:
                with archive.open(f"{name}.npy") as member:
                    _check_header(io.BytesIO(member.read(MAX_HEADER_BYTES)), f"{path}: '{name}'")
                    member.seek(0)
                    arrays[name] = npy.read_array(member, allow_pickle=False)
            return arrays
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # NumPy evaluates a header as Python, so a damaged one can raise almost anything
        raise InputError(
            f"{path}: is torn or is no .npz file ({error}). Copy it again, or write the {kind} with numpy.savez."
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write to exactly `path`. A file that was there stays whole until the new one is."""
    try:
        with replacing(path) as file:
            np.savez(file, **arrays)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the folder, its permissions and the free space.") from None


def _check_header(member: IO[bytes], place: str) -> None:
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise InputError(f"{place} holds pickled objects, which are never loaded. Save it as an array of numbers.")
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise InputError(f"{place} of shape {shape} is over the limit of {MAX_BYTES >> 30} GiB. Split it by rows.")


# A scan: echoes, and where and at which frequencies they were taken.

C = 299792458.0
MAX_SAMPLES = 1 << 28
MAX_POSITIONS = 1 << 23
BAND_HZ = (1e8, 1e13)


class Aperture:
    """All of a scan but its echoes: `freq_hz` `[F]`, and `tx_m` and `rx_m` `[rows, channels, 3]`."""

    def __init__(self, freq_hz: ArrayLike, tx_m: ArrayLike, rx_m: ArrayLike) -> None:
        self.freq_hz = _frequencies(np.asarray(freq_hz))
        self.tx_m = _positions("tx_m", np.asarray(tx_m))
        self.rx_m = _positions("rx_m", np.asarray(rx_m))
        if self.tx_m.shape != self.rx_m.shape:
            raise InputError(
                f"'tx_m' has shape {self.tx_m.shape} but 'rx_m' {self.rx_m.shape}. Give both for every row and channel."
            )
        self.shape: tuple[int, int, int] = (len(self.tx_m), self.tx_m.shape[1], len(self.freq_hz))
        if np.prod(self.shape) > MAX_SAMPLES:
            raise InputError(f"a scan of {self.shape} is over the limit of {MAX_SAMPLES:,} samples. Split it by rows.")

    @property
    def wavenumbers(self) -> np.ndarray:
        """Radians for each metre of path."""
        return 2 * np.pi * self.freq_hz / C

    @property
    def wavelength(self) -> float:
        """At the middle of the band."""
        return float(2 * C / (self.freq_hz[0] + self.freq_hz[-1]))

    @cached_property
    def centres(self) -> np.ndarray:
        """Midway between each transmitter and its receiver."""
        return (self.tx_m + self.rx_m) / 2

    def rows(self, which: slice) -> "Aperture":
        return Aperture(self.freq_hz, self.tx_m[which], self.rx_m[which])

    def samples(self, echo: np.ndarray) -> np.ndarray:
        """`echo` as the kernels take it: float32 `[rows * channels, 2 F]`, real and imaginary parts in turn."""
        if echo.shape != self.shape:
            raise ValueError(f"the echo has shape {echo.shape}, but this plan is for {self.shape}")
        return np.require(echo, np.complex64, ["C", "W"]).view(np.float32).reshape(-1, 2 * self.shape[2])


class Scan:
    """`echo`, complex64 `[rows, channels, F]`, and its aperture."""

    def __init__(self, echo: ArrayLike, aperture: Aperture) -> None:
        echo = np.asarray(echo)
        if echo.shape != aperture.shape:
            raise InputError(
                f"'echo' has shape {echo.shape}, but 'tx_m' and 'freq_hz' call for {aperture.shape}. "
                "Store it as [rows, channels, frequencies]."
            )
        if echo.dtype.kind != "c":
            raise InputError(f"'echo' is {echo.dtype}, not complex. Store I + 1j * Q.")
        with np.errstate(over="ignore"):
            self.echo = np.ascontiguousarray(echo, np.complex64)
            self.aperture = aperture
        _require_finite("echo", self.echo, "Set lost samples to 0, or record the scan again.")


def phasors(radians: np.ndarray) -> np.ndarray:
    """complex64 `exp(1j * radians)`. NumPy's complex exponential is ten times slower."""
    single = radians.astype(np.float32)
    result = np.empty(radians.shape, np.complex64)
    result.real = np.cos(single)
    result.imag = np.sin(single)
    return result


def correct_echo(echo: np.ndarray, freq_hz: np.ndarray, conjugate: bool, range_offset_m: float) -> np.ndarray:
    """`echo`, `[..., F]`, conjugated if asked, and then with every range shortened by the offset."""
    ramp = np.exp(4j * np.pi * freq_hz * range_offset_m / C).astype(np.complex64)
    return (echo.conj() if conjugate else echo) * ramp


def load_scan(path: Path | str) -> Scan:
    """Read and check a scan file."""
    arrays = read_arrays(Path(path), ("echo", "freq_hz", "tx_m", "rx_m"), "scan file")
    try:
        scan = Scan(arrays["echo"], Aperture(arrays["freq_hz"], arrays["tx_m"], arrays["rx_m"]))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return scan


def save_scan(path: Path | str, scan: Scan) -> None:
    where = scan.aperture
    write_arrays(Path(path), {"echo": scan.echo, "freq_hz": where.freq_hz, "tx_m": where.tx_m, "rx_m": where.rx_m})


def _require_finite(name: str, values: np.ndarray, cure: str) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        first = [int(index) for index in np.unravel_index(finite.argmin(), finite.shape)]
        raise InputError(f"'{name}' holds {finite.size - finite.sum():,} NaN or infinite values, from {first}. {cure}")


def _real(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "fiu":
        raise InputError(f"'{name}' is {values.dtype}. Store real numbers.")
    if values.size == 0:
        raise InputError(f"'{name}' is empty (shape {values.shape}). Record the scan again.")
    _require_finite(name, values, "Correct them.")
    return np.ascontiguousarray(values, np.float64)


def _frequencies(values: np.ndarray) -> np.ndarray:
    if values.ndim > 1:
        raise InputError(f"'freq_hz' has shape {values.shape}. Store it as a flat list, [F].")
    values = _real("freq_hz", values)
    if values.min() < BAND_HZ[0] or values.max() > BAND_HZ[1]:
        raise InputError(
            f"'freq_hz' runs from {values.min():g} to {values.max():g}, outside 100 MHz to 10 THz. Give it in hertz."
        )
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    if len(values) > 1 and (step == 0 or np.abs(values - even).max() > 0.02 * abs(step) + 2e-7 * values.max()):
        raise InputError("'freq_hz' is not evenly spaced. Resample the echoes to even steps.")
    return values


def _positions(name: str, values: np.ndarray) -> np.ndarray:
    if values.ndim != 3 or values.shape[2] != 3:
        raise InputError(f"'{name}' has shape {values.shape}. Store it as [rows, channels, 3].")
    if values.size > 3 * MAX_POSITIONS:
        raise InputError(f"'{name}' is over the limit of {MAX_POSITIONS:,} positions. Split the scan by rows.")
    values = _real(name, values)
    if np.abs(values).max() > MAX_METRES:
        raise InputError(f"'{name}' reaches {np.abs(values).max():g}. Give it in metres.")
    return values
