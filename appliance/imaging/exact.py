"""The plain matched sum, for any positions of transmitters and receivers.

Summed over frequency, one position's echo is a carrier times a profile that varies slowly with path length. Over a
small tile of voxels that profile is a short polynomial, so the inner loop needs no table look-up for each voxel and
runs wholly in vector registers.

- The tile and the degree are chosen for each job, so that no term errs by more than TOLERANCE at any frequency.
  A coarse grid or a wide band gets smaller tiles and runs slower, never less accurately. Where tiles would leave most
  of a vector empty, each voxel looks its own polynomial up.
- Paths to a tile's centre are taken in float64. Only what varies within a tile is float32.
- Lengths inside the kernels are in wavelengths of path at the middle of the band.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from appliance.errors import InputError
from appliance.imaging.grid import Grid, distance_bounds
from appliance.imaging.scan import Aperture
from appliance.imaging.simd import (
    ROOMY,
    absolute,
    add_product,
    aligned,
    fill,
    kernel,
    load,
    parts,
    peek,
    phasor,
    poke,
    sqrt,
    store,
)
from appliance.imaging.windows import Weights
from appliance.workers import pieces, share

# The loops of the exact sum. `exact.py` explains the method and owns every index used here.

TILE = 64 if ROOMY else 32
PAIRS = 2 * TILE
BATCH = 48
"""Positions summed into a tile at once, so that their polynomials stay in the first-level cache."""
VOXEL_TERMS = 3


@kernel
def fit_samples(samples: np.ndarray, weights: np.ndarray, basis: np.ndarray, table: np.ndarray) -> None:
    """`table = weights * samples @ basis`. BLAS would bring a thread pool of its own, which spins after each call."""
    count = samples.shape[1]
    for block in range(len(basis)):
        for position in range(len(samples)):
            even = odd = fill(0, TILE)
            for i in range(0, count, 2):
                at = (block * count + i) * TILE
                even = even + load(basis, at, TILE) * peek(samples, position * count + i)
                odd = odd + load(basis, at + TILE, TILE) * peek(samples, position * count + i + 1)
            store(table, position * table.shape[1] + block * TILE, (even + odd) * peek(weights, position))


@kernel
def add_by_tile(
    table: np.ndarray,
    antennas: np.ndarray,
    centres: np.ndarray,
    factors: np.ndarray,
    first: float,
    spacing: float,
    radius: float,
    terms: int,
    legs: int,
    close: float,
    centre_paths: np.ndarray,
    notes: np.ndarray,
    paths: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Adds every position to `sums[tile, 2, TILE]`. `antennas` is [6, positions]: the transmitter, the receiver.

    Three short loops over a batch, and not one long one, so that each keeps all it needs in registers. Between them
    lie the scratch arrays `centre_paths[BATCH]`, `notes[10, BATCH]` and `paths[BATCH, TILE]`.
    """
    positions = antennas.shape[1]
    width = table.shape[1]
    density = 1 / spacing
    shrink = np.float32(1 / radius)
    for low in range(0, positions, BATCH):
        count = positions - low if positions - low < BATCH else BATCH
        for tile in range(len(centres)):
            x, y, z = peek(centres, 3 * tile), peek(centres, 3 * tile + 1), peek(centres, 3 * tile + 2)
            for leg in range(legs):
                at = 3 * leg * positions + low
                row = 5 * leg * BATCH
                for i in range(count):
                    dx, dy = x - peek(antennas, at + i), y - peek(antennas, at + positions + i)
                    dz = z - peek(antennas, at + 2 * positions + i)
                    square = dx * dx + dy * dy + dz * dz + 1e-12
                    length = math.sqrt(square)
                    inverse = np.float32(1) / np.float32(square)
                    poke(notes, row + i, np.float32(dx) * inverse)
                    poke(notes, row + BATCH + i, np.float32(dy) * inverse)
                    poke(notes, row + 2 * BATCH + i, np.float32(dz) * inverse)
                    poke(notes, row + 3 * BATCH + i, inverse)
                    poke(notes, row + 4 * BATCH + i, length)
                    poke(centre_paths, i, length + (peek(centre_paths, i) if leg else -first))

            # A voxel's leg is the centre's times sqrt(1 + more).
            for i in range(count):
                node = np.int64(peek(centre_paths, i) * density + 0.5)
                path = fill(peek(centre_paths, i) - node * spacing, TILE)
                poke(centre_paths, i, (low + i) * width + 2 * terms * node)
                for leg in range(legs):
                    at = 5 * leg * BATCH + i
                    more = load(factors, 3 * TILE, TILE) * peek(notes, at + 3 * BATCH)
                    more = more + load(factors, 0, TILE) * peek(notes, at)
                    more = more + load(factors, TILE, TILE) * peek(notes, at + BATCH)
                    more = more + load(factors, 2 * TILE, TILE) * peek(notes, at + 2 * BATCH)
                    if peek(notes, at + 4 * BATCH) > close:
                        gain = (((more * (7 / 256) - 5 / 128) * more + 1 / 16) * more - 1 / 8) * more + 1 / 2
                    else:
                        gain = 1 / (sqrt(absolute(more + 1)) + 1)
                    path = path + more * peek(notes, at + 4 * BATCH) * gain
                store(paths, i * TILE, path)

            total = load(sums, 2 * tile * TILE, TILE), load(sums, (2 * tile + 1) * TILE, TILE)
            for i in range(count):
                at = np.int64(peek(centre_paths, i))
                part = load(paths, i * TILE, TILE) * shrink
                re, im = fill(peek(table, at), TILE), fill(peek(table, at + 1), TILE)
                for term in range(1, terms):
                    re, im = re * part + peek(table, at + 2 * term), im * part + peek(table, at + 2 * term + 1)
                total = add_product(total, (re, im), phasor(load(paths, i * TILE, TILE)))
            store(sums, 2 * tile * TILE, total[0])
            store(sums, (2 * tile + 1) * TILE, total[1])


