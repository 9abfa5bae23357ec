"""From a cage bundle and labelled frames to the same bundle with a second stage: train, export, set the threshold,
score.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.errors import InputError
from appliance.images import read_image
from appliance.io.recording import read_recording, view_name
from appliance.learn.datasets.audit import LEARNT
from appliance.learn.datasets.folder import read_origin, read_splits
from appliance.learn.datasets.sample import Sample
from appliance.learn.report import amended_card, table
from appliance.learn.thresholds import best_cut
from appliance.learn.train.export import WEIGHTS, as_floats, export
from appliance.learn.train.fit import Optimiser
from appliance.learn.train.model import Backbone, Model
from appliance.progress import progress
from appliance.sim.cartridges.dataset import ORIGIN, Labelled, synthetic_test_set, synthetic_training_set
from appliance.stations.table import load_station
from appliance.vision.cage.candidates import CHANNELS, GRAINS, SURROUNDS, close_ups
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Bundle, Origin, Refinement
from appliance.vision.detect.decoders import INPUT, logit, sigmoid
from appliance.vision.detect.detector import Detector, open_session
from appliance.vision.detect.second_stage import BOX_UNIT, MOST_SPOTS, OUTPUTS, box_scales, run_first_stage, strengths
from appliance.vision.fitting import views_of
from appliance.vision.frame_checks import Unusable
from appliance.vision.jobs import InspectionSettings
from appliance.vision.settings import VIEWS, CageViews

log = logging.getLogger(__name__)

# Labelled cage frames for training a second stage: a recording's, by the labels of their views, or the simulator's.


@dataclass(frozen=True)
class Dataset:
    """Frames are made as they are asked for. `counts` are how many to expect of `train` and `val`."""

    origin: Origin
    train: Iterable[Labelled]
    val: Iterable[Labelled]
    counts: tuple[int, int]


def simulated(train: int, val: int, seed: int) -> Dataset:
    return Dataset(ORIGIN, synthetic_training_set(train, seed), synthetic_test_set(val, seed), (train, val))


def recorded(data: Path, recording: Path, station: Path) -> Dataset:
    """A frame counts only if all four of its views are in `data`, and validates if any of them does."""
    config = load_station(station)
    job = config.all_jobs[config.first_job]
    cage = views_of(job, job.views) if isinstance(config, InspectionSettings) else None
    if not isinstance(cage, CageViews):
        raise InputError(f"{station}: has no four-view cage, and only a cage takes a close look. Give a line's file.")
    checked, held = read_splits(data)
    views = {sample.path.stem: sample for sample in (*(each.sample for each in checked), *held)}
    names = {
        take.file: [view_name(take.file, n) for n in range(VIEWS)] for take in read_recording(recording) if take.file
    }
    frames = [(recording / file, [views[n] for n in own]) for file, own in names.items() if set(own) <= set(views)]
    if not frames:
        raise InputError(
            f"{recording}: none of its frames has four views in {data}. Give the folder that 'replay --cut-views' cut "
            "them from, and keep the views' file names."
        )
    unseen = set(held)
    train, val = ([frame for frame in frames if unseen.isdisjoint(frame[1]) == wanted] for wanted in (True, False))
    origin = read_origin(data).model_copy(update={"sensor": "cage", "mm_per_px": cage.view_mm_per_px})
    return Dataset(origin, _unrolled(cage, train), _unrolled(cage, val), (len(train), len(val)))


def _unrolled(cage: CageViews, frames: Iterable[tuple[Path, Sequence[Sample]]]) -> Iterator[Labelled]:
    for file, samples in frames:
        try:
            yield Surface.of(read_image(file), cage), [list(sample.labels) for sample in samples]
        except Unusable as error:
            log.warning("%s: %s", file, error)


# What the second stage learns from: the close-ups that a station would cut from labelled frames, and what each shows.

NOTHING, UNCLEAR = 0, -1
_ON, _NEAR = 1, 4
"""Pixels of a view outside a box: up to _ON a place shows that defect, and up to _NEAR it is unclear."""
_OFF_CENTRE, _BROAD = 0.5, 2.5
"""In the units of the network's boxes."""
_SPOTS_IN_TRAINING = 40
_CERTAIN_IN_TRAINING = 3


