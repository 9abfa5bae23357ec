"""Learns whole pictures: what good parts look like, which way defects differ from them, and how to score both."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
import onnx
from scipy import linalg, sparse

from appliance.learn.scoring import auroc
from appliance.learn.teach.method import Example, Fitted, some_of
from appliance.learn.teach.paint import paint_faint, paint_plain
from appliance.progress import progress
from appliance.vision.detect.anomaly import (
    COLOUR,
    KNOWN,
    LAYOUT,
    LEVELLED,
    PAINTED,
    PATCH_MEASURE,
    Description,
    GoodParts,
    Scoring,
    cluster_keys,
    describe,
    nearest,
    peaks_of,
    scaled_maps,
    stretched,
    unit,
)
from appliance.vision.detect.bundle import MODEL, SHIPPED
from appliance.vision.detect.decoders import INPUT
from appliance.vision.detect.detector import open_session
from appliance.vision.detect.framing import Framing, blobs, grid, scene_of
from appliance.vision.detect.taught import GOOD_PARTS, SCORING

# Fits what good parts look like: once on all the pictures, and once without each fold.

FOLDS = 10
_CLUSTERS, _KEY_LENGTH, _ROUNDS = 200, 48, 6
_PATCHES_A_CLUSTER = 40
_MOST_PATCHES = 120_000
_SHRINKAGE = 0.1
"""Of the mean variance. It is added in every direction, so that one which never varied does not count without end."""
_MOST_AXES = 64
_FLOOR = 0.002
"""Of an area's whole variance. A way of differing that has less is not excused."""
_NEAR_DUPLICATE = 0.4
"""Of the median distance between two pictures."""


def folds_of(seen: Sequence[Description], groups: Sequence[str | None]) -> np.ndarray:
    """Each picture's fold. Pictures of one part share a fold: those of one group, and near-duplicates."""
    count = len(seen)
    parts = np.unique([group or f"\n{index}" for index, group in enumerate(groups)], return_inverse=True)[1]
    if parts.max() < FOLDS:
        parts = np.arange(count)
    points = np.array([each.areas.ravel() for each in seen])
    points -= points.mean(0)
    products = points @ points.T
    first, second = np.triu_indices(count, 1)
    squares = products[first, first] + products[second, second] - 2 * products[first, second]
    near = np.flatnonzero(squares < _NEAR_DUPLICATE**2 * np.median(squares))
    for pair in near[np.argsort(squares[near])][: FOLDS * count]:
        joined = np.isin(parts, parts[[first[pair], second[pair]]])
        if joined.sum() <= count / FOLDS:  # A larger set is one variant of the product, which every fold must know.
            parts[joined] = parts[first[pair]]
    return np.unique(parts, return_inverse=True)[1] % FOLDS


