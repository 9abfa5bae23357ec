"""Recognises, from positions alone, an aperture that is one cross-section swept along x.

Such an aperture is a set of lines parallel to x, each sampled at the same stations, give or take a shift of its own.
On a gantry a line is a channel and a station is a row; on a cylinder it is the other way round. The stations need no
even spacing or order, and the cross-section may have any shape.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from appliance.imaging.scan import Aperture

TOLERANCE = 1 / 50
"""How far an antenna may lie off its line uncorrected, in wavelengths: a quarter of a radian on the round trip."""
MIN_STATIONS = 4


class UnfitError(Exception):
    """The wavenumber path would not focus this job as well as the exact sum, or would cost more. Says why."""


@dataclass(frozen=True)
class Sweep:
    order: np.ndarray
    """[lines, stations]: the index of each sample among the scan's rows * channels."""
    stations: np.ndarray
    """[stations]: x."""
    tx: np.ndarray
    """[lines, 3]: x from the station, then y and z."""
    rx: np.ndarray
    lines_are_rows: bool
    wavelength: float
    strays: np.ndarray | None = None
    """[lines, stations, 6]: how far the transmitter and the receiver lie off their lines, if by over TOLERANCE."""

    def rows(self, which: slice) -> "Sweep":
        """Of a gantry's rows `which`, as if they were the whole scan."""
        order = self.order[:, which] - which.start * len(self.tx)
        strays = None if self.strays is None else self.strays[:, which]
        return replace(self, order=order, stations=self.stations[which], strays=strays)

    @property
    def centres(self) -> np.ndarray:
        return (self.tx + self.rx) / 2

    @property
    def pitch(self) -> float:
        return usual_step(self.stations)

    @property
    def even(self) -> bool:
        ordered = np.sort(self.stations)
        steady = np.linspace(ordered[0], ordered[-1], len(ordered))
        return bool(np.abs(ordered - steady).max() < self.wavelength / 500)

    @property
    def aims(self) -> np.ndarray:
        """[lines, 2]: the unit normal (y, z) of the cross-section at each line. On a panel its sign means nothing."""
        points = self.centres[:, 1:]
        if arc := fit_arc(points, self.wavelength):
            inward = arc[0] - points
            return inward / np.linalg.norm(inward, axis=1, keepdims=True)
        return np.tile(_normal(points - points.mean(0)), (len(points), 1))

    @property
    def geometry(self) -> str:
        if fit_arc(self.centres[:, 1:], self.wavelength):
            return "cylinder"
        if np.ptp(self.tx - self.rx, axis=0).max() > self.wavelength / 10:
            return "simo" if np.ptp(self.tx, axis=0).max() < self.wavelength / 10 else "mimo"
        return "flat" if self.even else "ramped"


def usual_step(places: np.ndarray) -> float:
    """Half of the way from the least of `places` to the greatest is made in steps no longer than this."""
    steps = np.sort(np.diff(np.sort(places)))
    return float(steps[np.searchsorted(np.cumsum(steps), steps.sum() / 2)])


def fit_arc(points: np.ndarray, wavelength: float) -> tuple[np.ndarray, float] | None:
    """The centre and the radius, if the (y, z) `points` lie on an arc and not on a line."""
    middle = points.mean(0)
    points = points - middle
    if len(points) < 4 or np.abs(points @ _normal(points)).max() < wavelength / 2:
        return None
    fit = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(1))[0]
    radii = np.linalg.norm(points - fit[:2], axis=1)
    curved = radii.std() < min(0.05 * radii.mean(), 0.3 * (points @ _normal(points)).std())
    return (middle + fit[:2], float(radii.mean())) if curved else None


def _normal(centred: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(centred.T @ centred + np.diag([1e-12, 0]))[1][:, 0]


def find_sweep(aperture: Aperture) -> Sweep:
    """The arrangement that the antennas stray least from. Raises UnfitError if the aperture is no sweep."""
    antennas = np.concatenate([aperture.tx_m.reshape(-1, 3).T, aperture.rx_m.reshape(-1, 3).T])
    least = np.inf
    best = None
    for order, lines_are_rows in _arrangements(aperture):
        if order.shape[1] < MIN_STATIONS:
            continue
        placed = antennas.take(order, axis=1)
        stations = (placed[0] + placed[3]).mean(0) / 2
        if np.ptp(stations) < aperture.wavelength / 2:
            continue
        placed[::3] -= stations
        lines = placed.mean(2)
        stray = np.maximum(placed.max(2) - lines, lines - placed.min(2)).max()
        order = np.ascontiguousarray(order)
        sweep = Sweep(order, stations, lines[:3].T, lines[3:].T, lines_are_rows, aperture.wavelength)
        if stray <= TOLERANCE * aperture.wavelength:
            return sweep
        if stray < 0.8 * least:  # An arrangement with more lines always fits a little better, and costs more.
            least = stray
            best = replace(sweep, strays=np.moveaxis(placed - lines[..., None], 0, -1))
    if best is None:
        raise UnfitError(f"neither rows nor channels take {MIN_STATIONS} steps along x")
    return best


def _arrangements(aperture: Aperture) -> Iterator[tuple[np.ndarray, bool]]:
    """As stored; with every row sorted, for a serpentine path; and in pairs of rows, for one with offset returns."""
    index = np.arange(aperture.shape[0] * aperture.shape[1]).reshape(aperture.shape[:2])
    yield index.T, False
    yield index, True
    # The slight lean to the transmitter orders pairs that share a centre.
    places = 0.5001 * aperture.tx_m + 0.4999 * aperture.rx_m
    yield np.take_along_axis(index, places[..., 1].argsort(axis=1, kind="stable"), 1).T, False
    yield np.take_along_axis(index, places[..., 0].argsort(axis=1, kind="stable"), 1), True
    if len(index) % 2 == 0:
        yield index.reshape(len(index) // 2, -1).T, False
