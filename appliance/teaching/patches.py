"""Learns what patches a good whole picture is made of, by remembering some of them.

A pretrained network describes each patch. A patch's oddness is its distance from the nearest one in the memory.
Directions in which good patches vary most count for less, and the picture's edges and corners, which vary more than its
middle, are measured against their own kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from onnx import TensorProto
from tqdm import tqdm

from appliance.detect.bundle import MODEL, SHIPPED
from appliance.detect.detector import open_session
from appliance.detect.reader import INPUT
from appliance.detect.taught import as_patches
from appliance.teaching.graph import Graph, linear, seven_bits, single

FEATURES = SHIPPED / "features" / MODEL
_DIMENSIONS, _WHITENING = 160, 0.3
_MEMORY, _CANDIDATES, _DRAWS = 8000, 80_000, 60
_MOST_TWINS, _TWIN_SHARE = 5, 20
_BLUR = np.outer((1, 4, 1), (1, 4, 1)) / 36


class _Memory(NamedTuple):
    """A patch's features times `axes`, plus `shift`, compare with `patches`. Each came from the picture in `owners`."""

    axes: np.ndarray
    shift: np.ndarray
    patches: np.ndarray
    owners: np.ndarray


class Patches:
    """Pictures of one `group` show the same part. Methods take the indices of the pictures to learn from."""

    def __init__(self, pictures: Sequence[np.ndarray], groups: Sequence[str | None], most: int, threads: int) -> None:
        self._network = FEATURES.read_bytes()
        session = open_session(self._network, threads)
        self._features = [
            session.run(None, {INPUT: as_patches(pixels, most)[None]})[0].astype(np.float16)
            for pixels in tqdm(pictures, "describing", unit="image", delay=2)
        ]
        self._groups = np.unique([group or f"\n{k}" for k, group in enumerate(groups)], return_inverse=True)[1]
        self._learnt: dict[bytes, tuple[_Memory, np.ndarray, np.ndarray]] = {}

    def held_out(self, kept: np.ndarray) -> np.ndarray:
        """Each picture's oddness, by a memory without it and without its twins."""
        return self._learn(kept)[2]

    def network(self, kept: np.ndarray) -> tuple[Graph, str]:
        memory, (level, spread), _ = self._learn(kept)
        graph = Graph.after(self._network)
        place = graph("Add", graph("MatMul", graph.results[0], memory.axes), memory.shift)
        nearest = graph("ReduceMax", linear(graph, place, 2 * memory.patches, -_squares(memory.patches)), [2])
        distance = graph("Sqrt", graph("Relu", graph("Sub", graph("ReduceSumSquare", place, [2]), nearest)))
        distance = graph("Unsqueeze", graph("Transpose", distance, perm=[2, 0, 1]), [0])
        # With zeros beyond the border, this counts a patch's neighbours: the zone that `_zones` gives it.
        ones = graph("Expand", single(1), graph("Shape", distance))
        zone = graph("Conv", ones, single([[[[0, 2, 0], [1, -3, 1], [0, 2, 0]]]]), pads=[1] * 4)
        zone = graph("Cast", graph("Round", zone), to=TensorProto.INT64)
        oddness = graph("Div", graph("Sub", distance, graph("Gather", level, zone)), graph("Gather", spread, zone))
        padded = graph("Pad", oddness, [0, 0, 1, 1] * 2, mode="edge")
        return graph, graph("Squeeze", graph("Conv", padded, single([[_BLUR]])), [1])

    def _learn(self, kept: np.ndarray) -> tuple[_Memory, np.ndarray, np.ndarray]:
        """The memory, the level and spread of distances in each zone, and the held-out oddness of each picture."""
        if kept.tobytes() not in self._learnt:
            memory = _remember([self._features[index] for index in kept], kept)
            twins = min(_MOST_TWINS, len(kept) // _TWIN_SHARE)
            maps = [self._distances(memory, index, twins) for index in tqdm(kept, "holding out", unit="image", delay=2)]
            zones = [_zones(each.shape) for each in maps]
            level, spread = scales = _scales(*(np.concatenate(each, axis=None) for each in (maps, zones)))
            scaled = ((each - level[zone]) / spread[zone] for each, zone in zip(maps, zones, strict=True))
            peaks = [cv2.filter2D(each, -1, _BLUR, borderType=cv2.BORDER_REPLICATE).max() for each in scaled]
            self._learnt = {kept.tobytes(): (memory, scales, np.array(peaks))}
        return self._learnt[kept.tobytes()]

    def _distances(self, memory: _Memory, index: int, twins: int) -> np.ndarray:
        """Nobody says which pictures show the same part, so those that lend this one most patches are left out too."""
        features = self._features[index]
        places = single(features).reshape(-1, features.shape[2]) @ memory.axes + memory.shift
        closeness = 2 * places @ memory.patches.T - _squares(memory.patches)
        own = self._groups[memory.owners] == self._groups[index]
        closeness[:, memory.owners == index if own.all() else own] = -np.inf
        lent = np.bincount(memory.owners[closeness.argmax(1)])
        closeness[:, np.isin(memory.owners, np.argsort(-lent, kind="stable")[:twins])] = -np.inf
        return np.sqrt(np.maximum(_squares(places) - closeness.max(1), 0)).reshape(features.shape[:2])


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _zones(shape: tuple[int, ...]) -> np.ndarray:
    """0 at a corner, 1 on the top or bottom edge, 2 on a side, and 3 inside."""
    rows, columns = (np.pad(np.ones(side - 2, int), 1) for side in shape)
    return 2 * rows[:, None] + columns


def _scales(distances: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """The median distance in each zone, and how far the 99th percentile lies above it."""
    each = [distances[zones == zone] if (zones == zone).sum() >= 100 else distances for zone in range(4)]
    level, high = np.transpose([np.quantile(zone, (0.5, 0.99)) for zone in each])
    return single([level, np.maximum(high - level, 1e-3)])


def _remember(features: list[np.ndarray], owners: np.ndarray) -> _Memory:
    random, share = np.random.default_rng(0), _CANDIDATES // len(features)
    drawn = [random.permutation(each.reshape(-1, each.shape[2]))[:share] for each in features]
    candidates = single(np.concatenate(drawn))
    mean = candidates.mean(0)
    candidates -= mean
    variances, axes = (each[..., -_DIMENSIONS:] for each in np.linalg.eigh(candidates.T @ candidates / len(candidates)))
    axes = single(axes / (np.abs(variances) + 1e-3 * variances.mean() + 1e-9) ** _WHITENING)
    candidates = candidates @ axes
    chosen = _cover(candidates, min(_MEMORY, len(candidates) // 2), random)
    whole, scales = seven_bits(candidates[chosen])  # as the bundle will hold them
    return _Memory(axes, -mean @ axes, whole * scales[:, None], np.repeat(owners, [*map(len, drawn)])[chosen])


def _cover(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Indices of points that lie near all the rest. Each draw favours the points farthest from those drawn so far."""
    squares, far, chosen = _squares(points), np.full(len(points), np.inf, np.float32), []
    for draw in range(min(_DRAWS, count)):
        weights = far.clip(1e-6) ** 3 if draw >= _DRAWS // 4 else np.ones(len(points))
        weights[np.concatenate(chosen) if chosen else []] = 0
        new = np.argsort(-weights / random.exponential(size=len(points)))[: max(1, count // _DRAWS)]
        far = np.minimum(far, squares - (2 * points[new] @ points.T - squares[new, None]).max(0))
        chosen.append(new)
    return np.concatenate(chosen)