def fit_good_parts(seen: Sequence[Description], folds: np.ndarray, areas: tuple[int, int]) -> list[GoodParts]:
    """A model without each fold, and last the one of all pictures."""
    random = np.random.default_rng(0)
    drawn = [random.permutation(each.patches[:, :, 0].size)[: _MOST_PATCHES // len(seen)] for each in seen]
    patches = np.concatenate([_rows(each.patches)[some] for each, some in zip(seen, drawn, strict=True)])
    patch_folds = np.repeat(folds, [len(some) for some in drawn])
    key_axes = _key_axes(patches[:: 1 + len(patches) // 6000].astype(np.float32))
    keys = np.concatenate([cluster_keys(each.patches, key_axes)[some] for each, some in zip(seen, drawn, strict=True)])
    centres = _centres(keys, random)
    clusters = nearest(keys, centres)

    held_out = range(folds.max() + 1)
    overall = patches.mean(0, np.float32)
    tallies = [
        _cluster_sums(patches[patch_folds == k] - overall, clusters[patch_folds == k], len(centres)) for k in held_out
    ]
    totals = [sum(each) for each in zip(*tallies, strict=True)]
    layouts = np.array([each.areas for each in seen])
    colours = np.array([each.colours.ravel() for each in seen])
    models = []
    for fold in (*held_out, None):
        kept = totals if fold is None else [total - own for total, own in zip(totals, tallies[fold], strict=True)]
        means, whitening = _gaussians(*kept)
        layout_mean, layout_axes = _variations(layouts[folds != fold].swapaxes(0, 1))
        (colour_mean,), (colour_axes,) = _variations(colours[None, folds != fold])
        layout_mean = layout_mean.reshape(*areas, -1)
        models.append(
            GoodParts(key_axes, centres, means + overall, whitening, layout_mean, layout_axes, colour_mean, colour_axes)
        )
    return models


def _rows(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(-1, patches.shape[2])


def _key_axes(patches: np.ndarray) -> np.ndarray:
    """The main directions in which patches differ, scaled to a total variance of 1."""
    length = patches.shape[1]
    covariance = np.cov(patches.T, dtype=np.float32)
    variances, axes = linalg.eigh(covariance, subset_by_index=(length - _KEY_LENGTH, length - 1))
    return axes / np.sqrt(variances.sum() + 1e-6)


def _centres(keys: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """k-means."""
    count = np.clip(len(keys) // _PATCHES_A_CLUSTER, 1, _CLUSTERS)
    centres = random.permutation(keys)[:count]
    for _ in range(_ROUNDS):
        sizes, sums, _ = _cluster_sums(keys, nearest(keys, centres), len(centres))
        centres = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres


def _cluster_sums(points: np.ndarray, clusters: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cluster's size and sum, and the sum of all points' outer products."""
    ones = np.ones(len(points), np.float32)
    members = sparse.csr_array((ones, (clusters, np.arange(len(points)))), (count, len(points)))
    return members @ ones, members @ points, points.T @ points


def _gaussians(sizes: np.ndarray, sums: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, and the whitening of the covariance that all share."""
    means = sums / (sizes[:, None] + 1)
    covariance = (products - means.T @ sums) / sizes.sum()
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-4
    return means, linalg.lapack.strtri(linalg.cholesky(covariance, check_finite=False))[0]


def _variations(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each area of `points` [area, picture, feature]: the mean, and the axes along which the pictures differ.

    An axis is shortened as its variance nears the floor, so that it explains only a share of what lies along it.
    """
    mean = points.mean(1)
    shifts = points - mean[:, None]
    energies, mixes = np.linalg.eigh(shifts @ shifts.swapaxes(1, 2))
    floor = _FLOOR * energies.sum(1).mean() + 1e-6
    scaled = mixes[:, :, -_MOST_AXES:] / np.sqrt(energies[:, None, -_MOST_AXES:].clip(0) + floor)
    return mean, scaled.swapaxes(1, 2) @ shifts


# Learns whole pictures: what good parts look like, which way defects differ from them, and how to score both.

FEATURES = SHIPPED / "features" / MODEL
_AREAS = 48
_PAINTED_PICTURES, _DEFECTS_EACH = 25, 5
_WORST_PATCHES = 4
_LEAST_COLOUR_SPREAD = 0.01
_BACKGROUND_SPREAD = 2.5
"""Lint beside the part counts this many times less than on it. A burr or a foreign body there still counts."""
_COLOUR_WEIGHT, _COLOUR_OFFSET = 0.5, -1.5
"""Colour is an opinion of its own, heard only when it is plainly wrong."""
_GENERAL_OFFSET = -0.5
"""Beside the opinion that known-bad parts taught, the general one is this much lower. It finds other defects."""

Maps = list[np.ndarray]


class Whole:
    def __init__(self, good: Sequence[Example], bad: Sequence[Example], framing: Framing, threads: int) -> None:
        self._network = FEATURES.read_bytes()
        self._session = open_session(self._network, threads)
        self._framing = framing
        self._good = good
        self._bad = bad
        shape = np.median([each.pictures[0].shape[:2] for each in good], axis=0)
        rows, columns = grid(shape, _AREAS).tolist()
        self._areas = rows, columns
        seen = [self._describe(each.pictures[0]) for each in progress([*good, *bad], "describing")]
        self._seen_good = seen[: len(good)]
        self._seen_bad = seen[len(good) :]
        self._painted = [self._paint(each) for each in progress(some_of(good, _PAINTED_PICTURES), "painting defects")]

    def fit(self, kept: np.ndarray) -> Fitted:
        seen = [self._seen_good[index] for index in kept]
        folds = folds_of(seen, [self._good[index].group for index in kept])
        *fold_models, model = fit_good_parts(seen, folds, self._areas)
        defects = [_painted_defect(model, self._painted)]
        held_out_bad: list[Maps] = []
        if self._bad:
            known, held_out_bad = _known_defect(model, self._seen_bad, [each.group for each in self._bad], defects[0])
            defects.append(known)
        directions = [unit(np.array(defects) @ each.whitening) for each in (*fold_models, model)]
        maps = [fold_models[fold].maps(each, directions[fold]) for each, fold in zip(seen, folds, strict=True)]
        scoring, fold_scorings = _fit_scoring(
            maps, folds, held_out_bad, directions[-1], self._background(maps[0][0].shape)
        )

        def plain_score(position: int) -> float:
            pixels = self._good[kept[position]].pictures[0]
            fold = folds[position]
            spoilt = self._describe(paint_plain(pixels, self._surface(pixels), _random(pixels)))
            return fold_scorings[fold](fold_models[fold].maps(spoilt, directions[fold]))[0]

        return Fitted(
            good=np.array([fold_scorings[fold](each)[0] for each, fold in zip(maps, folds, strict=True)]),
            bad=np.array([scoring(each)[0] for each in held_out_bad]),
            with_plain_defect=lambda positions: np.array([plain_score(position) for position in positions]),
            model=lambda metadata: self._model({**metadata, GOOD_PARTS: model.text(), SCORING: scoring.text()}),
        )

    def _describe(self, pixels: np.ndarray) -> Description:
        (patches,) = self._session.run(None, {INPUT: LEVELLED(pixels)[None]})
        return describe(pixels, patches, self._areas)._replace(patches=patches.astype(np.float16))

    def _paint(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        """The patches of a picture with painted defects, and for each defect the patches that it covers most."""
        pixels = example.pictures[0]
        painted, numbers = paint_faint(pixels, self._surface(pixels), _DEFECTS_EACH, _random(pixels))
        patches = self._describe(painted).patches
        rows, columns, _ = patches.shape
        marks = numbers == np.arange(1, _DEFECTS_EACH + 1)[:, None, None]
        covers = marks.reshape(_DEFECTS_EACH, rows, len(pixels) // rows, columns, -1).mean((2, 4))
        return patches, covers > np.maximum(0.4 * covers.max((1, 2), keepdims=True), 0.02)

    def _surface(self, pixels: np.ndarray) -> np.ndarray:
        """Where the part is, if that is known."""
        locator = self._framing.locator
        found = blobs(scene_of(pixels), locator.level) if locator else []
        return stretched(found[0].mask, pixels.shape[:2]) if found else np.ones(pixels.shape[:2], np.uint8)

    def _background(self, shape: tuple[int, ...]) -> np.ndarray:
        """The patches that lie clear of the part in every good picture."""
        pictures = [each.pictures[0] for each in some_of(self._good, _PAINTED_PICTURES)]
        covered = [
            cv2.resize(255 * self._surface(each), shape[::-1], interpolation=cv2.INTER_AREA) for each in pictures
        ]
        return cv2.dilate(np.max(covered, axis=0), None) == 0

    def _model(self, metadata: dict[str, str]) -> bytes:
        model = onnx.load_from_string(self._network)
        onnx.helper.set_model_props(model, metadata)
        return model.SerializeToString()


def _random(pixels: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(pixels.tobytes()))


def _painted_defect(model: GoodParts, painted: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """How the mean painted defect differs from good patches."""
    total = np.zeros(len(model.whitening), np.float32)
    for patches, covers in painted:
        residuals = model.residuals(patches)
        total += sum(residuals[cover].mean(0) for cover in covers if cover.any())
    return total


def _known_defect(
    model: GoodParts, seen: Sequence[Description], groups: Sequence[str | None], painted: np.ndarray
) -> tuple[np.ndarray, list[Maps]]:
    """How the bad parts' defects differ from good patches, and each bad part's maps by the other parts' defects.

    Nobody has said where the defects are. They are taken to be each picture's worst patches: first by the general
    measures, and then also by what the other pictures show.
    """
    whitened = [model.whitened(each.patches).reshape(-1, len(painted)).astype(np.float16) for each in seen]
    towards_painted = unit(painted @ model.whitening)
    general = []
    for patches in whitened:
        patches = patches.astype(np.float32)
        general.append(_standard(_standard(np.linalg.norm(patches, axis=1)) + _standard(patches @ towards_painted)))
    parts = np.array([group or f"\n{index}" for index, group in enumerate(groups)])
    others = (parts[:, None] != parts).astype(np.float32)
    directions = np.zeros((len(seen), len(painted)), np.float32)
    for _ in range(3):
        worst = [
            np.argsort(-(prior + _standard(patches @ direction)))[:_WORST_PATCHES]
            for patches, prior, direction in zip(whitened, general, directions, strict=True)
        ]
        defects = unit(np.array([each[some].mean(0, np.float32) for each, some in zip(whitened, worst, strict=True)]))
        directions = unit(others @ defects)
    maps = [model.maps(each, np.array([towards_painted, own])) for each, own in zip(seen, directions, strict=True)]
    return np.linalg.solve(model.whitening.T, defects.sum(0)), maps


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-9)


def _fit_scoring(
    good: Sequence[Maps], folds: np.ndarray, bad: Sequence[Maps], directions: np.ndarray, background: np.ndarray
) -> tuple[Scoring, list[Scoring]]:
    """The scoring, and the same with the levels and spreads of the pictures outside each fold."""
    stacked = np.array([[stretched(cells, good[0][0].shape) for cells in maps] for maps in good])
    levels, spreads = _places(stacked, background)
    by_fold = [_places(stacked[folds != fold], background) for fold in range(folds.max() + 1)]
    peaks = np.array([peaks_of(scaled_maps(maps, *by_fold[fold])) for maps, fold in zip(good, folds, strict=True)])
    usual, spread = _usual_and_spread(peaks)
    spread[COLOUR] = max(spread[COLOUR], _LEAST_COLOUR_SPREAD)
    bad_peaks = np.array([peaks_of(scaled_maps(maps, levels, spreads)) for maps in bad]).reshape(-1, len(usual))
    weights, offsets = _opinions((peaks - usual) / spread, (bad_peaks - usual) / spread)
    scoring = Scoring(directions, levels, spreads, usual, spread, weights, offsets)
    return scoring, [replace(scoring, levels=level, spreads=spread) for level, spread in by_fold]


def _places(maps: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each measure's level and spread at each place, from `maps` [picture, measure, row, column]."""

    def smooth(cells: np.ndarray, sigma: float) -> np.ndarray:
        return np.array([cv2.GaussianBlur(each, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE) for each in cells])

    levels = smooth(maps.mean(0), 0.75)
    variances = smooth(np.square(maps - levels).mean(0), 1.5)
    spreads = np.sqrt(variances + variances.mean((1, 2), keepdims=True) + 1e-6)
    spreads[:, background] *= _BACKGROUND_SPREAD
    levels[COLOUR] = 0
    spreads[COLOUR] = 1
    return levels, spreads


def _usual_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median, and a standard deviation that a few far values do not move."""
    low, usual, high = np.quantile(values, (0.15, 0.5, 0.85), axis=0)
    return usual, np.maximum((high - low) / 2, 0.005)


def _opinions(good: np.ndarray, bad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and offsets, from the standardised peaks [picture, measure] of both sides."""
    general = np.zeros(good.shape[1])
    general[[PATCH_MEASURE, PAINTED, LAYOUT]] = 1
    rows = [general]
    offsets = [0.0]
    if len(bad):
        merits = np.array([auroc(bad[:, measure], good[:, measure]) for measure in range(good.shape[1])], float)
        specific = np.maximum(2 * merits - 1, 0.1) ** 8
        specific[KNOWN] *= 4
        specific[COLOUR] = 0
        rows = [general, specific]
        offsets = [_GENERAL_OFFSET, 0.0]
    usual, spread = _usual_and_spread(good @ np.transpose(rows))
    colour = _COLOUR_WEIGHT * (np.arange(good.shape[1]) == COLOUR)
    return np.vstack([rows / spread[:, None], colour]), np.append(offsets - usual / spread, _COLOUR_OFFSET)
