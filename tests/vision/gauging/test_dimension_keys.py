from dataclasses import replace

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.records import Verdict
from appliance.sim.cartridges.parts import Cartridges
from appliance.stations.line.settings import TEMPLATE
from appliance.stations.table import load_station
from appliance.vision.inspector import ImageInspector

BODY = {"measure": "diameter", "height_mm": 15.5, "min_mm": 9.3, "max_mm": 9.45}


@pytest.fixture
def load(tmp_path):
    def run(**keys):
        (tmp_path / "line.yaml").write_text(yaml.safe_dump(yaml.safe_load(TEMPLATE) | keys, sort_keys=False))
        return load_station(tmp_path / "line.yaml")

    return run


def test_the_inspector_measures_passed_and_rejected_parts_and_only_ever_makes_a_verdict_worse(load):
    job = load(dimensions={"body": BODY, "neck": {"measure": "max_diameter", "zone": "body"}})
    inspector = ImageInspector(job, job.views, 1)
    supply = Cartridges(seed=6, defect_share=0)
    good = supply.part(1)
    thick = replace(good, shape=tuple((height, diameter + 0.12) for height, diameter in good.shape))
    short = replace(good, shape=(*good.shape[:5], (14, 9.4)))
    passed, rejected, faulted = (inspector(supply.render(part), simulated=True) for part in (good, thick, short))
    truth = np.interp(15.5, *np.array(good.shape).T)
    assert (passed.verdict, passed.dimensions["body"]) == (
        Verdict.PASS,
        pytest.approx(truth, abs=0.015),
    )  # no backlight
    assert rejected.dimensions["body"] - passed.dimensions["body"] == pytest.approx(0.12, abs=0.003)
    assert (rejected.verdict, rejected.reason[:8]) == (Verdict.REJECT, "body at ")
    assert faulted.verdict is Verdict.FAULT and "short part" in faulted.reason


def test_a_part_whose_flanks_fade_is_refused_at_the_start(load):
    job = load(dimensions={"body": BODY}, views={"look": {"polished": True, "faded": True}})
    with pytest.raises(InputError, match="flanks fade"):
        ImageInspector(job, job.views, 1)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"dimensions": {"body": {"measure": "diameter"}}}, "needs 'height_mm'"),
        ({"dimensions": {"body": BODY | {"zone": [1, 2]}}}, "takes no 'zone'"),
        ({"dimensions": {"body": BODY | {"min_mm": 10}}}, "Swap them"),
        ({"dimensions": {"=a, b": BODY}}, "a dimension's name"),
        ({"dimensions": {"neck": {"measure": "min_diameter", "zone": [9, 3]}}}, "lower height first"),
        ({"dimensions": {"neck": {"measure": "min_diameter", "zone": "nek"}}}, "no zone 'nek'"),
        ({"dimensions": {f"d{number}": BODY for number in range(17)}}, "at most 16"),
        ({"dimensions": {"body": BODY}, "views": "whole"}, "views.mm_per_px"),
        (
            {
                "dimensions": {"oval": {"measure": "ovality", "height_mm": 3}},
                "views": {"kind": "whole", "mm_per_px": 1},
            },
            "no ovality",
        ),
    ],
)
def test_a_dimension_that_makes_no_sense_is_refused(load, keys, said):
    with pytest.raises(InputError, match=said):
        load(**keys)
