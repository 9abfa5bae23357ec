"""The one-stage network. Deeper maps are merged back down to one at the decoder's stride, where every size of object
is predicted.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.learn.train.model import Backbone, Model, conv
from appliance.vision.detect.decoders import OUTPUTS, OUTWARD, SLACK, STRIDE

# The assignment of cells to objects, and the loss.
#
# An object goes to the few cells inside it that already predict it best, and a cell's target score is the overlap of
# its box, so scores rank boxes by quality. Every box first grows by SLACK: then the smallest defect holds a cell's
# centre, and is not scored down for an error of one pixel.

CELLS_AN_OBJECT = 10

# With `presence`, a score says only that something is there. A thing goes to the cells where it shows best, such as the
# edges of a sheet of foil, however poor their boxes. The other cells inside it are hardly held against the network.
_FITNESS_POWER, _PRESENCE_FITNESS_POWER = 4, 1
_PRESENCE_INSIDE = 0.1
_PLACING, _PRESENCE_PLACING = 1.5, 0.5


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU of boxes that broadcast together, and the share of their hull that neither covers."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    hull = (torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])).prod(-1)
    union = (a[..., 2:] - a[..., :2]).clamp(min=0).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return shared / union, 1 - union / hull


def _assign(scores: Tensor, boxes: Tensor, centres: Tensor, objects: Tensor, power: int) -> tuple[Tensor, ...]:
    """The object, the cell and the target score of every cell that answers for one. Its overlap counts by `power`."""
    outward = boxes.new_tensor(OUTWARD)
    images = objects[:, 0].long()
    class_ids = objects[:, 1].long()
    truth = objects[:, None, 2:] + SLACK * outward
    inside = ((truth - centres) * outward >= 0).all(-1)
    iou = _overlap(boxes[images], truth)[0].clamp(min=0.01) * inside
    fitness = scores[images, :, class_ids].clamp(min=1e-4).sqrt() * iou**power
    best = fitness.topk(min(CELLS_AN_OBJECT, fitness.shape[1])).indices
    claim = torch.zeros_like(iou).scatter(1, best, iou.gather(1, best))
    strongest = boxes.new_zeros(boxes.shape[:2]).scatter_reduce(0, images[:, None].expand_as(claim), claim, "amax")
    won = (claim > 0) & (claim == strongest[images])
    fitness, iou = fitness * won, iou * won
    target = fitness / fitness.amax(1, keepdim=True).clamp(min=1e-20) * iou.amax(1, keepdim=True)
    return *won.nonzero(as_tuple=True), target[won]


def detection_loss(logits: Tensor, offsets: Tensor, objects: Tensor, presence: bool = False) -> tuple[Tensor, Tensor]:
    """The loss, and each cell's highest score [n, h, w] where no object is near it.

    `objects` has a row an object: image, class, x0, y0, x1, y1.
    """
    count, _, height, width = logits.shape
    logits, offsets = (part.float().permute(0, 2, 3, 1).flatten(1, 2) for part in (logits, offsets))
    outward = logits.new_tensor(OUTWARD)
    rows, columns = torch.meshgrid(*(torch.arange(n, device=logits.device) for n in (height, width)), indexing="ij")
    centres = (torch.stack([columns, rows, columns, rows], -1).flatten(0, 1) + 0.5) * STRIDE
    boxes = centres + outward * (STRIDE * offsets.clamp(-8, 8).sinh() + SLACK)
    scores = logits.sigmoid()
    power = _PRESENCE_FITNESS_POWER if presence else _FITNESS_POWER
    owner, cell, quality = _assign(scores.detach(), boxes.detach(), centres, objects, power)
    image = objects[owner, 0].long()
    kind = objects[owner, 1].long()
    truth = objects[owner, 2:]

    target = torch.zeros_like(logits).index_put((image, cell, kind), quality)
    if presence:
        within, where = ((objects[:, None, 2:] - centres) * outward >= 0).all(-1).nonzero(as_tuple=True)
        cells = objects[within, 0].long(), where, objects[within, 1].long()
        weights = torch.ones_like(logits).index_put(cells, logits.new_tensor(_PRESENCE_INSIDE))
        # Many things hardly show. A focal weight would spend the network on those, and leave plain ones scoring low.
        missed = functional.softplus(-logits) * 0.5 * (1.1 - scores.detach())
        naming = torch.where(target > 0, missed, functional.softplus(logits) * scores**2 * weights)
    else:
        naming = functional.binary_cross_entropy_with_logits(logits, target, reduction="none") * (scores - target) ** 2
    iou, waste = _overlap(boxes[image, cell], truth + SLACK * outward)
    wanted = ((truth - centres[cell]) * outward / STRIDE).asinh()
    placing = 1 - iou + waste + 0.25 * (offsets[image, cell] - wanted).abs().mean(1)
    placing = placing * (_PRESENCE_PLACING if presence else _PLACING)
    loss = (naming.sum() + (placing * quality).sum()) / quality.sum().clamp(min=count / 4)

    near = ((objects[:, None, 2:] - centres) * outward >= -2 * STRIDE).all(-1).float()
    clear = near.new_zeros(count, len(centres)).index_add(0, objects[:, 0].long(), near) == 0
    return loss, (scores.detach().amax(2) * clear).view(count, height, width)


# The one-stage network.

_WIDEST = 128


class OneStage(Model):
    def __init__(self, stages: Backbone, classes: int, presence: bool = False) -> None:
        super().__init__()
        self._presence = presence
        self.stages = stages
        self.takes_four_channels = 2 in stages.widths
        self.outputs = {name: {0: "n", 2: f"{name}_h", 3: f"{name}_w"} for name in OUTPUTS}
        widths = [width for stride, width in reversed(stages.widths.items()) if stride >= STRIDE]
        merges = list(pairwise([widths[0], *(min(width, _WIDEST) for width in widths[1:])]))
        self.narrow = nn.ModuleList(conv(deep, shallow, 1) for deep, shallow in merges)
        self.beside = nn.ModuleList(conv(w, _WIDEST, 1) if w > _WIDEST else nn.Identity() for w in widths[1:])
        self.blend = nn.ModuleList(conv(shallow, shallow) for _, shallow in merges)
        self.logits = nn.Conv2d(merges[-1][1], classes, 1)
        self.reaches = nn.Conv2d(merges[-1][1], 4, 1)  # The box offsets, by their name in stored weights.
        nn.init.constant_(self.logits.bias, -4.6)  # nearly every cell is background
        nn.init.constant_(self.reaches.bias, 1.0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, *shallower = reversed(self.stages(x).values())
        for narrow, beside, blend, shallow in zip(self.narrow, self.beside, self.blend, shallower, strict=False):
            x = blend(beside(shallow) + functional.interpolate(narrow(x), scale_factor=2.0))
        return self.logits(x), self.reaches(x)

    def loss(self, x: Tensor, objects: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        logits, offsets = self(x)
        return detection_loss(logits, offsets, objects, self._presence)
