"""What `train` chooses for data like the public sets', with the machine's speed made up."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from appliance.errors import InputError
from appliance.learn.datasets.audit import Checked
from appliance.learn.datasets.sample import Label, Sample
from appliance.learn.train import choose as choosing
from appliance.learn.train import imagenet
from appliance.learn.train.optimiser import whitened
from appliance.learn.train.plan import TrainingPlan
from appliance.vision.detect.bundle import Origin

PLAN = replace(TrainingPlan(*[None] * len(fields(TrainingPlan))), arch="yolo", pretrained=True)


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(imagenet, "timm_model", lambda *_, **__: None)
    monkeypatch.setattr(choosing, "training_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    monkeypatch.setattr(choosing, "best_seconds", lambda *_: 0.004)
    monkeypatch.setattr(choosing, "has_bfloat16", lambda _: False)


def images(count=100, shape=(400, 640), box=(38, 38), light=0):
    samples = (Sample(Path(str(n)), (Label("pit", (0, 0, *box)),)) for n in range(count))
    return [Checked(each, shape, False, np.full(4, 100 + light * (n % 2))) for n, each in enumerate(samples)]


def ms(recipe):
    passes = 2 ** len(recipe.mirrors.replace(",", ""))
    return {"mobilenet": 10, "small": 4, "tiny": 2}[recipe.net] * recipe.shrink**2 * passes


def chosen(train, origin=None, checkpoint=None, **options):
    return choosing.choose(replace(PLAN, **options), origin or Origin(), train, ms, checkpoint)


@pytest.mark.parametrize(
    ("shape", "box", "words"),
    [
        ((200, 200), (30, 60), "--scale 1 --no-level --mirrors h,v --crop 192 --batch 8 --flips h,v "),
        ((400, 640), (38, 38), "--size 448 --no-level --mirrors h --crop 192 --batch 16 --flips h,v,t "),
        ((470, 550), (90, 90), "--size 256 --no-level --mirrors h,v "),
        ((3000, 4000), (24, 24), "--scale 0.5 --no-level --mirrors none "),
    ],
)
def test_pictures_shrink_as_far_as_their_small_objects_allow(shape, box, words):
    assert f"--net mobilenet {words}" in chosen(images(shape=shape, box=box)).options()


def test_a_cpu_without_vnni_gets_fewer_mirrors(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert [chosen(images(box=(side, side))).mirrors for side in (38, 54, 90)] == ["", "h", "h,v"]


def test_uneven_light_is_levelled_unless_the_user_says_not():
    assert chosen(images(light=60)).preprocess.level
    assert not chosen(images(light=60), level=False).preprocess.level


def test_a_cage_gets_what_a_line_has_time_for():
    recipe = chosen(images(shape=(672, 160), box=(5, 5)), Origin(sensor="cage", mm_per_px=0.06))
    assert (
        "--net tiny --scale 1 --no-level --mirrors none --crop 64 --batch 48 --flips h --jitter 0" in recipe.options()
    )


def test_only_many_boxes_and_a_long_run_train_from_scratch():
    nets = [chosen(images(count), minutes=minutes).net for count, minutes in ((900, 600), (900, 20), (100, 600))]
    assert nets == ["medium", "mobilenet", "mobilenet"]


def test_a_cpu_with_bfloat16_has_time_for_a_longer_run(monkeypatch):
    monkeypatch.setattr(choosing, "has_bfloat16", lambda _: True)
    assert chosen(images(900)).net == "medium"


def test_without_the_hub_a_plain_backbone_trains(monkeypatch, caplog):
    def unreachable(*_, **__):
        raise InputError("cannot fetch it.")

    monkeypatch.setattr(imagenet, "timm_model", unreachable)
    assert chosen(images()).net == "small" and "from scratch" in caplog.text


def test_the_length_follows_the_data_unless_it_is_given():
    assert chosen(images(100)).steps < chosen(images(900)).steps
    assert (chosen(images(), minutes=5).steps, chosen(images(), steps=7).steps) == (None, 7)


@pytest.mark.parametrize(
    ("most", "net", "size", "mirrors"),
    [(50, "mobilenet", 448, "h,v"), (25, "mobilenet", 448, "h"), (7, "mobilenet", 352, ""), (1, "tiny", 288, "")],
)
def test_a_time_limit_costs_mirrors_first_and_then_size(most, net, size, mirrors):
    recipe = chosen(images(), max_ms=most)
    assert (recipe.net, recipe.preprocess.size, recipe.mirrors) == (net, size, mirrors)


def test_a_resumed_run_keeps_its_backbone_when_given_more_minutes():
    assert chosen(images(900), checkpoint={"net": "mobilenet", "shrink": 1}, minutes=600).net == "mobilenet"


@pytest.mark.parametrize("half", [False, True])
def test_matrices_are_whitened_together_as_they_are_alone(half):
    torch.manual_seed(0)
    matrices = [torch.randn(shape) * 10.0**-n for n, shape in enumerate([(16, 90), (90, 16), (32, 200), (16, 60)])]
    for matrix, white in zip(matrices, whitened(matrices, half), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        assert torch.allclose(white, whitened([matrix], half)[0], atol=0.02 if half else 1e-4)
        assert torch.linalg.matrix_norm(white - left @ right, 2) < 0.35


@pytest.mark.parametrize("half", [False, True])
def test_a_gradient_of_low_rank_stays_bounded_when_whitened(half):
    torch.manual_seed(0)
    matrices = [torch.randn(128, rank) @ torch.randn(rank, 600) for rank in (1, 2, 8)] + [torch.zeros(128, 600)]
    assert max(torch.linalg.matrix_norm(white, 2) for white in whitened(matrices, half)) < 1.3
