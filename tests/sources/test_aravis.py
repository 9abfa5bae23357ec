import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from pydantic import ValidationError

from appliance.errors import InputError
from appliance.sources import libaravis
from appliance.sources.aravis import AravisCamera, AravisSettings


@pytest.fixture
def scene(tool, lacking):
    tool("arv-fake-gv-camera-0.8")
    alone = [tool("unshare"), "-rnpf", "--kill-child", "sh", "-c", f'{tool("ip")} link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        lacking("this user cannot make a network namespace")

    def play(name):
        script = Path(__file__).with_name("aravis_scenes.py")
        done = subprocess.run([*alone, sys.executable, script, name], capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return play


def test_frames_arrive_byte_for_byte_with_each_jobs_exposure(scene):
    exposures = [[250, 3], [900, 3], [10000, 3]]
    assert scene("pixels") == {"simulated": True, "same": True, "exposures": exposures, "in_order": True}


def test_by_default_it_arms_the_trigger_line_and_waits(scene):
    assert scene("wired") == {"quiet": True, "armed": 1, "line": 0}


def test_ids_are_the_cameras_own_through_their_wrap(scene):
    ids = scene("wrap")["ids"]
    assert ids[0] > 65400 and 0 not in ids
    assert all(0 < (after - before) % 65535 < 50 for before, after in pairwise(ids))


def test_it_reconnects_and_drops_the_triggers_of_the_time_between(scene):
    seen = scene("unplug")
    assert "127.0.0.1" in seen["absent"] and "cable" in seen["absent"]
    assert (seen["stale"], seen["shape"]) == (False, [64, 96])


def test_lost_packets_give_a_bad_frame(scene):
    assert "incomplete" in scene("lossy")["reason"]


def test_a_refused_setting_keeps_the_camera_out_of_service(scene):
    assert "settings" in scene("refused")["trouble"]


def test_a_missing_library_names_its_package(monkeypatch):
    monkeypatch.setattr(libaravis, "LIBRARY", "libaravis-absent.so")
    with pytest.raises(InputError, match="apt install"):
        AravisCamera(AravisSettings(type="aravis", host="127.0.0.1"))


@pytest.mark.parametrize("names", [{}, {"host": "127.0.0.1", "device": "Maker-Model-1"}])
def test_exactly_one_camera_must_be_named(names):
    with pytest.raises(ValidationError, match="not both"):
        AravisSettings(type="aravis", **names)
