"""Learns whole pictures in two ways, and adds them: a defect is both unlike any good patch and strong."""

from collections.abc import Sequence

import cv2
import numpy as np

from appliance.teaching.contrasts import Contrasts
from appliance.teaching.graph import Graph, single
from appliance.teaching.patches import Patches

_MOST_EXCUSED = 0.5
"""How far a lack of contrast may lower a patch's oddness. A change of texture has none, and must still count."""
_LEAST_SPREAD = 0.02


class Whole:
    """Pictures of one `group` show the same part. Methods take the indices of the pictures to learn from."""

    def __init__(self, pictures: Sequence[np.ndarray], groups: Sequence[str | None], most: int, threads: int) -> None:
        self._patches, self._contrasts = Patches(pictures, groups, most, threads), Contrasts(pictures, most, threads)

    def held_out(self, kept: np.ndarray) -> np.ndarray:
        """Each picture's oddness, by what was learnt without it."""
        return self._learn(kept)[0]

    def network(self, kept: np.ndarray) -> tuple[Graph, str]:
        _, scales, ordinary = self._learn(kept)
        graph, unlike = self._patches.network(kept)
        unlike, strong = (
            graph("Div", graph("Sub", cells, single(usual)), single(spread))
            for cells, (usual, spread) in zip((unlike, self._contrasts.add_to(graph, kept)), scales, strict=True)
        )
        strong = graph("Max", graph("MaxPool", strong, kernel_shape=[3, 3], pads=[1] * 4), single(-_MOST_EXCUSED))
        both = graph("Add", graph("Resize", unlike, "", "", graph("Shape", strong), mode="linear"), strong)
        return graph, graph("Squeeze", graph("Sub", both, single(ordinary)), [1])

    def _learn(self, kept: np.ndarray) -> tuple[np.ndarray, list[tuple[float, float]], float]:
        """Each picture's held-out oddness, the usual peak and its spread for each way, and an ordinary cell's sum."""
        ways, scales = [self._patches.held_out(kept), self._contrasts.held_out(kept)], []
        for maps in ways:
            usual, high = np.quantile([cells.max() for cells in maps], (0.5, 0.9))
            scales.append((usual, max(high - usual, _LEAST_SPREAD)))
        sums = []
        for pair in zip(*ways, strict=True):
            unlike, strong = (single((cells - at) / spread) for cells, (at, spread) in zip(pair, scales, strict=True))
            sums.append(cv2.resize(unlike, strong.shape[::-1]) + np.maximum(cv2.dilate(strong, None), -_MOST_EXCUSED))
        ordinary = float(np.median(np.concatenate(sums, axis=None)))
        return np.array([cells.max() - ordinary for cells in sums], float), scales, ordinary
