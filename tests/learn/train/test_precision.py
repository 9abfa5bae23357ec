"""What only some machines or backbones do: bfloat16 steps, and folded normalisation."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from appliance.errors import InputError
from appliance.learn.datasets.voc import write_voc
from appliance.learn.train.export import as_floats, as_tensor, equalised, export
from appliance.learn.train.imagenet import HUB_NAMES, imagenet_backbone
from appliance.learn.train.one_stage import OneStage
from appliance.vision.detect.detector import open_session

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(monkeypatch):
    """Seeded weights and statistics in place of a download."""
    create = timm.create_model

    def seeded(name, pretrained=False):
        torch.manual_seed(0)
        model = create(name)
        with torch.no_grad():
            for _ in range(20):
                model(torch.randn(2, 3, 64, 64))
        return model.eval()

    monkeypatch.setattr(timm, "create_model", seeded)
    return seeded


def logits(model, pixels):
    return open_session(model, 1).run(None, {"pixels": pixels})[0]


def filled(pixels, level):
    return np.pad(pixels, ((0, 0), (0, 0), (0, 0), (0, 4 - pixels.shape[3])), constant_values=level)


def test_a_folded_backbone_sees_our_bytes_as_timms_sees_its_own(hub):
    pixels = np.random.default_rng(0).integers(256, size=(1, 256, 256, 3), dtype=np.uint8)
    model = hub(HUB_NAMES["mobilenet"])
    theirs = (pixels[..., ::-1] / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    wanted = model.blocks[:2](model.bn1(model.conv_stem(torch.tensor(theirs).float().permute(0, 3, 1, 2))))
    ours = imagenet_backbone("mobilenet", 3, load=True, trained=True).cut(8)
    for training in (False, True):
        seen = ours.train(training)(torch.from_numpy(as_floats(pixels)))[8]
        assert torch.allclose(seen[..., 2:, 2:], wanted[..., 2:, 2:], atol=1e-3)  # the padding's grey differs


def test_uneven_channels_cost_a_pretrained_backbone_nothing_in_int8(hub):
    pixels = np.random.default_rng(0).integers(256, size=(4, 96, 96, 3), dtype=np.uint8)
    network = OneStage(imagenet_backbone("mobilenet", 3, load=True, trained=True), 2)
    with torch.no_grad():
        for _ in range(30):
            network(as_tensor(pixels))
    network.eval()

    def int8_error():
        fp32, int8 = export(network, [pixels])
        return (logits(int8, filled(pixels, 0)) - logits(fp32, pixels)).std()

    even = int8_error()
    with torch.no_grad():
        for maker, reader in (link for link in network.stages.links if link[1].conv.groups > 1):
            maker.norm.weight[::2] /= 30
            maker.norm.bias[::2] /= 30
            reader.conv.weight[::2] *= 30
        same = equalised(network, [as_tensor(pixels)])
        assert torch.allclose(same(as_tensor(pixels))[0], network(as_tensor(pixels))[0], atol=1e-3)
    assert int8_error() < 1.2 * even


@pytest.mark.parametrize("channels", [1, 3])
def test_what_fills_an_input_up_to_four_channels_changes_nothing(hub, channels):
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 64, channels), dtype=np.uint8)
    network = OneStage(imagenet_backbone("mobilenet", channels, load=True, trained=True), 2)
    with torch.no_grad():
        for _ in range(30):
            network(as_tensor(pixels))
    _, int8 = export(network.eval(), [pixels])
    black, white = (logits(int8, filled(pixels, level)) for level in (0, 255))
    assert np.array_equal(black, white) and not np.array_equal(black[0], black[1])


def test_weights_come_from_a_folder_that_the_user_names(tmp_path):
    model = timm.create_model(HUB_NAMES["mobilenet"])
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    ours = imagenet_backbone("mobilenet", 3, load=True, trained=True, weights=tmp_path)
    assert torch.equal(ours[1][0][0].conv.conv.weight, model.blocks[0][0].conv.weight)
    with pytest.raises(InputError, match="is not the weights of resnet18"):
        imagenet_backbone("resnet18", 3, load=True, trained=True, weights=tmp_path)


@pytest.mark.parametrize(
    ("arch", "net"),
    [("yolo", "mobilenet"), ("heatmap", "tiny"), ("frcnn", "mobilenet"), ("hyper", "tiny"), ("mcrpn", "tiny")],
)
def test_every_architecture_trains_in_bfloat16(arch, net, hub, linesift, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    for index, split in enumerate(["train", "train", "val"]):
        pixels = np.random.default_rng(index).integers(256, size=(64, 64), dtype=np.uint8)
        write_voc(tmp_path / "data" / split, str(index), pixels, [("pit", (10, 10, 40, 44))])
    options = "--arch", arch, "--net", net, "--steps", 3, "--batch", 2, "--patience", 4, "--threads", 1
    assert linesift("train", tmp_path / "data", "--out", tmp_path / "out", *options).exit_code == 0
    with np.load(tmp_path / "out/weights.npz") as weights:
        assert all(np.isfinite(weights[name]).all() for name in weights if name != "net")
