"""What the training loop and the exporter need of a model, and the backbones that every model is built on."""

from itertools import pairwise

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

# Backbones: from a picture to a map at each stride. Every architecture takes any of them.
#
# Our own are plain convolutions and ReLU, which is what INT8 runs fastest and with least loss. Their stem drops to a
# quarter of the resolution at once, since on a CPU the full-size layers cost most and learn least.

PLAIN = {
    "tiny": ((16,), (32, 32), (64, 64, 64)),
    "small": ((32,), (48, 48), (96, 96), (128, 128, 128)),
    "medium": ((32, 32), (64, 64, 64), (128, 128, 128), (192, 192, 192)),
}
"""Output channels of each convolution, a stage for each stride from 4 up."""


class Folded(nn.Module):
    """A pretrained convolution, the frozen batch norm after it and perhaps a ReLU, in one pass."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, relu: bool) -> None:
        super().__init__()
        self.conv = conv
        self.norm = norm
        self.relu = relu
        if conv.groups > 1 and conv.kernel_size > (3, 3):  # their gradients alone would take a sixth of each step
            self.requires_grad_(False)

    def kernel(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias."""
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        return self.conv.weight * scale[:, None, None, None], self.norm.bias - self.norm.running_mean * scale

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        weight, bias = self.kernel()
        if self.training and conv.kernel_size == conv.stride == (1, 1):  # twice as quick as the convolution
            pixels = x.permute(0, 2, 3, 1)
            rows = self._activated(functional.linear(pixels.flatten(0, 2), weight.flatten(1), bias))
            return rows.unflatten(0, pixels.shape[:3]).permute(0, 3, 1, 2)
        shape = conv.stride, conv.padding, conv.dilation, conv.groups
        if conv.groups > 1 and conv.stride != (1, 1):  # On a CPU, its gradient takes 70 times as long in bfloat16.
            with torch.autocast("cpu", enabled=False):
                return self._activated(functional.conv2d(x.float(), weight, bias, *shape).to(x.dtype))
        return self._activated(functional.conv2d(x, weight, bias, *shape))

    def _activated(self, x: Tensor) -> Tensor:
        return x.relu_() if self.relu else x


class Backbone(nn.ModuleList):
    """A stage a stride. `widths` gives each stride's channels, shallowest first.

    `links` are pairs of layers of which the second alone reads the first's output.
    """

    def __init__(self, stages: dict[int, nn.Module], widths: dict[int, int], pretrained: bool = False) -> None:
        super().__init__(stages.values())
        self.widths = widths
        self.pretrained = pretrained
        self.links: list[tuple[Folded, Folded]] = []

    def forward(self, x: Tensor) -> dict[int, Tensor]:
        maps = {}
        for stride, stage in zip(self.widths, self, strict=False):
            maps[stride] = x = stage(x)
        return maps

    def cut(self, deepest: int) -> "Backbone":
        """Drop the stages past stride `deepest`."""
        self.widths = {stride: width for stride, width in self.widths.items() if stride <= deepest}
        del self[len(self.widths) :]
        return self


def conv(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, padding, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)
    )


def plain_backbone(net: str, channels: int) -> Backbone:
    stages, widths = {}, {}
    for depth, layers in enumerate(PLAIN[net]):
        entry = conv(channels, layers[0], 3, 2) if depth else conv(channels, layers[0], 6, 4)
        stages[4 << depth] = nn.Sequential(entry, *(conv(*pair) for pair in pairwise(layers)))
        widths[4 << depth] = channels = layers[-1]
    return Backbone(stages, widths)


# What the training loop and the exporter need of a network, whatever its architecture.


class Model(nn.Module):
    """`forward` is what gets exported: from floats [n, channels, h, w] to the tensors that `outputs` names."""

    stages: Backbone
    outputs: dict[str, dict[int, str]]
    """Each output's name, and its axes that vary with the input."""

    one_loss = True
    """False if the loss means different things as training goes on, so that it cannot tell when to stop early."""

    takes_four_channels = False
    """In INT8, its input is filled up to four channels. ONNX Runtime runs a fine first layer six times as fast so."""

    def loss(self, x: Tensor, objects: Tensor, progress: float) -> tuple[Tensor, Tensor | None]:
        """The loss, and if it can tell, scores [n, h, w] of what it saw where nothing is, on any even grid.

        `objects` has a row an object: image, class, x0, y0, x1, y1. `progress` runs from 0 to 1.
        """
        raise NotImplementedError

    def phase(self, progress: float) -> float:
        """How far the present phase of the schedule has come. The learning rate falls to zero over each."""
        return progress

    def metadata(self) -> dict[str, str]:
        """What the architecture's decoder needs to know."""
        return {}

    def float_nodes(self, graph: onnx.GraphProto) -> list[str]:
        """The output layers stay in floating point, as they are cheap and their precision is the scores' and boxes'."""
        return [node.name for node in graph.node if node.output[0] in self.outputs]
