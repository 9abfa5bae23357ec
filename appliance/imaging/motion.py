"""Signs in the echoes themselves that a scan cannot be trusted. Only sums are kept, never an echo.

Neighbouring rows, and neighbouring channels, see almost the same patch of body through a beam many of them wide. So
while the person stands still and the receivers work, each is well correlated with the one before, and the size and
phase of that correlation change slowly. Neighbouring frequencies are correlated too, as a body spans little
range. Noise is not. None of this depends on gain.
"""

import numpy as np
from scipy.ndimage import binary_opening, maximum_filter1d, uniform_filter1d

from appliance.imaging.scan import Aperture

SMOOTH_ROWS = 5
LIT = 0.39
"""Of a well-lit row's amplitude. Rows past the head are fainter, and see it at a slant that would pass for motion."""
NEIGHBOURS = 4
DEAD_SHARE = 0.03
"""Of the correlated power of the best channel or row nearby. Interference can dim an echo tenfold, but not so much."""
POOLED = 32
"""A gap is looked for over the whole scan, and over every run of this many rows or channels."""
CHANCE, SURE = 3, 15
"""In standard deviations of what noise gives: a correlation that may be noise, and one that is surely an echo."""
FAINT = 0.1
"""Of a strong echo's correlated power. Fainter ones are of the space round the person."""
TREND = 9
"""A change of phase that lasts for this many channels or rows is the body's own."""
WORST_STEP = 4.5
"""One step in phase counts as much as errors everywhere that are this many times smaller."""


