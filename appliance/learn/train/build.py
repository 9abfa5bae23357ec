"""From a labelled folder to a bundle: split, choose a recipe, train, export, choose thresholds, score."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np
import torch

from appliance.errors import InputError
from appliance.images import read_image
from appliance.imaging.baseline import best_seconds
from appliance.imaging.body import SENSOR, SUBJECT
from appliance.learn.datasets.audit import Checked, learnt_digests, learnt_list
from appliance.learn.datasets.folder import read_splits, set_apart
from appliance.learn.datasets.sample import Sample
from appliance.learn.report import TOO_FEW, figure, new_card, proof
from appliance.learn.scoring import look, score
from appliance.learn.thresholds import choose_thresholds
from appliance.learn.train.choose import choose, largest_input, with_mirrors
from appliance.learn.train.crops import Augment, Crops
from appliance.learn.train.export import export, load_weights, weights_file, with_mirror_images, with_network_of_start
from appliance.learn.train.fit import TrainingRun, read_checkpoint
from appliance.learn.train.model import PLAIN, Backbone, Model, plain_backbone
from appliance.learn.train.one_stage import OneStage
from appliance.learn.train.papers.heatmap import HeatMap
from appliance.learn.train.plan import Recipe, TrainingPlan
from appliance.progress import progress
from appliance.vision.detect.bundle import Bundle, Manifest, Origin, load_bundle
from appliance.vision.detect.detector import Detector

log = logging.getLogger(__name__)

_HELD_BATCHES = 12
_CALIBRATION_BATCHES = 16
_EXPORT_SECONDS = 8
_TIMED_RUNS = 10
_TIME_IN_HAND = 1.1
"""A trained network has detections to decode, which an untrained one lacks."""


def build_bundle(plan: TrainingPlan, origin: Origin, command: str, started: float) -> str:
    """Write the bundle within the plan's minutes of `started`, and give its INT8 scores as text."""
    torch.set_num_threads(plan.threads)
    cv2.setNumThreads(1)
    plan = with_network_of_start(plan)
    start = plan.start and load_bundle(plan.start).folder
    train, held = read_splits(plan.data)
    val, test = set_apart(held, learnt_digests(start) if start else ())
    job = _Job(plan, origin, train, _classes(plan, train))
    checkpoint = read_checkpoint(plan.out)
    recipe = choose(plan, origin, train, job.untrained_ms, checkpoint)
    log.info("training with %s", recipe.options())

    augment = Augment(recipe.flips, recipe.jitter, plan.mosaic, recipe.overlay)
    plain = Augment(recipe.flips)
    crops = Crops(progress(job.samples, "reading"), job.classes, recipe.preprocess, recipe.crop, augment)
    rng = np.random.default_rng(plan.seed)
    unseen = Crops(val, job.classes, recipe.preprocess, recipe.crop, plain)
    checks = [unseen.batch(rng, recipe.batch) for _ in range(_HELD_BATCHES)]
    run = job.start_run(recipe, crops.objects)
    if checkpoint:
        run.resume(checkpoint)
    # Scoring two models on an image, or calibrating on it, costs no more than training on it.
    passes = 2 ** len(recipe.mirrors.replace(",", ""))
    scored_pixels = np.prod(unseen.sizes, 1).mean() * len(held) * (1 + passes) / 2
    steps_after = scored_pixels / (recipe.batch * recipe.crop**2) + _CALIBRATION_BATCHES
    seconds = 60 * recipe.minutes - (time.monotonic() - started) - _EXPORT_SECONDS
    network = run.run(crops, checks, seconds, steps_after)

    fp32, int8 = export(network, [crops.batch(rng, recipe.batch, plain).pixels for _ in range(_CALIBRATION_BATCHES)])
    if plan.max_ms and recipe.mirrors and job.ms(recipe, int8) > plan.max_ms:
        recipe = with_mirrors(plan, origin, train, recipe, partial(job.ms, model=int8))
    bundle, scores, text = _judged(job, recipe, fp32, int8, val, test)
    data = "simulated" if origin.simulated else "real"
    effort = f"{run.schedule.steps} steps of {recipe.batch} crops of {recipe.crop} x {recipe.crop}"
    facts = [
        ("data", f"{data}: {len(train)} training, {len(val)} validation, {len(test)} test images"),
        ("training", f"{plan.arch}, net {recipe.net}{' from ImageNet' * network.stages.pretrained}, {effort}"),
        *scores,
    ]
    if plan.max_ms:
        ms = job.ms(recipe, int8)
        facts.append(("a frame", f"{ms:.1f} ms with --threads {plan.threads}, on the machine that trained it"))
        log.log(logging.WARNING if ms > plan.max_ms else logging.INFO, "a frame takes %.1f ms", ms)
    sections = {"Recipe": f"    {command}\n\nThat came to:\n\n    {recipe.options()}", "INT8 scores": text}
    learnt = learnt_list([sample.path for sample in job.samples], start)
    bundle.save(new_card(bundle, facts, sections) | learnt | weights_file(network, recipe.net))
    return text


def _classes(plan: TrainingPlan, train: Sequence[Checked]) -> tuple[str, ...]:
    classes = tuple(sorted({name for each in train for name, _ in each.sample.labels}))
    if not set(plan.harmless) < set(classes):
        raise InputError(f"{plan.data}: its classes are {', '.join(classes)}. Give --harmless some of these, not all.")
    return classes


