"""A trained network as ONNX, in FP32 and in static INT8. Both take the prepared bytes, [n, h, w, channels].

Weights keep to seven bits: without VNNI a CPU adds two byte products in 16 bits, and full weights would saturate.
"""

import copy
import io
import logging
import tempfile
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional

from appliance.errors import InputError
from appliance.learn.train.model import PLAIN, Folded, Model
from appliance.learn.train.plan import TrainingPlan
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.decoders import INPUT, MIRRORS
from appliance.vision.detect.preprocess import GREY, UNIT

# Evening out the channels of a map before it is quantised.
#
# All channels of a map share one scale. In a pretrained MobileNet some are many times weaker than the rest and keep
# only a few levels, and a depthwise kernel then amplifies them. A ReLU lets a positive gain through, so each channel is
# scaled up where it is made, and down again where it is read (cross-layer equalisation, Nagel et al.).

_MOST_GAIN = 64


@torch.no_grad()
def equalised(network: Model, batches: Iterable[Tensor]) -> Model:
    """A copy that gives the same outputs, with even channels on inputs like `batches`, and no `Folded` layer."""
    network = copy.deepcopy(network).eval()
    peaks: dict[Folded, list[Tensor]] = defaultdict(list)

    def note(layer: Folded, _: tuple[Tensor], output: Tensor) -> None:
        peaks[layer].append(output.abs().amax((0, 2, 3)))

    links = network.stages.links
    hooks = [maker.register_forward_hook(note) for maker, _ in links]
    for batch in batches if links else ():
        network(batch)
    for hook in hooks:
        hook.remove()
    for maker, reader in (link for link in links if link[0] in peaks):
        peak = torch.stack(peaks[maker]).amax(0)
        gain = torch.where(peak > 0, peak.max() / peak, 1).clamp(max=_MOST_GAIN)
        if reader.conv.groups == 1:  # Each row of its kernel has one scale too, so the two share the unevenness.
            gain = gain.sqrt()
        maker.norm.weight *= gain
        maker.norm.bias *= gain
        reader.conv.weight /= gain[:, None, None] if reader.conv.groups == 1 else gain[:, None, None, None]
    _unfold(network)
    network.stages.links = []
    return network


def _unfold(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, Folded):
            child.conv.weight, child.conv.bias = map(nn.Parameter, child.kernel())
            setattr(module, name, nn.Sequential(child.conv, nn.ReLU()) if child.relu else child.conv)
        else:
            _unfold(child)


# Rounding kernels to seven bits so that their errors cancel.
#
# Rounding each weight to its nearest level is most of what INT8 loses. A layer's inputs are strongly correlated, so the
# weights that are not yet rounded can make up for the error of each one that is (the method of GPTQ, Frantar et al.).
# A channel's levels are those that the quantiser will choose, so it finds nothing left to round.

LEVELS = 64
_LEAST_CHANNELS = 16
"""Output layers have fewer, and stay in floating point."""
_MOST_INPUTS, _PATCHES_A_BATCH = 2048, 1024
_DAMPING = 0.01


