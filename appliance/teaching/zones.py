"""A picture's edges and corners vary more than its middle, so each cell is measured against those of its own zone."""

from collections.abc import Sequence

import numpy as np

from appliance.teaching.graph import Graph


def zones(shape: Sequence[int], depth: int) -> np.ndarray:
    """Each cell's zone, by how many rows and columns it lies from the border, up to `depth`. The middle is the last."""
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]).clip(0, depth) for side in shape)
    return rows[:, None] * (depth + 1) + columns


def zones_in(graph: Graph, cells: str, depth: int) -> str:
    """The same in a graph, for the last two axes of `cells`."""
    insets = []
    for axis in (-2, -1):
        side = graph("Gather", graph("Shape", cells), np.array(axis))
        forwards = graph("Range", np.array(0), side, np.array(1))
        insets.append(graph("Min", forwards, graph("Sub", graph("Sub", side, [1]), forwards), [depth]))
    return graph("Add", graph("Mul", graph("Unsqueeze", insets[0], [1]), [depth + 1]), insets[1])
