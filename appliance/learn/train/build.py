"""From a labelled folder to a bundle: split, train, export, choose thresholds, score."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import cv2
import numpy as np
import torch

from appliance.errors import InputError
from appliance.learn.datasets.audit import Checked, learnt_list
from appliance.learn.datasets.folder import read_splits
from appliance.learn.datasets.sample import Sample
from appliance.learn.report import describe, figure, new_card
from appliance.learn.scoring import Scores, look, score
from appliance.learn.thresholds import choose_thresholds
from appliance.learn.train.crops import Augment, Crops
from appliance.learn.train.export import export, load_weights, weights_file, with_network_of_start
from appliance.learn.train.fit import TrainingRun, batch_size
from appliance.learn.train.model import PLAIN, Backbone, Model, plain_backbone
from appliance.learn.train.one_stage import OneStage
from appliance.learn.train.papers.heatmap import HeatMap, fitting_scale
from appliance.learn.train.plan import TrainingPlan
from appliance.progress import progress
from appliance.vision.detect.bundle import Bundle, Manifest, Origin, load_bundle
from appliance.vision.detect.detector import Detector
from appliance.vision.detect.preprocess import Preprocess

# From a plan to the network that it asks for.


def make_network(plan: TrainingPlan, channels: int, classes: int, objects: np.ndarray) -> Model:
    """`objects` has a row a training box, in prepared pixels: class, x0, y0, x1, y1."""
    if plan.arch == "yolo":
        return OneStage(_backbone(plan, channels), classes, plan.mirrors)
    if plan.arch == "heatmap":
        if plan.net not in PLAIN:
            raise InputError(f"--arch heatmap: {plan.net} sees past a window's edge. Give --net {', '.join(PLAIN)}.")
        return HeatMap(_backbone(plan, channels), classes, objects)
    from appliance.learn.train.papers.two_stage import TwoStage  # torchvision takes seconds to import

    options = {name: getattr(plan, name) for name in ("arch", "net", "schedule", "anchors", "branches", "modules")}
    return TwoStage(_backbone(plan, channels), classes, objects, **options)


def default_scale(plan: TrainingPlan, samples: Sequence[Sample]) -> float | None:
    """Only the heat map, whose window is fixed, needs its objects at a certain size."""
    if plan.arch != "heatmap" or plan.size:
        return None
    return fitting_scale(np.array([box for sample in samples for _, box in sample.labels]))


def _backbone(plan: TrainingPlan, channels: int) -> Backbone:
    if plan.net in PLAIN:
        return plain_backbone(plan.net, channels)
    from appliance.learn.train.imagenet import imagenet_backbone  # timm takes seconds to import

    return imagenet_backbone(plan.net, channels, download=plan.pretrained and not plan.start, trained=plan.pretrained)


# From a labelled folder to a bundle: split, train, export, choose thresholds, score.

_DEFAULT_SIDE = 640
_LEAST_OBJECT = 12
_XRAY_OVERLAY = 0.25
_HELD_BATCHES = 12
_CALIBRATION_BATCHES = 16
_EXPORT_SECONDS = 8


def build_bundle(plan: TrainingPlan, origin: Origin, command: str, started: float) -> Scores:
    """Write the bundle within `plan.minutes` of `started`, and give its INT8 scores."""
    torch.set_num_threads(plan.threads)
    cv2.setNumThreads(1)
    torch.manual_seed(plan.seed)
    plan = with_network_of_start(plan)
    checked, val = read_splits(plan.data)
    train = [each.sample for each in checked]
    classes = tuple(sorted({name for sample in train for name, _ in sample.labels}))
    rejecting = [name for name in classes if name not in plan.harmless]
    if not rejecting or not set(plan.harmless) <= set(classes):
        raise InputError(f"{plan.data}: its classes are {', '.join(classes)}. Give --harmless some of these, not all.")
    preprocess = _preprocess(plan, origin, checked)
    overlay = _XRAY_OVERLAY * (origin.sensor == "xray") if plan.overlay is None else plan.overlay
    augment = Augment(plan.flips, plan.jitter, plan.mosaic, overlay)
    plain = Augment(plan.flips)
    crops = Crops(progress(train, "reading"), classes, preprocess, plan.crop, augment)
    side = crops.side
    rng = np.random.default_rng(plan.seed)
    count = plan.batch or batch_size(side)
    unseen = Crops(val, classes, preprocess, side, plain)
    held = [unseen.batch(rng, count) for _ in range(_HELD_BATCHES)]

    network = make_network(plan, preprocess.channels, len(classes), crops.objects)
    if plan.start:
        load_weights(network, plan.start, classes)
    plan.out.mkdir(parents=True, exist_ok=True)
    shapes = [(name, value.shape) for name, value in network.state_dict().items()]
    names = [(sample.path.name, sample.labels) for sample in train]
    fit = TrainingRun(
        network, plan, hashlib.sha256(repr((shapes, plan.anchors, preprocess, names)).encode()).hexdigest()
    )
    # Scoring two models on an image, or calibrating on it, costs no more than training on it.
    steps_after = int(np.prod(unseen.sizes, 1).sum()) / (count * side**2) + _CALIBRATION_BATCHES
    seconds = 60 * plan.minutes - (time.monotonic() - started) - _EXPORT_SECONDS
    network = fit.run(crops, held, count, seconds, steps_after)

    fp32, int8 = export(network, [crops.batch(rng, count, plain).pixels for _ in range(_CALIBRATION_BATCHES)])
    manifest = Manifest(
        arch=plan.arch,
        sha256=hashlib.sha256(int8).hexdigest(),
        origin=origin,
        preprocess=preprocess,
        classes=classes,
        rejecting=tuple(rejecting),
        thresholds=dict.fromkeys(classes, 0.5),
    )
    bundle = Bundle(plan.out.absolute(), manifest, int8)
    predictions = look(Detector(bundle, plan.threads), progress(val, "scoring INT8"))
    manifest = manifest.model_copy(
        update={"thresholds": choose_thresholds(val, predictions, manifest, plan.false_rejects)}
    )
    bundle = replace(bundle, manifest=manifest)

    unquantised = look(Detector(replace(bundle, model=fp32), plan.threads), progress(val, "scoring FP32"))
    scores = score(val, predictions, manifest)
    effort = f"{plan.arch}, net {plan.net}, {fit.schedule.steps} steps of {count} crops of {side} x {side}"
    data = "simulated" if origin.simulated else "real"
    facts = [
        ("data", f"{data}: {len(train)} training, {scores.images} validation images"),
        ("training", effort),
        ("mAP50 as FP32", figure(score(val, unquantised, manifest).map50)),
        ("mAP50 as INT8", figure(scores.map50)),
    ]
    proof = f"On the validation images, which also chose the thresholds.\n\n{describe(scores)}"
    card = new_card(bundle, facts, {"Recipe": f"    {command}", "INT8 scores": proof})
    learnt = learnt_list([sample.path for sample in train], plan.start and load_bundle(plan.start).folder)
    bundle.save(card | learnt | weights_file(network, plan))
    return scores


def _preprocess(plan: TrainingPlan, origin: Origin, checked: Sequence[Checked]) -> Preprocess:
    """Unless told otherwise, large images shrink, but never so far that their small objects are lost.

    A run that refines a bundle on more of the same subject prepares its images as that bundle did.
    """
    channels: Literal[1, 3] = 3 if any(each.coloured for each in checked) else 1
    start = load_bundle(plan.start).manifest if plan.start and not (plan.size or plan.scale) else None
    if start and (start.arch, start.origin.sensor, start.origin.subject) == (plan.arch, origin.sensor, origin.subject):
        return start.preprocess.model_copy(update={"channels": channels, "level": plan.level or start.preprocess.level})
    size = plan.size
    scale = plan.scale or default_scale(plan, [each.sample for each in checked])
    side = np.median([each.side for each in checked])
    if not size and not scale and side > _DEFAULT_SIDE:
        boxes = np.array([box for each in checked for _, box in each.sample.labels])
        small = np.percentile(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), 10)
        if small * _DEFAULT_SIDE / side >= _LEAST_OBJECT:
            size = _DEFAULT_SIDE
        else:
            scale = round(_LEAST_OBJECT / max(float(small), _LEAST_OBJECT), 2)
    return Preprocess(channels=channels, size=size, scale=scale or 1, level=plan.level)
