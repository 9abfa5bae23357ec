"""A second stage from a plant's own material: recorded frames, the views cut from them, and those views' labels."""

import shutil
from dataclasses import replace

import onnx
import pytest
from torch import nn

from appliance.images import read_image, write_image
from appliance.learn.datasets.voc import write_voc
from appliance.learn.train.export import as_tensor
from appliance.learn.train.second_stage import SecondStageNet, close_up_set
from appliance.sim.cartridges.dataset import labels
from appliance.sim.cartridges.parts import Cartridges, Mark
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.detector import Detector, open_session
from appliance.vision.detect.second_stage import SecondStage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plant(tmp_path_factory, linesift):
    root = tmp_path_factory.mktemp("plant")
    crowded, line = Cartridges(41, 1, for_training=True), Cartridges(42, 0)
    parts = [crowded.part(number) for number in range(16)]
    parts += [replace(line.part(n), defects=(Mark("stain", 9 + n, 40 * n, 0.5, -9),) * (n % 2)) for n in range(6)]
    (root / "frames").mkdir()
    for number, part in enumerate(parts):
        write_image(root / "frames" / f"{number}.png", line.render(part))
    (root / "line.yaml").write_text(linesift("init", "line").stdout)
    assert linesift("replay", root / "line.yaml", root / "frames", "--cut-views", root / "cut").exit_code == 0
    for number, part in enumerate(parts):
        surface = Surface.of(read_image(root / "frames" / f"{number}.png"), line.views)
        for view in range(4):
            name, split = f"{number}-{view}", root / "views" / ("train" if number < 16 else "val")
            write_voc(split, name, read_image(root / "cut" / f"{name}.png"), labels(surface, view, part.defects))
    return root


def refined(linesift, plant, out, *words):
    given = (plant / "views", "--frames", plant / "frames", "--station", plant / "line.yaml")
    return linesift("refine", *given, "--model", "cartridge", "--out", out, "--threads", 1, *words)


def test_a_refined_bundle_sorts_the_frames_that_it_was_validated_on(plant, linesift, tmp_path):
    result = refined(linesift, plant, tmp_path / "mine", "--steps", 100)
    assert result.exit_code == 0 and result.stdout.count("too few") == 2
    mine, card = load_bundle(tmp_path / "mine"), (tmp_path / "mine" / "CARD.md").read_text()
    assert mine.model == load_bundle("cartridge").model and mine.close_look != load_bundle("cartridge").close_look
    assert card.count("## Close look") == 1 and "from 16 frames" in card and str(plant) not in card
    assert (tmp_path / "mine" / "weights.npz").exists()
    cage = Cartridges.views
    surfaces = (Surface.of(read_image(plant / "frames" / f"{number}.png"), cage) for number in range(16, 22))
    assert [any(SecondStage(mine)(Detector(mine, 1), surface)[0]) for surface in surfaces] == [False, True] * 3


def test_a_second_stage_that_goes_on_from_another_starts_as_that_one(plant):
    bundle = load_bundle("cartridge")
    surface = Surface.of(read_image(plant / "frames" / "0.png"), Cartridges.views)
    pixels = close_up_set(Detector(bundle, 1), (surface, [[]] * 4), training=True).pixels
    theirs = open_session(bundle.close_look, 1).run(["logits"], {"pixels": pixels})[0]
    network = SecondStageNet(2, bundle.close_look)
    graph = onnx.load_from_string(bundle.close_look).graph
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    steps = [float(stored[node.input[1]]) for node in graph.node if node.op_type == "QuantizeLinear"]
    for layer, step in zip((each for each in network.modules() if isinstance(each, nn.ReLU)), steps, strict=True):
        layer.register_forward_hook(lambda _, __, out, step=step: (out / step).round().clamp(max=255) * step)
    ours = network(as_tensor(pixels))[0].detach().numpy()
    assert (ours - theirs).std() < 0.05 * theirs.std()


def test_frames_that_the_views_were_not_cut_from_are_refused(plant, linesift, tmp_path):
    shutil.copyfile(plant / "frames" / "0.png", tmp_path / "other.png")
    result = refined(linesift, plant, tmp_path / "mine", "--frames", tmp_path)
    assert result.exit_code == 2 and "none of its frames has four views" in result.stderr


def test_the_simulator_refines_only_a_simulated_cage_bundle(linesift, tmp_path):
    def simulated(model):
        options = "--simulate", 20, "--steps", 3, "--from", "cartridge"
        return linesift("refine", *options, "--model", model, "--out", tmp_path / "mine")

    bundle = load_bundle("cartridge")
    origin = bundle.origin.model_copy(update={"simulated": False})
    replace(bundle, folder=tmp_path / "real", manifest=bundle.manifest.model_copy(update={"origin": origin})).save()
    assert "these frames are simulated" in simulated(tmp_path / "real").stderr
    assert "sensor 'mmwave'" in simulated("body").stderr
    assert simulated("cartridge").exit_code == 0
    assert load_bundle(tmp_path / "mine").close_look != bundle.close_look