@dataclass(frozen=True, slots=True)
class CloseUpSet:
    """One frame. A class id is NOTHING, UNCLEAR, or one more than the index of a class. What is harmless is NOTHING.

    `rejected` says that the detector rejects the frame whatever the second stage makes of it.
    """

    pixels: np.ndarray
    class_ids: np.ndarray
    boxes: np.ndarray
    defective: bool
    rejected: bool


def close_up_set(detector: Detector, labelled: Labelled, training: bool) -> CloseUpSet:
    """A frame for training may be crowded with defects, so more of its spots are taken, with some plain ones."""
    surface, labels = labelled
    classes = detector.bundle.classes
    rejecting = detector.bundle.rejecting
    first = run_first_stage(detector, surface, _SPOTS_IN_TRAINING if training else MOST_SPOTS)
    certain = [(view, *one.box) for view, kept in enumerate(first.kept) for one in kept if one.label in rejecting]
    plain = np.reshape(certain[-_CERTAIN_IN_TRAINING:] * training, (-1, 5))
    places = np.vstack([first.places, np.column_stack([plain[:, 0], (plain[:, 1:3] + plain[:, 3:]) / 2])])
    class_ids = np.full(len(places), NOTHING)
    boxes = np.zeros((len(places), 4), np.float32)
    truth = np.array(
        [(view, classes.index(name), *box) for view in range(VIEWS) for name, box in labels[view] if name in rejecting]
    )
    if len(truth):
        outside = np.maximum(truth[:, 2:4] - places[:, None, 1:], places[:, None, 1:] - truth[:, 4:]).max(2)
        outside[places[:, :1] != truth[:, 0]] = np.inf
        gap = outside.min(1)
        nearest = truth[outside.argmin(1)]
        class_ids = np.select([gap <= _ON, gap <= _NEAR], [nearest[:, 1].astype(int) + 1, UNCLEAR], NOTHING)
        shifts, sides = box_scales(surface, places)
        low = nearest[:, 2:4]
        high = nearest[:, 4:]
        boxes[:] = np.hstack([((low + high) / 2 - places[:, 1:]) / shifts, np.log(np.maximum(high - low, 1) / sides)])
        # A candidate somewhere on a broad, faint mark is most likely noise that would have been there anyway.
        astray = (np.abs(boxes[:, :2]).max(1) > _OFF_CENTRE) & (boxes[:, 2:].max(1) > np.log(_BROAD))
        class_ids[(class_ids != NOTHING) & astray & (np.arange(len(places)) >= len(first.doubtful))] = UNCLEAR
    pixels = close_ups(surface, places, np.pad(first.scores, (0, len(plain))))
    return CloseUpSet(pixels, class_ids, boxes, bool(len(truth)), bool(certain))


# The second stage's network, and its training: a small classifier of close-ups, which also boxes what it finds.

BATCH = 128
_LAYERS = ((32, 4, 2), (48, 3, 1), (64, 3, 1), (96, 3, 2), (128, 3, 1), (64, 1, 1))
"""Channels, kernel and stride. Nothing is padded, so a close-up ends as one cell."""
_DETAIL_WEIGHT = 0.1
_MARGIN = 4.0
"""How far a defect's logit is pushed past the point where a false alarm's is left alone.

The threshold falls in between.
"""
_NOTHING_WEIGHT = 12
"""A frame has dozens of close-ups, and one false alarm among them rejects it."""
_DRAWN_AHEAD, _ODDS, _REMEMBERED = 50, (0.15, 3), 0.85


