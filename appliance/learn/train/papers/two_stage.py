"""Faster R-CNN, plain (`frcnn`), on fused maps (`hyper`) or with three proposal branches (`mcrpn`).

Only the neck and the anchors differ. Both stages work on boxes grown by SLACK, so that a defect of three pixels still
overlaps an anchor and is pooled with some of its surroundings. The decoder takes the SLACK off again.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from appliance.learn.train.model import Backbone, Model, conv
from appliance.learn.train.papers.regions import (
    Guesses,
    Proposer,
    RegionHead,
    Survivors,
    distinct,
    fitted_anchors,
    paper_anchors,
    with_truth,
)
from appliance.vision.detect.decoders import OUTWARD, SLACK
from appliance.vision.detect.two_stage import OUTPUTS

# What lies between the backbone and the proposals, which is all that tells the three Faster R-CNNs apart.
#
# A neck takes the backbone's maps and gives those that regions are proposed on and pooled from, both by stride.

DEEPEST = 16
_NEIGHBOURS = 5


def stop_at_16(stages: Backbone) -> Backbone:
    """Make a last stage at stride 32 part of the one before, dilated so that its weights keep their meaning.

    VGG16's deepest map, on which the papers build, is at stride 16. This way no backbone loses its deepest layers.
    """
    if 2 * DEEPEST in stages.widths:
        dilation = 1
        for layer in stages[-1].modules():
            if isinstance(layer, nn.Conv2d):
                layer.dilation, layer.padding = (dilation,) * 2, (dilation * layer.padding[0],) * 2
                if layer.stride != (1, 1):
                    layer.stride = (1, 1)
                    dilation = 2
    return stages


def by_true_stride(by_stage: dict[int, Any]) -> dict[int, Any]:
    return {min(stride, DEEPEST): value for stride, value in by_stage.items()}


class Branches(nn.Module):
    """The backbone's own maps at `strides`. Those in `dilated` pass through a module with that many channels out."""

    def __init__(self, widths: dict[int, int], strides: Sequence[int], dilated: dict[int, int]) -> None:
        super().__init__()
        self.widths = {stride: dilated.get(stride, widths[stride]) for stride in sorted(strides)}
        self.parts = nn.ModuleList(
            Dilated(widths[stride], width) if stride in dilated else nn.Identity()
            for stride, width in self.widths.items()
        )

    def forward(self, maps: dict[int, Tensor]) -> dict[int, Tensor]:
        return {stride: part(maps[stride]) for stride, part in zip(self.widths, self.parts, strict=True)}


