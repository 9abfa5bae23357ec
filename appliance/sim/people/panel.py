"""A simulated panel: the echo of a person as real receivers would give it, with their noise and their unevenness."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.fft

from appliance.errors import InputError
from appliance.imaging.body import OBJECT, Viewpoint, viewpoints
from appliance.imaging.scanner import ScannerSettings
from appliance.kernels import compiled
from appliance.records import Box
from appliance.sim.people.dressing import WHOLE, PanelView
from appliance.sim.people.person import Person
from appliance.sim.people.solids import PITCH_M, ROWS, complex_normal, look

# The echo of a set of scatterers at a scanner, computed in the wavenumber domain.
#
# The model is the direct sum: a scatterer at p adds `amplitude * beam * exp(-jk(|tx-p| + |rx-p|))`. Every scanner here
# is a set of upright *lines*: a flat panel's channel traces one as the gantry moves, and a cylinder's array is one at
# each angle. Along a line the sum is a convolution in height, which depends on a scatterer only through its distance
# from the line. So, for each line:
#
# 1. Scatterers are spread over a few dozen range bins, as a non-uniform FFT does, and each bin is transformed along x.
# 2. For each wavenumber along x that the beam passes, a small matrix turns bins into frequencies. Wavenumbers beyond
#    the lattice's Nyquist limit are kept, since a real array at this pitch aliases them too.
# 3. The waves are summed at the scanner's heights: by FFT where these lie on the lattice, by a matrix elsewhere.

LIGHT_M_S = 299792458.0
BEAM_RAD = np.radians(19)
"""The two-way amplitude falls to 1/e this far off the boresight."""
WIDEST_RAD = np.radians(37)
STANDOFF_M = 0.58
"""From a flat panel to the middle of the booth."""
RANGES_M = (0.2, 1.1)
MARGIN_CELLS = 56
TAPS, STEPS = 4, 1024
LINES_AT_ONCE = 16
STRAIGHT_ON = np.array([0.0, 50.0])


@dataclass(frozen=True)
class Scatterers:
    """Points, each with its row, its place across and towards the panel from the booth's axis, and its amplitude."""

    row: np.ndarray
    across: np.ndarray
    relief: np.ndarray
    amplitude: np.ndarray


def beam(off_axis: np.ndarray) -> np.ndarray:
    return np.exp(-((off_axis / BEAM_RAD) ** 2))


