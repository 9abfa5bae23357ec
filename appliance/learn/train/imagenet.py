"""Backbones that were trained on ImageNet, from timm.

Once trained, their normalisation is frozen and folded into the convolutions, and their first stages are left as they
are. On a CPU that makes a step more than twice as quick, and small batches cannot unsettle the statistics.
"""

from itertools import pairwise
from pathlib import Path

import timm
import torch
from torch import nn

from appliance.errors import InputError
from appliance.learn.train.model import Backbone, Folded
from appliance.vision.detect.preprocess import GREY, UNIT

HUB_NAMES = {
    "mobilenet": "mobilenetv4_conv_small.e2400_r224_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
}
_WEIGHTS_FILE = "model.safetensors"
_FROZEN_UP_TO = 4


def timm_model(net: str, load: bool, weights: Path | None) -> nn.Module:
    """With `load`, its weights are from the hub, or from `weights`: a file, or a folder as the hub has it."""
    if load and weights:
        file = weights / _WEIGHTS_FILE if weights.is_dir() else weights
        try:
            return timm.create_model(HUB_NAMES[net], pretrained=True, pretrained_cfg_overlay={"file": str(file)})
        except Exception:  # the readers' errors share no base class
            raise InputError(
                f"{file}: is missing, or is not the weights of {net}. Give {_WEIGHTS_FILE} of timm/{HUB_NAMES[net]}."
            ) from None
    try:
        return timm.create_model(HUB_NAMES[net], pretrained=load)
    except Exception as error:  # the hub's errors share no base class
        raise InputError(
            f"cannot fetch timm/{HUB_NAMES[net]} from Hugging Face ({error}). Download its {_WEIGHTS_FILE} elsewhere "
            "and give it as --weights, or give --from BUNDLE or --from-scratch."
        ) from None


def imagenet_backbone(net: str, channels: int, load: bool, trained: bool, weights: Path | None = None) -> Backbone:
    """`trained` says that weights will be there, whether loaded now or from a bundle afterwards."""
    model = timm_model(net, load, weights)
    _take_our_pixels(model, channels)
    stages = {stride: nn.Sequential(*layers) for stride, layers in _stages(net, model).items()}
    x = torch.zeros(1, channels, 32, 32)
    widths = {}
    for stride, stage in stages.items():
        x = stage.eval()(x)
        widths[stride] = x.shape[1]
        if trained:
            _fold(stage.requires_grad_(stride > _FROZEN_UP_TO))
    backbone = Backbone(stages, widths, pretrained=trained)
    if trained and net == "mobilenet":
        backbone.links = _links(backbone)
    return backbone


def _links(mobilenet: Backbone) -> list[tuple[Folded, Folded]]:
    """Only within a stage or a block: what either gives may have several readers."""
    stages = list(mobilenet)
    chains = [*stages[:3], *(block for stage in stages[3:] for block in stage[0])]
    layers = ([layer for layer in chain.modules() if isinstance(layer, Folded)] for chain in chains)
    return [link for chain in layers for link in pairwise(chain)]


def _stages(net: str, model: nn.Module) -> dict[int, list[nn.Module]]:
    if net == "vgg16":
        layers = list(model.features)
        return {1: layers[:4], 2: layers[4:9], 4: layers[9:16], 8: layers[16:23], 16: layers[23:30]}
    if net == "mobilenet":
        return {2: [model.conv_stem, model.bn1]} | {4 << depth: [model.blocks[depth]] for depth in range(4)}
    deeper = {8: [model.layer2], 16: [model.layer3], 32: [model.layer4]}
    return {2: [model.conv1, model.bn1, model.act1], 4: [model.maxpool, model.layer1]} | deeper


@torch.no_grad()
def _take_our_pixels(model: nn.Module, channels: int) -> None:
    """Rewrite the first layer from ImageNet's normalised RGB to our BGR or grey."""
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    mean, deviation = (255 * torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    bias = (first.weight * (GREY - mean) / deviation).sum((1, 2, 3))
    if first.bias is None:
        model.bn1.running_mean -= bias
    else:
        first.bias += bias
    weight = (first.weight / (UNIT * deviation)).flip(1)
    first.weight = nn.Parameter(weight if channels == 3 else weight.sum(1, keepdim=True))
    first.in_channels = channels


def _fold(module: nn.Module) -> None:
    children = list(module.named_children())
    for (name, child), (after, norm) in zip(children, [*children[1:], ("", None)], strict=False):
        if isinstance(child, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            activation = getattr(norm, "act", nn.Identity())  # timm keeps some activations in the norm
            relu = isinstance(activation, nn.ReLU)
            setattr(module, name, Folded(child, norm, relu))
            setattr(module, after, nn.Identity() if relu else activation)
        elif not isinstance(child, nn.BatchNorm2d):
            _fold(child)
    for layer in (child for child in module.children() if isinstance(child, nn.ReLU)):
        layer.inplace = False  # in place on a view, the backward pass copies the whole map
