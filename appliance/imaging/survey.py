"""Finds the object in a scan, whatever its sign, its cables and its static background.

The delay of what varies proposes ranges, and a focus confirms one. The difference between the two is the range offset.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from appliance.imaging.ranging import (
    WEAKEST_CANDIDATE,
    Profiles,
    hologram,
    nearest_range,
    range_cell,
    range_period,
    wrapped,
)
from appliance.imaging.scan import Aperture, Scan, phasors
from appliance.imaging.static import antenna_pairs, spread, varying
from appliance.imaging.sweep import usual_step

# Depth from the curvature of the wavefront, which no cable changes.
#
# A hologram taken on a plane is laid on an even lattice, and carried to each depth by its angular spectrum. That is one
# small FFT a depth. The FFT is not padded, so an object beside the aperture wraps into view and still comes to a focus.
# An echo of the wrong sign focuses behind the antennas, so each sign is the test of the other: noise and chance
# sharpen both alike.

MOST_CELLS = 160**2
FINEST_STEP = 0.4
"""Wavelengths. It samples looks up to WIDEST_LOOK."""
WIDEST_LOOK = 0.6
"""A sine."""
SHORTEST_SIDE = 2.5
"""Wavelengths. An aperture resolves next to nothing along a shorter side."""
STEEPEST_TILT = math.tan(math.radians(15))
FARTHEST = 8
"""Times the aperture's size."""
DEPTH_STEP = 1.08
RIVALS = 6
"""Steps of depth to either side of a focus, over which the other sign is compared with it."""
PANEL_CHANCE, RAIL_CHANCE = 0.8, 1.5
"""Over the root of the number of cells: more than noise makes one sign sharper than the other by."""
BISTATIC_STEP = 0.5
"""Radians by which the phases of pairs may change before the hologram is laid out again."""


class Focus(NamedTuple):
    conjugate: bool
    """Whether it is the echo's conjugate that focuses in front."""
    depth: float
    """Along z, from the antennas."""
    margin: float
    """Its sharpness, over what the other sign reaches and what chance adds to that. Above 1, the focus is clear."""


def long_sides(aperture: Aperture) -> list[int]:
    """Which of x and y a panel or a rail that looks along z spans. For any other aperture, neither."""
    centres = aperture.centres.reshape(-1, 3)
    centres = centres[spread(len(centres), 4096)] - centres.mean(0)
    extents = np.ptp(aperture.centres, axis=(0, 1))
    sides = [axis for axis in (0, 1) if extents[axis] > SHORTEST_SIDE * aperture.wavelength]
    if not sides or extents[2] > STEEPEST_TILT * np.hypot(*extents[:2]):
        return []
    slopes = np.linalg.lstsq(centres[:, sides], centres[:, 2])[0]
    if (
        np.linalg.norm(slopes) > STEEPEST_TILT
        or np.ptp(centres[:, 2] - centres[:, sides] @ slopes) > min(extents[sides]) / 4
    ):
        return []
    if len(sides) == 2:  # A ring or a slanting rail leaves most of its face empty.
        filled = np.histogram2d(centres[:, 0], centres[:, 1], 4)[0] > 0
        if filled.sum() <= 0.75 * filled.any(0).sum() * filled.any(1).sum():
            return []
    return sides


