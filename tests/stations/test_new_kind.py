"""A fourth station kind needs only its folder, `new_kind/scale`, and a row in the table."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.waiting import wait

LINESIFT = f"""
from appliance import stations
from appliance.cli import main

stations.__path__.append({str(Path(__file__).with_name("new_kind"))!r})
stations.KINDS["scale"] = stations.KindRow("packs", ())
main()
"""


@pytest.mark.slow
def test_every_common_command_serves_a_new_kind(tmp_path):
    def linesift(*words):
        return subprocess.run([sys.executable, "-c", LINESIFT, *words], cwd=tmp_path, capture_output=True, text=True)

    def verdicts():
        lines = linesift("journal", "scale.yaml", "--json").stdout.splitlines()
        return [json.loads(line)["verdict"] for line in lines]

    file = tmp_path / "scale.yaml"
    file.write_text(linesift("init", "scale").stdout + "web: {port: 0}\n")
    assert "limit: 10 g" in linesift("check", file).stdout
    assert "120 packs a minute" in linesift("bench", file).stdout
    with subprocess.Popen([sys.executable, "-c", LINESIFT, "run", file]) as station:
        try:
            wait(lambda: len(verdicts()) == 3, every=0.5)
            assert verdicts() == ["pass", "reject", "pass"]
            file.write_text(file.read_text().replace("most_g: 10", "most_g: 12"))
            assert linesift("order", file, "reload").returncode == 0
            assert json.loads(linesift("status", file, "--json").stdout)["state"] == "ready"
            page = json.loads(wait(lambda: linesift("page", file, "--json").stdout, every=0.5))
            with urllib.request.urlopen(page["address"]) as reply:
                assert "journal" in reply.read().decode()
        finally:
            station.terminate()
    assert station.returncode == 0
    assert linesift("safe", file).stdout == "the pusher is safe\n"
