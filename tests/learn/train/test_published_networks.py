"""The heat-map and two-stage networks, part by part."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import roi_align

from appliance.learn.train.model import PLAIN, plain_backbone
from appliance.learn.train.optimiser import Optimiser
from appliance.learn.train.papers.heatmap import RIM, HeatMap, fitting_scale
from appliance.learn.train.papers.regions import fitted_anchors, paper_anchors, pool
from appliance.learn.train.papers.two_stage import Dilated, LocalResponseNorm, TwoStage, stop_at_16
from appliance.vision.detect.heatmap import STEP, WINDOW

OBJECTS = torch.tensor([[0, 0, 5, 8, 8, 11], [0, 1, 20, 20, 60, 50], [2, 1, 10, 30, 30, 44]], dtype=torch.float32)
BOXES = OBJECTS[:, 1:].numpy()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def two_stage(arch, **options):
    return TwoStage(plain_backbone("tiny", 1), 2, BOXES, arch=arch, net="tiny", **options)


@pytest.mark.parametrize("net", PLAIN)
def test_the_shared_map_equals_sliding_the_classifier(net):
    shared, x = HeatMap(plain_backbone(net, 1), 2, BOXES).double(), torch.randn(1, 1, 160, 96).double()
    for _ in range(20):
        shared(x)  # gives the batch norms statistics, without which every window would come out nearly the same
    classifier = copy.deepcopy(shared.eval())
    classifier.stages[0][0][0].padding = (0, 0)
    windows = functional.pad(x, [RIM] * 4)[0, 0].unfold(0, WINDOW, STEP).unfold(1, WINDOW, STEP)
    slid = classifier(windows.reshape(-1, 1, WINDOW, WINDOW))
    assert slid.shape == (10 * 6, 3, 1, 1) and slid.std(0).min() > 0.01
    torch.testing.assert_close(shared(x)[0], slid.view(10, 6, 3).permute(2, 0, 1))


@pytest.mark.parametrize(("side", "scale"), [(4, 2), (35, 2), (60, 1), (250, 0.25)])
def test_a_heat_map_scales_objects_to_its_window(side, scale):
    assert fitting_scale(np.array([[0, 0, side, 3]])) == scale


def test_pooling_in_training_is_the_roi_align_that_is_exported():
    x, corners = torch.randn(2, 5, 6, 9), torch.rand(2, 8, 2, 2).sort(2).values * torch.tensor([72, 48])
    regions = torch.cat([corners.flatten(2), torch.tensor([[[0, 0, 72, 48], [72, 9, 72, 9]]] * 2)], 1)
    torch.testing.assert_close(pool(x, regions, 8), roi_align(x, list(regions), 7, 1 / 8, 2, True), atol=1e-4, rtol=0)


def test_local_response_normalisation_is_torchs():
    x = 3 * torch.randn(2, 12, 4, 5)
    torch.testing.assert_close(LocalResponseNorm(12)(x), functional.local_response_norm(x, 5, alpha=1, beta=0.75))


def test_a_dilated_last_stage_keeps_its_trained_meaning():
    stages, x = plain_backbone("small", 1).eval(), torch.randn(1, 1, 96, 128)
    strided = stages(x)[32]
    torch.testing.assert_close(stop_at_16(stages)(x)[32][:, :, ::2, ::2], strided)


def test_a_dilated_module_sees_21_cells():
    x = torch.randn(4, 8, 31, 31, requires_grad=True)
    Dilated(8, 32).eval()(x)[:, :, 15, 15].sum().backward()
    assert x.grad.abs().sum((0, 1, 2)).nonzero().flatten().tolist() == [5, 10, 12, 15, 18, 20, 25]


def test_anchors_are_the_papers_or_follow_the_data():
    assert paper_anchors([4, 8, 16], True) == {4: (16, 32, 64), 8: (64, 128, 256), 16: (256, 512, 1024)}
    sizes = fitted_anchors([4, 16], True, np.array([[0, 0, side, side] for side in range(101)]))
    assert sizes[4] == pytest.approx((1, 10, 30)) and sizes[16] == pytest.approx((15, 50, 90))


@pytest.mark.parametrize(
    ("options", "strides", "modules"),
    [({}, [4, 8, 16], 2), ({"modules": False}, [4, 8, 16], 0), ({"branches": (8,)}, [8], 1)],
)
def test_branches_and_modules_switch_off(options, strides, modules):
    network = two_stage("mcrpn", **options)
    assert list(network.neck.widths) == strides
    assert sum(isinstance(part, Dilated) for part in network.modules()) == modules
    network.loss(torch.randn(3, 1, 64, 64), OBJECTS, 0)[0].backward()
    assert [bool(head.cls_logits.weight.grad.any()) for head in network.proposer.heads] == [True] * len(strides)


@pytest.mark.parametrize("arch", ["frcnn", "hyper", "mcrpn"])
def test_a_batch_without_objects_trains(arch):
    loss, false_scores = two_stage(arch).loss(torch.randn(2, 1, 64, 64), OBJECTS[:0], 0)
    assert loss.isfinite() and false_scores.shape == (2, 8, 8) and false_scores.any()


def test_each_of_the_four_steps_trains_only_its_own_parts():
    network, changed = two_stage("hyper", schedule="alternating"), []
    optimiser = Optimiser(network)
    for progress in (0.1, 0.3, 0.6, 0.8):
        before = {name: value.clone() for name, value in network.state_dict().items() if value.is_floating_point()}
        network.loss(torch.randn(3, 1, 64, 64), OBJECTS, progress)[0].backward()
        optimiser.step(100, network.phase(progress))
        after = network.state_dict()
        changed.append({name.split(".")[0] for name, value in before.items() if not value.equal(after[name])})
    assert changed == [{"scout", "proposer"}, {"stages", "neck", "head"}, {"proposer"}, {"head"}]
