import json

import cv2
import numpy as np
import pytest

from appliance.cage.settings import WholeViews
from appliance.config.jobs import Job
from appliance.detect.bundle import load_bundle
from appliance.detect.detector import Detector
from appliance.pictures import write_image
from appliance.records import Verdict
from appliance.station.judge import Judge

pytestmark = pytest.mark.slow


def cloth(seed, tear=False, shape=(112, 140)):
    """A blue weave under a light of its own."""
    random = np.random.default_rng(seed)
    y, x = np.indices(shape) + random.uniform(0, 9, (2, 1, 1))
    weave = (110 + 12 * np.sin(x) * np.sin(y) + random.normal(0, 3, shape)) * random.uniform(0.8, 1.2)
    pixels = (weave[:, :, None] * (1.2, 1, 0.7)).astype(np.uint8)
    return cv2.line(pixels, (90, 30), (104, 50), (30, 30, 30), 2) if tear else pixels


@pytest.fixture(scope="module")
def lesson(tmp_path_factory, linesift):
    root = tmp_path_factory.mktemp("whole")
    for number in range(24):
        write_image(root / "gut größe" / f"{number}.PNG", cloth(number))
    write_image(root / "gut größe" / "copy.png", cloth(0))
    write_image(root / "gut größe" / "torn.png", cloth(99, tear=True))
    result = linesift("teach", root / "gut größe", "--out", root / "cloth", "--subject", "cloth", "--json")
    assert result.exit_code == 0, result.output
    return root / "cloth", json.loads(result.stdout)


def test_a_bad_picture_is_named_and_a_copy_counts_once(lesson):
    told = lesson[1]
    assert (told["input"], told["simulated"]) == ("whole pictures", False)
    assert (told["suspects"], told["parts"]) == (["torn.png"], 24)


def test_the_defect_of_the_bad_picture_was_not_learnt(lesson):
    (torn,) = Detector(load_bundle(lesson[0]), 1).detect([cloth(99, tear=True)])
    x0, y0, x1, y1 = torn.detections[0].box
    assert torn.verdict is Verdict.REJECT
    assert 40 < x0 < 97 < x1 and y0 < 40 < y1 < 100
    assert 0 < torn.heat.min() < 0.5 < torn.heat.max() == torn.score < 1


def test_the_model_scores_new_good_pictures_as_teaching_expected(lesson):
    scores = [seen.score for seen in Detector(load_bundle(lesson[0]), 1).detect([cloth(n) for n in range(50, 62)])]
    assert 0.07 < np.median(scores) < 0.16
    assert sum(score >= 0.5 for score in scores) <= 1


def test_a_station_takes_other_sizes_and_grey(lesson):
    judge = Judge(Job(model=str(lesson[0]), subject="cloth"), WholeViews(width=140), threads=1)
    assert judge(cloth(70, tear=True, shape=(150, 140))).reason == "anomaly"
    assert judge(cloth(71, tear=True)[:, :, 0]).verdict is Verdict.REJECT


def test_any_shape_of_picture_gets_a_score(lesson):
    odd = [cloth(72, shape=shape) for shape in ((1, 1), (9, 140), (500, 3))]
    assert all(0 < seen.score < 1 for seen in Detector(load_bundle(lesson[0]), 1).detect(odd))
