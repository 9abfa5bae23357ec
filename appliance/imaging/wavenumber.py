"""The wavenumber path: the fast reconstructor, and the two that wrap it for a narrow beam and for a gantry."""

import math
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from appliance.imaging import wavenumber_kernels as kernels
from appliance.imaging.fourier import Fourier, fast_size, fit_lattice
from appliance.imaging.grid import Grid
from appliance.imaging.reconstruction import Reconstructor
from appliance.imaging.sampling import Sampling
from appliance.imaging.scan import Aperture, phasors
from appliance.imaging.simd import aligned
from appliance.imaging.sweep import MIN_STATIONS, Sweep, UnfitError
from appliance.imaging.wavenumber_kernels import HALF, LINES, PAIR, RANGES, WIDTH
from appliance.imaging.windows import Weights
from appliance.workers import pieces, share

# The matched sum of a swept aperture, taken in the wavenumber domain along x.
#
# Along each line of a sweep the sum is a convolution in x, whose kernel depends only on the frequency and on the
# voxel's distance from the line. So:
#
# 1. Transform every line's echoes along x.
# 2. For each mode, sum over frequency with the kernel's transform, which gives each line a profile over distance.
# 3. For each mode, back-project those profiles onto the (y, z) plane. This is a 2D problem, and takes the true distance
#    from every line to every pixel, so panels, MIMO arrays and cylinders differ only in where their lines are.
# 4. Transform back along x.
#
# The result is on the scale of the plain sum, with its phase. `sampling.py` states what is approximated.

COLUMNS = 64
"""Transformed at once."""


