"""Learns what patches a good whole picture is made of, by remembering some of them.

A pretrained network describes each patch. A patch's oddness is its distance from the nearest one in the memory.
Directions in which good patches vary most count for less.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from appliance.detect.bundle import MODEL, SHIPPED
from appliance.detect.detector import open_session
from appliance.detect.reader import INPUT
from appliance.detect.taught import as_patches
from appliance.progress import progress
from appliance.teaching.filters import FOLDS
from appliance.teaching.graph import Graph, linear, seven_bits, single
from appliance.teaching.zones import zones, zones_in

FEATURES = SHIPPED / "features" / MODEL
_WHITENING = 0.2
_MEMORY, _CANDIDATES, _SAMPLE, _DRAWS = 6000, 200_000, 30_000, 40
_MOST_TWINS, _TWIN_SHARE = 5, 20
_DEPTH = 1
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
            for pixels in progress(pictures, "describing")
        ]
        parts = np.unique([group or f"\n{k}" for k, group in enumerate(groups)], return_inverse=True)[1]
        self._folds = (parts if parts.max() >= 2 * FOLDS else np.arange(len(parts))) % FOLDS
        self._learnt: dict[bytes, tuple[_Memory, np.ndarray, list[np.ndarray]]] = {}

    def held_out(self, kept: np.ndarray) -> list[np.ndarray]:
        """Each picture's map of oddness, by a memory without its fold and without its twins."""
        return self._learn(kept)[2]

    def network(self, kept: np.ndarray) -> tuple[Graph, str]:
        """The graph, and its map of oddness, [1, 1, rows, columns]."""
        memory, (level, spread), _ = self._learn(kept)
        graph = Graph.after(self._network)
        place = graph("Add", graph("MatMul", graph.results[0], memory.axes), memory.shift)
        nearest = graph("ReduceMax", linear(graph, place, 2 * memory.patches, -_squares(memory.patches)), [2])
        distance = graph("Sqrt", graph("Relu", graph("Sub", graph("ReduceSumSquare", place, [2]), nearest)))
        distance = graph("Unsqueeze", graph("Transpose", distance, perm=[2, 0, 1]), [0])
        zone = zones_in(graph, distance, _DEPTH)
        oddness = graph("Div", graph("Sub", distance, graph("Gather", level, zone)), graph("Gather", spread, zone))
        padded = graph("Pad", oddness, [0, 0, 1, 1] * 2, mode="edge")
        return graph, graph("Conv", padded, single([[_BLUR]]))

    def _learn(self, kept: np.ndarray) -> tuple[_Memory, np.ndarray, list[np.ndarray]]:
        """The memory, the level and spread of distances in each zone, and each picture's held-out map."""
        if kept.tobytes() not in self._learnt:
            memory = _remember([self._features[index] for index in kept], kept, self._folds[kept])
            twins = min(_MOST_TWINS, len(kept) // _TWIN_SHARE)
            maps = [self._distances(memory, index, twins) for index in progress(kept, "holding out")]
            places = [zones(each.shape, _DEPTH) for each in maps]
            level, spread = scales = _scales(*(np.concatenate(each, axis=None) for each in (maps, places)))
            scaled = ((each - level[zone]) / spread[zone] for each, zone in zip(maps, places, strict=True))
            smooth = [cv2.filter2D(each, -1, _BLUR, borderType=cv2.BORDER_REPLICATE) for each in scaled]
            self._learnt = {kept.tobytes(): (memory, scales, smooth)}
        return self._learnt[kept.tobytes()]

    def _distances(self, memory: _Memory, index: int, twins: int) -> np.ndarray:
        """Nobody says which pictures show the same part, so those that lend this one most patches are left out too."""
        features = self._features[index]
        places = single(features).reshape(-1, features.shape[2]) @ memory.axes + memory.shift
        own = self._folds[memory.owners] == self._folds[index]
        closeness = (2 * places) @ memory.patches.T
        closeness -= np.where(own, np.inf, _squares(memory.patches))
        lenders = memory.owners[nearest := closeness.argmax(1)]
        likest = np.argsort(-np.bincount(lenders), kind="stable")[:twins]
        again = np.isin(lenders, likest)
        nearest[again] = np.where(np.isin(memory.owners, likest), -np.inf, closeness[again]).argmax(1)
        squares = _squares(places) - closeness[np.arange(len(places)), nearest]
        return np.sqrt(np.maximum(squares, 0)).reshape(features.shape[:2])


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _scales(distances: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The median distance in each zone, and how far the 99th percentile lies above it."""
    each = [
        distances[inside] if (inside := places == zone).sum() >= 100 else distances for zone in range((_DEPTH + 1) ** 2)
    ]
    level, high = np.transpose([np.quantile(zone, (0.5, 0.99)) for zone in each])
    return single([level, np.maximum(high - level, 1e-3)])


def _remember(features: list[np.ndarray], owners: np.ndarray, folds: np.ndarray) -> _Memory:
    """Each fold is covered by itself. In one cover of all, a picture's own patches would leave holes when taken out."""
    random, share = np.random.default_rng(0), _CANDIDATES // len(features)
    drawn = [random.permutation(each.reshape(-1, each.shape[2]))[:share] for each in features]
    candidates, owners, folds = (
        np.concatenate(drawn),
        *(np.repeat(each, [*map(len, drawn)]) for each in (owners, folds)),
    )
    sample = single(candidates[:: 1 + len(candidates) // _SAMPLE])
    mean = sample.mean(0)
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    axes = single(axes / (variances + 0.1 * variances.mean() + 1e-9) ** _WHITENING)
    patches, chosen = [], []
    for fold in np.unique(folds):
        members = np.flatnonzero(folds == fold)
        points = (single(candidates[members]) - mean) @ axes
        cover = _cover(points, min(_MEMORY // FOLDS, len(points) // 2), random)
        patches.append(points[cover])
        chosen.append(members[cover])
    whole, scales = seven_bits(np.concatenate(patches))  # as the bundle will hold them
    return _Memory(axes, -mean @ axes, whole * scales[:, None], owners[np.concatenate(chosen)])


def _cover(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Indices of points that lie near all the rest. Each draw favours the points farthest from those drawn so far."""
    squares, far = _squares(points), np.full(len(points), np.inf, np.float32)
    chosen: list[np.ndarray] = []
    for draw in range(min(_DRAWS, count)):
        weights = far.clip(1e-6) ** 3 if draw >= _DRAWS // 4 else np.ones(len(points))
        weights[np.concatenate(chosen) if chosen else []] = 0
        new = np.argsort(-weights / random.exponential(size=len(points)))[: max(1, count // _DRAWS)]
        far = np.minimum(far, squares - (2 * points[new] @ points.T - squares[new, None]).max(0))
        chosen.append(new)
    return np.concatenate(chosen)
