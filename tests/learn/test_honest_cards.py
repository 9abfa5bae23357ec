"""Which images a card's scores come from, and how sure it says they are."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from appliance.learn.datasets.audit import digest
from appliance.learn.datasets.folder import read_splits, set_apart
from appliance.learn.datasets.sample import Label, Sample
from appliance.learn.datasets.voc import write_voc
from appliance.learn.report import proof
from appliance.learn.scoring import resampled, score
from appliance.records import Detection, Verdict
from appliance.vision.detect.bundle import Manifest, Origin
from appliance.vision.detect.detector import Prediction
from appliance.vision.detect.preprocess import Preprocess

BOX = (2, 2, 12, 12)
MANIFEST = Manifest(
    sha256="",
    origin=Origin(),
    preprocess=Preprocess(channels=1),
    classes=("pit",),
    rejecting=("pit",),
    thresholds={"pit": 0.5},
)


def write(folder, parts, endings, seed=0):
    rng = np.random.default_rng(seed)
    for name in (f"{part}-{ending}" for part in range(parts) for ending in endings):
        write_voc(folder, name, rng.integers(256, size=(16, 16), dtype=np.uint8), [("pit", BOX)])


def parts(samples):
    return {sample.path.stem.split("-")[0] for sample in samples}


@pytest.mark.parametrize("endings", ["0123", ("front", "back")])
def test_the_pictures_of_one_part_stay_together(tmp_path, endings):
    write(tmp_path, 150, endings)
    train, held = read_splits(tmp_path)
    splits = [parts(each) for each in ([each.sample for each in train], *set_apart(held))]
    assert list(map(len, splits)) == [120, 15, 15] and len(set.union(*splits)) == 150


def test_a_test_split_is_set_apart_whole_but_for_what_was_learnt(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        write(tmp_path / split, 40, "a", seed)
    held = read_splits(tmp_path)[1]
    assert [{sample.split for sample in each} for each in set_apart(held)] == [{"val"}, {"test"}]
    assert list(map(len, set_apart(held, {digest(tmp_path / "test/JPEGImages/3-a.png")}))) == [40, 39]


def test_a_few_images_all_choose_the_thresholds_and_give_no_figure(tmp_path):
    write(tmp_path, 100, "a")
    val, test = set_apart(read_splits(tmp_path)[1])
    text, enough = proof(test, [], MANIFEST)
    assert len(val) == 20 and not enough and "too few" in text and "mAP" not in text


def drawn(rng, count):
    """Half of the parts have a pit, and the scores of the two kinds overlap."""
    samples = [Sample(Path(str(n)), (Label("pit", BOX),) * (n % 2)) for n in range(count)]
    scores = 1 / (1 + np.exp(-rng.normal(np.arange(count) % 2 * 1.5 - 0.75)))
    return samples, [Prediction((Detection("pit", each, BOX),), each, Verdict.PASS, (32, 32)) for each in scores]


def test_an_interval_is_as_wide_as_scores_scatter_between_sets():
    rng = np.random.default_rng(0)
    sets = [score(*drawn(rng, 100), MANIFEST) for _ in range(30)]
    widths = np.mean([np.ptp(resampled(*drawn(rng, 100), MANIFEST), axis=1) for _ in range(3)], 0)
    assert widths == pytest.approx(3.92 * np.std([(each.map50, each.auroc) for each in sets], 0), rel=0.3)


def test_more_pictures_of_the_same_parts_narrow_no_interval():
    samples, predictions = drawn(np.random.default_rng(0), 60)
    samples = [replace(sample, group=sample.part) for sample in samples]
    once, often = (proof(samples * n, predictions * n, MANIFEST)[0].splitlines()[-3:] for n in (1, 4))
    assert [line.partition("(")[2] for line in once] == [line.partition("(")[2] for line in often] != [""] * 3
