"""A real line is backed up while it sorts, and goes on from another folder."""

import json
import shutil

import pytest

from appliance.sim.running import Running
from appliance.sim.scorecard import score


@pytest.mark.slow
def test_a_running_line_moves_to_a_spare_box(linesift, tmp_path):
    sections = {"journal": {"images": {"pass_every": 1}}}
    with Running("line", tmp_path / "old", sections, rate=60, defect_share=0.4) as plant:
        plant.wait(lambda: min(plant.counts()["pass"], plant.counts()["reject"]) >= 3, 120)
        assert linesift("order", plant.file, "lot", "A7").exit_code == 0
        made = linesift("backup", plant.file, "--out", tmp_path / "backup.zip", "--records")
        assert made.exit_code == 0 and "has not loaded" not in made.stdout
        passed = plant.counts()["pass"]
        plant.wait(lambda: plant.counts()["pass"] > passed)
        card = score(plant.finish())
    assert card["escapes"] == card["unaccounted"] == 0
    shutil.rmtree(tmp_path / "old")

    assert linesift("restore", tmp_path / "backup.zip", tmp_path / "spare").exit_code == 0
    spare = tmp_path / "spare/station.yaml"
    assert "ordered: lot 'A7'" in linesift("check", spare).stdout
    exported = json.loads(linesift("journal", spare, "--export-frames", tmp_path / "frames", "--json").stdout)
    assert max(exported.values()) >= 4
    assert linesift("replay", spare, tmp_path / "frames").exit_code == 0  # No recorded verdict has changed.