class SecondStageNet(Model):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = []
        width = CHANNELS
        for after, kernel, stride in _LAYERS:
            layers += [nn.Conv2d(width, after, kernel, stride, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
            width = after
        self.stages = Backbone({1: nn.Sequential(*layers)}, {1: width})
        self.outputs = {name: {0: "n"} for name in OUTPUTS}
        self.logits = nn.Conv2d(width, classes, 1)
        self.boxes = nn.Conv2d(width, 4, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (x,) = self.stages(x).values()
        return self.logits(x), self.boxes(x)

    def losses(self, x: Tensor, class_ids: Tensor, boxes: Tensor) -> Tensor:
        """A loss for each close-up."""
        logits, placed = (each.flatten(1) for each in self(x))
        defect = (class_ids != NOTHING).float()
        finding = functional.softplus((1 - 2 * defect) * logits.logsumexp(1) + _MARGIN * defect)
        naming = functional.cross_entropy(logits, (class_ids - 1).clamp(min=0), reduction="none")
        return finding + _DETAIL_WEIGHT * defect * (naming + (placed - boxes).abs().mean(1))


def varied(rng: np.random.Generator, x: np.ndarray, class_ids: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Close-ups [n, channels, h, w] and their boxes, changed so that the rare hard ones cannot be learnt by heart.

    All move by up to a pixel. Where nothing is, the surface is also mirrored and turned into its negative; a defect is
    not, as the lamps decide which of its sides is light.
    """
    shift = rng.integers(-1, 2, 2)
    x[:, GRAINS] = np.roll(x[:, GRAINS], shift, (3, 2))
    for change in (np.negative, lambda each: each[..., ::-1], lambda each: each[..., ::-1, :]):
        chosen = np.ix_((class_ids == NOTHING) & (rng.random(len(x)) < 0.5), (*GRAINS, *SURROUNDS))
        x[chosen] = change(x[chosen])
    return x, boxes + np.r_[shift / BOX_UNIT, 0, 0].astype(np.float32)


def train_second_stage(
    close_up_sets: Sequence[CloseUpSet], classes: int, steps: int, rng: np.random.Generator
) -> SecondStageNet:
    """Most close-ups are plain, so each is drawn by how wrong it last was, and weighted to make up for that."""
    pixels, class_ids, boxes = (
        np.concatenate([getattr(each, name)[each.class_ids != UNCLEAR] for each in close_up_sets])
        for name in ("pixels", "class_ids", "boxes")
    )
    network = SecondStageNet(classes).to(memory_format=torch.channels_last)
    optimiser = Optimiser(network)
    odds = np.ones(len(class_ids))
    worth = np.where(class_ids == NOTHING, _NOTHING_WEIGHT, 1)
    seen = np.zeros(len(class_ids), bool)
    for step in progress(range(steps), "training", unit="step"):
        if step % _DRAWN_AHEAD == 0:
            chances = odds / odds.sum()
            draws = rng.choice(len(class_ids), (_DRAWN_AHEAD, BATCH), p=chances)
        drawn = draws[step % _DRAWN_AHEAD]
        x, placed = varied(rng, as_floats(pixels[drawn]), class_ids[drawn], boxes[drawn])
        losses = network.losses(*map(torch.from_numpy, (x, class_ids[drawn], placed)))
        (losses * torch.from_numpy(worth[drawn] / (chances[drawn] * len(class_ids)))).mean().backward()
        optimiser.step(step, step / steps)
        wrong = np.sqrt(worth[drawn] * losses.detach().numpy())
        odds[drawn] = np.maximum(wrong, _REMEMBERED * odds[drawn] * seen[drawn]).clip(*_ODDS)
        seen[drawn] = True
    return network.eval()


# From a cage bundle and labelled frames to the same bundle with a second stage: train, export, set the threshold,
# score.

_CALIBRATION_FRAMES = 64
_LEAST_DEFECTS = 20
_CLEAR = 1e-3


def refine(
    bundle: Bundle,
    dataset: Dataset,
    out: Path,
    command: str,
    steps: int,
    false_rejects: float | None,
    seed: int,
    threads: int,
) -> str:
    """Write the bundle to `out`, and give its scores as text."""
    bundle.require("cage", bundle.origin.subject, dataset.origin.mm_per_px)
    if dataset.origin.simulated and not bundle.origin.simulated:
        raise InputError(f"{bundle.folder}: judges real parts, and these frames are simulated. Give recorded ones.")
    train, val = _close_up_sets(Detector(bundle, threads), dataset)
    defective = np.array([each.defective for each in val], bool)
    if (
        sum((each.class_ids > NOTHING).sum() for each in train) < _LEAST_DEFECTS
        or defective.all()
        or not defective.any()
    ):
        raise InputError(
            f"a close look needs {_LEAST_DEFECTS} defects to train on, and good and defective frames to validate on. "
            "Give more labelled frames."
        )
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    network = train_second_stage(train, len(bundle.classes), steps, np.random.default_rng(seed))
    fp32, int8 = export(network, [each.pixels for each in train[:_CALIBRATION_FRAMES]])

    rejects = np.isin(bundle.classes, bundle.rejecting)
    scores = {name: _frame_scores(model, val, rejects, threads) for name, model in (("FP32", fp32), ("INT8", int8))}
    cut = _threshold(scores["INT8"][defective], scores["INT8"][~defective], false_rejects)
    threshold = max(bundle.thresholds[label] for label in bundle.rejecting)
    bias = round(float(np.diff(logit(np.array([cut, threshold])))[0]), 4)
    refinement = Refinement(sha256=hashlib.sha256(int8).hexdigest(), lift=bias)
    manifest = bundle.manifest.model_copy(update={"close_look": refinement})

    rows: list[tuple[str, ...]] = [("", "defective frames missed", "good frames rejected")]
    for name, own in scores.items():
        wrong = (own[defective] < cut, own[~defective] >= cut)
        rows.append((name, *(f"{each.sum()} of {len(each)}" for each in wrong)))
    effort = f"{steps} steps of {BATCH} close-ups, from {len(train)} frames"
    proof = f"Whole frames as a line judges them, on the validation frames, which also set the bar.\n\n{table(rows)}"
    card = amended_card(bundle, "Close look", f"{effort}:\n\n    {command}\n\n{proof}")
    replace(bundle, folder=out, manifest=manifest, close_look=int8).save(card | bundle.files(WEIGHTS, LEARNT))
    return table(rows)


def _close_up_sets(detector: Detector, dataset: Dataset) -> list[list[CloseUpSet]]:
    cv2.setNumThreads(1)
    return [
        [
            close_up_set(detector, frame, training)
            for frame in progress(frames, "cutting close-ups", "frame", total=count)
        ]
        for frames, count, training in zip((dataset.train, dataset.val), dataset.counts, (True, False), strict=True)
    ]


def _threshold(defective: np.ndarray, good: np.ndarray, false_rejects: float | None) -> float:
    """Where some defects are missed anyway, all of `false_rejects` is spent.

    There are too few misses to measure the gain.
    """
    cut = best_cut(defective, good, false_rejects)
    if false_rejects is None or defective.min() >= cut:
        return cut
    return min(cut, float(np.quantile(good, 1 - false_rejects, method="inverted_cdf")) + _CLEAR)


def _frame_scores(model: bytes, close_up_sets: Sequence[CloseUpSet], rejects: np.ndarray, threads: int) -> np.ndarray:
    """Each frame's highest score for a class that `rejects`, or 1 where the detector is certain."""
    session = open_session(model, threads)
    logits = (session.run(OUTPUTS[:1], {INPUT: each.pixels})[0][..., 0, 0] for each in close_up_sets)
    highest = [(sigmoid(strengths(each)) * rejects[each.argmax(1)]).max() for each in logits]
    return np.maximum(highest, [each.rejected for each in close_up_sets])
