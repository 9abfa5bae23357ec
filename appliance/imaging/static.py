"""Splits echoes into what stays the same as the antennas move, and what varies.

Crosstalk and an antenna's own reflection stay the same, and so does a flat plate that fills the scan. Three kinds of
static part are taken out in turn, from the one with the fewest numbers, which takes least of an object with it:

1. one for each pair of antennas, over all its positions, as on a rail;
2. one for each channel, over all rows, as on an array whose elements differ;
3. one for each pair in each row, for a background that drifts.

Each is a median and not a mean, with most weight at the edges of the scan, so that an object in the middle adds nothing
to it. Lost positions hold zeros, and stay so.
"""

import numpy as np

from appliance.imaging.scan import Aperture

KINDS = ("pair", "channel", "row")
FEWEST = 8
"""Positions that a static part is estimated from. With fewer, it is taken to be zero."""
MOST_POSITIONS, MOST_VALUES = 1 << 13, 1 << 18
"""In the sample from which the pairs' static part is estimated."""
NEGLIGIBLE = 0.3
_ROUNDS = 5


def antenna_pairs(aperture: Aperture) -> np.ndarray:
    """A number for each channel, shared by those whose receiver lies the same way from their transmitter."""
    rows = slice(None, None, aperture.shape[0] // 16 + 1)
    gaps = (aperture.rx_m[rows] - aperture.tx_m[rows]) / aperture.wavelength
    if np.ptp(gaps, axis=0).max() > 1 / 4:
        return np.zeros(aperture.shape[1], int)
    return np.unique(np.rint(16 * gaps.mean(0)).astype(np.int64), axis=0, return_inverse=True)[1].ravel()


def static_part(echo: np.ndarray, pairs: np.ndarray, kind: str) -> np.ndarray:
    """Of `echo`, `[rows, channels, F]`, in a shape that broadcasts to it."""
    rows, channels, count = echo.shape
    if kind == "channel":
        return _median(echo, _outwards(rows))[None]
    part = np.zeros((1 if kind == "pair" else rows, channels, count), np.complex64)
    for pair in np.unique(pairs):
        members = np.flatnonzero(pairs == pair)
        if kind == "row":
            part[:, members] = _median(echo[:, members].swapaxes(0, 1), _outwards(len(members)))[:, None]
            continue
        picks = spread(
            rows * len(members), max(min(MOST_VALUES // count, MOST_POSITIONS) * len(members) // channels, 256)
        )
        row, member = np.divmod(picks, len(members))
        part[0, members] = _median(
            echo[row, members[member], None], _outwards(rows)[row] + _outwards(len(members))[member]
        )
    return part


def subtract(echo: np.ndarray, part: np.ndarray) -> np.ndarray:
    rest = echo - part
    rest[lost(echo)] = 0
    return rest


def split(echo: np.ndarray, pairs: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The static part of each of KINDS, and what is left after each. A finer kind that holds little is left at zero."""
    parts = []
    rests = []
    for kind in KINDS:
        if kind == "pair" or _share_of_means(echo, pairs, kind) > NEGLIGIBLE:
            parts.append(static_part(echo, pairs, kind))
            echo = subtract(echo, parts[-1])
        else:
            parts.append(np.zeros_like(echo[:1, :1]))
        rests.append(echo)
    return parts, rests


def varying(echo: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Without the pairs' static part, and without the finer ones where they hold nine tenths of the rest."""
    _, rests = split(echo, pairs)
    powers = [mean_power(rest) for rest in rests]
    return rests[max([0] + [i for i in (1, 2) if powers[i - 1] > 10 * powers[i]])]


def mean_power(echo: np.ndarray) -> float:
    return float(np.square(np.abs(echo), dtype=float).mean())


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` indices below `count`, in order. They are drawn by chance, since a stride may skip an antenna."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def lost(echo: np.ndarray) -> np.ndarray:
    """Which positions hold only zeros."""
    zeros = echo[..., 0] == 0
    zeros[zeros] = ~echo[zeros].any(-1)
    return zeros


def _share_of_means(echo: np.ndarray, pairs: np.ndarray, kind: str) -> float:
    """About how much of the power a kind of static part holds. This is far quicker than its medians."""
    if kind == "channel":
        return mean_power(echo.mean(0)) / (mean_power(echo) or 1)
    means = [echo[:, pairs == pair].mean(1) for pair in np.unique(pairs)]
    return mean_power(np.stack(means)) / (mean_power(echo) or 1)


def _outwards(count: int) -> np.ndarray:
    return (np.linspace(-1, 1, count) ** 2 + 0.05 if count > 1 else np.zeros(1)).astype(np.float32)


def _median(spectra: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The weighted geometric median of `[n, groups, F]` along its first axis, by Weiszfeld's iteration."""
    if len(spectra) < FEWEST:
        return np.zeros(spectra.shape[1:], np.complex64)
    present = ~lost(spectra)
    scale = np.float32(max(np.abs(spectra).max(), 1e-30))
    away = np.ascontiguousarray(spectra / scale).view(np.float32)
    centre = np.zeros(away.shape[1:], np.float32)
    weights = present * priors[:, None]
    for _ in range(_ROUNDS):
        step = np.einsum("ng,ngf->gf", weights, away) / np.maximum(weights.sum(0), 1e-30)[:, None]
        centre += step
        away -= step
        distances = np.sqrt(np.einsum("ngf,ngf->ng", away, away)) * present
        weights = present * priors[:, None] / (distances + 0.05 * distances.mean(0) + 1e-12)
    return centre.view(np.complex64) * scale
