"""What `train` does where it is not told: the backbone, the pictures' size, mirrors, crops and the run's length.

Only the training images, the minutes and the machine choose. No held-out image does.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from appliance.errors import InputError
from appliance.imaging.baseline import best_seconds
from appliance.learn.datasets.audit import Checked
from appliance.learn.train.fit import training_device
from appliance.learn.train.model import PLAIN
from appliance.learn.train.optimiser import has_bfloat16
from appliance.learn.train.papers.heatmap import fitting_scale
from appliance.learn.train.plan import Recipe, TrainingPlan
from appliance.vision.detect.bundle import Origin, load_bundle
from appliance.vision.detect.preprocess import MULTIPLE, Preprocess, padded

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 20.0
_COSTS = {"tiny": 0.25, "small": 0.5, "medium": 1.0, "mobilenet": 1.0, "resnet18": 6, "resnet50": 14, "vgg16": 40}
"""Roughly the time that each takes for a pixel, in training and in INT8."""
_FRAME_BUDGET = 2 * 320 * 320
"""Mirrors are added while a frame costs no more than this many pixels do through `mobilenet`, or twice as many where
VNNI speeds INT8 up. That is about a third of YOLO26n's time at 640."""
_XRAY_OVERLAY = 0.25

Timer = Callable[[Recipe], float]
"""The milliseconds that a frame would take on this machine."""


def choose(
    plan: TrainingPlan, origin: Origin, train: Sequence[Checked], timer: Timer, checkpoint: dict | None
) -> Recipe:
    """A run that resumes from `checkpoint` keeps those of its choices that depended on a clock."""
    if checkpoint and "net" in checkpoint:
        recipe = _recipe(plan, origin, train, plan.net or checkpoint["net"], checkpoint["shrink"])
        return with_mirrors(plan, origin, train, recipe, timer)
    net = plan.net or _best_net(plan, origin, train)
    if not plan.max_ms:
        return with_mirrors(plan, origin, train, _recipe(plan, origin, train, net, 1), timer)
    quickest = math.inf
    for each, shrink in _ever_quicker(plan, net):
        recipe = _recipe(plan, origin, train, each, shrink)
        quickest = min(quickest, timer(recipe))
        if quickest <= plan.max_ms:
            return with_mirrors(plan, origin, train, recipe, timer)
    raise InputError(
        f"--max-ms {plan.max_ms:g}: the quickest choice takes {quickest:.1f} ms a frame here. "
        "Allow more, or give --net tiny and a smaller --size."
    )


def _ever_quicker(plan: TrainingPlan, net: str) -> Iterator[tuple[str, float]]:
    """Backbones, each with how much the pictures shrink, from the most accurate down."""
    nets = [net] if plan.net else [net, *(each for each in ("small", "tiny") if _COSTS[each] < _COSTS[net])]
    for each in nets:
        shrinks = (1, 0.8, 0.65, 0.5) if each == nets[-1] else (1, 0.8)
        yield from ((each, shrink) for shrink in (shrinks[:1] if plan.size or plan.scale else shrinks))


def with_mirrors(plan: TrainingPlan, origin: Origin, train: Sequence[Checked], recipe: Recipe, timer: Timer) -> Recipe:
    """With as many of the mirror images that it trains on as the time for a frame allows."""
    if plan.mirrors or plan.arch != "yolo" or origin.sensor == "cage":
        return recipe
    flips = [flip for flip in "hv" if flip in recipe.flips]
    for count in range(len(flips), 0, -1):
        mirrored = replace(recipe, mirrors=",".join(flips[:count]))
        if plan.max_ms:
            fits = timer(mirrored) <= plan.max_ms
        else:
            pixels = np.mean([np.prod(_padded_shape(recipe.preprocess, each)) for each in train])
            budget = _FRAME_BUDGET * (2 if torch.cpu._is_vnni_supported() else 1)
            fits = 2**count * _COSTS[recipe.net] * pixels <= budget
        if fits:
            return mirrored
    return replace(recipe, mirrors="")


