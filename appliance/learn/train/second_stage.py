"""The cage's second stage: the close-ups that it learns from, its network, and its training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from appliance.learn.train.export import as_floats
from appliance.learn.train.model import Backbone, Model
from appliance.learn.train.optimiser import Optimiser, has_bfloat16
from appliance.progress import progress
from appliance.sim.cartridges.synthetic import FAINT, Labelled
from appliance.vision.cage.candidates import CHANNELS, GRAINS, SURROUNDS, close_ups
from appliance.vision.detect.detector import Detector
from appliance.vision.detect.second_stage import BOX_UNIT, MOST_SPOTS, OUTPUTS, box_scales, run_first_stage
from appliance.vision.settings import VIEWS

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
    faint = np.array([(view, *box) for view in range(VIEWS) for name, box in labels[view] if name == FAINT])
    boxes = np.zeros((len(places), 4), np.float32)
    truth = np.array(
        [(view, classes.index(name), *box) for view in range(VIEWS) for name, box in labels[view] if name in rejecting]
    )
    if len(truth):
        outside = _outside(places, truth[:, 0], truth[:, 2:])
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
    if len(faint):
        class_ids[(class_ids == NOTHING) & (_outside(places, faint[:, 0], faint[:, 1:]).min(1) <= _NEAR)] = UNCLEAR
    pixels = close_ups(surface, places, np.pad(first.scores, (0, len(plain))))
    return CloseUpSet(pixels, class_ids, boxes, bool(len(truth)), bool(certain))


def _outside(places: np.ndarray, views: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """How far each place lies outside each box, [place, box]."""
    gaps = np.maximum(boxes[:, :2] - places[:, None, 1:], places[:, None, 1:] - boxes[:, 2:]).max(2)
    return np.where(places[:, :1] == views, gaps, np.inf)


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
_FURTHER_SHARE = 0.25
"""Of the learning rate, for a network that is trained further."""
_DRAWN_AHEAD, _ODDS, _REMEMBERED = 50, (0.15, 3), 0.85


class SecondStageNet(Model):
    """`start` is an exported one to go on from. Its batch norms are part of its kernels, so this then has none."""

    def __init__(self, classes: int, start: bytes | None = None) -> None:
        super().__init__()
        layers = []
        width = CHANNELS
        for after, kernel, stride in _LAYERS:
            norm = nn.Identity() if start else nn.BatchNorm2d(after)
            layers += [nn.Conv2d(width, after, kernel, stride, bias=bool(start)), norm, nn.ReLU(True)]
            width = after
        self.stages = Backbone({1: nn.Sequential(*layers)}, {1: width}, pretrained=bool(start))
        self.outputs = {name: {0: "n"} for name in OUTPUTS}
        self.logits = nn.Conv2d(width, classes, 1)
        self.boxes = nn.Conv2d(width, 4, 1)
        for weight, stored in zip(self.parameters(), _kernels_and_biases(start), strict=True) if start else ():
            weight.data = torch.tensor(stored)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (x,) = self.stages(x).values()
        return self.logits(x), self.boxes(x)

    def losses(self, x: Tensor, class_ids: Tensor, boxes: Tensor) -> Tensor:
        """A loss for each close-up."""
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(x.device)):
            logits, placed = (each.flatten(1).float() for each in self(x))
        defect = (class_ids != NOTHING).float()
        finding = functional.softplus((1 - 2 * defect) * logits.logsumexp(1) + _MARGIN * defect)
        naming = functional.cross_entropy(logits, (class_ids - 1).clamp(min=0), reduction="none")
        return finding + _DETAIL_WEIGHT * defect * (naming + (placed - boxes).abs().mean(1))


def _kernels_and_biases(model: bytes) -> Iterator[np.ndarray]:
    """Those of each convolution of an INT8 model in turn, as floats."""
    graph = onnx.load_from_string(model).graph
    values = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in values:
            levels, scale = (values[name] for name in node.input[:2])
            values[node.output[0]] = (levels.T * scale).T.astype(np.float32)
        elif node.op_type == "Conv":
            yield from (values[name] for name in node.input[1:])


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
    close_up_sets: Sequence[CloseUpSet], classes: int, steps: int, rng: np.random.Generator, start: bytes | None
) -> SecondStageNet:
    """Most close-ups are plain, so each is drawn by how wrong it last was, and weighted to make up for that."""
    pixels, class_ids, boxes = (
        np.concatenate([getattr(each, name)[each.class_ids != UNCLEAR] for each in close_up_sets])
        for name in ("pixels", "class_ids", "boxes")
    )
    network = SecondStageNet(classes, start).to(memory_format=torch.channels_last)
    optimiser = Optimiser(network, _FURTHER_SHARE)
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
