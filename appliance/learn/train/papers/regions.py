"""The two stages of a Faster R-CNN: region proposals, and the head that classifies and places them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import box_iou, nms, roi_align

from appliance.learn.train.model import conv
from appliance.vision.detect.decoders import STRIDE

# The first stage: anchors, a region proposal network on each map, their losses, and the merged proposals.
#
# Everything works on a whole batch at once. torchvision's own proposal network loops over the pictures, which on small
# crops costs more than the convolutions, and exports for one picture only.

Sizes = dict[int, tuple[float, ...]]
"""The sides of the three square anchors of each stride. Each also comes twice as wide as tall, and the reverse."""

_RATIOS = (0.5, 1.0, 2.0)
_PERCENTILES = {4: (1, 10, 30), 8: (5, 25, 55), 16: (15, 50, 90)}
_OBJECT_IOU, _BACKGROUND_IOU, _SAME_REGION = 0.5, 0.3, 0.7
_BACKGROUND_WEIGHT = 0.1
"""Every background anchor counts this much. Sampling a fixed number would put each branch's scores on its own scale."""
_CODER = BoxCoder((1.0, 1.0, 1.0, 1.0))


def paper_anchors(strides: list[int], branched: bool) -> Sizes:
    return {s: (s * s, 2 * s * s, 4 * s * s) if branched else (128, 256, 512) for s in strides}


def fitted_anchors(strides: list[int], branched: bool, boxes: np.ndarray) -> Sizes:
    """Anchors that span the training boxes. Finer branches take the smaller ones."""
    sides = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], 1))
    return {s: tuple(np.percentile(sides, _PERCENTILES[s if branched else 16]).tolist()) for s in strides}


