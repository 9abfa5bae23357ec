"""From the oddness of held-out good parts to the limit from which a part rejects.

A tray of 50 parts cannot show what one part in 100 looks like, so the tail is extended: the excess of the oddest
quarter over the rest is taken to fall off exponentially.
"""

import math

import numpy as np

_TAIL = 0.25
_SEEN_BEYOND = 5
"""With this many parts past it, a limit is read from the parts themselves."""
_FALSE_SUSPICION = 0.002
"""The chance that a tray of good parts has a suspect, if their tail is exponential."""
_LEAST_PARTS, _LEAST_EXPECTED = 30, 0.3


def limit_for(oddness: np.ndarray, false_rejects: float) -> float:
    """The oddness that this share of further good parts is expected to reach."""
    ranked, count = np.sort(oddness)[::-1], len(oddness)
    beyond, tail = false_rejects * (count + 1), max(round(_TAIL * count), 2)
    if beyond >= min(_SEEN_BEYOND, tail):
        return float(np.interp(beyond, np.arange(1, count + 1), ranked))
    # This allows for the error of a slope that is fitted to few parts, and so lies above the plain extension.
    return float(ranked[tail] + (ranked[:tail] - ranked[tail]).sum() * (((tail + 1) / beyond) ** (1 / tail) - 1))


def suspects(oddness: np.ndarray) -> np.ndarray:
    """Which parts lie too far out to be good. The slope is fitted below the oddest eighth, where bad ones would be."""
    low, high = np.quantile(oddness, (1 / 2, 7 / 8), method="lower")
    slope = max(high - low, 0.15 * abs(low)) / math.log(4) * (1 + 10 / len(oddness))
    return oddness > high + slope * math.log(len(oddness) / 8 / _FALSE_SUSPICION)


def parts_wanted(false_rejects: float) -> int:
    """With fewer, the limit is mostly a guess."""
    return max(_LEAST_PARTS, math.ceil(_LEAST_EXPECTED / false_rejects))
