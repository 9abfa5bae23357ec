"""A line with a second camera: its file, its records, and the orders that change its bundles."""

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.images import write_image
from appliance.io.events import CameraState
from appliance.records import Verdict
from appliance.stations.line import kind as line
from appliance.stations.line.settings import TEMPLATE
from appliance.stations.table import load_station
from tests.waiting import wait

SOCKET = {"type": "socket", "port": 5601}
HEAD = {"model": "cartridge", "subject": "cartridge", "without_outline": True, "camera": SOCKET}
JOB = {"model": "cartridge", "subject": "cartridge"}
PLC = {"type": "plc"}


def load(folder, head, **keys):
    (folder / "line.yaml").write_text(yaml.safe_dump(yaml.safe_load(TEMPLATE) | {"cameras": {"head": head}} | keys))
    return load_station(folder / "line.yaml")


def at(distance_mm, camera=SOCKET):
    return HEAD | {"camera": camera | {"distance_mm": distance_mm}}


@pytest.fixture
def station(stand_in_line):
    stand_in_line.edit(cameras={"head": HEAD})
    return stand_in_line


@pytest.mark.parametrize(
    ("head", "keys", "refusal"),
    [
        (HEAD | {"camera": {"type": "socket"}}, {}, "two cameras listen on one port"),
        (HEAD, {"jobs": {2: JOB}}, "cameras.head: every camera judges every job"),
        (HEAD | {"jobs": {2: JOB}}, {}, "Give job 2 under both"),
        (at(745), {}, "the gate must move before"),
        (at(60, {"type": "opencv", "device": 0}), {}, "only at the photo-eye"),
        (at(200), {"output": PLC}, "rejects_off_speed"),
        (HEAD | {"exposure_us": 300_000}, {}, "cameras.head: an exposure ends"),
        (HEAD, {"shadow": {"model": "cartridge", "camera": "mouth"}}, "no such camera"),
        (HEAD, {"cameras": {"main": HEAD}}, "cannot be named 'main'"),
        (HEAD, {"cameras": dict.fromkeys("abcd", HEAD)}, "3"),
    ],
)
def test_cameras_that_could_not_prove_a_part_are_refused(tmp_path, head, keys, refusal):
    with pytest.raises(InputError, match=refusal):
        load(tmp_path, head, **keys)


def test_a_plc_may_have_a_near_camera_and_with_a_key_a_far_one(tmp_path):
    assert load(tmp_path, at(85), output=PLC) and load(tmp_path, at(200), output=PLC | {"rejects_off_speed": True})


def test_the_budget_starts_at_the_last_camera_and_its_advice_works(tmp_path):
    with pytest.raises(InputError, match="after the last camera") as refusal:
        line.timing_budget(load(tmp_path, at(700)), 0.1)
    gate_mm = int(str(refusal.value).split("belt.gate_mm ")[1].split(",")[0])
    belt = yaml.safe_load(TEMPLATE)["belt"] | {"gate_mm": gate_mm}
    assert line.timing_budget(load(tmp_path, at(700), belt=belt), 0.1)


def test_a_part_has_one_record_and_a_camera_that_is_away_ends_ready(station):
    assert station.start().part() is Verdict.PASS
    station.cameras["head"].report(CameraState("unplugged"))
    wait(lambda: (station.live.state, station.live.reason) == ("fault", "unplugged (camera head)"))
    (record,) = station.stop()
    assert (record.frame, record.frames, record.model) == (1, {"head": 101}, "cartridge, cartridge (camera head)")


def test_a_further_cameras_bundle_is_promoted_kept_through_a_restart_and_rolled_back(station):
    assert station.start().order("promote", station.bundle("strict"), camera="head").done
    assert station.part() is Verdict.REJECT
    wait(lambda: station.live.model == "cartridge, strict (camera head)")
    assert "no camera 'mouth'" in station.order("promote", station.bundle("other"), camera="mouth").text
    station.stop()
    assert station.start().part() is Verdict.REJECT
    assert station.order("rollback").done and station.part() is Verdict.PASS


def test_a_reload_changes_a_further_cameras_job_and_not_its_wiring(station):
    station.start().edit(cameras={"head": HEAD | {"exposure_us": 70}})
    assert station.order("reload").done
    assert (station.cameras["head"].exposures, station.camera.exposures) == ([None, 70], [None])
    station.edit(cameras={"head": at(60)})
    assert "cannot change while the station runs" in station.order("reload").text


def test_each_camera_has_its_own_settings_for_a_job(station):
    head_job = JOB | {"model": station.bundle("strict"), "exposure_us": 30}
    station.edit(jobs={2: JOB | {"name": "short"}}, cameras={"head": HEAD | {"jobs": {2: head_job}}})
    assert station.start().part() is Verdict.PASS
    assert station.order("job", "short").done and station.part() is Verdict.REJECT
    assert station.cameras["head"].exposures[-1] == 30


def test_the_challenge_needs_samples_for_each_camera_and_catches_a_blind_one(station):
    def add(folder):
        for kind, level in (("good", 0), ("bad", 9)):
            write_image(station.folder / "golden" / kind / folder / "1.png", np.full((8, 8), level, np.uint8))

    add("")
    station.edit(challenge={"samples": "golden"})
    with pytest.raises(InputError, match=r"good/head: holds no frames.*--camera head"):
        station.start()
    add("head")
    assert "bad/head/1.png" in station.start().order("promote", station.bundle("blind"), camera="head").text
    assert station.part() is Verdict.PASS and station.live.model == "cartridge, cartridge (camera head)"
