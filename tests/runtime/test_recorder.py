"""`record` and `replay`, with the test as a camera on the frame socket."""

import json
import shutil
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from appliance.images import read_image
from appliance.io.recording import read_recording
from appliance.learn.datasets.folder import read_origin
from appliance.sim.cartridges.parts import Cartridges, Mark
from appliance.sim.rig import free_port
from appliance.stations.line.settings import TEMPLATE
from firmware_io.frame_protocol import Header


def write_station(path, **changes):
    settings = yaml.safe_load(TEMPLATE) | {"camera": {"type": "socket", "port": free_port()}} | changes
    path.write_text(yaml.safe_dump(settings))
    return settings["camera"]["port"]


def send(port, frames, simulated):
    """None stands for a frame that the camera flags as incomplete."""
    for _ in range(1200):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as station:
            for number, frame in enumerate(frames, 41):
                pixels, now = np.zeros((8, 8), np.uint8) if frame is None else frame, time.monotonic_ns()
                header = Header(now, simulated, number, now, *pixels.shape[::-1], 1, frame is None)
                station.sendall(header.encode() + pixels.tobytes() + header.trailer())
            while station.recv(64):
                pass
            return
        time.sleep(0.1)


def record(linesift, folder, frames, simulated=True, **changes):
    port = write_station(folder / "line.yaml", **changes)
    camera = threading.Thread(target=send, args=(port, frames, simulated), daemon=True)
    camera.start()
    result = linesift("record", folder / "line.yaml", "--out", folder / "takes", "--frames", len(frames), "--json")
    camera.join(60)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def frames():
    supply = Cartridges(seed=21, defect_share=0)
    good, bad = supply.part(1), replace(supply.part(2), defects=(Mark("stain", 20, 100, 1.0, -10),))
    return [supply.render(good), supply.render(bad), supply.render(bad), None, supply.render(None)]


@pytest.fixture(scope="module")
def recorded(linesift, tmp_path_factory, frames):
    folder = tmp_path_factory.mktemp("recorded")
    summary = json.loads(record(linesift, folder, frames).stdout)
    assert (summary["frames"], summary["lost"], summary["judged"]) == (4, 1, True)
    return folder


def replayed(linesift, folder, *words, takes="takes"):
    result = linesift("replay", folder / "line.yaml", folder / takes, "--json", *words)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def test_a_replay_gives_the_recorded_verdicts_and_scores(linesift, recorded, frames):
    code, lines = replayed(linesift, recorded)
    takes = [json.loads(line) for line in (recorded / "takes/recording.jsonl").read_text().splitlines()]
    assert code == 0 and [line["verdict"] for line in lines] == ["pass", "reject", "fault", "fault", "fault"]
    assert [(line["id"], line["verdict"], line["score"]) for line in lines] == [
        (take["id"], take["verdict"], take.get("score")) for take in takes
    ]
    assert np.array_equal(read_image(recorded / "takes" / lines[1]["frame"]), frames[1])


def test_a_changed_verdict_exits_1(linesift, recorded, tmp_path):
    write_station(tmp_path / "line.yaml", rules={"findings": [{"action": "accept", "label": "stain"}]})
    result = linesift("replay", tmp_path / "line.yaml", recorded / "takes")
    assert result.exit_code == 1 and "000002.bmp  pass  (was reject)" in result.stdout


def test_a_plain_folder_of_frames_replays(linesift, recorded):
    code, lines = replayed(linesift, recorded, takes="takes/frames")
    assert (code, [line["verdict"] for line in lines]) == (0, ["pass", "reject", "fault", "fault"])


def test_a_real_camera_is_recorded_and_its_views_cut_with_no_bundle(linesift, tmp_path, frames):
    result = record(linesift, tmp_path, frames[:2], simulated=False, model="not-trained-yet")
    assert not json.loads(result.stdout)["judged"]
    assert replayed(linesift, tmp_path, "--cut-views", tmp_path / "views")[0] == 0
    origin = read_origin(tmp_path / "views")
    assert (origin.sensor, origin.mm_per_px, origin.simulated) == ("cage", 0.06, False)
    assert len(list(tmp_path.glob("views/*.png"))) == 8
    _, lines = replayed(linesift, tmp_path, "--model", "cartridge")
    assert all(line["reason"].startswith("simulated bundle") for line in lines)


def test_with_no_camera_it_gives_up_and_says_why(linesift, tmp_path):
    write_station(tmp_path / "line.yaml")
    result = linesift("record", tmp_path / "line.yaml", "--out", tmp_path / "takes", "--wait", 0.2)
    assert result.exit_code == 2 and "no frame came" in result.stderr and not (tmp_path / "takes").exists()


@pytest.mark.parametrize("line", ['{"file": "frames/0', '{"file": "../line.yaml"}', '{"verdict": "fine"}'])
def test_a_damaged_index_is_refused_at_its_line(linesift, recorded, tmp_path, line):
    shutil.copy(recorded / "takes/recording.jsonl", tmp_path)
    with (tmp_path / "recording.jsonl").open("a") as index:
        index.write(line)
    result = linesift("replay", recorded / "line.yaml", tmp_path)
    assert result.exit_code == 2 and "recording.jsonl:6" in result.stderr


def test_black_burnt_out_and_blurred_frames_are_named_with_no_bundle(linesift, tmp_path, frames):
    good = frames[0]
    spoilt = [np.zeros_like(good), cv2.multiply(good, 3), cv2.GaussianBlur(good, (0, 0), 3)]
    result = record(linesift, tmp_path, [good, *spoilt], model="")
    assert json.loads(result.stdout)["warnings"] == {"dark": 1, "blown out": 1, "blurred": 1}
    assert "3 of the 4 frames are unfit to teach from" in result.stderr
    assert [take.warning[:4] for take in read_recording(tmp_path / "takes")] == ["", "dark", "blow", "blur"]
