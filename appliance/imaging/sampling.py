"""How finely the wavenumber path must sample a job, and whether it should take the job at all.

- The filter along x is the matched sum's own kernel, out to the widest look that the job needs. Where stations are
  further apart than that look allows, the aliased modes are included, as the plain sum includes them.
- Only a long aperture at a pitch of 0.6 wavelengths or less has its look narrowed, to what that pitch samples without
  ambiguity: such a pitch is chosen to suit the antennas' beam. `beam_deg` overrides this.
- The period of the transform exceeds the scene by the kernel's reach, so nothing wraps around.
"""

import itertools
import math

import numpy as np

from appliance.imaging.fourier import fast_size
from appliance.imaging.grid import Grid, distance_bounds
from appliance.imaging.sweep import Sweep, UnfitError, fit_arc
from appliance.imaging.wavenumber_kernels import HALF, PAIR, RANGES, WIDTH

# Corrects by phase for antennas that lie a little off their lines, as measured positions do.
#
# A stray lengthens the path to a voxel by its part along the look. One phase serves every voxel, so it is that of the
# mean look. What the other looks are left with is known from the geometry, and decides whether the job is taken: a
# phase error with a variance of v leaves a correlation of about 1 - v / 2 with the plain sum.

MAX_STRAY_PHASE_ERROR = 0.2
"""Radians, as a root mean square over the positions that see a voxel. It leaves a correlation of 0.98."""
KNOTS = 24
"""Lines and stations at which looks are worked out. They change slowly between."""
PROBES = (9, 7, 3)
"""Voxels along x, y and z."""


def extra_paths(sweep: Sweep, wavenumber: float, grid: Grid, look: float) -> np.ndarray | None:
    """`[lines, stations]`: by how much each true path exceeds that from its line. None if the lines are true.

    `look` is the sine of the widest look along x that is summed. Raises UnfitError if a phase is not enough.
    """
    if sweep.strays is None:
        return None
    lines, line_weights = _knots(_along_section(sweep))
    stations, station_weights = _knots(sweep.stations)
    probes = np.array(
        [*itertools.product(*(np.linspace(*a.bounds, n) for a, n in zip(grid.axes, PROBES, strict=True)))]
    )
    along = sweep.stations[stations, None] * (1, 0, 0)
    to_voxels = [probes - (at[lines, None] + along)[:, :, None] for at in (sweep.tx, sweep.rx)]
    looks = np.concatenate([to / (np.linalg.norm(to, axis=-1, keepdims=True) + 1e-12) for to in to_voxels], -1)
    # An antenna hears little from the side, and the looks along x that the sum leaves out do not count.
    ahead = np.einsum("lspi,li->lsp", looks[..., 1:3], sweep.aims[lines])
    weights = ahead**2 * (np.abs(looks[..., 0]) <= look) + 1e-9
    mean_looks = np.einsum("lsp,lspi->lsi", weights, looks) / weights.sum(2)[..., None]
    missed = wavenumber * np.einsum("lspi,lsi->lsp", looks - mean_looks[:, :, None], sweep.strays[lines][:, stations])
    error = float(np.sqrt(np.average(missed**2, weights=weights)))
    if error > MAX_STRAY_PHASE_ERROR:
        raise UnfitError(
            f"antennas lie up to {np.abs(sweep.strays).max() * 1e3:.2f} mm off straight lines along x, "
            f"so that phases would err by {error:.2f} rad"
        )
    every_look = np.einsum("al,bs,lsi->abi", line_weights, station_weights, mean_looks, optimize=True)
    return -(every_look * sweep.strays).sum(-1)


def _along_section(sweep: Sweep) -> np.ndarray:
    """A number for each line that puts neighbours together: its angle on an arc, or its place on a panel."""
    points = sweep.centres[:, 1:]
    if arc := fit_arc(points, sweep.wavelength):
        spokes = (points - arc[0]) @ (1, 1j)
        return np.angle(spokes * spokes.mean().conjugate())
    return points[:, np.ptp(points, axis=0).argmax()]


