import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_demo_scores_both_stations_and_saves_pictures(tmp_path):
    words = [sys.executable, "-m", "appliance", "demo", "--json", "--out", tmp_path]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    cards = [json.loads(line) for line in done.stdout.splitlines()]
    assert [card["station"] for card in cards] == ["line", "kiosk"]
    for card in cards:
        assert (card["escapes"], card["unaccounted"]) == (0, 0)
        assert card["faults"] == card["items"] or list(Path(card["pictures"]).glob("*.png"))
