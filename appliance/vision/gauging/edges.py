"""Calipers: where an edge crosses a row or a column of pixels, to a small fraction of a pixel.

An edge lies where the light over the three pixels round it is the mean of the light on either side. That is exact for
any blur that is symmetric, whatever the two levels are. Two things make an edge lopsided, and each would cost a
diameter tens of micrometres: a camera's gamma, and a backlight that is burnt out. Both are measured from the edges'
own shape, by comparing it with a table of blurred steps, and taken out.

A profile is the row of grey levels across one edge, with its bright side first.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from appliance.kernels import compiled
from appliance.vision.frame_checks import Unusable
from appliance.vision.settings import CONTRAST

HALF = 6
"""Pixels of a profile on either side of its step."""
USUAL_GAMMA = 2.2
_CORE, _NEAR, _FAR = 1.5, 2.0, 4.0
"""From the edge, in pixels: the window that is balanced, and the start and end of those that give the two levels."""
_WHITE = 253
_WIDEST_EDGE_PX, _MOST_EXCESS = 6.0, 2.0
"""A step over its slope, and how many times the visible step a burnt-out one may be."""
_CLEARLY = 1.75
"""One gamma is preferred to another if the other fits this many times worse."""
_STRETCH = 64
"""The profiles along an edge that are taken to have the same backlight."""

# The table of steps. Its axes are the blur, the shape of the blur, and the excess of the backlight over white.
_BLURS = np.geomspace(0.2, 2.8, 30)
_SHAPES = np.array([-0.95, -0.5, 0, 0.08, 0.16])
"""Below 0, the share of the variance that a disc gives, as defocus does. Above 0, the share of the light in a halo."""
_UNLIKE_GAUSSIAN = np.arange(len(_SHAPES)) - np.abs(_SHAPES).argmin()
_EXCESSES = np.geomspace(1, 3.5, 36)
_PER_PX = 8
_OFFSETS = (np.arange(2 * _FAR * _PER_PX) + 0.5) / _PER_PX - _FAR
_PHASES = (np.arange(_PER_PX) + 0.5) / _PER_PX
_NOISE_FLOOR, _SHAPE_PRIOR, _DAMPING = 1e-7, 3e-7, 1e-8
"""Mean squares of a step of height 1. The second favours a Gaussian, where an upright edge shows too little to tell."""


@dataclass(frozen=True, slots=True)
class Lines:
    """Where to look for edges, as [edge, line]: on which rows or columns, and near what place on each.

    `inward` is, by edge, 1 where the part lies at higher pixel numbers and -1 where it lies at lower ones.
    """

    numbers: np.ndarray
    guesses: np.ndarray
    inward: np.ndarray
    reach: int = 6
    columns: bool = False


@dataclass(frozen=True, slots=True)
class _Fit:
    """The nearest cell of the table, the step from it in cells, and the root mean square that is left."""

    gamma: float
    cell: tuple[int, int, int]
    step: np.ndarray
    misfit: float


class Calipers:
    """For one grey frame. `sample` is some hundreds of places on upright edges, which show how edges look in it.

    With no `gamma`, a backlit frame's is found to be 1 or USUAL_GAMMA. Raises Unusable if no edge can be placed well.
    """

    def __init__(self, frame: np.ndarray, sample: Lines, gamma: float | None) -> None:
        self._frame = frame
        self.backlit = _is_backlit(frame, sample)
        profiles = self._profiles(sample)[0].reshape(-1, 2 * HALF)
        profiles = profiles[_has_step(profiles)]
        if 2 * len(profiles) < sample.numbers.size:
            raise Unusable("the part's edges hardly show; use a backlight")
        step = profiles.mean(0)
        if 2 * (step[0] - step[-1]) > _WIDEST_EDGE_PX * (step[HALF - 1] - step[HALF + 1]):
            raise Unusable("the part's edges are blurred; check focus, glass and strobe length")
        burnt = _is_burnt(profiles)
        self.burnt = bool(burnt.mean() > 0.25)
        self._sample = profiles[burnt] if self.burnt else profiles
        self._fit = _fit(self._sample, gamma or 1.0, self.burnt)
        if gamma is None:
            self._fit = self._best_fit([USUAL_GAMMA])
        if _EXCESSES[self._fit.cell[2]] > _MOST_EXCESS:
            raise Unusable("the light is burnt out so far that it hides the edges; lower the exposure")

    def any_gamma(self) -> float:
        """For a gauge pin, whose frame can be given the time to try more than the usual ones."""
        return self._best_fit((np.arange(10, 31) / 10).tolist()).gamma

    def locate(self, lines: Lines) -> tuple[np.ndarray, np.ndarray]:
        """Each edge's place on each line, or NaN, and the height of its step in linear grey levels."""
        profiles, centres, darkward = self._profiles(lines)
        places, bright, dark = _balance(profiles.reshape(-1, 2 * HALF), _linear(self._fit.gamma))
        places = np.where(_has_step(profiles), places.reshape(centres.shape), np.nan)
        burnt = _is_burnt(profiles) & np.isfinite(places)
        if burnt.any():
            places += self._burnt_shifts(profiles, places, burnt)
        return centres + darkward[:, None] * (places - HALF), (bright - dark).reshape(centres.shape)

    def _best_fit(self, gammas: list[float]) -> _Fit:
        """The present one, unless one of these fits clearly better. Only a backlight that is not burnt out tells."""
        if self.burnt or not self.backlit:
            return self._fit
        best = min((_fit(self._sample, gamma, False) for gamma in gammas), key=lambda fit: fit.misfit)
        return best if self._fit.misfit > _CLEARLY * best.misfit else self._fit

    def _profiles(self, lines: Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The profiles, the place in the frame of each one's middle, and the way in which each edge's run."""
        inward = lines.inward.astype(np.int64)
        darkward = inward if self.backlit else -inward
        numbers = lines.numbers.astype(np.int64)
        guesses = np.rint(np.nan_to_num(lines.guesses, nan=-1e6)).astype(np.int64)
        profiles, centres = _gather(self._frame, lines.columns, numbers, guesses, inward, darkward, lines.reach)
        return profiles, centres, darkward

    def _burnt_shifts(self, profiles: np.ndarray, places: np.ndarray, burnt: np.ndarray) -> np.ndarray:
        """The lens is the same all over the frame, but the backlight is not, so its excess is found by stretches."""
        edges, count = burnt.shape
        stretches = max(round(count / _STRETCH), 1)
        groups = (np.arange(edges)[:, None] * stretches + np.arange(count) * stretches // count)[burnt]
        weights, levels, strays = _binned(profiles[burnt], _linear(self._fit.gamma), groups, edges * stretches)
        steps, slopes, shifts = (_at_lens(each, self._fit) for each in _table())
        residuals = steps + slopes * strays[:, None] - levels[:, None]
        excess = _least((residuals**2 * weights[:, None]).sum(2))[groups]
        lower = np.minimum(excess.astype(int), len(_EXCESSES) - 2)
        phases = (places[burnt] % 1 * _PER_PX).astype(int)
        found = np.zeros(places.shape)
        found[burnt] = shifts[lower, phases] + (excess - lower) * (shifts[lower + 1, phases] - shifts[lower, phases])
        return found


def prepare() -> None:
    """Makes the table, which the first frame would otherwise wait for."""
    _table()


def _is_backlit(frame: np.ndarray, sample: Lines) -> bool:
    rows = sample.numbers.astype(int).clip(0, len(frame) - 1)
    outside, inside = (
        frame[rows, (sample.guesses + depth * sample.inward[:, None]).astype(int).clip(0, frame.shape[1] - 1)].mean()
        for depth in (-HALF, HALF)
    )
    return bool(outside > inside)


def _has_step(profiles: np.ndarray) -> np.ndarray:
    return profiles[..., HALF - 3].astype(np.int16) - profiles[..., HALF + 2] >= CONTRAST


def _is_burnt(profiles: np.ndarray) -> np.ndarray:
    return profiles[..., :3].min(-1) >= _WHITE


@cache
def _linear(gamma: float) -> np.ndarray:
    return 255 * (np.arange(256) / 255) ** gamma


def _fit(profiles: np.ndarray, gamma: float, burnt: bool) -> _Fit:
    """From the table's best cell, least squares walks to the best place between cells."""
    (weights,), (levels,), (strays,) = _binned(profiles, _linear(gamma), np.zeros(len(profiles), np.int64), 1)
    steps, slopes, _ = _table()
    excesses = len(_EXCESSES) if burnt else 1
    costs = _costs(steps, slopes, excesses, weights, levels, strays) + _SHAPE_PRIOR * _UNLIKE_GAUSSIAN[:, None] ** 2
    place = np.array(np.unravel_index(costs.argmin(), costs.shape), float)
    last = np.array(costs.shape) - 1
    for _ in range(4 if burnt else 1):
        blur, shape, excess = cell = tuple(np.rint(place).astype(int).tolist())
        residuals = (steps[cell] + slopes[cell] * strays - levels) * np.sqrt(weights)
        gradients = np.array([_gradient(steps[:, :, :excesses], cell, axis) for axis in range(3)]) * np.sqrt(weights)
        normal = gradients @ gradients.T + np.diag([0, _SHAPE_PRIOR, 0]) + _DAMPING * np.eye(3)
        pull = gradients @ residuals + [0, _SHAPE_PRIOR * _UNLIKE_GAUSSIAN[shape], 0] + _DAMPING * (cell - place)
        step = np.linalg.solve(normal, -pull)
        step /= max(np.abs(step).max() / 3, 1)
        place = (cell + step).clip(0, last)
    left = residuals + step @ gradients
    return _Fit(gamma, (blur, shape, excess), step, float(np.sqrt(left @ left + _NOISE_FLOOR)))


def _gradient(table: np.ndarray, cell: tuple[int, ...], axis: int) -> np.ndarray:
    lower = (*cell[:axis], max(cell[axis] - 1, 0), *cell[axis + 1 :])
    upper = (*cell[:axis], min(cell[axis] + 1, table.shape[axis] - 1), *cell[axis + 1 :])
    return (table[upper] - table[lower]) / max(upper[axis] - lower[axis], 1)


def _at_lens(table: np.ndarray, fit: _Fit) -> np.ndarray:
    """What is left of a table once the blur and its shape are known."""
    cell = fit.cell[:2]
    return table[cell] + fit.step[0] * _gradient(table, cell, 0) + fit.step[1] * _gradient(table, cell, 1)


def _least(costs: np.ndarray) -> np.ndarray:
    """Where each row is least, between its columns."""
    best = costs.argmin(1).clip(1, costs.shape[1] - 2)
    before, here, after = np.take_along_axis(costs, best[:, None] + [-1, 0, 1], 1).T
    return best + np.clip((before - after) / np.maximum(2 * (before + after - 2 * here), 1e-12), -1, 1)


@cache
def _table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each step as `_binned` would see it at _OFFSETS, its slope there, and its true place less the one found."""
    fine = 32
    places = np.arange(-14 * fine, 14 * fine + 1) / fine
    pixel = np.r_[0.5, np.ones(fine - 1), 0.5]
    steps = np.empty((len(_BLURS), len(_SHAPES), len(_EXCESSES), len(_OFFSETS)), np.float32)
    shifts = np.empty((*steps.shape[:3], len(_PHASES)), np.float32)
    for blur, shape in np.ndindex(steps.shape[:2]):
        spread = np.convolve(_line_spread(places, float(_BLURS[blur]), float(_SHAPES[shape])), pixel, "same")
        step = 1 - (np.cumsum(spread) - spread / 2) / spread.sum()
        _tabulate(places, step, _EXCESSES, _OFFSETS, _PHASES, steps[blur, shape], shifts[blur, shape])
    return steps, np.gradient(steps, 1 / _PER_PX, axis=-1), shifts


def _line_spread(places: np.ndarray, sigma: float, shape: float) -> np.ndarray:
    def gaussian(width: float) -> np.ndarray:
        return np.exp(-0.5 * (places / width) ** 2) / width

    if shape >= 0:
        return (1 - shape) * gaussian(sigma) + shape * gaussian(3 * sigma)
    disc = np.sqrt(np.maximum(-4 * shape * sigma**2 - places**2, 0))
    return np.convolve(disc, gaussian(sigma * np.sqrt(1 + shape)), "same")


@compiled()
def _tabulate(
    places: np.ndarray,
    step: np.ndarray,
    excesses: np.ndarray,
    offsets: np.ndarray,
    phases: np.ndarray,
    steps: np.ndarray,
    shifts: np.ndarray,
) -> None:
    """Fills `steps` and `shifts` for one lens, by measuring its `step` as a frame's would be measured."""
    sums, light = np.zeros(2 * HALF + 1), np.empty(2 * HALF)
    per_px = 1 / (places[1] - places[0])
    for row, excess in enumerate(excesses):
        shift = 0.0
        for column, phase in enumerate(phases):
            wanted = HALF + phase - (phase > 0.5)
            for _ in range(6):  # Moves the step until it is found at this phase.
                for x in range(2 * HALF):
                    at = (x + 0.5 - wanted - shift - places[0]) * per_px
                    level = step[int(at)] + (at - int(at)) * (step[int(at) + 1] - step[int(at)])
                    light[x] = min(level * excess, 1.0)
                    sums[x + 1] = sums[x] + light[x]
                found, bright, dark = _balance_one(sums)
                if not np.isfinite(found):
                    found = HALF + 1.5
                shift = max(min(shift + wanted - found, 4.0), -4.0)
            shifts[row, column] = shift
            for x in range(2 * HALF):
                bin_ = int(np.floor((x + 0.5 - wanted + _FAR) * _PER_PX))
                if 0 <= bin_ < len(offsets):
                    steps[row, bin_] = (light[x] - dark) / (bright - dark)


@compiled()
def _gather(
    frame: np.ndarray,
    columns: bool,
    numbers: np.ndarray,
    guesses: np.ndarray,
    inward: np.ndarray,
    darkward: np.ndarray,
    reach: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The profile round the outermost strong step near each guess, or zeros where that leaves the frame."""
    profiles = np.zeros((*numbers.shape, 2 * HALF), np.uint8)
    centres = guesses.copy()
    count, length = frame.shape[::-1] if columns else frame.shape
    span = reach + HALF
    line, falls = np.empty(2 * span, np.int16), np.empty(2 * reach + 1, np.int16)
    for edge in range(len(numbers)):
        way, sign = inward[edge], inward[edge] * darkward[edge]
        for k in range(numbers.shape[1]):
            number, guess = numbers[edge, k], guesses[edge, k]
            if not (0 <= number < count and 0 <= guess < length):
                continue
            for i in range(2 * span):  # from the outside inwards
                at = min(max(guess + way * (i - span) - (way < 0), 0), length - 1)
                line[i] = frame[at, number] if columns else frame[number, at]
            steepest = 0
            for i in range(2 * reach + 1):
                at = HALF + i
                falls[i] = sign * (line[at - 2] + 2 * line[at - 1] - 2 * line[at] - line[at + 1])
                steepest = max(steepest, falls[i])
            first = 0
            while first < 2 * reach and 2 * falls[first] < steepest:
                first += 1
            last = first
            while last < 2 * reach and 2 * falls[last + 1] >= steepest:
                last += 1
            best = (first + last + (falls[last] > falls[first])) // 2
            centres[edge, k] = centre = guess + way * (best - reach)
            if HALF <= centre <= length - HALF:
                for i in range(2 * HALF):
                    profiles[edge, k, i] = line[best + i] if sign > 0 else line[best + 2 * HALF - 1 - i]
    return profiles, centres


@compiled(inline="always")
def _mean(sums: np.ndarray, start: float, end: float) -> float:
    """Of the pixels between two places, from their running sums."""
    first, last = int(start), int(end)
    before = sums[first] + (start - first) * (sums[first + 1] - sums[first])
    return (sums[last] + (end - last) * (sums[last + 1] - sums[last]) - before) / (end - start)


@compiled()
def _balance_one(sums: np.ndarray) -> tuple[float, float, float]:
    """The edge's place from the profile's start, or NaN, and the bright and dark levels."""
    place, last_place, last_surplus = float(HALF), 0.0, 0.0
    bright = dark = 0.0
    for turn in range(8):
        bright = _mean(sums, place - _FAR, place - _NEAR)
        dark = _mean(sums, place + _NEAR, place + _FAR)
        surplus = 2 * _CORE * (_mean(sums, place - _CORE, place + _CORE) - (bright + dark) / 2)
        gain = (last_surplus - surplus) / (place - last_place) if turn else bright - dark
        if gain <= 0:
            break
        last_place, last_surplus = place, surplus
        place += surplus / gain
        if abs(place - last_place) < 0.004:
            return place, bright, dark
        if abs(place - HALF) >= HALF - _FAR:
            break
    return np.nan, bright, dark


@compiled()
def _balance(profiles: np.ndarray, linear: np.ndarray) -> np.ndarray:
    found, sums = np.empty((3, len(profiles))), np.zeros(2 * HALF + 1)
    for k in range(len(profiles)):
        for x in range(2 * HALF):
            sums[x + 1] = sums[x] + linear[profiles[k, x]]
        found[0, k], found[1, k], found[2, k] = _balance_one(sums)
    return found


@compiled()
def _binned(profiles: np.ndarray, linear: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each group's mean step, from 1 to 0, near _OFFSETS: the bins' weights, levels, and distances from those offsets.

    A profile that does not level off on both sides has dust or a corner in it, and is left out.
    """
    bins = np.zeros((3, count, int(2 * _FAR * _PER_PX)))
    places, brights, darks = _balance(profiles, linear)
    for k in range(len(profiles)):
        height = brights[k] - darks[k]
        ends = abs(linear[profiles[k, 0]] - brights[k]) + abs(linear[profiles[k, -1]] - darks[k])
        if np.isfinite(places[k]) and ends < 0.35 * height:
            for x in range(2 * HALF):
                at = (x + 0.5 - places[k] + _FAR) * _PER_PX
                if 0 <= at < bins.shape[2]:
                    bins[0, groups[k], int(at)] += 1
                    bins[1, groups[k], int(at)] += (linear[profiles[k, x]] - darks[k]) / height
                    bins[2, groups[k], int(at)] += (at - int(at) - 0.5) / _PER_PX
    for group in range(count):
        total = max(bins[0, group].sum(), 1)
        for at in range(bins.shape[2]):
            number = max(bins[0, group, at], 1)
            bins[0, group, at] /= total
            bins[1, group, at] /= number
            bins[2, group, at] /= number
    return bins


@compiled(fastmath=True)
def _costs(
    steps: np.ndarray, slopes: np.ndarray, excesses: int, weights: np.ndarray, levels: np.ndarray, strays: np.ndarray
) -> np.ndarray:
    """The mean square by which each step, of the first so many `excesses`, misses what `_binned` gave."""
    costs = np.zeros((*steps.shape[:2], excesses))
    for blur, shape, excess in np.ndindex(costs.shape):
        step, slope = steps[blur, shape, excess], slopes[blur, shape, excess]
        total = 0.0
        for at in range(len(weights)):
            total += weights[at] * (step[at] + slope[at] * strays[at] - levels[at]) ** 2
        costs[blur, shape, excess] = total
    return costs
