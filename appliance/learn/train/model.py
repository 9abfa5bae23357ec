"""What the training loop and the exporter need of a model, and the backbones that every model is built on."""

from itertools import pairwise

import onnx
from torch import Tensor, nn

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


class Backbone(nn.ModuleList):
    """A stage a stride. `widths` gives each stride's channels, shallowest first."""

    def __init__(self, stages: dict[int, nn.Module], widths: dict[int, int], pretrained: bool = False) -> None:
        super().__init__(stages.values())
        self.widths = widths
        self.pretrained = pretrained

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
