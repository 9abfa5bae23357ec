"""From the anomaly scores of held-out parts to the limit from which a part rejects.

Fifty parts cannot show what one part in 100 looks like, so the tail is extended: the excess of the highest
quarter over the rest is taken to fall off exponentially.
"""

import math

import numpy as np

_TAIL = 0.25
_SEEN_BEYOND = 5
"""With this many parts past it, a limit is read from the parts themselves."""
_BULK_ROOM = 1.4
_MOST_RELAXED = 0.4
"""Known-bad parts that all score high may lower the share of false rejects by this factor."""
_FALSE_SUSPICION = 0.002
"""The chance that a set of good parts has a suspect, if their tail is exponential."""
_LEAST_PARTS, _LEAST_EXPECTED = 30, 0.3


def limit_for(scores: np.ndarray, false_rejects: float) -> float:
    """The score that this share of further good parts is expected to reach."""
    ranked = np.sort(scores)[::-1]
    count = len(scores)
    beyond = false_rejects * (count + 1)
    tail = max(round(_TAIL * count), 2)
    if beyond >= min(_SEEN_BEYOND, tail):
        return float(np.interp(beyond, np.arange(1, count + 1), ranked))
    # This allows for the error of a slope that is fitted to few parts, and so lies above the plain extension.
    return float(ranked[tail] + (ranked[:tail] - ranked[tail]).sum() * (((tail + 1) / beyond) ** (1 / tail) - 1))


def bulk_limit(scores: np.ndarray, false_rejects: float) -> float:
    """The most that the bulk of good parts calls for, if their scores are maxima of many spots (a Gumbel distribution).

    A few parts with lint on them would otherwise lift the limit over real defects.
    """
    shares = np.array([0.15, 0.5, 0.85, 1 - false_rejects])
    low, middle, high = np.quantile(scores, shares[:3])
    at_low, at_middle, at_high, at_limit = -np.log(-np.log(shares))
    return float(middle + _BULK_ROOM * (high - low) * (at_limit - at_middle) / (at_high - at_low))


def limit_between(good: np.ndarray, bad: np.ndarray, false_rejects: float, lean: bool) -> float:
    """Midway between the two sides if they lie apart, but never so high that a defect of another kind has much room.

    With `lean`, a few far good parts are rejected sooner than allowed for.
    """
    lowest = limit_for(good, false_rejects)
    highest = limit_for(good, _MOST_RELAXED * false_rejects)
    if lean:
        lowest = min(lowest, bulk_limit(good, false_rejects))
    return float(np.clip((lowest + bad.min()) / 2, lowest, highest)) if len(bad) else lowest


def suspects(scores: np.ndarray) -> np.ndarray:
    """Which parts lie too far out to be good. The slope is fitted below the highest eighth, where bad ones would be."""
    low, high = np.quantile(scores, (1 / 2, 7 / 8), method="lower")
    slope = max(high - low, 0.15 * abs(low)) / math.log(4) * (1 + 10 / len(scores))
    return scores > high + slope * math.log(len(scores) / 8 / _FALSE_SUSPICION)


def parts_wanted(false_rejects: float) -> int:
    """With fewer, the limit is mostly a guess."""
    return max(_LEAST_PARTS, math.ceil(_LEAST_EXPECTED / false_rejects))