def _recipe(plan: TrainingPlan, origin: Origin, train: Sequence[Checked], net: str, shrink: float) -> Recipe:
    cage = origin.sensor == "cage"  # Its lamps stand above the part, its scale is calibrated, and its defects are tiny.
    preprocess = _shrunk(_preprocess(plan, origin, train), shrink)
    longest = max(max(_padded_shape(preprocess, each)) for each in train)
    crop = padded(plan.crop or min(_CAGE_CROP if cage and plan.arch == "yolo" else _CROP, longest))
    wanted = _wanted_pixels(net, preprocess, train, crop)
    affordable = _affordable_pixels(plan, net)
    batch = plan.batch or _batch(plan, crop, min(affordable, math.inf if plan.minutes else wanted))
    steps = plan.steps or (None if plan.minutes else round(wanted / (batch * crop**2), -2))
    expected = plan.steps or min(steps or math.inf, affordable / (batch * crop**2))
    return Recipe(
        net=net,
        preprocess=preprocess,
        shrink=shrink,
        mirrors="" if plan.mirrors in (None, "none") else str(plan.mirrors),
        crop=crop,
        batch=batch,
        flips=plan.flips or ("h" if cage else "h,v,t" if _lie_any_way(train) else "h,v"),
        jitter=(0.0 if cage else 0.25) if plan.jitter is None else plan.jitter,
        overlay=_XRAY_OVERLAY * (origin.sensor == "xray") if plan.overlay is None else plan.overlay,
        steps=int(steps) if steps else None,
        minutes=plan.minutes or DEFAULT_MINUTES,
        pretrained_share=_pretrained_share(expected),
    )


# The backbone. A pretrained one is as good or better, unless every class has many boxes and the run is long.

_MANY_BOXES = 250
_LONG_RUN_PIXELS = 4500 * 16 * 192**2


def _best_net(plan: TrainingPlan, origin: Origin, train: Sequence[Checked]) -> str:
    if plan.weights:
        return "mobilenet"
    if plan.arch != "yolo":
        return "small"
    if origin.sensor == "cage":
        return "tiny"
    long_run = (plan.steps * _BATCH_PIXELS if plan.steps else _affordable_pixels(plan, "medium")) >= _LONG_RUN_PIXELS
    rarest = min(Counter(name for each in train for name, _ in each.sample.labels).values())
    plain = "medium" if long_run else "small"
    if not plan.pretrained or (long_run and rarest >= _MANY_BOXES):
        return plain
    from appliance.learn.train.imagenet import timm_model  # timm takes seconds to import

    try:
        timm_model("mobilenet", load=True, weights=None)
    except InputError as error:
        log.warning("%s Training '%s' from scratch, which needs more images and time.", error, plain)
        return plain
    return "mobilenet"


# How the pictures are prepared.

_MOST_SIDE, _LEAST_SIDE = 640, 256
_ROOMY_OBJECT, _LEAST_OBJECT = 26, 12
"""Pixels across one of the smallest tenth of the objects: all that it gains from, and the least that it may get."""
_UNEVEN_LIGHT = 20
"""Grey levels by which the pictures' means scatter."""


def _preprocess(plan: TrainingPlan, origin: Origin, train: Sequence[Checked]) -> Preprocess:
    """A run that refines a bundle on more of the same subject prepares its images as that bundle did."""
    channels: Literal[1, 3] = 3 if any(each.coloured for each in train) else 1
    start = load_bundle(plan.start).manifest if plan.start and not (plan.size or plan.scale) else None
    if start and (start.arch, start.origin.sensor, start.origin.subject) == (plan.arch, origin.sensor, origin.subject):
        level = start.preprocess.level if plan.level is None else plan.level
        return start.preprocess.model_copy(update={"channels": channels, "level": level})
    scatter = np.std([each.thumbnail.mean() for each in train])
    uneven = bool(origin.sensor == "camera" and channels == 1 and scatter > _UNEVEN_LIGHT)
    prepare = partial(Preprocess, channels=channels, level=uneven if plan.level is None else plan.level)
    if plan.size or plan.scale:
        return prepare(size=plan.size, scale=plan.scale or 1)
    boxes = np.array([box for each in train for _, box in each.sample.labels])
    if plan.arch == "heatmap":  # its window is fixed
        return prepare(scale=fitting_scale(boxes))
    side = float(np.median([max(each.shape) for each in train]))
    small = max(float(np.percentile(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), 10)), 1)
    calibrated = origin.mm_per_px or plan.arch != "yolo"
    size = (
        _MOST_SIDE if calibrated else int(np.clip(padded(int(side * _ROOMY_OBJECT / small)), _LEAST_SIDE, _MOST_SIDE))
    )
    if size >= side:
        return prepare()
    if small * size / side >= _LEAST_OBJECT:
        return prepare(size=size)
    return prepare(scale=round(_LEAST_OBJECT / max(small, _LEAST_OBJECT), 2))


