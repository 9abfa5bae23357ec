"""The close look's network, and its training: a small classifier of close-ups, which also boxes what it finds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.cage.close_ups import CHANNELS
from appliance.detect.close_look import OUTPUTS
from appliance.progress import progress
from appliance.training.backbones import Backbone
from appliance.training.export import as_floats
from appliance.training.lessons import NOTHING, UNCLEAR, Lesson
from appliance.training.optimiser import Optimiser
from appliance.training.trainee import Trainee

BATCH = 128
_LAYERS = ((32, 4, 2), (48, 3, 1), (64, 3, 1), (96, 3, 2), (128, 3, 1), (64, 1, 1))
"""Channels, kernel and stride. Nothing is padded, so a close-up ends as one cell."""
_BOX_WEIGHT = 0.1
_NOTHING_WEIGHT = 8
"""A frame has dozens of close-ups, and one false alarm among them rejects it."""
_DRAWN_AHEAD, _LEAST_ODDS = 50, 0.1


class CloseLookNet(Trainee):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers, width = [], CHANNELS
        for after, kernel, stride in _LAYERS:
            layers += [nn.Conv2d(width, after, kernel, stride, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
            width = after
        self.stages = Backbone({1: nn.Sequential(*layers)}, {1: width})
        self.outputs = {name: {0: "n"} for name in OUTPUTS}
        self.logits, self.boxes = nn.Conv2d(width, classes, 1), nn.Conv2d(width, 4, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (x,) = self.stages(x).values()
        return self.logits(x), self.boxes(x)

    def losses(self, x: Tensor, kinds: Tensor, boxes: Tensor) -> Tensor:
        """A loss for each close-up."""
        logits, placed = (each.flatten(1) for each in self(x))
        naming = functional.cross_entropy(functional.pad(logits, (1, 0)), kinds, reduction="none")
        return naming + _BOX_WEIGHT * (placed - boxes).abs().mean(1) * (kinds != NOTHING)


def train_close_look(lessons: Sequence[Lesson], classes: int, steps: int, rng: np.random.Generator) -> CloseLookNet:
    """Most close-ups are plain, so each is drawn by how wrong it last was, and weighted to make up for that."""
    pixels, kinds, boxes = (
        np.concatenate([getattr(each, name)[each.kinds != UNCLEAR] for each in lessons])
        for name in ("pixels", "kinds", "boxes")
    )
    network = CloseLookNet(classes).to(memory_format=torch.channels_last)
    optimiser = Optimiser(network)
    odds, worth = np.ones(len(kinds)), np.where(kinds == NOTHING, _NOTHING_WEIGHT, 1)
    for step in progress(range(steps), "training", unit="step"):
        if step % _DRAWN_AHEAD == 0:
            chances = odds / odds.sum()
            draws = rng.choice(len(kinds), (_DRAWN_AHEAD, BATCH), p=chances)
        drawn = draws[step % _DRAWN_AHEAD]
        losses = network.losses(*map(torch.from_numpy, (as_floats(pixels[drawn]), kinds[drawn], boxes[drawn])))
        (losses * torch.from_numpy(worth[drawn] / (chances[drawn] * len(kinds)))).mean().backward()
        optimiser.step(step, step / steps)
        odds[drawn] = np.sqrt(worth[drawn] * losses.detach().numpy()).clip(_LEAST_ODDS, 1)
    return network.eval()
