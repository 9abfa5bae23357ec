"""The anomaly score of a whole picture, from the feature network's vector for each of its patches.

| measure | is |
|---|---|
| patch | the Mahalanobis distance of a patch from its cluster of good patches: anything that good parts never show |
| painted | how far that difference points the way of painted cracks, pits and stains |
| layout | how far an area is from what good parts show in that place: a missing, misplaced or wrong feature |
| colour | how far an area's colour is from what good parts show: a large, smooth change |
| known | as `painted`, for the defects of known-bad parts, if there were any |

Teaching scores held-out pictures with this same code.
"""

import base64
import io
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import cv2
import numpy as np

from appliance.vision.detect.preprocess import Preprocess

PATCH_MEASURE, PAINTED, LAYOUT, COLOUR, KNOWN = range(5)
PEAK_CELLS = (8, 8, 8, 8, 3)
"""For each measure, how many of its highest cells make the picture's score."""
USUAL = 4.0
"""Added to every score, so that none is negative."""
LEVELLED = Preprocess(channels=3, level=True)
_LAST_BLOCK = 384
_DARK = 16
_LAMP_SHARE = 0.8
"""This share of a change in the whole picture's brightness is attributed to the lamp."""


class Description(NamedTuple):
    """`patches` is [rows, columns, features]. `areas` and `colours` have a row for each area of a coarser grid."""

    patches: np.ndarray
    areas: np.ndarray
    colours: np.ndarray


def describe(pixels: np.ndarray, patches: np.ndarray, areas: tuple[int, int]) -> Description:
    """`areas` is the number of rows and columns of the coarser grid."""
    light = np.log(_pooled(pixels.astype(np.float32), areas) + _DARK)
    return Description(patches, _pooled(patches[:, :, -_LAST_BLOCK:], areas), light - _LAMP_SHARE * light.mean())


def _pooled(cells: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The means of a coarser grid's cells, row by row."""
    rows = _shares(len(cells), shape[0]) @ cells.reshape(len(cells), -1)
    return (_shares(cells.shape[1], shape[1]) @ rows.reshape(shape[0], *cells.shape[1:])).reshape(-1, cells.shape[2])


def _shares(fine: int, coarse: int) -> np.ndarray:
    edges = np.linspace(0, fine, coarse + 1)
    starts = np.arange(fine)
    overlaps = (np.minimum(edges[1:, None], starts + 1) - np.maximum(edges[:-1, None], starts)).clip(0)
    return (overlaps * coarse / fine).astype(np.float32)


def cluster_keys(patches: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """For each patch, a short vector of what it shows and where it lies, by which its cluster is found."""
    rows, columns, _ = patches.shape
    places = (np.indices((rows, columns)).reshape(2, -1).T + 0.5 - (rows / 2, columns / 2)) / np.sqrt(rows * columns)
    return np.hstack([patches.reshape(rows * columns, -1) @ axes, places], dtype=np.float32)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - np.square(centres).sum(1) / 2).argmax(1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def stretched(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cells if cells.shape == shape else cv2.resize(cells, shape[::-1])


@dataclass(frozen=True)
class Arrays:
    """A set of arrays that travels as text in a model's metadata."""

    def text(self) -> str:
        """Large arrays lose their lowest bits."""
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        halved = {name: each.astype(np.float16) for name, each in arrays.items() if each.size > 10_000}
        file = io.BytesIO()
        np.savez_compressed(file, **(arrays | halved))
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        with np.load(io.BytesIO(base64.b64decode(text))) as stored:
            return cls(**{name: stored[name].astype(np.float32) for name in stored})


@dataclass(frozen=True)
class GoodParts(Arrays):
    """What good parts look like.

    A patch belongs to the nearest of `centres`. Less that cluster's row of `means` and times `whitening`, it varies
    equally in every direction. The `_axes` of layout and colour span the ways in which good parts differ.
    """

    key_axes: np.ndarray
    centres: np.ndarray
    means: np.ndarray
    whitening: np.ndarray
    layout_mean: np.ndarray
    layout_axes: np.ndarray
    colour_mean: np.ndarray
    colour_axes: np.ndarray

    @property
    def areas(self) -> tuple[int, int]:
        return self.layout_mean.shape[0], self.layout_mean.shape[1]

    def residuals(self, patches: np.ndarray) -> np.ndarray:
        """Each patch less the mean of its cluster."""
        clusters = nearest(cluster_keys(patches, self.key_axes), self.centres)
        return patches - self.means[clusters].reshape(patches.shape)

    def whitened(self, patches: np.ndarray) -> np.ndarray:
        return (self.residuals(patches).reshape(-1, patches.shape[2]) @ self.whitening).reshape(patches.shape)

    def maps(self, seen: Description, directions: np.ndarray) -> list[np.ndarray]:
        """A map on the patches' grid for each measure.

        `directions` are whitened: that of painted defects, and then that of known ones.
        """
        whitened = self.whitened(seen.patches)
        painted, *known = np.moveaxis(whitened @ directions.T, 2, 0)
        shifts = seen.areas - self.layout_mean.reshape(seen.areas.shape)
        explained = np.square(self.layout_axes @ shifts[:, :, None]).sum((1, 2))
        layout = np.sqrt(np.maximum(np.square(shifts).sum(1) - explained, 0))
        tints = seen.colours.ravel() - self.colour_mean
        tints -= self.colour_axes @ tints @ self.colour_axes
        colour = np.abs(tints).reshape(*self.areas, -1).max(2)
        coarse = [stretched(cells, painted.shape) for cells in (layout.reshape(self.areas), colour)]
        return [np.sqrt(np.einsum("ijk,ijk->ij", whitened, whitened)), painted, *coarse, *known]


@dataclass(frozen=True)
class Scoring(Arrays):
    """From the measures' maps to one score.

    `levels` and `spreads` are each measure's usual value and scatter at each place, and `peaks` and `peak_spreads`
    those of a good picture's peak. Each row of `weights`, with its entry of `offsets`, is one weighted sum of the
    measures. The highest sum is the score.
    """

    directions: np.ndarray
    levels: np.ndarray
    spreads: np.ndarray
    peaks: np.ndarray
    peak_spreads: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def __call__(self, maps: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """The score, and a map of where it comes from."""
        scaled = scaled_maps(maps, self.levels, self.spreads)
        opinions = self.weights @ ((peaks_of(scaled) - self.peaks) / self.peak_spreads) + self.offsets
        shares = self.weights[opinions.argmax()] / self.peak_spreads
        return max(float(opinions.max()) + USUAL, 0.01), np.tensordot(shares, scaled, 1)


def scaled_maps(maps: list[np.ndarray], levels: np.ndarray, spreads: np.ndarray) -> list[np.ndarray]:
    return [
        (cells - stretched(level, cells.shape)) / stretched(spread, cells.shape)
        for cells, level, spread in zip(maps, levels, spreads, strict=True)
    ]


def peaks_of(maps: list[np.ndarray]) -> np.ndarray:
    return np.array([np.sort(cells, None)[-count:].mean() for cells, count in zip(maps, PEAK_CELLS, strict=False)])