class Steadiness:
    """For one panel and one scan. Give it the rows in order."""

    def __init__(self, aperture: Aperture) -> None:
        rows, channels, self._frequencies = aperture.shape
        centres = aperture.centres[0]
        places = centres[:, np.ptp(centres, axis=0).argmax()]
        self._along = np.argsort(places.round(5), kind="stable")
        self._gaps = np.diff(places[self._along])
        self._spans = np.diff(np.square(aperture.tx_m[0] - aperture.rx_m[0]).sum(1)[self._along])
        self._linked = np.zeros((rows, channels), np.complex64)
        self._power = np.zeros((rows, channels), np.float32)
        self._ranged = np.zeros((rows, channels), np.float32)
        self._beside = np.zeros((channels - 1, self._frequencies), np.complex64)
        self._before: np.ndarray | None = None

    def add(self, row: int, echo: np.ndarray) -> None:
        echo = echo[self._along]
        self._power[row] = np.vecdot(echo, echo).real
        self._ranged[row] = np.abs(np.vecdot(echo[:, :-1], echo[:, 1:]))
        if self._before is not None:
            self._linked[row] = np.vecdot(self._before, echo)
        self._beside += echo[:-1].conj() * echo[1:]
        self._before = echo if row < len(self._power) - 1 else None

    def agreement(self) -> np.ndarray:
        """From -1 to 1: how well each row repeats the one before. It is 1 beyond the ends of the body."""
        size = np.sqrt(self._power[1:], dtype=float) * np.sqrt(self._power[:-1]) + 1e-60
        # Channels count by amplitude and not by power, so that one glint does not speak for a whole row.
        weights = np.sqrt(np.maximum(self._heard()[1:] - size / self._frequencies**0.5, 0))
        loudness = weights.sum(1)
        agreement = (self._linked[1:].real / size * weights).sum(1) / (loudness + 1e-60)
        agreement = uniform_filter1d(agreement, SMOOTH_ROWS)
        least = LIT * np.percentile(loudness, 75)
        agreement[loudness < least / 2] = 1  # Rows that face an absorber hear only what lies at a slant.
        lit = np.flatnonzero(loudness >= least)
        agreement[: lit[0]] = agreement[lit[-1] + 1 :] = 1
        return agreement

    def echo_share(self) -> float:
        """Of the power that was received, how much is not noise."""
        return float(self._heard().sum() / (self._power.sum(dtype=float) + 1e-60))

    def silent(self) -> np.ndarray:
        """Channels that hear nothing, for a while at least, beside ones that hear the person. Of a block, its ends."""
        return self._along[self._gaps_in(self._heard().T, self._power.T)]

    def blank(self) -> np.ndarray:
        """Rows that hear nothing, on some channels at least, beside ones that hear the person. Of a block, its ends."""
        return self._gaps_in(self._heard(), self._power)

    def channel_error_deg(self) -> float:
        """How much the channels differ in phase and gain, as a standard deviation. It is what defocuses a picture.

        Each half of the band is taken by itself, so that a delay shows too.
        """
        halves = [half.sum(1, dtype=complex) for half in np.array_split(self._beside, 2, axis=1)]
        phase = max(_roughness(np.angle(links), np.abs(links), self._gaps, self._spans) for links in halves)
        nepers = np.diff(np.log(self._power.sum(0, dtype=float) + 1e-60)) / 2
        gain = _roughness(nepers, np.abs(sum(halves)), self._gaps, self._spans)
        return float(np.degrees(np.hypot(phase, gain)))

    def row_error_deg(self) -> float:
        """The same for the rows: a shaking gantry or person, or a source whose phase wanders."""
        links = self._linked[1:].sum(1, dtype=complex)
        steps = np.ones(len(links))
        return float(np.degrees(_roughness(np.angle(links), np.abs(links), steps, 0 * steps, np.inf)))

    def _heard(self) -> np.ndarray:
        """For each row and channel, the power that is not noise."""
        return self._ranged - self._power * np.sqrt(np.pi / 4 / self._frequencies)

    def _gaps_in(self, heard: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The indices along the first axis at which a strong echo gives way to noise, faster than any beam lets it."""
        gaps = np.zeros(len(heard), bool)
        totals = np.pad(np.cumsum([heard, size], axis=2, dtype=float), ((0, 0), (0, 0), (1, 0)))
        for count in (min(POOLED, heard.shape[1]), heard.shape[1]):
            pooled, power = totals[..., count:] - totals[..., :-count]
            chance = power * np.sqrt((1 - np.pi / 4) / (self._frequencies * count))
            sure = (pooled > SURE * chance) & (pooled > FAINT * np.percentile(pooled, 75, axis=0).max())
            nearby = maximum_filter1d(np.where(sure, pooled, 0), 2 * NEIGHBOURS + 1, axis=0)
            fallen = (nearby > 0) & (pooled < DEAD_SHARE * nearby)
            if count < heard.shape[1]:  # Over so few, a null between two glints can be as deep, but it is narrow.
                fallen = binary_opening(fallen & (pooled <= CHANCE * chance), np.ones((NEIGHBOURS - 1, 1)))
            gaps |= fallen.any(1)
        return np.flatnonzero(gaps)


def _roughness(
    steps: np.ndarray, sizes: np.ndarray, gaps: np.ndarray, spans: np.ndarray, worst_step: float = WORST_STEP
) -> float:
    """The standard deviation of the errors of elements, from the `steps` between neighbours.

    A step is partly the body's, in proportion to the `gaps` between the two. In a MIMO array it is also partly due to
    `spans`, the change in the square of the distance from transmitter to receiver. Both parts are fitted and removed.
    """
    weights = np.minimum(sizes / (np.percentile(sizes, 75) + 1e-60), 1) ** 2

    def less_trend(values: np.ndarray) -> np.ndarray:
        slope = uniform_filter1d(weights * values * gaps, TREND) / (uniform_filter1d(weights * gaps**2, TREND) + 1e-30)
        return values - slope * gaps

    left, spans = less_trend(steps), less_trend(spans)
    left -= spans * np.dot(weights * spans, left) / (np.dot(weights * spans, spans) + 1e-30)
    spread = np.sqrt(weights @ left**2 / (2 * weights.sum() + 1e-60))
    return float(max(spread, np.abs(left[weights > 0.3]).max(initial=0) / worst_step))


def motion(front: Steadiness, back: Steadiness) -> float:
    """From 0 to 2. Over 1, the phase turned by over a quarter turn a row, on both panels at once.

    A still body cannot do that, since the beam does not see surfaces so steep. A move towards a panel of an eighth of
    a wavelength a row does. A slower move, or one from side to side, passes for a slope and only bends the picture.
    """
    return float(1 - np.maximum(front.agreement(), back.agreement()).min())