class Dilated(nn.Module):
    """The dilated convolution module, which gives a shallow map a view 21 cells wide."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        narrow = after // 4
        self.reduce = conv(before, narrow, 1)
        self.arms = nn.ModuleList(Conv2dNormActivation(narrow, narrow, size, dilation=size) for size in (1, 3, 5))
        self.merge = conv(before + 3 * narrow, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        return self.merge(torch.cat([x, *(arm(reduced) for arm in self.arms)], 1))


class Fused(nn.Module):
    """The first map max-pooled and the last deconvolved to the size of the middle one, normalised and stacked."""

    def __init__(self, widths: dict[int, int], middle: int, each: int) -> None:
        super().__init__()
        self._strides = first, _, last = min(widths), middle, max(widths)
        self.widths = {middle: 3 * each}
        factor = last // middle
        self.parts = nn.ModuleList(
            [
                nn.Sequential(nn.MaxPool2d(middle // first), conv(widths[first], each)),
                conv(widths[middle], each),
                # A deconvolution whose kernel is its stride, in the form that ONNX Runtime can run in INT8.
                nn.Sequential(conv(widths[last], each * factor**2, 1), nn.PixelShuffle(factor)),
            ]
        )
        self.normalise = LocalResponseNorm(each)

    def forward(self, maps: dict[int, Tensor]) -> dict[int, Tensor]:
        parts = [self.normalise(part(maps[stride])) for stride, part in zip(self._strides, self.parts, strict=True)]
        return {self._strides[1]: torch.cat(parts, 1)}


class LocalResponseNorm(nn.Module):
    """torch's, with size 5, alpha 1 and beta 0.75. Its own is slow on a CPU and exports with branches."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        band = torch.ones(channels, channels).triu(-(_NEIGHBOURS // 2)).tril(_NEIGHBOURS // 2) / _NEIGHBOURS
        self.register_buffer("band", band[:, :, None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        root = (1 + functional.conv2d(x * x, self.band)).sqrt()
        return x / (root * root.sqrt())


# Faster R-CNN, plain (`frcnn`), on fused maps (`hyper`) or with three proposal branches (`mcrpn`).

MOST_REGIONS = 100
_CANDIDATES, _TRAINING_CANDIDATES = 1000, 300
_LEAST_LOGIT = -4.6
"""A proposal under one chance in a hundred is not pooled, unless it is its picture's best."""
_REGIONS_A_BATCH = 384
_ALTERNATIONS = 4


class _Widths(NamedTuple):
    branches: dict[int, int]  # by stride: of a proposal network, and out of a dilated module
    fused: int
    hidden: int


_PAPER = _Widths({4: 512, 8: 512, 16: 512}, 512, 1024)
_LIGHT = _Widths({4: 32, 8: 48, 16: 64}, 64, 192)


class TwoStage(Model):
    """`objects` has a row a training box: class, x0, y0, x1, y1. The rest are the options of `linesift train`."""

    def __init__(
        self,
        stages: Backbone,
        classes: int,
        objects: np.ndarray,
        *,
        arch: str,
        net: str,
        schedule: str = "joint",
        anchors: str = "fitted",
        branches: tuple[int, ...] = (4, 8, 16),
        modules: bool = True,
    ) -> None:
        super().__init__()
        self.stages = stop_at_16(stages)
        self.outputs = {name: {0: "regions"} for name in OUTPUTS}
        widths = by_true_stride(stages.widths)
        ours = _PAPER if net in ("vgg16", "resnet50") else _LIGHT
        if arch == "hyper":
            middle = list(stages.widths)[(len(stages.widths) - 1) // 2]
            self.neck = Fused(widths, middle, ours.fused * 3 // 8)
        elif arch == "mcrpn":
            self.neck = Branches(widths, branches, {s: ours.branches[s] for s in (4, 8)} if modules else {})
        else:
            self.neck = Branches(widths, [DEEPEST], {})
        layout = list(self.neck.widths), arch == "mcrpn"
        grown = objects[:, 1:] + SLACK * OUTWARD
        sizes = paper_anchors(*layout) if anchors == "paper" else fitted_anchors(*layout, grown)
        self.proposer = Proposer(self.neck.widths, ours.branches, sizes)
        self.head = RegionHead(sum(self.neck.widths.values()), ours.fused, ours.hidden, classes)
        self.one_loss = schedule == "joint"
        if not self.one_loss:
            # The first of the four steps trains a trunk of its own, which proposes for the second and is then dropped.
            self.scout = nn.ModuleList(deepcopy([self.stages, self.neck]))
            self.register_buffer("begun", torch.tensor(False))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = _maps([self.stages, self.neck], x)
        guesses = self.proposer(maps)
        logits, boxes = guesses.best(torch._shape_as_tensor(guesses.logits)[1].clamp(max=_CANDIDATES), _extent(x))
        margins = logits - (logits[:, :1] - 1e-3).clamp(max=_LEAST_LOGIT)
        rows = Survivors.apply(boxes, margins[:, None], MOST_REGIONS)
        return rows[:, 0], *self.head(maps, rows[:, 0], boxes[rows[:, 0], rows[:, 2]])

    def phase(self, progress: float) -> float:
        return progress if self.one_loss else progress * _ALTERNATIONS % 1

    def loss(self, x: Tensor, objects: Tensor, progress: float) -> tuple[Tensor, Tensor | None]:
        objects = objects + objects.new_tensor([0, 0, *SLACK * OUTWARD])
        if not self.one_loss:
            return self._alternate(x, objects, int(progress * _ALTERNATIONS))
        maps = _maps([self.stages, self.neck], x)
        guesses = self.proposer(maps)
        loss, false_scores = self.head.loss(maps, _regions(guesses, x, objects), objects, x.shape[2:])
        return loss + guesses.loss(objects), false_scores

    def _alternate(self, x: Tensor, objects: Tensor, step: int) -> tuple[Tensor, Tensor | None]:
        """Proposals; a separate detector on those; proposals on the detector's frozen trunk; the head alone."""
        trunk = nn.ModuleList([self.stages, self.neck])
        if not self.begun:  # not in the constructor, as starting weights are loaded after that
            self.scout.load_state_dict(trunk.state_dict())
            self.begun.fill_(True)
        self.scout.train(step == 0)
        trunk.train(step == 1)
        self.proposer.train(step in (0, 2))
        with torch.set_grad_enabled(step == 0):
            maps = _maps(self.scout if step < 2 else trunk, x)
        with torch.set_grad_enabled(self.proposer.training):
            guesses = self.proposer(maps)
        if self.proposer.training:
            return guesses.loss(objects), None
        if step == 1:
            maps = _maps(trunk, x)
        return self.head.loss(maps, _regions(guesses, x, objects), objects, x.shape[2:])

    def float_nodes(self, graph: onnx.GraphProto) -> list[str]:
        """INT8 is for the backbone and every convolution with a ReLU. Scores, boxes and pooling need their range."""
        relus = [node for node in graph.node if node.op_type == "Relu"]
        rectified = {name for node in relus for name in (*node.input, *node.output)}
        return [
            node.name
            for node in graph.node
            if not (
                node.name.startswith("/stages")
                or node.output[0] in rectified
                or (node.op_type in ("Concat", "MaxPool") and rectified.issuperset(node.input))
            )
        ]


def _maps(trunk: Iterable[nn.Module], x: Tensor) -> dict[int, Tensor]:
    stages, neck = trunk
    return neck(by_true_stride(stages(x)))


def _extent(x: Tensor) -> Tensor:
    return torch._shape_as_tensor(x)[[3, 2, 3, 2]].to(x.device, torch.float32)


def _regions(guesses: Guesses, x: Tensor, objects: Tensor) -> Tensor:
    """What the head trains on, [n, r, 4]: each picture's best proposals, repeated if there are too few."""
    count = max(8, _REGIONS_A_BATCH // max(len(x), 8))
    logits, boxes = guesses.best(min(_TRAINING_CANDIDATES, 16 * count, len(guesses.anchors)), _extent(x))
    slots = torch.arange(count, device=x.device)
    chosen = torch.stack([kept[slots % len(kept)] for kept in distinct(boxes, logits, count)])
    return with_truth(boxes.gather(1, chosen[..., None].expand(-1, -1, 4)), objects, _extent(x))
