"""Chooses how a volume is formed. Everything that depends on geometry alone is done once, in `plan`."""

import copy
from functools import partial
from typing import Protocol

import numpy as np

from appliance.errors import InputError
from appliance.imaging.grid import Grid
from appliance.imaging.scan import Aperture
from appliance.imaging.sweep import UnfitError, find_sweep
from appliance.imaging.windows import weigh

METHODS = ("auto", "exact")


class Reconstructor(Protocol):
    """Forms any number of scans taken with one aperture. Its kernels are already compiled."""

    method: str
    """`exact` or `wavenumber`."""
    geometry: str
    """`flat`, `ramped`, `mimo`, `simo` or `cylinder`; `any` for the exact sum."""
    reason: str
    """Why this method was chosen."""
    runs: list[slice]
    """The runs of rows in which a scan can be added while it arrives."""

    def form(self, echo: np.ndarray) -> np.ndarray:
        """complex64 `[nx, ny, nz]` from `[rows, channels, F]`."""

    def start(self) -> np.ndarray:
        """Room for the partial sums of one scan at a time."""

    def add(self, sums: np.ndarray, echo: np.ndarray, rows: slice) -> None:
        """Add the next of `runs`; the first starts the sums afresh. Later rows of `echo` are not read."""

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """The volume, once every run has been added."""


def plan(
    aperture: Aperture,
    grid: Grid,
    method: str = "auto",
    window: str = "none",
    threads: int = 2,
    beam_deg: float | None = None,
    early: bool = False,
) -> Reconstructor:
    """The fastest reconstructor that focuses as well as the plain sum, or with `method="exact"` the plain sum itself.

    `beam_deg` is the widest look along x, from straight ahead, that the wavenumber path must keep. `early` accepts
    more work in all for less after the last row.
    """
    if method not in METHODS:
        raise InputError(f"there is no imaging method '{method}'. Choose from {', '.join(METHODS)}.")
    if beam_deg is not None and not 0 < beam_deg <= 90:
        raise InputError(f"a beam of {beam_deg} degrees is impossible. Give its half-angle, above 0 and up to 90.")
    weights = weigh(aperture, window)
    reason = "it was asked for"
    # Numba takes half a second to import, which code that only reads scans should not pay.
    from appliance.imaging.exact import ExactReconstructor
    from appliance.imaging.sampling import Sampling, look_limit
    from appliance.imaging.wavenumber import NarrowReconstructor, WavenumberReconstructor, cut_gantry

    if method == "auto":
        try:
            sweep = find_sweep(aperture)
            look = look_limit(sweep, aperture.wavenumbers, grid, beam_deg)
            sampling = Sampling(sweep, aperture.wavenumbers, grid, look)
        except UnfitError as unfit:
            reason = str(unfit)
        else:
            if look < 1 and beam_deg is None and not early and not weights.look:
                wide = partial(plan, aperture, grid, method, window, threads, beam_deg=90)
                return NarrowReconstructor(aperture, sampling, weights, threads, wide)
            cut = cut_gantry(aperture, sampling, weights, threads) if early else None
            return cut or WavenumberReconstructor(aperture, sampling, weights, sampling.edge, threads)
    return ExactReconstructor(aperture, grid, weights, threads, reason)


# Forms a volume while its rows are still arriving. Memory is one scan and its partial sums, however many follow.


class Stream:
    """Plan once. Then for each scan: `reset`, `add` every row in order, `finish`."""

    def __init__(
        self,
        aperture: Aperture,
        grid: Grid,
        method: str = "auto",
        window: str = "none",
        threads: int = 2,
        beam_deg: float | None = None,
    ) -> None:
        self.aperture = aperture
        self.grid = grid
        self._reconstructor = reconstructor = plan(aperture, grid, method, window, threads, beam_deg, early=True)
        self.method = reconstructor.method
        self.geometry = reconstructor.geometry
        self.reason = reconstructor.reason
        self._make_room()

    def twin(self) -> "Stream":
        """Another stream on the same plan, for a second panel of the same shape."""
        other = copy.copy(self)
        other._make_room()
        return other

    def _make_room(self) -> None:
        self._echo, self._sums = np.empty(self.aperture.shape, np.complex64), self._reconstructor.start()
        self.reset()

    def reset(self) -> None:
        """Forget the scan in hand."""
        self._echo.fill(0)
        self._sums.fill(0)
        self._rows = 0

    def add(self, first_row: int, rows: np.ndarray) -> None:
        """Take `rows`, `[n, channels, F]`, and form every run of rows that they complete."""
        if first_row != self._rows or rows.shape[1:] != self._echo.shape[1:] or first_row + len(rows) > len(self._echo):
            raise ValueError(f"rows {rows.shape} at {first_row} do not follow row {self._rows} of {self._echo.shape}")
        self._rows += len(rows)
        self._echo[first_row : self._rows] = rows
        for run in self._reconstructor.runs:
            if first_row < run.stop <= self._rows:
                self._reconstructor.add(self._sums, self._echo, run)

    def finish(self) -> np.ndarray:
        if self._rows < len(self._echo):
            raise ValueError(f"only {self._rows} of {len(self._echo)} rows have arrived")
        return self._reconstructor.finish(self._sums)
