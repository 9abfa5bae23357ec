"""The polished parts that `cartridge` trains on."""

import numpy as np
import pytest

from appliance.images import read_image
from appliance.learn.datasets.folder import read_folder, read_origin
from appliance.vision.cage.unroll import NEUTRAL

pytestmark = pytest.mark.slow


def test_a_polished_defect_is_labelled_where_its_view_shows_it(linesift, tmp_path):
    assert linesift("sim", "dataset", "line", "--any-polish", "--items", 6, "--out", tmp_path).exit_code == 0
    samples = read_folder(tmp_path)
    assert len(samples) == 24 and read_origin(tmp_path).simulated
    assert {name for sample in samples for name, _ in sample.labels} == {"dent", "stain"}
    stronger = []
    for sample in samples:
        contrast = np.abs(read_image(sample.path).astype(int) - NEUTRAL)
        for x0, y0, x1, y1 in (map(int, box) for _, box in sample.labels):
            stronger.append(contrast[y0:y1, x0:x1].max() > np.quantile(contrast, 0.99))
    assert np.mean(stronger) > 0.9
