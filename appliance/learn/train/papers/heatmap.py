"""The heat-map detector's patch classifier, run on every window of a picture at once.

No layer pads, and the strides multiply to the windows' step. So a cell of the output depends on its own window alone,
and is exactly what the classifier says of that window cut out. Only the picture is padded, with grey, so that a window
is centred on every cell up to its edges.
"""

import json

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.learn.train.model import Backbone, Model, conv
from appliance.vision.detect.heatmap import OUTPUT, SIZES, STEP, WINDOW

RIM = (WINDOW - STEP) // 2
_HIDDEN = 128
_REACH = 1.5 * STEP
"""A window shows an object whose centre is this near its own. That makes 3 x 3 of them, which the decoder sums."""


class HeatMap(Model):
    """`stages` is a plain backbone, and `objects` has a row a training box: class, x0, y0, x1, y1."""

    def __init__(self, stages: Backbone, classes: int, objects: np.ndarray) -> None:
        super().__init__()
        self.stages = stages.cut(STEP)
        self.outputs = {OUTPUT: {0: "n", 2: "rows", 3: "columns"}}
        side = _unpad(stages)
        stages[0][0][0].padding = (RIM, RIM)
        self.dense = conv(stages.widths[STEP], _HIDDEN, side)
        self.dense[0].padding = (0, 0)
        self.verdict = nn.Conv2d(_HIDDEN, 1 + classes, 1)
        self.verdict.bias.data[0] = 4.6  # nearly every window is background
        sides = objects[:, 3:] - objects[:, 1:3]
        self._sizes = [np.median(sides[objects[:, 0] == kind], 0).clip(1).round(1).tolist() for kind in range(classes)]

    def forward(self, x: Tensor) -> Tensor:
        return self.verdict(self.dense(self.stages(x)[STEP]))

    def loss(self, x: Tensor, objects: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        logits = self(x).float()
        rows, columns = (STEP * (torch.arange(side, device=x.device) + 0.5) for side in logits.shape[2:])
        centres = (objects[:, 2:4] + objects[:, 4:]) / 2
        away = torch.maximum((columns - centres[:, :1]).abs()[:, None], (rows - centres[:, 1:]).abs()[:, :, None])
        nearest = torch.full_like(logits[:, 0], torch.inf)
        labels = torch.zeros_like(nearest, dtype=torch.long)
        for (image, kind), distance in zip(objects[:, :2].long().tolist(), away, strict=True):
            labels[image][(distance < nearest[image]) & (distance <= _REACH)] = 1 + kind
            nearest[image] = nearest[image].minimum(distance)
        loss = functional.cross_entropy(logits, labels, reduction="sum") / (labels > 0).sum().clamp(min=len(x))
        return loss, logits.detach().softmax(1)[:, 1:].amax(1) * (nearest > WINDOW / 2)

    def metadata(self) -> dict[str, str]:
        return {SIZES: json.dumps(self._sizes)}


def fitting_scale(boxes: np.ndarray) -> float:
    """The power of two, up to the paper's 2, that brings the usual object nearest to half a window."""
    side = np.median((boxes[:, 2:] - boxes[:, :2]).max(1))
    return float(2 ** np.log2(WINDOW / 2 / max(side, 1)).round().clip(-4, 1))


def _unpad(stages: Backbone) -> int:
    """Take out all padding, and the last layers if a window is used up before them. Gives the side that is left."""
    side = WINDOW
    for stage in stages:
        for depth, (layer, *_) in enumerate(stage):
            if side < layer.kernel_size[0]:
                del stage[depth:]
                break
            layer.padding, side = (0, 0), (side - layer.kernel_size[0]) // layer.stride[0] + 1
    return side