class Face:
    """The part of an aperture's face where `field`, `[rows, channels]`, is strongest, as even cells."""

    def __init__(self, aperture: Aperture, sides: list[int], field: np.ndarray) -> None:
        centres = aperture.centres.reshape(-1, 3)
        power = np.square(np.abs(field.ravel()), dtype=float)
        self._wavelength = aperture.wavelength
        self.middle = np.average(centres[:, :2], 0, power + 1e-300)
        """x and y about which the echo is strongest."""
        self.shape = [1, 1]
        self._steps = [1.0, 1.0]
        places = np.zeros((2, len(centres)))
        for axis in sides:
            most = round(MOST_CELLS ** (1 / len(sides)))
            places[axis], self.shape[axis], self._steps[axis] = self._lay(centres[:, axis], power, most)
        self.size = max(self.shape[axis] * self._steps[axis] for axis in sides)
        last = np.array(self.shape)[:, None] - 1
        self._used = np.flatnonzero(((places > -0.5) & (places < last + 0.5)).all(0))
        self._cells, self._weights = _bilinear(np.clip(places[:, self._used], 0, last), self.shape)
        density = np.bincount(self._cells.ravel(), self._weights.ravel(), math.prod(self.shape))
        self._weights /= np.maximum(density, np.median(density[density > 0]) / 2)[self._cells]
        self._heights = centres[self._used, 2] - centres[:, 2].mean()
        self._gaps = np.square(aperture.tx_m - aperture.rx_m).sum(-1).ravel()[self._used]
        along = [2 * np.pi * np.fft.fftfreq(*axis) for axis in zip(self.shape, self._steps, strict=True)]
        self._along = np.stack(np.meshgrid(*along, indexing="ij"))

    def _lay(self, along: np.ndarray, power: np.ndarray, most: int) -> tuple[np.ndarray, int, float]:
        """Each position's place in cells, the number of cells, and their step: a whole number of the scan's own."""
        pitch = usual_step(along)
        span = float(np.ptp(along))
        pitch = span / round(span / pitch)
        step = pitch * max(1, round(FINEST_STEP * self._wavelength / pitch))
        step = max(step, span / (1 << 20))
        places = (along - along.min()) / step
        totals = np.r_[0, np.bincount(np.rint(places).astype(int), power).cumsum()]
        count = min(len(totals) - 1, most)
        count = next(size for size in range(count, 0, -1) if (2 * 3 * 5 * 7 * 11 * 13) ** 16 % size == 0)
        return places - (totals[count:] - totals[:-count]).argmax(), count, step

    def spectrum(self, field: np.ndarray, wavenumber: float, depth: float) -> np.ndarray:
        """Of `field` as one antenna on one plane would have seen it, for an object at about `depth`."""
        detour = np.sqrt(4 * depth**2 + self._gaps) - 2 * depth - 2 * self._heights
        values = field.ravel()[self._used] * phasors(wavenumber * detour)
        cells = self._cells.ravel()
        size = math.prod(self.shape)
        real, imaginary = (np.bincount(cells, (self._weights * x).ravel(), size) for x in (values.real, values.imag))
        spectrum = np.fft.fft2((real + 1j * imaginary).reshape(self.shape).astype(np.complex64))
        looks = np.linalg.norm(self._along, axis=0) / (2 * wavenumber)
        return spectrum * np.clip((1.1 * WIDEST_LOOK - looks) / (0.2 * WIDEST_LOOK), 0, 1).astype(np.float32)

    def slant(self, wavenumber: float) -> np.ndarray:
        """The radians a metre of depth by which each wave of the spectrum gains on the one straight ahead."""
        return np.sqrt(np.maximum(4 * wavenumber**2 - np.square(self._along).sum(0), 0)) - 2 * wavenumber

    def focused(self, field: np.ndarray, wavenumber: float, depth: float) -> np.ndarray:
        """The picture at that depth. A field that is the same everywhere is its own picture."""
        return np.fft.ifft2(self.spectrum(field, wavenumber, depth) * phasors(self.slant(wavenumber) * depth))

    def slopes(self, field: np.ndarray, wavenumber: float, depth: float) -> np.ndarray:
        """Along x and y, of the mean direction from `middle` to the object. Zero where there is none."""
        power = np.square(np.abs(self.spectrum(field, wavenumber, depth)), dtype=float)
        steps = np.array(self._steps)
        turns = (power * np.exp(1j * self._along * steps[:, None, None])).sum((1, 2)) / max(power.sum(), 1e-300)
        sines = np.where(np.abs(turns) > 0.5, np.angle(turns) / steps / (2 * wavenumber), 0)
        return sines / math.sqrt(max(1 - sines @ sines, 0.1))

    def find_focus(self, field: np.ndarray, wavenumber: float) -> Focus:
        nearest = max(nearest_range(self._wavelength), self.size / 10)
        count = max(3, math.ceil(math.log(FARTHEST * self.size / nearest, DEPTH_STEP)))
        depths = nearest * DEPTH_STEP ** np.arange(count)
        scores = np.array([self._scores(each, wavenumber, depths) for each in (field, field.conj())])
        chance = 1.01 + (RAIL_CHANCE if 1 in self.shape else PANEL_CHANCE) / math.sqrt(math.prod(self.shape))
        margins = np.zeros(scores.shape)
        for at in range(1, count - 1):
            is_peak = scores[:, at] >= scores[:, at - 1 : at + 2].max(1)
            rivals = scores[::-1, max(at - RIVALS, 0) : at + RIVALS + 1].max(1)
            margins[:, at] = is_peak * scores[:, at] / np.maximum(chance * rivals, 1e-9)
        sign, best = np.unravel_index(margins.argmax(), margins.shape)
        finer = depths[best] * DEPTH_STEP ** np.linspace(-1, 1, 17)
        fine = self._scores(field.conj() if sign else field, wavenumber, finer)
        return Focus(bool(sign), float(finer[fine.argmax()]), float(margins.max()))

    def _scores(self, field: np.ndarray, wavenumber: float, depths: np.ndarray) -> np.ndarray:
        slant = self.slant(wavenumber)
        spectra = {}
        scores = []
        spread = wavenumber * float(np.ptp(self._gaps)) / 4 / BISTATIC_STEP
        for depth in depths:
            if (key := round(spread / depth)) not in spectra:
                spectra[key] = self.spectrum(field, wavenumber, spread / key if key else depths[-1])
            scores.append(sharpness(np.fft.ifft2(spectra[key] * phasors(slant * depth))))
        return np.array(scores)


