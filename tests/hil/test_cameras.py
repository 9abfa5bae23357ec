"""A real line process with the cage and a head camera further down the belt."""

import json

import pytest

from appliance.journal.image_store import ImageStore
from appliance.journal.reader import JournalReader

pytestmark = pytest.mark.slow


def test_the_head_camera_rejects_what_the_cage_cannot_see_and_faults_let_nothing_escape(linesift, tmp_path):
    heads, bundle, run = tmp_path / "heads", tmp_path / "taught", tmp_path / "run"
    assert (
        linesift("sim", "dataset", "line", "--heads", "--items", 40, "--defect-share", 0, "--out", heads).exit_code == 0
    )
    assert linesift("teach", heads, "--out", bundle).exit_code == 0
    options = ("--items", 30, "--rate", 100, "--defect-share", 0.2, "--faults", "frame-torn@9,frame-drop@20")
    done = linesift("hil", "line", "--set", f"head_model={bundle}", *options, "--keep", run, "--json")
    assert done.exit_code == 0, done.output
    card = json.loads(done.stdout)
    assert card["escapes"] == card["unaccounted"] == 0 and card["passed"] >= 8 and card["missed"] <= 2
    with JournalReader(run / "journal.db") as reader, ImageStore(run / "journal.db") as store:
        records = list(reader.records())
        by_the_head = [each for each in records if each.verdict == "reject" and "(camera head)" in each.reason]
        assert len(records) == 30 and len(by_the_head) >= 2
        assert any(len(store.of_item(each.epoch, each.item)) == 2 for each in by_the_head)
