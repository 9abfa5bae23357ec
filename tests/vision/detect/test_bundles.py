"""What holds for every bundle in the project."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from appliance.learn.datasets.folder import read_splits, set_apart
from appliance.learn.report import TOO_FEW
from appliance.learn.scoring import look, score
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.detect.detector import Detector

MODELS = Path(__file__).parents[3] / "models"
FOLDERS = sorted(manifest.parent for manifest in MODELS.rglob("bundle.yaml"))
DATA = {"steel": "neu-det", "sixray": "sixray", "xray10": "xray10", "pmmw": "pmmw"}


def on_card(folder, fact):
    (line,) = (line for line in (folder / "CARD.md").read_text().splitlines() if line.startswith(f"| {fact}"))
    return float(line.split("|")[2].split()[0])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_bundle_is_small_has_a_recipe_and_cannot_saturate(folder):
    assert sum(file.stat().st_size for file in folder.iterdir()) < 15e6
    assert "linesift train" in (folder / "recipe.sh").read_text()
    tensors = [tensor for file in folder.glob("*.onnx") for tensor in onnx.load(file).graph.initializer]
    kernels = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8 and len(t.dims) == 4]
    assert kernels and max(np.abs(kernel.astype(int)).max() for kernel in kernels) <= 64


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA)
def test_a_bundle_scores_what_its_card_says(real_data, name):
    bundle = load_bundle(MODELS / "evaluation" / name)
    _, samples = set_apart(read_splits(real_data / DATA[name])[1])
    scores = score(samples, look(Detector(bundle), samples), bundle.manifest)
    assert scores.map50 == pytest.approx(on_card(bundle.folder, "mAP50 as INT8"), abs=0.01)


@pytest.mark.slow
def test_tile_sorts_its_few_parts_and_its_card_claims_no_score(real_data):
    bundle = load_bundle(MODELS / "evaluation/tile")
    val, test = set_apart(read_splits(real_data / "magnetic-tile")[1])
    assert not test and TOO_FEW in (bundle.folder / "CARD.md").read_text()
    assert score(val, look(Detector(bundle), val), bundle.manifest).auroc > 0.95