@dataclass(frozen=True)
class _Job:
    """Makes the networks and bundles of one plan and its data, for any recipe."""

    plan: TrainingPlan
    origin: Origin
    train: Sequence[Checked]
    classes: tuple[str, ...]
    _untrained: dict[str, bytes] = field(default_factory=dict)

    @property
    def samples(self) -> list[Sample]:
        return [each.sample for each in self.train]

    def start_run(self, recipe: Recipe, objects: np.ndarray) -> TrainingRun:
        plan = self.plan
        torch.manual_seed(plan.seed)
        network = self._network(recipe, objects, load=plan.pretrained and not plan.start)
        if plan.start:
            load_weights(network, plan.start, self.classes)
        plan.out.mkdir(parents=True, exist_ok=True)
        shapes = [(name, value.shape) for name, value in network.state_dict().items()]
        names = [(sample.path.name, sample.labels) for sample in self.samples]
        identity = hashlib.sha256(repr((shapes, plan.anchors, recipe.preprocess, names)).encode()).hexdigest()
        return TrainingRun(network, plan, recipe, identity)

    def bundle(self, recipe: Recipe, model: bytes) -> Bundle:
        """Its thresholds are not yet chosen."""
        model = with_mirror_images(model, recipe.mirrors)
        manifest = Manifest(
            arch=self.plan.arch,
            sha256=hashlib.sha256(model).hexdigest(),
            origin=self.origin,
            preprocess=recipe.preprocess,
            classes=self.classes,
            rejecting=tuple(name for name in self.classes if name not in self.plan.harmless),
            thresholds=dict.fromkeys(self.classes, 0.5),
        )
        return Bundle(self.plan.out.absolute(), manifest, model)

    def ms(self, recipe: Recipe, model: bytes) -> float:
        """From the pixels of the largest training image to its boxes."""
        pixels = read_image(largest_input(recipe.preprocess, self.train).sample.path)
        detector = Detector(self.bundle(recipe, model), self.plan.threads)
        return 1000 * best_seconds(partial(detector.detect, [pixels]), _TIMED_RUNS)

    def untrained_ms(self, recipe: Recipe) -> float:
        if recipe.net not in self._untrained:
            crops = Crops(self._one_of_each_class(), self.classes, recipe.preprocess, recipe.crop, Augment())
            network = self._network(recipe, crops.objects, load=False)
            self._untrained[recipe.net] = export(network, [crops.batch(np.random.default_rng(0), 2).pixels])[1]
        return _TIME_IN_HAND * self.ms(recipe, self._untrained[recipe.net])

    def _one_of_each_class(self) -> list[Sample]:
        return list({name: sample for sample in self.samples for name, _ in sample.labels}.values())

    def _network(self, recipe: Recipe, objects: np.ndarray, load: bool) -> Model:
        """`objects` has a row a training box, in prepared pixels: class, x0, y0, x1, y1."""
        plan = self.plan
        if plan.arch == "heatmap" and recipe.net not in PLAIN:
            raise InputError(f"--arch heatmap: {recipe.net} sees past a window's edge. Give --net {', '.join(PLAIN)}.")
        backbone = self._backbone(recipe, load)
        if plan.arch == "yolo":
            at_a_kiosk = (self.origin.sensor, self.origin.subject) == (SENSOR, SUBJECT)
            return OneStage(backbone, len(self.classes), presence=at_a_kiosk)
        if plan.arch == "heatmap":
            return HeatMap(backbone, len(self.classes), objects)
        from appliance.learn.train.papers.two_stage import TwoStage  # torchvision takes seconds to import

        options = {name: getattr(plan, name) for name in ("arch", "schedule", "anchors", "branches", "modules")}
        return TwoStage(backbone, len(self.classes), objects, net=recipe.net, **options)

    def _backbone(self, recipe: Recipe, load: bool) -> Backbone:
        if recipe.net in PLAIN:
            return plain_backbone(recipe.net, recipe.preprocess.channels)
        from appliance.learn.train.imagenet import imagenet_backbone  # timm takes seconds to import

        return imagenet_backbone(recipe.net, recipe.preprocess.channels, load, self.plan.pretrained, self.plan.weights)


def _judged(
    job: _Job, recipe: Recipe, fp32: bytes, int8: bytes, val: Sequence[Sample], test: Sequence[Sample]
) -> tuple[Bundle, list[tuple[str, str]], str]:
    """The bundle with the thresholds that `val` chooses, and what `test` shows of it: rows of its card, and text."""
    held = [*val, *test]
    bundle = job.bundle(recipe, int8)
    found = {
        name: look(Detector(each, job.plan.threads), progress(held, f"scoring {name}"))
        for name, each in (("FP32", job.bundle(recipe, fp32)), ("INT8", bundle))
    }
    thresholds = choose_thresholds(val, found["INT8"][: len(val)], bundle.manifest, job.plan.false_rejects)
    manifest = bundle.manifest.model_copy(update={"thresholds": thresholds})
    text, enough = proof(test, found["INT8"][len(val) :], manifest)
    rows = [
        (f"mAP50 as {name}", figure(score(test, seen[len(val) :], manifest).map50) if enough else TOO_FEW)
        for name, seen in found.items()
    ]
    before, after = (score(held, seen, manifest).map50 or 0 for seen in found.values())
    rows.append(("INT8 changes mAP50 by", f"{after - before:+.3f}, on the validation and test images together"))
    return replace(bundle, manifest=manifest), rows, text
