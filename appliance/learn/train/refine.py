"""From a cage bundle and labelled frames to the same bundle with a second stage: train, export, set the threshold,
score.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch

from appliance.errors import InputError
from appliance.images import read_image
from appliance.io.recording import read_recording, view_name
from appliance.learn.datasets.audit import LEARNT, learnt_digests
from appliance.learn.datasets.folder import read_origin, read_splits, set_apart
from appliance.learn.datasets.sample import Sample
from appliance.learn.report import amended_card, share_of_parts
from appliance.learn.thresholds import best_cut
from appliance.learn.train.export import WEIGHTS, export
from appliance.learn.train.second_stage import BATCH, NOTHING, CloseUpSet, close_up_set, train_second_stage
from appliance.progress import progress
from appliance.sim.cartridges.dataset import ORIGIN
from appliance.sim.cartridges.synthetic import (
    LEFT_OUT,
    Labelled,
    left_out_test_set,
    polished_training_set,
    satin_test_set,
    satin_training_set,
)
from appliance.stations.table import load_station
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import Bundle, Origin, Refinement
from appliance.vision.detect.decoders import INPUT, logit, sigmoid
from appliance.vision.detect.detector import Detector, open_session
from appliance.vision.detect.second_stage import OUTPUTS, strengths
from appliance.vision.fitting import views_of
from appliance.vision.frame_checks import Unusable
from appliance.vision.jobs import InspectionSettings
from appliance.vision.settings import VIEWS, CageViews

log = logging.getLogger(__name__)

# Labelled cage frames for training a second stage: a recording's, by the labels of their views, or the simulator's.


@dataclass(frozen=True)
class Frames:
    """Made as they are asked for. `count` is about how many to expect."""

    made: Iterable[Labelled]
    count: int


@dataclass(frozen=True)
class Dataset:
    """`val` chooses the threshold. `tests` choose nothing, and are named for the card."""

    origin: Origin
    train: Frames
    val: Frames
    tests: dict[str, Frames]


_POLISHED_SHARE, _HELD_SHARE, _LEFT_OUT_SHARE = 0.3, 0.5, 0.1
_TEST_SEEDS = 1 << 31


def simulated(parts: int, seed: int) -> Dataset:
    polished, held, left_out = (round(share * parts) for share in (_POLISHED_SHARE, _HELD_SHARE, _LEFT_OUT_SHARE))
    train = chain(satin_training_set(parts - polished, seed), polished_training_set(polished, seed))
    look = "{finish} under {lamps} lamps, both left out of training, with visible 0.6 mm defects".format(**LEFT_OUT)
    tests = {
        "satin brass and copper": Frames(satin_test_set(held, seed + _TEST_SEEDS), held),
        look: Frames(left_out_test_set(left_out, seed), left_out),
    }
    return Dataset(ORIGIN, Frames(train, parts), Frames(satin_test_set(held, seed), held), tests)


def recorded(bundle: Bundle, data: Path, recording: Path, station: Path) -> Dataset:
    """A frame counts only if all four of its views are in `data`, and is held out if any of them is."""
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
    choosing, apart = map(set, set_apart(held, learnt_digests(bundle.folder)))
    train = [frame for frame in frames if unseen.isdisjoint(frame[1])]
    test = [frame for frame in frames if apart.issuperset(frame[1])]
    val = [frame for frame in frames if not choosing.isdisjoint(frame[1])]
    origin = read_origin(data).model_copy(update={"sensor": "cage", "mm_per_px": cage.view_mm_per_px})
    made = [Frames(_unrolled(cage, each), len(each)) for each in (train, val, test)]
    return Dataset(origin, made[0], made[1], {"recorded": made[2]})


def _unrolled(cage: CageViews, frames: Iterable[tuple[Path, Sequence[Sample]]]) -> Iterator[Labelled]:
    for file, samples in frames:
        try:
            yield Surface.of(read_image(file), cage), [list(sample.labels) for sample in samples]
        except Unusable as error:
            log.warning("%s: %s", file, error)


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
    earlier: Bundle | None,
    steps: int,
    false_rejects: float | None,
    seed: int,
    threads: int,
) -> str:
    """Write the bundle to `out`, and give its scores as text. Training starts from the second stage of `earlier`."""
    bundle.require("cage", bundle.origin.subject, dataset.origin.mm_per_px)
    start = earlier.close_look if earlier else None
    if earlier and (not start or earlier.classes != bundle.classes):
        raise InputError(f"{earlier.folder}: has no second stage for {', '.join(bundle.classes)}. Leave --from out.")
    if dataset.origin.simulated and not bundle.origin.simulated:
        raise InputError(f"{bundle.folder}: judges real parts, and these frames are simulated. Give recorded ones.")
    cv2.setNumThreads(1)
    detector = Detector(bundle, threads)
    train = _close_up_sets(detector, dataset.train, training=True)
    val = _close_up_sets(detector, dataset.val, training=False)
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
    rng = np.random.default_rng(seed)
    network = train_second_stage(train, len(bundle.classes), steps, rng, start)
    _, int8 = export(network, [train[index].pixels for index in rng.permutation(len(train))[:_CALIBRATION_FRAMES]])

    rejects = np.isin(bundle.classes, bundle.rejecting)
    scores = _frame_scores(int8, val, rejects, threads)
    cut = _threshold(scores[defective], scores[~defective], false_rejects)
    threshold = max(bundle.thresholds[label] for label in bundle.rejecting)
    bias = round(float(np.diff(logit(np.array([cut, threshold])))[0]), 4)
    refinement = Refinement(sha256=hashlib.sha256(int8).hexdigest(), lift=bias)
    manifest = bundle.manifest.model_copy(update={"close_look": refinement})

    lines = []
    for name, frames in dataset.tests.items():
        test = _close_up_sets(detector, frames, training=False)
        bad = np.array([each.defective for each in test], bool)
        wrong = (_frame_scores(int8, test, rejects, threads) >= cut) != bad
        lines += [f"- {name}:", f"  - missed: {_share(wrong[bad], 'defective')}"]
        lines += [f"  - rejected: {_share(wrong[~bad], 'good')}"]
    results = "\n".join(lines)
    effort = (
        f"{steps} steps of {BATCH} close-ups, from {len(train)} frames{' and an earlier second stage' * bool(start)}"
    )
    proof = (
        f"Whole frames as both networks judge them in INT8. {len(val)} validation frames chose the threshold, and "
        "these test frames chose nothing:"
    )
    card = amended_card(bundle, "Close look", f"{effort}:\n\n    {command}\n\n{proof}\n\n{results}")
    replace(bundle, folder=out, manifest=manifest, close_look=int8).save(card | bundle.files(WEIGHTS, LEARNT))
    return results


def _share(wrong: np.ndarray, kind: str) -> str:
    return share_of_parts(wrong.mean() if len(wrong) else None, len(wrong), len(wrong), kind, "frames")


def _close_up_sets(detector: Detector, frames: Frames, training: bool) -> list[CloseUpSet]:
    made = progress(frames.made, "cutting close-ups", "frame", total=frames.count)
    return [close_up_set(detector, frame, training) for frame in made]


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