def match(overlap: Tensor, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From each object's overlaps with its picture's boxes, each box's best overlap and object, both [count, boxes]."""
    best = overlap.new_zeros(count, overlap.shape[1])
    best.scatter_reduce_(0, images[:, None].expand_as(overlap), overlap, "amax")
    objects, boxes = ((overlap == best[images]) & (overlap > 0)).nonzero(as_tuple=True)
    return best, torch.zeros_like(best, dtype=torch.long).index_put((images[objects], boxes), objects)


class Guesses(NamedTuple):
    """What the branches make of their anchors, laid end to end."""

    anchors: Tensor  # [anchors, 4]
    logits: Tensor  # [n, anchors]
    deltas: Tensor  # [n, anchors, 4]
    counts: list[int]  # anchors a branch

    def best(self, count: int | Tensor, extent: Tensor) -> tuple[Tensor, Tensor]:
        """The highest logits [n, count] of all branches, and their boxes, kept within `extent`."""
        logits, chosen = self.logits.detach().topk(count)
        deltas = self.deltas.detach().gather(1, chosen[..., None].expand(-1, -1, 4))
        boxes = _CODER.decode_single(deltas.flatten(0, 1), self.anchors[chosen.flatten()])
        return logits, boxes.clamp(min=0).minimum(extent).view_as(deltas)

    def loss(self, objects: Tensor) -> Tensor:
        """The sum of each branch's own cross-entropy and smooth L1."""
        images = objects[:, 0].long()
        truth = objects[:, 2:]
        overlap = box_iou(truth, self.anchors)
        # Every object is assigned its best anchor, however poor the overlap.
        overlap = overlap.scatter_add(1, overlap.argmax(1, keepdim=True), torch.ones_like(truth[:, :1]))
        best, owners = match(overlap, images, len(self.logits))
        positive = best >= _OBJECT_IOU
        weights = positive + _BACKGROUND_WEIGHT * (best < _BACKGROUND_IOU)
        errors = functional.binary_cross_entropy_with_logits(self.logits, positive.float(), weights, reduction="none")
        image, anchor = positive.nonzero(as_tuple=True)
        wanted = _CODER.encode_single(truth[owners[image, anchor]], self.anchors[anchor])
        placing = functional.smooth_l1_loss(self.deltas[image, anchor], wanted, reduction="none", beta=1 / 9)
        errors = errors.sum(0).index_add(0, anchor, placing.sum(1))
        branches = zip(errors.split(self.counts), positive.split(self.counts, 1), strict=True)
        return sum(error.sum() / own.sum().clamp(min=len(self.logits)) for error, own in branches)


class Proposer(nn.Module):
    def __init__(self, before: dict[int, int], hidden: dict[int, int], sizes: Sizes) -> None:
        super().__init__()
        shapes = AnchorGenerator(tuple(sizes.values()), (_RATIOS,) * len(sizes)).cell_anchors
        self.register_buffer("shapes", torch.stack(shapes), persistent=False)
        self.windows = nn.ModuleList(conv(before[stride], hidden[stride]) for stride in sizes)
        self.heads = nn.ModuleList(RPNHead(hidden[stride], len(shapes[0]), conv_depth=0) for stride in sizes)
        for head in self.heads:
            nn.init.constant_(head.cls_logits.bias, -4.6)  # nearly every anchor is background

    def forward(self, maps: dict[int, Tensor]) -> Guesses:
        anchors = []
        logits = []
        deltas = []
        for (stride, x), shapes, window, head in zip(maps.items(), self.shapes, self.windows, self.heads, strict=True):
            (scores,), (shifts,) = head([window(x)])
            logits.append(scores.float().permute(0, 2, 3, 1).flatten(1))
            deltas.append(shifts.float().permute(0, 2, 3, 1).reshape(x.shape[0], -1, 4))
            rows, columns = torch.meshgrid([torch.arange(side, device=x.device) for side in x.shape[2:]], indexing="ij")
            centres = stride * (torch.stack([columns, rows, columns, rows], 2).float() + 0.5)
            anchors.append((centres.view(-1, 1, 4) + shapes).view(-1, 4))
        return Guesses(torch.cat(anchors), torch.cat(logits, 1), torch.cat(deltas, 1), [len(a) for a in anchors])


def distinct(boxes: Tensor, scores: Tensor, most: int) -> list[Tensor]:
    """For each picture, the indices of its best boxes after NMS."""
    return [nms(own, ranks, _SAME_REGION)[:most] for own, ranks in zip(boxes, scores, strict=True)]


class Survivors(torch.autograd.Function):
    """`distinct` among the boxes with a positive score, as ONNX's batched NMS gives it: rows of picture, 0 and box."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, most: int) -> Tensor:
        kept = distinct(boxes, scores[:, 0], most)
        rows = [(n, 0, box) for n, own in enumerate(kept) for box in own.tolist() if scores[n, 0, box] > 0]
        return torch.tensor(rows, device=boxes.device)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, most: int) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([limit])) for limit in (most, _SAME_REGION, 0.0))
        rows = graph.op("NonMaxSuppression", boxes, scores, *limits)
        return rows.setType(boxes.type().with_dtype(torch.long).with_sizes([None, 3]))


# The second stage: pool each region to 7 x 7 from every map, fuse them, and name and place it with two layers.

BINS = 7
_SAMPLES = 2
_REGION_OBJECT_IOU = 0.5
_NEAR_TRUTH = 0.25
"""The share of a picture's training regions that are its own boxes, disturbed: the head learns before the proposals."""
_REGION_CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))


def pool(x: Tensor, regions: Tensor, stride: int) -> Tensor:
    """`roi_align` of regions [n, r, 4] that lie inside the picture, as two matrix products.

    Bilinear sampling is separable. On a CPU this is many times as quick as torchvision's, above all backwards.
    """
    count, channels, height, width = x.shape
    spots = (torch.arange(BINS * _SAMPLES, device=x.device) + 0.5) / (BINS * _SAMPLES)

    def weights(axis: int, side: int) -> Tensor:
        places = torch.lerp(regions[..., axis, None], regions[..., axis + 2, None], spots) / stride - 0.5
        tents = 1 - (places.clamp(0, side - 1)[..., None] - torch.arange(side, device=x.device)).abs()
        return tents.clamp(min=0).view(count, -1, _SAMPLES, side).mean(2)

    rows = weights(1, height) @ x.permute(0, 2, 3, 1).flatten(2)
    bins = weights(0, width).view(-1, 1, BINS, width) @ rows.view(-1, BINS, width, channels)
    return bins.permute(0, 3, 1, 2)