@torch.no_grad()
def rounded(network: Model, batches: Iterable[Tensor]) -> Model:
    """A copy whose plain convolutions are rounded to suit inputs like `batches`."""
    network = copy.deepcopy(network).eval()
    patches: dict[nn.Conv2d, list[Tensor]] = defaultdict(list)
    random = torch.Generator().manual_seed(0)

    def note(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        every = functional.unfold(inputs[0], layer.kernel_size, layer.dilation, layer.padding, layer.stride)
        image, place = (torch.randint(n, (_PATCHES_A_BATCH,), generator=random) for n in every.shape[::2])
        patches[layer].append(every[image, :, place])

    hooks = [layer.register_forward_pre_hook(note) for layer in network.modules() if _suits(layer)]
    for batch in batches:
        network(batch)
    for hook in hooks:
        hook.remove()
    for layer, seen in patches.items():
        layer.weight.copy_(round_rows(layer.weight.flatten(1), torch.cat(seen)).view(layer.weight.shape))
    return network


def _suits(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d) or layer.groups > 1:
        return False
    return layer.out_channels >= _LEAST_CHANNELS and layer.weight[0].numel() <= _MOST_INPUTS


def round_rows(weights: Tensor, inputs: Tensor) -> Tensor:
    """`weights` [outputs, n] on LEVELS steps either side of zero, with little change to `inputs @ weights.T`."""
    power = (inputs.T @ inputs).double()
    power += torch.eye(len(power)) * (_DAMPING * power.diagonal().mean() + 1e-12)
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(power)), upper=True).float()
    step = weights.abs().amax(1).clamp(min=1e-12) / LEVELS
    levels = (weights.T / step).contiguous()
    largest = levels.abs() > LEVELS - 1e-3
    for n, level in enumerate(levels):
        # The largest weight of a channel stays the largest, as it is what sets the step.
        chosen = torch.where(largest[n], LEVELS * weights[:, n].sign(), level.round().clamp(-LEVELS, LEVELS))
        levels[n + 1 :].addr_(spread[n, n + 1 :], (chosen - level) / spread[n, n])
        level.copy_(chosen)
    return (levels * step).T.contiguous()


# A bundle's weights before quantisation, from which a later run can start. They are arrays alone: no code loads.

WEIGHTS = "weights.npz"


def weights_file(network: Model, net: str) -> dict[str, bytes]:
    """For `Bundle.save`. Kernels keep half precision. Statistics can pass its range, and are small."""
    arrays = {name: (value.half() if value.ndim > 1 else value).numpy() for name, value in _weights(network).items()}
    data = io.BytesIO()
    np.savez_compressed(data, net=net, pretrained=network.stages.pretrained, **arrays)
    return {WEIGHTS: data.getvalue()}


def with_network_of_start(plan: TrainingPlan) -> TrainingPlan:
    """A run that starts from a bundle has that bundle's backbone."""
    if not plan.start:
        return plan
    stored = _read(plan.start)
    depth = sum(name.startswith("stages.") and kernel.ndim == 4 for name, kernel in stored.items())
    net = str(stored.get("net", next((net for net in PLAIN if sum(map(len, PLAIN[net])) == depth), "")))
    if plan.net not in (None, net):
        raise InputError(f"{plan.start}: is of --net {net}, not {plan.net}. Leave --net out.")
    return replace(plan, net=net, pretrained=bool(stored.get("pretrained", True)))


@torch.no_grad()
def load_weights(network: Model, start: Path, classes: tuple[str, ...]) -> None:
    """Take every layer that fits. Another architecture or other classes leave some at their random initial values."""
    stored = _read(start)
    known = load_bundle(start).classes
    for name, value in _weights(network).items():
        if name not in stored:
            continue
        old = torch.from_numpy(stored[name]).float()
        if name.startswith("logits."):
            for kind in set(classes) & set(known) if old.shape[1:] == value.shape[1:] else ():
                value[classes.index(kind)] = old[known.index(kind)]
        elif old.shape == value.shape:
            value.copy_(old)
        elif name.startswith("stages.0.") and old.ndim == 4:  # the first layer, between grey and colour
            value.copy_(old.sum(1, keepdim=True) / value.shape[1])


def _weights(network: Model) -> dict[str, torch.Tensor]:
    return {name: value for name, value in network.state_dict().items() if value.is_floating_point()}


def _read(start: Path) -> dict[str, np.ndarray]:
    file = load_bundle(start).folder / WEIGHTS
    try:
        with np.load(file) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{file}: is missing or damaged. Give --from a whole bundle that 'train' wrote.") from None


# A trained network as ONNX, in FP32 and in static INT8.

_FLOATS = "floats"
_BYTE_CODING = {"scale": np.array(UNIT, np.float32), "zero_point": np.array(GREY, np.uint8)}


