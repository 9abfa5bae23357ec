"""Backbones that were trained on ImageNet, from timm.

Once trained, their normalisation is frozen and folded into the convolutions, and their first stages are left as they
are. On a CPU that makes a step more than twice as quick, and small batches cannot unsettle the statistics.
"""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from appliance.errors import InputError
from appliance.learn.train.model import Backbone
from appliance.vision.detect.preprocess import GREY, UNIT

HUB_NAMES = {
    "mobilenet": "mobilenetv4_conv_small.e2400_r224_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
}
_FROZEN_UP_TO = 4


class _Folded(nn.Module):
    """A convolution and the batch norm after it, in one pass."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.conv = conv
        self.norm = norm
        if conv.groups > 1 and conv.kernel_size > (3, 3):  # their gradients alone would take a sixth of each step
            self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = conv.weight * scale[:, None, None, None]
        bias = norm.bias - norm.running_mean * scale
        if self.training and conv.kernel_size == conv.stride == (1, 1):  # twice as quick as the convolution
            return functional.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


def imagenet_backbone(net: str, channels: int, download: bool, trained: bool) -> Backbone:
    """`trained` says that weights will be there, whether downloaded now or loaded afterwards."""
    try:
        model = timm.create_model(HUB_NAMES[net], pretrained=download)
    except Exception as error:  # the hub's errors share no base class
        raise InputError(
            f"--net {net}: cannot fetch timm/{HUB_NAMES[net]} from Hugging Face ({error}). Run once where it can be "
            "reached and copy ~/.cache/huggingface here, or give --from BUNDLE or --from-scratch."
        ) from None
    _take_our_pixels(model, channels)
    stages = {stride: nn.Sequential(*layers) for stride, layers in _stages(net, model).items()}
    x = torch.zeros(1, channels, 32, 32)
    widths = {}
    for stride, stage in stages.items():
        x = stage.eval()(x)
        widths[stride] = x.shape[1]
        if trained:
            _fold(stage.requires_grad_(stride > _FROZEN_UP_TO))
    return Backbone(stages, widths, pretrained=trained)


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
            setattr(module, name, _Folded(child, norm))
            setattr(module, after, getattr(norm, "act", nn.Identity()))  # timm keeps some activations in the norm
        elif not isinstance(child, nn.BatchNorm2d):
            _fold(child)
    for relu in (child for child in module.children() if isinstance(child, nn.ReLU)):
        relu.inplace = False  # in place on a view, the backward pass copies the whole map