def with_truth(proposals: Tensor, objects: Tensor, extent: Tensor) -> Tensor:
    """`proposals` [n, r, 4], with the last of each picture that has objects replaced by boxes near those."""
    if not len(objects):
        return proposals
    count = len(proposals)
    slots = int(_NEAR_TRUTH * proposals.shape[1])
    own = objects[:, 0] == torch.arange(count, device=objects.device)[:, None]
    truth = objects[(own[:, None] + torch.rand(count, slots, len(objects), device=own.device)).argmax(2), 2:]
    near = truth + 0.12 * torch.randn_like(truth).clamp(-3, 3) * (truth[..., 2:] - truth[..., :2]).repeat(1, 1, 2)
    last = near.clamp(min=0).minimum(extent).where(own.any(1)[:, None, None], proposals[:, -slots:])
    return torch.cat([proposals[:, :-slots], last], 1)


class RegionHead(nn.Module):
    def __init__(self, before: int, fused: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.fuse = conv(before, fused, 1)
        self.layers = nn.Sequential(conv(fused * BINS**2, hidden, 1), conv(hidden, hidden, 1))
        self.predictor = FastRCNNPredictor(hidden, 1 + classes)
        nn.init.normal_(self.predictor.bbox_pred.weight, std=0.001)

    def forward(self, maps: dict[int, Tensor], owners: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [r, 1 + classes] and boxes [r, classes, 4], for regions [r, 4] of the pictures `owners`."""
        rois = torch.cat([owners[:, None].float(), regions], 1)
        logits, deltas = self._judge([roi_align(x, rois, BINS, 1 / s, _SAMPLES, True) for s, x in maps.items()])
        return logits, _REGION_CODER.decode_single(deltas[:, 4:], regions).view(regions.shape[0], -1, 4)

    def _judge(self, pooled: list[Tensor]) -> tuple[Tensor, Tensor]:
        fused = self.fuse(torch.cat(pooled, 1))
        # With the regions as the pixels of one column, a dense layer is a convolution, and is quantised as one.
        column = fused.permute(0, 2, 3, 1).reshape(1, -1, 1, self.layers[0][0].in_channels).permute(0, 3, 1, 2)
        logits, deltas = self.predictor(self.layers(column)[0, :, :, 0].T)
        return logits.float(), deltas.float()

    def loss(
        self, maps: dict[int, Tensor], regions: Tensor, objects: Tensor, size: torch.Size
    ) -> tuple[Tensor, Tensor]:
        """The loss on regions [n, r, 4], and a map of the scores of those that touch no object."""
        logits, deltas = self._judge([pool(x, regions, stride) for stride, x in maps.items()])
        images = objects[:, 0].long()
        flat = regions.flatten(0, 1)
        overlap = box_iou(objects[:, None, 2:], regions[images])[:, 0]
        best, owners = (part.flatten() for part in match(overlap, images, len(regions)))
        (positive,) = (best >= _REGION_OBJECT_IOU).nonzero(as_tuple=True)
        truth = objects[owners[positive]]
        labels = torch.zeros_like(owners).index_put((positive,), 1 + truth[:, 1].long())
        given = deltas.view(len(flat), -1, 4)[positive, labels[positive]]
        wanted = _REGION_CODER.encode_single(truth[:, 2:], flat[positive])
        placing = functional.smooth_l1_loss(given, wanted, reduction="sum", beta=1 / 9)
        naming = functional.cross_entropy(logits, labels, reduction="sum")
        false_scores = logits.detach().softmax(1)[:, 1:].amax(1) * (best == 0)
        return (naming + placing / 4) / max(len(positive), len(regions)), _on_grid(false_scores, regions, size)


def _on_grid(scores: Tensor, regions: Tensor, size: torch.Size) -> Tensor:
    height, width = (side // STRIDE for side in size)
    columns, rows = ((regions[..., :2] + regions[..., 2:]) / (2 * STRIDE)).long().unbind(2)
    cells = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    grid = scores.new_zeros(len(regions), height * width).scatter_reduce(1, cells, scores.view_as(cells), "amax")
    return grid.view(-1, height, width)