def as_floats(pixels: np.ndarray) -> np.ndarray:
    """Prepared bytes as the network reads them, [n, channels, h, w]."""
    return ((pixels.astype(np.float32) - GREY) * UNIT).transpose(0, 3, 1, 2)


def as_tensor(pixels: np.ndarray, device: torch.device | None = None) -> Tensor:
    """`as_floats` on `device`, to which only the bytes travel."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float().sub_(GREY).mul_(UNIT)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._feeds = ({_FLOATS: np.ascontiguousarray(as_floats(pixels))} for pixels in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def export(network: Model, batches: Sequence[np.ndarray]) -> tuple[bytes, bytes]:
    """The FP32 model, and the INT8 model with its ranges measured on `batches` of training crops."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plain, quantised = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        network = equalised(network, map(as_tensor, batches))
        _write(network, batches[0], plain)
        model = onnx.load(plain)
        _write(rounded(network, map(as_tensor, batches)), batches[0], plain)
        logging.disable(logging.WARNING)  # the quantiser advises a graph clean-up that this network does not need
        try:
            quantization.quantize_static(
                plain,
                quantised,
                _Calibration(batches),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=network.float_nodes(model.graph),
                extra_options={
                    "CalibMovingAverage": True,
                    "CalibMovingAverageConstant": 0.1,
                    # With any other coding the stem's bias would not fit the bytes, and it would run in floating point.
                    "TensorQuantOverrides": {_FLOATS: [dict(_BYTE_CODING)]},
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        models = model, onnx.load(quantised)
    for each in models:
        helper.set_model_props(each, network.metadata())
    fp32, int8 = models
    channels = batches[0].shape[3]
    if network.takes_four_channels:
        _widen_first_kernel(int8.graph, 4 - channels)
    return _taking_bytes(fp32, channels), _taking_bytes(int8, 4 if network.takes_four_channels else channels)


def _widen_first_kernel(graph: onnx.GraphProto, channels: int) -> None:
    """With zeros, so that whatever fills the new channels changes nothing."""
    first = next(node for node in graph.node if node.op_type == "Conv")
    stored = next(node.input[0] for node in graph.node if node.output[0] == first.input[1])
    kernel = next(each for each in graph.initializer if each.name == stored)
    widened = np.pad(numpy_helper.to_array(kernel), ((0, 0), (0, channels), (0, 0), (0, 0)))
    kernel.CopyFrom(numpy_helper.from_array(widened, stored))
    del graph.value_info[:]


def with_mirror_images(model: bytes, mirrors: str) -> bytes:
    """The one-stage model, marked so that its decoder judges these mirror images too."""
    if not mirrors:
        return model
    marked = onnx.load_from_string(model)
    helper.set_model_props(marked, {MIRRORS: mirrors})
    return marked.SerializeToString()


def _write(network: Model, pixels: np.ndarray, file: Path) -> None:
    torch.onnx.export(
        network.eval(),
        (as_tensor(pixels[:2]),),
        file,
        input_names=[_FLOATS],
        output_names=list(network.outputs),
        dynamic_axes={_FLOATS: {0: "n", 2: "h", 3: "w"}, **network.outputs},
        opset_version=17,
        dynamo=False,
    )


def _taking_bytes(model: onnx.ModelProto, channels: int) -> bytes:
    """The bytes of a picture already are its quantised form, so they replace the input and any coding of it."""
    graph = model.graph
    decoded = _FLOATS
    for coding in ("QuantizeLinear", "DequantizeLinear"):
        for node in [node for node in graph.node if node.op_type == coding and node.input[0] == decoded]:
            decoded = node.output[0]
            graph.node.remove(node)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in _BYTE_CODING.items())
    graph.node.insert(0, helper.make_node("Transpose", [INPUT], ["planes"], perm=[0, 3, 1, 2]))
    graph.node.insert(1, helper.make_node("DequantizeLinear", ["planes", *_BYTE_CODING], [decoded]))
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["n", "h", "w", channels]))
    return model.SerializeToString()
