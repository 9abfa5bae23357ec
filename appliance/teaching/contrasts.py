"""Learns how strong a spot or a line in a good whole picture may be.

The feature network tells what a patch looks like, but hardly how strongly: to it a pit is much like a faint stain, and
a hairline crack is nothing. The filters measure just that.
"""

from collections.abc import Sequence

import numpy as np

from appliance.detect.detector import open_session
from appliance.detect.taught import CONTRAST, CONTRAST_CELL, as_contrast
from appliance.progress import progress
from appliance.teaching.filters import CELLS, FOLDS, LEAST_SPREAD, answers, worst_spots
from appliance.teaching.graph import Graph, single
from appliance.teaching.zones import zones, zones_in

_STEP = 2.0
_DEPTH = 2


class Contrasts:
    """Methods take the indices of the pictures to learn from."""

    def __init__(self, pictures: Sequence[np.ndarray], patches: int, threads: int) -> None:
        graph = Graph()
        session = open_session(graph.model([_answers(graph)]), threads)
        self._cells = [
            session.run(None, {CONTRAST: as_contrast(pixels, patches)[None, None]})[0][0].astype(np.uint8)
            for pixels in progress(pictures, "measuring")
        ]
        self._tallies = np.array([_tally(cells) for cells in self._cells])

    def held_out(self, kept: np.ndarray) -> list[np.ndarray]:
        """Each picture's map of oddness, by what was learnt without it."""
        folds = np.arange(len(kept)) % FOLDS
        bars = [_learn(self._tallies[kept[folds != fold]]) for fold in range(FOLDS)]
        maps = []
        for index, fold in zip(kept, folds, strict=True):
            level, gain = bars[fold][:, :, zones(self._cells[index].shape[1:], _DEPTH)]
            maps.append(((self._cells[index] - level) * gain).max(0))
        return maps

    def add_to(self, graph: Graph, kept: np.ndarray) -> str:
        """The map of oddness, [1, 1, rows, columns]."""
        cells = _answers(graph)
        zone = zones_in(graph, cells, _DEPTH)
        level, gain = (graph("Gather", each, zone, axis=1) for each in _learn(self._tallies[kept]))
        return graph("ReduceMax", graph("Mul", graph("Sub", cells, level), gain), [1])


def _answers(graph: Graph) -> str:
    found = answers(graph, graph.floats(graph.bytes_in(CONTRAST, [1, 1, "tall", "wide"])), [_STEP] * len(CELLS))
    sides = ([CONTRAST_CELL // cell] * 2 for cell in CELLS)
    pooled = (graph("MaxPool", each, kernel_shape=side, strides=side) for each, side in zip(found, sides, strict=True))
    return graph("Concat", *pooled, axis=1)


def _tally(cells: np.ndarray) -> np.ndarray:
    """The count, sum, sum of squares and highest of the answers, each [filter, zone]."""
    zone = zones(cells.shape[1:], _DEPTH)
    inside = [cells[:, zone == each].astype(float) for each in range((_DEPTH + 1) ** 2)]
    return np.stack([[(x**0).sum(1), x.sum(1), (x * x).sum(1), x.max(1, initial=0)] for x in inside], axis=2)


def _learn(tallies: np.ndarray) -> np.ndarray:
    """A level and a gain, each [filter, zone]. A cell's oddness is (answer - level) * gain."""
    sums = tallies[:, :3].sum(0)
    count, total, squares = sums + sums.sum(2, keepdims=True) / sums[0].sum(1, keepdims=True)  # no zone is left empty
    level = total / count
    spread = np.sqrt(np.maximum(squares / count - level**2, 0)) + LEAST_SPREAD
    usual, varies = (each[:, None] for each in worst_spots(((tallies[:, 3] - level) / spread).max(2)))
    return single([level + spread * usual, 1 / (spread * varies)])