def _shrunk(preprocess: Preprocess, shrink: float) -> Preprocess:
    if shrink == 1:
        return preprocess
    if preprocess.size:
        return preprocess.model_copy(update={"size": max(round(preprocess.size * shrink / MULTIPLE), 1) * MULTIPLE})
    return preprocess.model_copy(update={"scale": round(preprocess.scale * shrink, 3)})


def _padded_shape(preprocess: Preprocess, image: Checked) -> tuple[int, ...]:
    return tuple(map(padded, preprocess.target(*image.shape)))


def largest_input(preprocess: Preprocess, train: Sequence[Checked]) -> Checked:
    """The image that takes longest to judge."""
    return max(train, key=lambda each: (np.prod(_padded_shape(preprocess, each)), np.prod(each.shape)))


_SLANT = 0.3
"""The mean logarithm of a class's width over its height, past which it has a direction of its own."""


def _lie_any_way(train: Sequence[Checked]) -> bool:
    """Whether every class is as often wide as tall, so that a picture may be turned by a quarter."""
    names = np.array([name for each in train for name, _ in each.sample.labels])
    boxes = np.array([box for each in train for _, box in each.sample.labels])
    width, height = np.maximum(boxes[:, 2:] - boxes[:, :2], 1).T
    for name in set(names):
        slants = np.log(width / height)[names == name]
        if abs(slants.mean()) > _SLANT + slants.std() / math.sqrt(len(slants)):
            return False
    return True


# The length of the run, counted in pixels of crops.

_CROP, _CAGE_CROP = 192, 64
_BATCH_PIXELS = 16 * 192**2
_ENOUGH_STEPS = 2500
_PASSES, _PASSES_FROM_SCRATCH = 150, 400
_LEAST_PIXELS = 1000 * _BATCH_PIXELS
_GPU_PIXELS_A_SECOND = 30 * _BATCH_PIXELS
_PIXELS_A_PRODUCT = 7000
"""How many `mobilenet` trains on while a CPU multiplies two matrices of 512 x 512, in float32."""


def _wanted_pixels(net: str, preprocess: Preprocess, train: Sequence[Checked], crop: int) -> float:
    """About as much as the images have to teach."""
    pixels = sum(max(math.prod(_padded_shape(preprocess, each)), crop**2) for each in train)
    return max(float(pixels) * (_PASSES_FROM_SCRATCH if net in PLAIN else _PASSES), _LEAST_PIXELS)


def _affordable_pixels(plan: TrainingPlan, net: str) -> float:
    """Within a factor of two or so."""
    seconds = 60 * (plan.minutes or DEFAULT_MINUTES)
    if training_device().type == "cuda":
        return seconds * _GPU_PIXELS_A_SECOND
    square = torch.ones(512, 512)
    products = seconds / best_seconds(partial(torch.mm, square, square), 5)
    return products * _PIXELS_A_PRODUCT * (2 if has_bfloat16(training_device()) else 1) / _COSTS[net]


def _batch(plan: TrainingPlan, crop: int, pixels: float) -> int:
    """A short run gains more from many steps than from large ones. With `--steps`, no clock has a say."""
    a_step = _BATCH_PIXELS if plan.steps else min(pixels / _ENOUGH_STEPS, _BATCH_PIXELS)
    return int(np.clip(a_step // crop**2, 8, 48))


def _pretrained_share(steps: float) -> float:
    """A long run at a high rate would wear away what ImageNet taught."""
    return float(np.clip(0.06 * math.sqrt(12_000 / max(steps, 1)), 0.06, 0.15))