class WavenumberReconstructor:
    method = "wavenumber"

    def __init__(self, aperture: Aperture, sampling: Sampling, weights: Weights, edge: float, threads: int) -> None:
        """`edge` is `Sampling.edge`, of the whole scan if this is a part. It counts only if the weights taper looks."""
        sweep = sampling.sweep
        grid = sampling.grid
        look = sampling.look
        self.aperture = aperture
        self.grid = grid
        self.threads = threads
        self.geometry = sweep.geometry
        self._sampling = sampling
        self._edge = edge if weights.look else 0.0
        self.runs = _runs(aperture.shape[0]) if sweep.lines_are_rows else [slice(0, aperture.shape[0])]
        self.reason = (
            f"{self.geometry} aperture: {len(sweep.tx)} lines along x at a pitch of {sweep.pitch * 1e3:.3g} mm, "
            f"summed over looks of up to {math.degrees(math.asin(min(look, sampling.sine))):.0f} degrees along x"
        )
        if sweep.strays is not None:
            self.reason += f", with positions up to {np.abs(sweep.strays).max() * 1e3:.2f} mm off corrected by phase"
        modes = sampling.modes
        stations = sweep.stations[sampling.used]
        self._in = fit_lattice(stations - stations[0], sampling.period, modes)
        self._out = fit_lattice(grid.x.points - grid.x.start, sampling.period, modes)
        self._forward, self._inverse = Fourier(self._in.size, -1), Fourier(self._out.size, 1)
        self._samples = np.ascontiguousarray(sweep.order[:, sampling.used[self._in.points]])
        self._weights = np.ascontiguousarray(weights.positions.ravel()[self._samples] * self._in.weights, np.float32)
        shifts = grid.x.start - stations[0] - sweep.centres[:, 0]
        factors = np.exp(2j * np.pi * modes * shifts[:, None, None] / sampling.period)
        factors /= self._in.gain * self._out.gain
        factors[:, 0, HALF] = 0  # mode 0 is its own negative, and must count once
        self._factors = np.concatenate([factors.real, factors.imag], axis=-1).astype(np.float32)

        self._filters = _filters(sampling, weights.band, self._edge, threads)
        self._lines, self._pixels, self._slots = _cross_section(sweep, sampling, grid)
        self._bistatic = not np.array_equal(self._lines[:, :2], self._lines[:, 2:4])
        self._spectra = aligned(sampling.blocks, len(sweep.tx), aperture.shape[2], PAIR)
        self._sums: np.ndarray | None = None
        self._busy = threading.RLock()
        self._warm()

    def form(self, echo: np.ndarray) -> np.ndarray:
        with self._busy:
            if self._sums is None:
                self._sums = self.start()
            self.add(self._sums, echo, slice(0, len(echo)))
            return self.finish(self._sums)

    def start(self) -> np.ndarray:
        return aligned(self._sampling.blocks, len(self._pixels) * WIDTH, PAIR)

    def add(self, sums: np.ndarray, echo: np.ndarray, rows: slice) -> None:
        samples = self.aperture.samples(echo)
        lines = range(len(self._lines))[rows if self._sampling.sweep.lines_are_rows else slice(None)]
        with self._busy:
            share(lambda some: self._transform(samples, lines[some]), pieces(len(lines), 12), self.threads)
            share(lambda block: self._solve(sums[block], block, lines), range(len(sums)), self.threads)

    def finish(self, sums: np.ndarray) -> np.ndarray:
        volume = np.zeros(self.grid.shape, np.complex64)
        columns = volume.view(np.float32).reshape(len(volume), -1)
        share(lambda part: self._restore(sums, columns, part), pieces(len(self._slots), 6 * COLUMNS), self.threads)
        return volume

    def _warm(self) -> None:
        """Compile or load every kernel now, and not during the first scan."""
        sums = self.start()
        self._transform(np.zeros((1, 2 * self.aperture.shape[2]), np.float32), range(1), ties=0)
        self._solve(sums[0], 0, range(1))
        self._restore(sums, np.zeros((self.grid.x.size, 2), np.float32), slice(0, 1))

    def _transform(self, samples: np.ndarray, lines: range, ties: int | None = None) -> None:
        lattice = self._in
        width = samples.shape[1]
        cells = self._sampling.modes % lattice.size
        blocks = self._forward.blocks(width // 2)
        for line in lines:
            blocks[0].fill(0)
            source = samples
            rows = self._samples[line, :ties]
            if self._sampling.extra_paths is not None and ties is None:
                source = self._straightened(samples, line)
                rows = self._in.points
            kernels.mix(source, rows, self._weights[line], blocks[0], lattice.cells, 0, width)
            kernels.pack(self._forward(blocks), cells, self._factors[line], self._spectra, line)

    def _straightened(self, samples: np.ndarray, line: int) -> np.ndarray:
        """The samples of the stations in use, as if they had been taken on the line."""
        sampling = self._sampling
        assert sampling.extra_paths is not None
        turns = phasors(np.outer(sampling.extra_paths[line, sampling.used], sampling.wavenumbers))
        return (samples[sampling.sweep.order[line, sampling.used]].view(np.complex64) * turns).view(np.float32)

    def _solve(self, plane: np.ndarray, block: int, lines: range) -> None:
        sampling = self._sampling
        # An odd number of ranges keeps the lines' profiles from sharing cache sets.
        profiles = aligned(LINES, sampling.ranges + 1, PAIR)
        notes = aligned(LINES, 4, WIDTH)
        carrier, lag = (radians[block] * sampling.step / (2 * np.pi) for radians in (sampling.carriers, sampling.lags))
        nearest = sampling.first / sampling.step
        if lines.start == 0:
            plane.fill(0)
        for line in lines[::LINES]:
            some = slice(line, min(line + LINES, lines.stop))
            first = int(sampling.near[some].min() / sampling.step - nearest - 0.5) // RANGES * RANGES
            stop = int(sampling.far[some].max() / sampling.step - nearest + 2.5)
            kernels.compress(self._spectra[block, some], self._filters[block], first, stop, profiles)
            kernels.gather(
                profiles,
                self._lines[some],
                self._pixels,
                nearest,
                carrier,
                lag,
                self._edge,
                self._bistatic,
                notes.view(np.int32),
                notes,
                plane,
            )

    def _restore(self, sums: np.ndarray, columns: np.ndarray, part: slice) -> None:
        lattice = self._out
        cells = self._sampling.modes % lattice.size
        weights = lattice.weights.astype(np.float32)
        blocks = self._inverse.blocks(COLUMNS)
        for first in range(part.start, part.stop, COLUMNS):
            slots = self._slots[first : min(first + COLUMNS, part.stop)]
            blocks[0].fill(0)
            kernels.unpack(sums, cells, slots, blocks[0])
            kernels.mix(
                self._inverse(blocks), lattice.cells, weights, columns, lattice.points, 2 * first, 2 * len(slots)
            )


def _runs(rows: int) -> list[slice]:
    """Long runs cost least in all, but a verdict waits for the last, so that one is short."""
    last = (rows - 1) // LINES * LINES
    return [*pieces(last, 2 * LINES), slice(last, rows)]


def _filters(sampling: Sampling, band: np.ndarray, edge: float, threads: int) -> np.ndarray:
    """[blocks, ranges, F, WIDTH]: the Fourier series of the kernel along x, without each block's carrier."""
    count = sampling.blocks * HALF
    wavenumbers = 2 * sampling.wavenumbers
    highest = (wavenumbers.max() * sampling.sine + sampling.blur) * sampling.period / (2 * np.pi)
    size = 2 * fast_size(max(count, math.ceil((count + highest) / 2) + 1))
    offsets = np.arange(size // 2 + 1) * sampling.period / size
    offsets = offsets[offsets < sampling.support, None]
    filters = aligned(sampling.blocks, sampling.ranges, len(band), WIDTH)
    fourier = Fourier(size, -1)

    def transform(some: slice) -> None:
        distance = sampling.first + np.arange(some.start, some.stop) * sampling.step
        slant = np.hypot(distance, offsets)
        over = np.clip((offsets - np.minimum(sampling.reach, sampling.tangent * distance)) / sampling.roll, 0, 1)
        taper = np.cos(np.pi / 2 * over) ** 2 * np.maximum(1 - (edge * offsets / slant) ** 2, 0) ** 2
        phase = (slant - distance).astype(np.float32)[..., None] * wavenumbers.astype(np.float32)
        blocks = fourier.blocks(phase[0].size)
        columns = 2 * phase[0].size
        for part, wave in enumerate((np.cos, np.sin)):
            tapered = wave(phase) * taper.astype(np.float32)[..., None]
            blocks[0, : len(phase), part:columns:2] = tapered.reshape(len(phase), -1)
        blocks[0, : -len(phase) : -1] = blocks[0, 1 : len(phase)]  # The kernel is even.
        series = fourier(blocks)[:count, :columns].view(np.complex64).reshape(-1, HALF, *phase.shape[1:])
        turn = band * np.exp(1j * (wavenumbers - sampling.carriers[:, None, None]) * distance[:, None]) / size
        series = np.moveaxis(series * turn.astype(np.complex64)[:, None], 1, -1)
        filters[:, some, :, :HALF] = series.real
        filters[:, some, :, HALF:] = series.imag

    share(transform, pieces(sampling.ranges, -(-COLUMNS // len(band))), threads)
    for block in filters:  # Linear interpolation loses a twelfth of the second difference on average. Put it back.
        block[1:-1] -= np.diff(block, 2, axis=0) / 12
    return filters


def _cross_section(sweep: Sweep, sampling: Sampling, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lines and tiles of pixels as `gather` takes them, and the slot of each (y, z) among the tiles.

    Pixels are ordered in strips of eight along y, so that a tile is compact and reads few ranges.
    """
    origin = np.array([grid.y.start, grid.z.start])
    step = sampling.step
    tx, rx = ((at[:, 1:] - origin) / step for at in (sweep.tx, sweep.rx))
    lines = np.ascontiguousarray(np.c_[tx, rx, (sampling.half_gaps / step) ** 2, sweep.aims], np.float32)
    y, z = (index.ravel() for index in np.indices(grid.shape[1:]))
    order = np.lexsort((y, z, y // 8))
    padded = np.pad(order, (0, -len(order) % WIDTH), "edge").reshape(-1, WIDTH)
    pixels = np.hstack([y[padded] * grid.y.step, z[padded] * grid.z.step]) / step
    return lines, pixels.astype(np.float32), order.argsort()


# Checks, echo by echo, the one thing that the wavenumber path assumes about the antennas.
#
# A long aperture's look along x is narrowed to what its pitch samples, since makers choose the pitch to suit the beam.
# Where that holds, an echo's spectrum along x has died away at its edges. Where it has not, every look is summed.

MOST_AT_EDGE = 0.2
"""Power in the spectrum's outer fifth, over the mean. The reference beam gives about 0.1; no beam, 0.4 or more."""
_SAMPLED = 8


class NarrowReconstructor(WavenumberReconstructor):
    """`wide` forms an echo with every look, and is planned only once an echo needs it."""

    def __init__(
        self,
        aperture: Aperture,
        sampling: Sampling,
        weights: Weights,
        threads: int,
        wide: Callable[[], Reconstructor],
    ) -> None:
        super().__init__(aperture, sampling, weights, sampling.edge, threads)
        sweep = sampling.sweep
        self._probes = sweep.order[:: max(1, len(sweep.order) // _SAMPLED), np.argsort(sweep.stations)]
        self._wide, self._narrow = cache(wide), (self.method, self.reason)

    def form(self, echo: np.ndarray) -> np.ndarray:
        if self._within_beam(echo):
            self.method, self.reason = self._narrow
            return super().form(echo)
        wide = self._wide()
        self.method = wide.method
        self.reason = f"the echo comes from a wide beam; {wide.reason}"
        return wide.form(echo)

    def _within_beam(self, echo: np.ndarray) -> bool:
        samples = self.aperture.samples(echo).view(np.complex64)
        lines = samples[self._probes][..., :: max(1, samples.shape[1] // _SAMPLED)].astype(np.complex128)
        power = (np.abs(np.fft.fft(lines, axis=1)) ** 2).sum((0, 2))
        return bool(power[np.abs(np.fft.fftfreq(len(power))) >= 0.4].mean() <= MOST_AT_EDGE * power.mean())


# Forms most of a gantry's scan while the gantry still moves.
#
# A transform along x needs all its rows, but the sum is linear and a row reaches only the voxels near it. So the scan
# is formed as two shorter ones, which are added. Each pays for a margin as long as the beam is wide, so there is just
# one cut, near the end: that is more work in all, and less of it after the last row.

TAIL = 0.25
"""The share of the rows in the last part. The first part is formed while they arrive."""
WORTHWHILE = 0.75
"""The most that the last part may cost, against the whole, for a cut to be made."""


class CutReconstructor:
    def __init__(self, grid: Grid, parts: list[tuple[slice, slice, WavenumberReconstructor]]) -> None:
        """Each part is its rows, the heights of the grid that they reach, and its reconstructor."""
        self._grid = grid
        self._parts = parts
        self.runs = [rows for rows, _, _ in parts]
        head = parts[0][2]
        self.method = head.method
        self.geometry = head.geometry
        self.reason = head.reason

    def form(self, echo: np.ndarray) -> np.ndarray:
        sums = self.start()
        for rows in self.runs:
            self.add(sums, echo, rows)
        return sums

    def start(self) -> np.ndarray:
        return np.zeros(self._grid.shape, np.complex64)

    def add(self, sums: np.ndarray, echo: np.ndarray, rows: slice) -> None:
        _, heights, reconstructor = self._parts[self.runs.index(rows)]
        if rows.start == 0:
            sums.fill(0)
        sums[heights] += reconstructor.form(echo[rows])

    def finish(self, sums: np.ndarray) -> np.ndarray:
        return sums.copy()


def cut_gantry(aperture: Aperture, whole: Sampling, weights: Weights, threads: int) -> CutReconstructor | None:
    """None where a cut would not pay."""
    sweep = whole.sweep
    grid = whole.grid
    count = aperture.shape[0]
    cut = count - round(TAIL * count)
    x = grid.x.points
    if sweep.lines_are_rows or len(sweep.stations) != count or count - cut < MIN_STATIONS:
        return None
    pieces = []
    for rows in (slice(0, cut), slice(cut, count)):
        part = sweep.rows(rows)
        away = np.abs(x - np.clip(x, part.stations.min(), part.stations.max())) - np.abs(sweep.centres[:, 0]).max()
        reached = np.flatnonzero(away <= whole.support)
        if not len(reached):
            return None
        strip = Grid((x[reached[0]], x[reached[-1]], len(reached)), grid.y, grid.z)
        try:
            sampling = Sampling(part, whole.wavenumbers, strip, whole.look)
        except UnfitError:
            return None
        pieces.append((rows, slice(reached[0], reached[-1] + 1), sampling))
    if pieces[-1][2].blocks > WORTHWHILE * whole.blocks:
        return None
    parts = [
        (rows, heights, WavenumberReconstructor(aperture.rows(rows), sampling, weights.rows(rows), whole.edge, threads))
        for rows, heights, sampling in pieces
    ]
    return CutReconstructor(grid, parts)
