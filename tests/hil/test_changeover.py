import json

import pytest
import yaml

from appliance.sim.cartridges.catalogue import SHAPES
from appliance.stations.line.settings import line_text


@pytest.fixture
def station(tmp_path):
    """It starts with job 5, and each job rejects the other's parts."""
    jobs = {
        number: {"name": name, "model": "cartridge", "subject": "cartridge", "outline": {"points_mm": SHAPES[name]}}
        for number, name in ((5, "case"), (7, "pistol"))
    }
    content = yaml.safe_load(line_text(output="plc")) | {"jobs": json.loads(json.dumps(jobs)), "job": "case"}
    (tmp_path / "line.yaml").write_text(yaml.safe_dump(content))
    return tmp_path / "line.yaml"


@pytest.mark.slow
def test_the_plc_changes_job_between_two_parts(station, linesift, tmp_path):
    words = ["--set", "job=pistol@7", "--set", "job_shape=pistol", "--defect-share", 0, "--trace", tmp_path / "trace"]
    result = linesift("hil", station, "--items", 12, "--rate", 90, "--json", *words)
    card = json.loads(result.stdout)
    assert (result.exit_code, card["wrong_job"], card["escapes"], card["unaccounted"]) == (0, 0, 0, 0)
    parts = [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()]
    assert [part["job"] for part in parts] == [5] * 6 + [7] * 6
    assert {part["job"] for part in parts if part["passed"]} == {5, 7}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["job=washer@3"], "there is no job 'washer'"),
        (["job=pistol"], "JOB@ITEM"),
        (["job=7@3", "--output", "controller"], "--output plc"),
        (["job_shape=pistol"], "goes with"),
    ],
)
def test_a_change_that_cannot_be_played_is_refused(station, linesift, words, said):
    result = linesift("hil", station, "--set", *words)
    assert result.exit_code == 2 and said in result.stderr