class Echoes:
    """For one panel. `middle` is the y and z of the booth's axis, at which a cylinder's array looks."""

    def __init__(self, freq_hz: np.ndarray, tx_m: np.ndarray, rx_m: np.ndarray) -> None:
        self.turning = bool(np.ptp(tx_m[0, :, 0]) > np.ptp(tx_m[:, 0, 0]))
        if self.turning:
            tx_m, rx_m = tx_m.swapaxes(0, 1), rx_m.swapaxes(0, 1)
        tx, rx = tx_m[0, :, 1:], rx_m[0, :, 1:]
        strays = [at[..., 1:] - at[0, :, 1:] for at in (tx_m, rx_m)] + [
            at[..., 0] - tx_m[:, :1, 0] for at in (tx_m, rx_m)
        ]
        if max(np.abs(stray).max() for stray in strays) > 1e-4:
            raise InputError(
                "the simulator needs antennas that trace upright lines side by side. "
                "Simulate the nearest reference geometry in place of these 'positions'."
            )
        centres = (tx + rx) / 2
        if self.turning:
            self.middle = np.linalg.lstsq(np.c_[2 * centres, np.ones(len(centres))], (centres**2).sum(1))[0][:2]
            aims = (self.middle - centres) / np.linalg.norm(self.middle - centres, axis=1, keepdims=True)
        else:
            self.middle = np.array([(centres[:, 0].min() + centres[:, 0].max()) / 2, centres[0, 1] + STANDOFF_M])
            aims = np.broadcast_to([0.0, 1.0], centres.shape)
        self._lines = np.c_[tx - self.middle, rx - self.middle, aims].astype(np.float32)

        k = 2 * np.pi * freq_hz / LIGHT_M_S
        low = 2 * k.min() * np.cos(0.85 * WIDEST_RAD)
        high = 2 * k.max()
        carrier = (low + high) / 2
        self._gap = 2 * np.pi / (1.6 * (high - low))
        bins = np.arange(1 - TAPS // 2, 1 + TAPS // 2) - (np.arange(STEPS)[:, None] + 0.5) / STEPS
        self._taps = (_window(bins) * np.exp(1j * carrier * self._gap * bins)).astype(np.complex64)
        self._gains = beam(np.arcsin(np.arange(STEPS + 1) / STEPS)).astype(np.float32)

        cells = tx_m[:, 0, 0] / PITCH_M
        span = round(max(cells.max(), ROWS - cells.min(), ROWS))
        self._period = scipy.fft.next_fast_len(span + MARGIN_CELLS, real=True)
        highest = int(2 * max(k.mean(), 0.9 * k.max()) * np.sin(WIDEST_RAD) * self._period * PITCH_M / (2 * np.pi))
        self._waves = np.arange(-highest, highest + 1)
        self._responses = self._tabulate(k, carrier)
        self._cells = np.round(cells).astype(int) % self._period
        self._synthesis = None
        if np.abs(cells - np.round(cells)).max() > 1e-3:
            turns = np.outer(cells, self._waves) / self._period
            self._synthesis = (np.exp(2j * np.pi * turns) / self._period).astype(np.complex64)

    def __call__(self, seen_from: Callable[[np.ndarray], Scatterers]) -> np.ndarray:
        """complex64 [rows, channels, frequencies]. `seen_from` gives what shows from a place across and in front."""
        shape = len(self._cells), len(self._lines), self._responses.shape[2]
        echo = np.empty((shape[1], shape[0], shape[2]) if self.turning else shape, np.complex64)
        by_line = echo.swapaxes(0, 1) if self.turning else echo
        points = None
        for start in range(0, len(self._lines), LINES_AT_ONCE):
            lines = slice(start, start + LINES_AT_ONCE)
            if self.turning or points is None:
                points = seen_from(self._lines[lines, :2].mean(0) * (1, -1) if self.turning else STRAIGHT_ON)
            by_line[:, lines] = self._along(self._lines[lines], points)
        return echo

    def _tabulate(self, k: np.ndarray, carrier: float) -> np.ndarray:
        """[waves, bins, frequencies]: what a scatterer in a range bin adds to a wave."""
        kx = self._waves[:, None, None] * 2 * np.pi / (self._period * PITCH_M)
        kx = np.clip(kx, -1.5 * k, 1.5 * k)  # The beam has died away long before.
        radial = np.sqrt(4 * k**2 - kx**2)
        angle = np.arctan2(kx, radial)
        ranges = (np.arange(int(RANGES_M[1] / self._gap) + TAPS) * self._gap)[:, None]
        # Stationary phase, with the next term of the series, which the narrow beam makes worth having.
        size = 2 * k * np.sqrt(2 * np.pi / radial**3) / PITCH_M * beam(angle)
        phase = (1 - 2 * (angle / BEAM_RAD) ** 2) / (2 * k * STANDOFF_M * BEAM_RAD**2) - np.pi / 4
        size /= np.maximum(_window_gain((radial - carrier) * self._gap), 0.05)
        turn = (phase - radial * ranges).astype(np.float32)
        return size.astype(np.float32) * (np.cos(turn) + 1j * np.sin(turn))

    def _along(self, lines: np.ndarray, points: Scatterers) -> np.ndarray:
        bins = np.zeros((self._period, len(lines), self._responses.shape[1]), np.complex64)
        arrays = points.row, points.across, points.relief, points.amplitude
        used = slice(*_spread(lines, *arrays, np.float32(self._gap), self._taps, self._gains, bins))
        waves = scipy.fft.fft(bins[..., used], axis=0)[self._waves % self._period] @ self._responses[:, used]
        if self._synthesis is not None:
            return np.tensordot(self._synthesis, waves, 1)
        folded = np.zeros((self._period, *waves.shape[1:]), np.complex64)
        for zero in range(-self._waves[0] % self._period - self._period, len(waves), self._period):
            some = waves[max(zero, 0) : zero + self._period]
            folded[max(-zero, 0) :][: len(some)] += some
        return scipy.fft.ifft(folded, axis=0, overwrite_x=True)[self._cells]


def _window(distance: np.ndarray) -> np.ndarray:
    """The share of a scatterer that goes to a bin this many bins away."""
    return np.exp(2.1 * TAPS * (np.sqrt(np.maximum(1 - (2 * distance / TAPS) ** 2, 0)) - 1))


def _window_gain(radians_a_bin: np.ndarray) -> np.ndarray:
    """What spreading does to a wave, and so what must be divided out."""
    distance = np.linspace(-TAPS / 2, TAPS / 2, 129)
    known = np.linspace(0, 2 * np.pi, 512)
    gains = np.trapezoid(_window(distance) * np.cos(known[:, None] * distance), distance)
    return np.interp(np.abs(radians_a_bin), known, gains)


@compiled(fastmath=True)
def _spread(
    lines: np.ndarray,
    row: np.ndarray,
    across: np.ndarray,
    relief: np.ndarray,
    amplitude: np.ndarray,
    gap: np.float32,
    taps: np.ndarray,
    gains: np.ndarray,
    bins: np.ndarray,
) -> tuple[int, int]:
    """Add every scatterer to each line's range bins, and give the span of bins used."""
    half = np.float32(0.5)
    steps = np.float32(STEPS)
    block = 1024
    nearest, farthest = np.float32(RANGES_M[0]), np.float32(RANGES_M[1])
    widest = np.int32(np.sin(WIDEST_RAD) * STEPS)
    place, off_axis, root = np.empty(block, np.int32), np.empty(block, np.int32), np.empty(block, np.float32)
    first = bins.shape[2]
    last = 0
    for start in range(0, len(row), block):
        ys, zs = across[start : start + block], relief[start : start + block]
        for line in range(len(lines)):
            ty, tz, ry, rz = lines[line, 0], lines[line, 1], lines[line, 2], lines[line, 3]
            aim_y, aim_z = lines[line, 4], lines[line, 5]
            for n in range(len(ys)):  # apart from the loop below, so that it is vectorised
                ay, az, by, bz = ys[n] - ty, -zs[n] - tz, ys[n] - ry, -zs[n] - rz
                distance = half * (np.sqrt(ay * ay + az * az) + np.sqrt(by * by + bz * bz))
                off_axis[n] = np.int32(abs((ay + by) * aim_z - (az + bz) * aim_y) * half * steps / distance + half)
                place[n] = np.int32(min(max(distance, nearest), farthest) * (steps / gap))
                root[n] = np.sqrt(distance)
            for n in range(len(ys)):
                if off_axis[n] < widest:
                    at = np.uint32(place[n] // STEPS + 1 - TAPS // 2)
                    step = np.uint32(place[n] % STEPS)
                    value = amplitude[start + n]
                    x = np.uint32(row[start + n])
                    gain = root[n] * gains[np.uint32(off_axis[n])]
                    value = np.complex64(complex(value.real * gain, value.imag * gain))
                    for tap in range(TAPS):
                        bins[x, line, at + np.uint32(tap)] += value * taps[step, tap]
                    first, last = min(first, int(at)), max(last, int(at))
    return min(first, last), last + TAPS


# A simulated panel: the echo of a person as real receivers would give it, with their noise and their unevenness.

NOISE = (0.7, 8.0)
"""The range of a sample's noise, where a person's echo is about 16."""
GAIN_ERROR_DB, PHASE_ERROR_DEG = 1.0, 10.0
"""What calibration leaves of each channel's error, as standard deviations, on the worst day."""
LEAST_LIT, LEAST_PIXELS, LEAST_NAMED = 0.25, 12, 0.45
"""A thing has a label in a picture where this many of its pixels are lit. It has its own name too if this share is."""

Labels = list[tuple[str, Box]]


class Panel:
    def __init__(self, scanner: ScannerSettings) -> None:
        self.aperture, self.grid = scanner.layout()
        self.viewpoints = viewpoints(self.aperture, self.grid)
        lift = np.array([scanner.floor_m, 0, 0])
        self._echoes = Echoes(self.aperture.freq_hz, self.aperture.tx_m - lift, self.aperture.rx_m - lift)
        self._floor = scanner.floor_m
        self._noise = np.empty(0, np.complex64)
        heights = self.aperture.centres[..., 0] - self._floor
        reach = min(np.abs(np.array(self.grid.y.bounds) - self._echoes.middle[0]).min(), WHOLE.reach)
        if not self._echoes.turning:
            reach = min(reach, np.ptp(self.aperture.centres[..., 1]) / 2)
        self.view = PanelView((heights.min(), heights.max()), reach)
        # Scatterers on a lattice would throw a false glint from this slope, as a grating does.
        self._grating = np.arctan(self.aperture.wavelength / (2 * PITCH_M))

    def echo(self, rng: np.random.Generator, person: Person, side: int) -> np.ndarray:
        return self.received(rng, self.clean_echo(person, side))

    def received(self, rng: np.random.Generator, echo: np.ndarray) -> np.ndarray:
        """With the errors that calibration leaves, and noise."""
        channels = self.aperture.shape[1]
        day = rng.random() ** 2
        gain = 10 ** (rng.normal(0, day * GAIN_ERROR_DB, channels) / 20)
        phase = np.radians(rng.normal(0, day * PHASE_ERROR_DEG, channels))
        echo = echo * (gain * np.exp(1j * phase)).astype(np.complex64)[:, None]
        echo += self.noise(rng)
        return echo

    def clean_echo(self, person: Person, side: int) -> np.ndarray:
        """What perfect receivers would give."""
        echo = self._echoes(lambda eye: self.scatterers(person, side, eye))
        size, cycles, phase = person.sway
        nearer = (1 - 2 * side) * size * np.sin(phase + 2 * np.pi * cycles * np.linspace(0, 1, len(echo)))
        echo *= np.exp(2j * nearer[:, None, None] * self.aperture.wavenumbers).astype(np.complex64)
        return echo

    def scatterers(self, person: Person, side: int, eye: np.ndarray) -> Scatterers:
        """What shows of a person from `eye`, in this side's own coordinates."""
        surface = person.surface
        turn = 1 - 2 * side
        sight = look(surface, person.solids, turn * eye)
        seen = np.flatnonzero((sight.through > 0.01) & (sight.facing > 0.03))
        facing = np.minimum(sight.facing[seen], 1)
        through = sight.through[seen]
        shown = surface.area[seen] * facing
        glint = np.exp(-np.square(np.square(np.arccos(facing) / np.float32(0.72 * self._grating))))
        diffuse = np.sqrt(shown) * facing ** np.float32(person.falloff)
        amplitude = (surface.mirror[seen] * shown * glint + surface.rough[seen] * diffuse) * through
        away = -sight.delay_m[seen] * (eye / np.hypot(*eye)).astype(np.float32)[:, None]
        return Scatterers(
            surface.row[seen], turn * surface.y[seen] + away[0], turn * surface.z[seen] + away[1], amplitude
        )

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """What the panel gives with nothing to see. Fresh noise is dear, so it is cut from a pool."""
        size = int(np.prod(self.aperture.shape))
        if not len(self._noise):
            self._noise = complex_normal(np.random.default_rng(0), (size + (1 << 20),))
        start = rng.integers(1 << 20)
        level = NOISE[0] * (NOISE[1] / NOISE[0]) ** rng.random()
        return self._noise[start : start + size].reshape(self.aperture.shape) * np.float32(level)

    def labels(self, person: Person, side: int, viewpoint: Viewpoint) -> Labels:
        """Whatever shows is an `object`. A threat that shows enough of itself to be told has its own name as well."""
        surface = person.surface
        turn = 1 - 2 * side
        labels = []
        angle = np.radians(viewpoint.angle_deg)
        sight = look(surface, person.solids, turn * STRAIGHT_ON[1] * np.array([-np.sin(angle), np.cos(angle)]))
        lit = surface[np.flatnonzero((surface.thing >= 0) & (sight.facing * sight.through > LEAST_LIT))]
        for index, threat in enumerate(person.threats):
            part = lit[lit.thing == index]
            y, z = self._echoes.middle[0] + turn * part.y, self._echoes.middle[1] - turn * part.z
            pixels = viewpoint.pixels_of(part.row * PITCH_M + self._floor, y, z)
            count = len(np.unique(np.floor(pixels) @ (1, 4096)))
            if count >= LEAST_PIXELS:
                (x0, y0), (x1, y1) = (pixels.min(0) - 0.5).tolist(), (pixels.max(0) + 0.5).tolist()
                named = threat.label != OBJECT and count * self.grid.y.step**2 > LEAST_NAMED * threat.face_m2
                labels += [(name, (x0, y0, x1, y1)) for name in (OBJECT, *[threat.label] * named)]
        return labels
