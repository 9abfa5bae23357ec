"""A lamp that dims and a lens that fogs.

Both act on the light, before the sensor: a defect stays as deep as it was, the sensor's read noise stays as it was,
and so the defect sinks into the noise. Scaling a finished frame would shrink the noise too, and cost a detector little.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

FAULTS = ("lamp-dim", "lens-fog")
LAST_LAMP = 0.4
"""The share of its light that a dimming lamp still gives at the end of a run."""
HALO, HALO_PX, VEIL, VEIL_PX, LOST = 0.55, 4.0, 0.15, 96, 0.1
"""At a fog of 1: the shares of the light that droplets scatter near and far, with those halos' sigmas, and absorb."""
_COARSE = 16


@dataclass(frozen=True, slots=True)
class Wear:
    """`lamp` is the share of its light that the lamp still gives. `fog` runs from 0, a clear lens, to 1."""

    lamp: float = 1.0
    fog: float = 0.0

    @classmethod
    def at(cls, number: int, faults: Mapping[int, str], items: int) -> "Wear":
        """Each of FAULTS starts at its first item in `faults`, and grows evenly until the last item of the run."""
        begun = ([item for item, name in faults.items() if name == fault and item <= number] for fault in FAULTS)
        dim, fog = ((number + 1 - min(starts)) / (items + 1 - min(starts)) if starts else 0 for starts in begun)
        return cls(1 - (1 - LAST_LAMP) * dim, fog)

    def light(self, clean: np.ndarray) -> np.ndarray:
        """What reaches the sensor, in grey levels, of a frame without noise."""
        if not self.fog:
            return clean * np.float32(self.lamp)
        half = cv2.resize(clean, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
        coarse = cv2.resize(half, None, fx=2 / _COARSE, fy=2 / _COARSE, interpolation=cv2.INTER_AREA)
        veil = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), VEIL_PX / _COARSE), half.shape[::-1])
        scattered = cv2.addWeighted(cv2.GaussianBlur(half, (11, 11), HALO_PX / 2), HALO, veil, VEIL, 0)
        direct = self.lamp * (1 - self.fog * (HALO + VEIL + LOST))
        scattered = cv2.resize(scattered, clean.shape[::-1])
        return cv2.addWeighted(clean.astype(np.float32), direct, scattered, self.lamp * self.fog, 0)


NEW = Wear()