def sharpness(picture: np.ndarray) -> float:
    """How few and steep the edges are: the complex gradient's cubic mean over its mean.

    Its root mean square is the same at every depth, so only a true focus raises the one and lowers the other.
    """
    squares = sum(np.square(np.abs(picture - np.roll(picture, 1, axis))) for axis in (0, 1))
    gradient = np.sqrt(squares)
    return float(np.cbrt((gradient * squares).mean()) / max(gradient.mean(), 1e-30))


def _bilinear(places: np.ndarray, shape: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """`[4, n]`: the cells around each of `places`, `[2, n]`, and their weights."""
    below = places.astype(int)
    above = np.minimum(below + 1, np.array(shape)[:, None] - 1)
    part = places - below
    ends = ((below, 1 - part), (above, part))
    cells = [x[0] * shape[1] + y[1] for x, _ in ends for y, _ in ends]
    return np.array(cells), np.array([x[0] * y[1] for _, x in ends for _, y in ends])


# Finds the object in a scan, whatever its sign, its cables and its static background.

SAMPLE_VALUES = 1 << 18
SAMPLE_POSITIONS = (1024, 4096)
SAMPLE_ROWS = 32
FAINTEST_CANDIDATE = 0.003
"""Of the strongest echo. A faint one is taken for the object only where none stronger focuses, and it clearly does."""
SURE_MARGIN, OVERRULING_MARGIN = 1.05, 1.15
"""Of a focus, to be believed where there is no delay to confirm it, and where the delay says otherwise."""
LONGEST_OFFSET, SHORTEST_OFFSET = 0.25, -0.5
"""Of the depth. Up to here a delay fits a focus, since a curved surface focuses at its centre and not on itself."""
RAIL_DOUBT = 3
"""Times that. One rail places the focus of a wide object less surely than a panel does."""
GATE_WIDTH = 0.12
"""Of its range: the range cell of a hologram. Along the aperture, an object's range changes by about this."""
GATE_LIMITS = (0.05, 0.3)
"""Of the aperture's size. They hold where cables make the range itself wrong."""


class Target(NamedTuple):
    """The object that focuses best. Its ranges are those of the echo with the right sign."""

    conjugate: bool
    margin: float
    """See `Focus`."""
    depth: float
    offset: float
    """How much longer its delay reads than its depth, within half the range at which echoes wrap around."""
    delay_fits: bool
    """Whether that offset is as expected, as far as the band and the aperture can tell."""
    seen_from: np.ndarray
    slopes: np.ndarray
    """x and y on the aperture, and how they change with depth on the way to the object."""
    is_hole: bool
    """Whether it cancels the static part where it lies, as a hole in a plate does and no object before a background."""


class Survey:
    """Each finding is made when it is first asked for."""

    def __init__(self, scan: Scan, offsets: tuple[float, float] = (0, 0)) -> None:
        """`offsets` are the least and the greatest range offset that would be no surprise."""
        self._offsets = offsets
        self.scan = scan
        self.aperture = scan.aperture
        rows, channels, count = scan.echo.shape
        positions = int(np.clip(SAMPLE_VALUES // count, *SAMPLE_POSITIONS))
        some_channels = spread(channels, positions // min(rows, SAMPLE_ROWS))
        some_rows = np.linspace(0, rows - 1, min(rows, positions // len(some_channels))).round().astype(int)
        sample = scan.echo[some_rows[:, None], some_channels]
        self.scale = np.float32(np.abs(sample).max() or 1)
        self.sample = sample / self.scale
        """Some rows of some channels, divided by `scale` so that their squares neither overflow nor vanish."""
        self.pairs = antenna_pairs(scan.aperture)
        self.sample_pairs = self.pairs[some_channels]

    @cached_property
    def sides(self) -> list[int]:
        return long_sides(self.aperture)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.of(self.sample, varying(self.sample, self.sample_pairs), self.aperture.freq_hz)

    @cached_property
    def target(self) -> Target | None:
        """None where nothing comes to a clear focus, and for an aperture that is no panel or rail."""
        if not self.sides:
            return None
        strong = self._candidates(WEAKEST_CANDIDATE)
        for echo_range in self._candidates(FAINTEST_CANDIDATE):
            field, static, wavenumber = self._hologram(self._band(self._gate_samples(echo_range)), echo_range)
            face = Face(self.aperture, self.sides, field)
            focus = face.find_focus(field, wavenumber)
            if focus.margin <= 1:
                continue
            offset = self._offset(face, focus, echo_range)
            fits = self._delay_fits(focus.depth, offset)
            if focus.margin < self._least_margin(focus, offset, fits):
                continue
            if echo_range not in strong and not (fits and focus.margin > OVERRULING_MARGIN):
                continue
            if focus.conjugate:
                field, static = field.conj(), static.conj()
            picture, behind = (face.focused(each, wavenumber, focus.depth) for each in (field, static))
            is_hole = len(self.sides) == 2 and _cancels(picture, behind)
            slopes = face.slopes(field, wavenumber, focus.depth)
            return Target(focus.conjugate, focus.margin, focus.depth, offset, fits, face.middle, slopes, is_hole)
        return None

    def _delay_fits(self, depth: float, offset: float) -> bool:
        depth_of_focus = 2 * self.aperture.wavelength * (depth / self.size) ** 2
        doubt = max(1.5 * range_cell(self.aperture.freq_hz), depth_of_focus)
        longest = LONGEST_OFFSET * (1 if len(self.sides) == 2 else RAIL_DOUBT)
        excess = offset - np.clip(offset, *self._offsets)
        return bool(min(SHORTEST_OFFSET * depth, -doubt) < excess < max(longest * depth, doubt))

    def _least_margin(self, focus: Focus, offset: float, fits: bool) -> float:
        if fits:
            return 1 if range_cell(self.aperture.freq_hz) < focus.depth / 4 else SURE_MARGIN
        # A hollow mirror can focus behind the antennas too, but its delay is then right as it stands.
        as_recorded = wrapped(-focus.depth - offset, range_period(self.aperture.freq_hz))
        may_be_hollow = focus.conjugate and self._offsets == (0, 0) and 0 < as_recorded < 3 * self.size
        return math.inf if may_be_hollow else OVERRULING_MARGIN

    def _candidates(self, weakest: float) -> list[float]:
        """The ranges at which something varies, likeliest first."""
        if self.aperture.shape[2] < 2:
            return [0.0]
        return self.profiles.likely_ranges(self.size, self.aperture.wavelength, weakest)

    def field(self) -> np.ndarray:
        """`[rows, channels]`: the hologram at the object's likely range, static part and all."""
        echo_range = self.profiles.freest(self._candidates(WEAKEST_CANDIDATE)) if self.aperture.shape[2] > 1 else 0.0
        band = self._band(self._gate_samples(echo_range))
        return hologram(self.scan.echo, self.aperture.freq_hz, band, echo_range)[0][..., 0]

    @cached_property
    def size(self) -> float:
        return max(float(np.ptp(self.aperture.centres, axis=(0, 1)).max()), self.aperture.wavelength)

    def _gate_samples(self, echo_range: float) -> int:
        freq_hz = self.aperture.freq_hz
        if len(freq_hz) < 2:
            return 1
        period = range_period(freq_hz)
        away = max(abs(wrapped(echo_range, period)), self.size if period < 4 * self.size else 0)
        cell = np.clip(GATE_WIDTH * away, *np.multiply(GATE_LIMITS, self.size))
        return max(1, round(min(range_cell(freq_hz) / cell, 1) * len(freq_hz)))

    def _band(self, width: int, shift: int = 0) -> slice:
        start = (self.aperture.shape[2] - width + shift) // 2
        return slice(start, start + width)

    def _hologram(self, band: slice, echo_range: float) -> tuple[np.ndarray, np.ndarray, float]:
        """What varies, what is static, and their wavenumber."""
        whole, wavenumber = hologram(self.scan.echo, self.aperture.freq_hz, band, echo_range)
        whole /= self.scale
        moving = varying(whole, self.pairs)
        return moving, whole - moving, wavenumber

    def _offset(self, face: Face, focus: Focus, echo_range: float) -> float:
        """From the phase between the focused pictures of two bands, which oblique looks do not lengthen."""
        count = self.aperture.shape[2]
        period = range_period(self.aperture.freq_hz)
        if count < 2:
            return 0.0
        width = min(self._gate_samples(echo_range), count // 2)
        # Bands this far apart tell offsets apart over a span as long as the depth.
        apart = int(np.clip(period / focus.depth, 1, count - width))
        pictures = []
        wavenumbers = []
        for shift in (-apart, apart):
            field, _, wavenumber = self._hologram(self._band(width, shift), echo_range)
            pictures.append(face.focused(field.conj() if focus.conjugate else field, wavenumber, focus.depth))
            wavenumbers.append(wavenumber)
        rough = -echo_range if focus.conjugate else echo_range
        turn = 2 * (wavenumbers[1] - wavenumbers[0])
        delay = rough - np.angle(np.vdot(pictures[0], pictures[1]) * np.exp(1j * turn * rough)) / turn
        return float(wrapped(delay - focus.depth, period))


def _cancels(picture: np.ndarray, static: np.ndarray) -> bool:
    weights = np.square(np.abs(picture), dtype=float) ** 2 + 1e-300
    level = np.average(static, weights=weights)
    share = -np.average(picture, weights=weights) / (level or math.inf)
    return bool(0.2 < abs(share) < 1.5 and abs(np.angle(share, deg=True)) < 25)
