"""Runs every `sh` block of the commissioning guides, as root on a box with a real systemd, at smaller sizes."""

import json
import re
import shutil

import pytest

from tests.systemd.box import PROJECT

pytestmark = pytest.mark.slow

SOME_REJECTS = r"""
for item in $(linesift journal station.yaml --images --verdict reject --json |
    sed -nE '/"box": \[/s/.*"epoch": ([0-9]+), "item": ([0-9]+).*/\1-\2/p' | head -n 3)
do linesift journal station.yaml --review $item --as reject; done
"""
SMALLER = {
    "line": {
        "--frames 50": "--frames 20",
        "--frames 10": "--frames 2",
        "--items 40": "--items 10",
        "--items 20": "--items 6",
        "--minutes 20": "--steps 4",
        "linesift journal station.yaml --review 1-7 --as reject": SOME_REJECTS,
    },
    "kiosk": {
        "height: 400, width: 144": "height: 160, width: 144, floor_m: -0.75",
        "scan_s: 2, verdict_s: 5": "scan_s: 0.5, verdict_s: 20, pose_s: 0.2, blind_s: 2",
        "--scans 100 --every 1": "--scans 10 --every 0.5",
        "--scans 3": "--scans 1",
        "--items 6": "--items 2",
        "--minutes 20": "--steps 4",
    },
}
ENABLE = "systemctl enable --now"
"""The box's /etc is read-only."""


def blocks(kind):
    text = (PROJECT / f"docs/guides/commissioning-{kind}.md").read_text()
    for full, small in (SMALLER[kind] | {ENABLE: "systemctl start"}).items():
        assert full in text
        text = text.replace(full, small)
    return re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)


def follow(box, kind):
    """Gives a way to ask the commissioned station something."""
    if (box.cache / f"{kind}1").is_dir():  # Root need not compile again what the service has.
        shutil.copytree(box.cache / f"{kind}1", box.cache / "root", dirs_exist_ok=True)
    first, *rest = blocks(kind)
    folder = re.search(r"^cd (.*)", first, re.M)[1]
    for block in (first, *(f"cd {folder}\n{block}" for block in rest)):
        box.run("bash", "-ec", block)

    def ask(command, *words):
        answer = box.run("linesift", command, f"{folder}/station.yaml", *words, "--json").stdout
        return [json.loads(line) for line in answer.splitlines()]

    return ask


def test_from_an_empty_box_to_a_running_line(box):
    ask = follow(box, "line")
    counts = ask("journal", "--summary")[0]
    assert counts["pass"] and counts["reject"]
    assert {"challenge passed", "promote", "rollback", "review"} <= {row["kind"] for row in ask("journal", "--events")}
    assert ask("status")[0]["model"] == "taught-1, head-1 (camera head)" and ask("shadow")[0]["candidate"] == "taught-2"
    assert any(row.get("dimensions") for row in ask("journal"))
    for made in ("trained-1/model.onnx", "first.html", "spare/golden"):
        assert (box.station("line1").parent / made).exists()
    box.run("systemctl", "stop", "linesift@line1")


def test_from_phantom_scans_to_a_kiosk_in_service(box):
    ask = follow(box, "kiosk")
    people = [row for row in ask("journal") if row["type"] == "item"]
    assert sorted(row["verdict"] for row in people) == ["pass", "reject"]
    assert {row["model"] for row in people} == {"body-1"}
    assert "challenge passed" in {row["kind"] for row in ask("journal", "--events")}
    box.run("systemctl", "stop", "linesift@kiosk1")