@kernel
def add_by_voxel(
    table: np.ndarray,
    antennas: np.ndarray,
    centres: np.ndarray,
    offsets: np.ndarray,
    first: float,
    spacing: float,
    nodes: int,
    legs: int,
    paths: np.ndarray,
    notes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The same sum, with each voxel looking up a polynomial of VOXEL_TERMS terms for itself.

    `offsets[3, TILE]` and the scratch `paths[TILE]` are float64. `notes[4, TILE]` is float32 scratch.
    """
    positions = antennas.shape[1]
    width = table.shape[1]
    density = 1 / spacing
    last = (nodes - 1) * spacing
    for low in range(0, positions, BATCH):
        for tile in range(len(centres)):
            total = load(sums, 2 * tile * TILE, TILE), load(sums, (2 * tile + 1) * TILE, TILE)
            for position in range(low, low + BATCH if low + BATCH < positions else positions):
                for leg in range(legs):
                    at = 3 * leg * positions + position
                    x = peek(centres, 3 * tile) - peek(antennas, at)
                    y = peek(centres, 3 * tile + 1) - peek(antennas, at + positions)
                    z = peek(centres, 3 * tile + 2) - peek(antennas, at + 2 * positions)
                    for i in range(TILE):
                        dx, dy, dz = x + peek(offsets, i), y + peek(offsets, TILE + i), z + peek(offsets, 2 * TILE + i)
                        poke(paths, i, math.sqrt(dx * dx + dy * dy + dz * dz) + (peek(paths, i) if leg else -first))
                for i in range(TILE):
                    path = peek(paths, i)
                    path = 0.0 if path < 0 else last if path > last else path  # only where a tile overhangs the grid
                    node = np.int32(path * density + 0.5)
                    poke(notes, i, path - node * spacing)
                    poke(notes, TILE + i, node)
                for i in range(TILE):
                    at = position * width + 2 * VOXEL_TERMS * np.int64(peek(notes, TILE + i))
                    part = peek(notes, i) * np.float32(2 * density)
                    value = (load(table, at, 2) * part + load(table, at + 2, 2)) * part + load(table, at + 4, 2)
                    store(notes, 2 * TILE + 2 * i, value)
                total = add_product(total, parts(load(notes, 2 * TILE, PAIRS)), phasor(load(notes, 0, TILE)))
            store(sums, 2 * tile * TILE, total[0])
            store(sums, (2 * tile + 1) * TILE, total[1])


# The plain matched sum, for any positions of transmitters and receivers.

TOLERANCE = 4e-3
MAX_PHASE = 6.0
"""Radians of profile from a polynomial's middle to its end. More would cost float32 its accuracy."""
MAX_RADIUS = 100
"""Wavelengths of path from a tile's centre to its corner, for the same reason."""
SERIES_TOLERANCE = 2e-4
"""Wavelengths. A leg so short that the series for its square root would err by more takes a true one."""
TABLE_FLOATS = 1 << 21
MAX_BASIS_FLOATS = 1 << 27
MAX_TERMS = 2e13
"""Voxels times positions: some hours on two cores."""
TILE_COST, VOXEL_COST, FIT_COST = 12, 80, 3 / TILE
"""Against one term of a tile's polynomial: the rest of that tile's work, a tile by voxel, and fitting that term at
one node to one frequency."""


class _Tiling(NamedTuple):
    cost: float
    radius: float
    """The most by which a path differs from that at which its polynomial is looked up."""
    shape: tuple[int, ...]
    terms: int
    by_voxel: bool


class ExactReconstructor:
    method = "exact"
    geometry = "any"

    def __init__(self, aperture: Aperture, grid: Grid, weights: Weights, threads: int, reason: str) -> None:
        self.aperture = aperture
        self.grid = grid
        self.threads = threads
        self.reason = reason
        self.runs = pieces(aperture.shape[0], -(-aperture.shape[0] // 64))
        tx = aperture.tx_m.reshape(-1, 3)
        rx = aperture.rx_m.reshape(-1, 3)
        wavelength = aperture.wavelength
        if len(tx) * math.prod(grid.shape) > MAX_TERMS:
            raise InputError(
                f"the exact sum of {len(tx):,} positions into {math.prod(grid.shape):,} voxels would take hours "
                f"(it is used because {reason}). Use a smaller grid."
            )
        self._legs = 1 if np.array_equal(tx, rx) else 2
        scale = 2 / self._legs / wavelength
        beats = 2 * np.pi * (aperture.wavenumbers * wavelength / (2 * np.pi) - 1)
        steps = np.array([axis.step for axis in grid.axes])
        self._spacing = min(0.8 / max(np.abs(beats).max(), 1e-9), 256.0)
        near, far = np.add(distance_bounds(tx, grid.axes), distance_bounds(rx, grid.axes)) / wavelength
        fits = (far.max() - near.min()) / self._spacing * len(beats)
        tiling = _choose_tiling(grid, 2 * steps / wavelength, np.abs(beats).max(), self._spacing, fits)
        _, radius, self._tile, self._terms, self._by_voxel = tiling
        self._radius, self._close = radius + self._spacing / 2, _closest_for_series(radius / self._legs)

        self._counts = tuple(-(-size // side) for size, side in zip(grid.shape, self._tile, strict=True))
        middle = (np.array(self._tile) - 1) / 2
        self._centres = np.ascontiguousarray((_indices(self._counts) * self._tile + middle) * steps * scale)
        offsets = np.resize((_indices(self._tile) - middle) * steps * scale, (TILE, 3))
        self._offsets = np.ascontiguousarray(offsets.T)
        self._factors = aligned(4, TILE)
        self._factors[:3] = 2 * offsets.T
        self._factors[3] = (offsets**2).sum(1)
        origin = np.array([axis.start for axis in grid.axes])
        self._antennas = np.ascontiguousarray(np.r_[(tx - origin).T, (rx - origin).T] * scale)
        self._weights = weights.positions.ravel().astype(np.float32)

        # The centre of a tile that overhangs the grid can lie outside it, by less than the tile's radius.
        self._first = float(near.min()) - self._radius
        self._nodes = nodes = int((far.max() + self._radius - self._first) / self._spacing) + 2
        if 4 * nodes * self._terms * len(beats) > MAX_BASIS_FLOATS:
            raise InputError(
                f"the grid spans {(far.max() - near.min()) * wavelength / 2:.0f} m of range, too much for this band. "
                "Check that positions and grid are in metres, or form the scene in parts."
            )
        paths = self._first + self._spacing * np.arange(nodes)
        self._basis = _basis(beats, weights.band, paths, self._radius, self._terms)
        self._add(np.zeros((1, 2 * len(beats)), np.float32), slice(0, 1), aligned(1, 2, TILE), self._table(1))

    def form(self, echo: np.ndarray) -> np.ndarray:
        sums = self.start()
        self.add(sums, echo, slice(0, len(echo)))
        return self.finish(sums)

    def start(self) -> np.ndarray:
        return aligned(len(self._centres), 2, TILE)

    def add(self, sums: np.ndarray, echo: np.ndarray, rows: slice) -> None:
        samples = self.aperture.samples(echo)
        first, stop = rows.start * echo.shape[1], rows.stop * echo.shape[1]
        table = self._table(stop - first)
        if first == 0:
            sums.fill(0)
        for low in range(first, stop, len(table)):
            self._add(samples, slice(low, min(low + len(table), stop)), sums, table)

    def finish(self, sums: np.ndarray) -> np.ndarray:
        tiles = np.empty((len(sums), math.prod(self._tile)), np.complex64)
        tiles.real, tiles.imag = sums[:, 0, : tiles.shape[1]], sums[:, 1, : tiles.shape[1]]
        whole = tiles.reshape(*self._counts, *self._tile).transpose(0, 3, 1, 4, 2, 5)
        nx, ny, nz = self.grid.shape
        return np.ascontiguousarray(whole.reshape(np.multiply(self._counts, self._tile))[:nx, :ny, :nz])

    def _table(self, positions: int) -> np.ndarray:
        # An odd number of cache lines a row keeps rows from evicting each other.
        width = len(self._basis) * TILE + 16
        return aligned(min(positions, max(TABLE_FLOATS // width, 16)), width)

    def _add(self, samples: np.ndarray, positions: slice, sums: np.ndarray, table: np.ndarray) -> None:
        samples = samples[positions]
        weights = self._weights[positions]
        antennas = self._antennas[:, positions].copy()
        nodes = self._first, self._spacing

        def fit(some: slice) -> None:
            fit_samples(samples[some], weights[some], self._basis, table[some])

        def accumulate(some: slice) -> None:
            given = (table, antennas, self._centres[some])
            out = sums[some]
            if self._by_voxel:
                scratch = np.empty(TILE), aligned(4, TILE)
                add_by_voxel(*given, self._offsets, *nodes, self._nodes, self._legs, *scratch, out)
            else:
                shape = self._radius, self._terms, self._legs, self._close
                room = np.empty(BATCH), aligned(10, BATCH), aligned(BATCH, TILE)
                add_by_tile(*given, self._factors, *nodes, *shape, *room, out)

        share(fit, pieces(len(samples), 256), self.threads)
        share(accumulate, pieces(len(sums), min(256, -(-len(sums) // (4 * self.threads)))), self.threads)


def _indices(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(3, -1).T


def _choose_tiling(grid: Grid, steps: np.ndarray, beat: float, spacing: float, fits: float) -> _Tiling:
    """The cheapest. `fits` is the nodes times the frequencies."""
    options = []
    for tile in itertools.product((1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64), repeat=3):
        if math.prod(tile) > TILE:
            continue
        count = math.prod(-(-size // side) for size, side in zip(grid.shape, tile, strict=True))
        options.append(_Tiling(count * VOXEL_COST + FIT_COST * fits * VOXEL_TERMS, 0.0, tile, VOXEL_TERMS, True))
        radius = float(np.linalg.norm((np.array(tile) - 1) * steps / 2))
        phase = beat * (radius + spacing / 2)
        if phase <= MAX_PHASE and radius < MAX_RADIUS:
            terms = next(n for n in itertools.count(1) if 2 * (phase / 2) ** n / math.factorial(n) < TOLERANCE)
            options.append(_Tiling(count * (TILE_COST + terms) + FIT_COST * fits * terms, radius, tile, terms, False))
    return min(options)


def _closest_for_series(radius: float) -> float:
    """The shortest leg for which five terms of the square root's series will do, over a tile of this radius."""
    length = 5 * radius + 1
    while 0.035 * length * (2 * radius / length + (radius / length) ** 2) ** 6 > SERIES_TOLERANCE / 2:
        length *= 1.05
    return length


def _basis(beats: np.ndarray, band: np.ndarray, paths: np.ndarray, radius: float, terms: int) -> np.ndarray:
    """What turns an echo, as 2 F reals, into a polynomial about each path, highest power first: [.., 2 F, TILE]."""
    nodes = np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    powers = np.linalg.solve(np.vander(nodes), np.exp(1j * radius * np.outer(nodes, beats))).T.astype(np.complex64)
    carriers = (band[:, None] * np.exp(1j * np.outer(beats + 2 * np.pi, paths))).astype(np.complex64)
    real = (carriers[:, :, None] * powers[:, None]).reshape(len(beats), -1)
    rows = np.ascontiguousarray(np.stack([real, 1j * real], axis=1)).view(np.float32).reshape(2 * len(beats), -1)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % TILE)))
    basis = aligned(rows.shape[1] // TILE, len(rows), TILE)
    basis[:] = rows.reshape(len(rows), -1, TILE).swapaxes(0, 1)
    return basis