def _knots(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some indices of `places`, and `[places, knots]`: the weights that interpolate from those to all."""
    order = np.argsort(places)
    ranks = np.linspace(0, len(places) - 1, min(KNOTS, len(places))).round().astype(int)
    weights = [np.interp(order.argsort(), ranks, one) for one in np.eye(len(ranks))]
    return order[ranks], np.transpose(weights)


# How finely the wavenumber path must sample a job, and whether it should take the job at all.

LONG_APERTURE = math.sin(math.radians(60))
WIDEST = math.sin(math.radians(75))
NARROWEST_BEAM = math.sin(math.radians(27))
PHASE_STEP = 0.8
"""Radians between range samples at the edge of a block's band. Linear interpolation then errs by about -35 dB."""
MAX_PHASE_ERROR = 1.0
FARTHEST = 20_000
MAX_BYTES = 3 << 30


def look_limit(sweep: Sweep, wavenumbers: np.ndarray, grid: Grid, beam_deg: float | None) -> float:
    """The sine of the widest look along x that is summed, at the highest frequency."""
    if beam_deg is not None:
        return math.sin(math.radians(beam_deg))
    span = _span(sweep.stations, sweep, grid)
    nearest = distance_bounds(sweep.centres[:, 1:], grid.axes[1:])[0].min()
    if span / math.hypot(span, nearest) > LONG_APERTURE and sweep.pitch <= 0.6 * sweep.wavelength:
        return min(1.0, max(np.pi / (2 * wavenumbers.max() * sweep.pitch), NARROWEST_BEAM))
    return 1.0


def _span(stations: np.ndarray, sweep: Sweep, grid: Grid) -> float:
    """The greatest distance along x between an antenna and a voxel."""
    low, high = grid.x.bounds
    return float(max(high - stations.min(), stations.max() - low) + np.abs(sweep.centres[:, 0]).max())


class Sampling:
    """The modes along x and the ranges from each line at which one job is computed."""

    def __init__(self, sweep: Sweep, wavenumbers: np.ndarray, grid: Grid, look: float) -> None:
        self.sweep = sweep
        self.wavenumbers = wavenumbers
        self.grid = grid
        self.look = look
        low, high = 2 * wavenumbers.min(), 2 * wavenumbers.max()
        self.half_gaps = np.abs(sweep.tx[:, 0] - sweep.rx[:, 0]) / 2
        tx, rx = (np.hypot(distance_bounds(at[:, 1:], grid.axes[1:]), self.half_gaps) for at in (sweep.tx, sweep.rx))
        self.near, self.far = (tx + rx) / 2
        nearest = float(self.near.min())
        if nearest < 3 * sweep.wavelength:
            raise UnfitError("the grid comes within three wavelengths of the antennas' track")
        if self.far.max() > FARTHEST * sweep.wavelength:
            raise UnfitError(f"the grid is over {FARTHEST:,} wavelengths away, too far for float32 phases")

        self.tangent = math.tan(math.asin(min(look * high / low, WIDEST)))
        self.reach = _span(sweep.stations, sweep, grid)
        if look < 1:
            self.reach = min(self.reach, self.tangent * _deepest(sweep, grid))
        self.roll = math.sqrt(sweep.wavelength * float(self.far.max()))
        self.support = self.reach + self.roll
        shifts = float(np.abs(sweep.centres[:, 0]).max())
        beyond = np.abs(sweep.stations - np.clip(sweep.stations, *grid.x.bounds)) - shifts
        self.used = np.flatnonzero(beyond <= self.support)
        if len(self.used) < 2:
            raise UnfitError("the grid lies outside the antennas' beam")
        unit = np.ptp(sweep.stations) / (len(sweep.stations) - 1) if sweep.even else abs(grid.x.step) or sweep.pitch
        needed = max(_span(sweep.stations[self.used], sweep, grid), self.support) + self.support
        self.period = needed if needed > 1e5 * unit else unit * fast_size(math.ceil(needed / unit))

        side = min(self.reach, self.tangent * nearest) + self.roll
        self.sine = side / math.hypot(side, nearest)
        """Of the widest look at which the kernel is not zero."""
        self.blur = 2 * np.pi / self.roll
        """How far the kernel's edge spreads its spectrum."""
        band = min(high * look if look < 1 else np.inf, high * self.sine + self.blur)
        self.blocks = math.ceil(band * self.period / (2 * np.pi) / HALF - 0.05)
        if self.blocks * WIDTH * len(sweep.tx) * len(wavenumbers) * 8 > MAX_BYTES:
            raise UnfitError(f"its spectra would take over {MAX_BYTES >> 30} GiB")

        edges = np.arange(self.blocks + 1) * HALF * 2 * np.pi / self.period
        slack = self.blur / 4
        lowest = np.sqrt(np.maximum(low**2 - (edges[1:] + slack) ** 2, low**2 * (1 - self.sine**2)))
        highest = np.sqrt(np.maximum(high**2 - np.maximum(edges[:-1] - slack, 0) ** 2, lowest**2))
        self.carriers = (lowest + highest) / 2
        """Radians a metre of range, taken out of each block's profiles so that they vary slowly."""
        middle = (low + high) / 2
        along = (edges[1:] + edges[:-1]) / 2
        self.lags = middle - np.sqrt(np.maximum(middle**2 - along**2, middle**2 * (1 - self.sine**2)))
        self.step = min(2 * PHASE_STEP / float((highest - lowest).max()), nearest / 16)
        self.first = nearest - 1.5 * self.step
        self.ranges = RANGES * math.ceil(((self.far.max() - self.first) / self.step + 3) / RANGES)
        self._require_focus(sweep, grid)
        self._require_thrift(sweep, grid)
        self.extra_paths = extra_paths(sweep, float(wavenumbers.mean()), grid, look)

    @property
    def edge(self) -> float:
        """The reciprocal of the sine at which a tapered look ends: somewhat past what the pitch samples."""
        return 1 / max(1.3 * min(self.look, self.sine, np.pi / (2 * self.wavenumbers.mean() * self.sweep.pitch)), 0.5)

    @property
    def modes(self) -> np.ndarray:
        """[blocks, WIDTH]"""
        positive = np.arange(self.blocks * HALF).reshape(-1, HALF)
        return np.hstack([positive, -positive])

    def _require_focus(self, sweep: Sweep, grid: Grid) -> None:
        """A pair is summed as one antenna at its mean range, with one correction a block for unequal ranges."""
        y, z = (np.linspace(*axis.bounds, 9) for axis in grid.axes[1:])
        out, back = (np.hypot(y[:, None, None] - at[:, 1], z[:, None] - at[:, 2]) for at in (sweep.tx, sweep.rx))
        mean = (out + back) / 2
        uneven = np.abs(out - back) / 2
        sine = np.minimum(self.reach / np.hypot(self.reach, mean), self.look)
        cosine = np.sqrt(1 - sine**2)
        high = 2 * self.wavenumbers.max()
        # What a block's one correction misses: the spread of its modes and frequencies, and the next order in angle.
        missed = np.pi * HALF / self.period * sine / cosine + (1 - cosine) * (np.ptp(self.wavenumbers) + high * sine**2)
        along = high * self.half_gaps * sine * cosine * (self.half_gaps * sine / 2 + uneven * cosine)
        # The first is largest at the band's corners and for the most oblique pairs, so about a fifth of it tells.
        error = np.percentile((missed * uneven**2 / 5 + along) / mean, 90, axis=2).max()
        if error > MAX_PHASE_ERROR:
            raise UnfitError(f"transmitters are so far from their receivers that phases would err by {error:.1f} rad")

    def _require_thrift(self, sweep: Sweep, grid: Grid) -> None:
        lines = len(sweep.tx)
        count = len(self.wavenumbers)
        pixels = grid.y.size * grid.z.size
        needed = 4 * self.blocks * (self.ranges * count * WIDTH + (lines * count + pixels) * PAIR)
        if needed > MAX_BYTES or self.ranges > 1 << 13:
            raise UnfitError("the grid is so deep that its tables would be too large")
        work = self.blocks * WIDTH * (lines * (4 * self.ranges * count + 10 * pixels) + 200 * self.ranges * count)
        if work > max(2e9, 40 * sweep.order.size * (pixels * grid.x.size + self.ranges * count)):
            raise UnfitError("the grid has so few voxels that the plain sum is quicker")


def _deepest(sweep: Sweep, grid: Grid) -> float:
    """The greatest distance straight ahead of a line at which there is a voxel."""
    corners = np.array([(y, z) for y in grid.y.bounds for z in grid.z.bounds])
    return float(np.abs(((corners[:, None] - sweep.centres[:, 1:]) * sweep.aims).sum(-1)).max())
