import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from appliance.errors import InputError
from appliance.io import receive_buffer
from appliance.io.cameras import genicam
from appliance.io.cameras.aravis import AravisCamera, AravisSettings
from appliance.stations.line.settings import TEMPLATE


@pytest.fixture
def scene(tool, lacking):
    tool("arv-fake-gv-camera-0.8")
    alone = [tool("unshare"), "-rnpf", "--kill-child", "sh", "-c", f'{tool("ip")} link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        lacking("this user cannot make a network namespace")

    def play(name):
        words = [*alone, sys.executable, "-m", "tests.io.cameras.aravis_scenes", name]
        done = subprocess.run(words, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return play


def test_frames_arrive_byte_for_byte_with_each_jobs_exposure(scene):
    exposures = [[250, 3], [900, 3], [10000, 3]]
    assert scene("pixels") == {"simulated": True, "same": True, "exposures": exposures, "in_order": True}


def test_by_default_it_arms_the_trigger_line_and_waits(scene):
    assert scene("wired") == {"quiet": True, "armed": 1, "line": 0}


def test_for_set_up_a_wired_camera_is_fired_all_the_same(scene):
    assert scene("untriggered") == {"shape": [64, 96]}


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
    assert "settings" in scene("refused")["fault_reason"]


def test_a_camera_that_locks_its_frame_rate_switch_opens_a_second_time(scene):
    assert scene("reopened") == {"shapes": [[12, 20, 3], [12, 20, 3]]}


def test_features_take_zero_and_one_and_a_selector_may_repeat(scene):
    expected = {"OffsetX": 0, "OffsetY": 1, "Width": 16, "ReverseX": 1, "TimestampReset": 1}
    expected |= {"LineInverter0": 1, "LineInverter1": 0, "Gain": 25, "ExposureTime": 1000}
    assert scene("features").items() >= expected.items()


def test_a_setting_that_is_refused_or_changed_is_named_and_the_cable_is_not_blamed(scene):
    reasons = scene("refusals")
    named = {
        "refused": "refused OffsetX = 9999",
        "rounded": "took Width = 18 as 16",
        "word": "whole number for OffsetX, not left",
        "entry": "refused LineSelector = Line9",
        "format": "PixelFormat = YUV411Packed",
        "exposure": "took exposure_us = 20 as 100",
        "gain": "took Gain = 30.0 as 24",
    }
    for mistake, words in named.items():
        assert words in reasons[mistake] and "cable" not in reasons[mistake]


def test_decibels_are_not_written_as_raw_units(scene):
    seen = scene("raw_gain")
    assert "set GainRaw under camera.features" in seen["reason"]
    assert seen["raw"] == [500, 136]


def test_colour_formats_with_padded_rows_give_the_true_colour(scene):
    assert scene("colour") == {"colours": [[[30, 120, 240]]] * 3}


@pytest.mark.parametrize(
    ("limit", "features", "status", "words"),
    [
        (212_992, {}, 2, "rmem_max is 212992 bytes and a frame needs 3145728"),
        (4 << 20, {}, 0, "can hold a whole frame"),
        (4 << 20, {"PixelFormat": "RGB8Packed"}, 2, "needs 9437184"),
        (212_992, {"Width": 400, "Height": 400}, 0, "can hold a whole frame"),
    ],
)
def test_check_tests_the_receive_buffer(tmp_path, monkeypatch, linesift, limit, features, status, words):
    monkeypatch.setattr(receive_buffer, "LIMIT_FILE", tmp_path / "rmem_max")
    monkeypatch.setattr("appliance.stations.line.kind.open_inspectors", lambda _: {})
    receive_buffer.LIMIT_FILE.write_text(f"{limit}\n")
    camera = {"type": "aravis", "host": "127.0.0.1", "features": features}
    station = yaml.safe_load(TEMPLATE) | {"camera": camera, "journal": {"reserve_mb": 1}}
    (tmp_path / "line.yaml").write_text(yaml.safe_dump(station))
    done = linesift("check", tmp_path / "line.yaml")
    assert done.exit_code == status and words in done.output


def test_a_frame_of_unknown_size_draws_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(receive_buffer, "LIMIT_FILE", tmp_path / "rmem_max")
    receive_buffer.LIMIT_FILE.write_text("212992")
    assert AravisSettings(type="aravis", host="127.0.0.1").check(None, None)[0].startswith("warning")
    assert not AravisSettings(type="aravis", device="Maker-Model-1").check(4000, 4000)


def test_a_missing_library_names_its_package(monkeypatch):
    monkeypatch.setattr(genicam, "LIBRARY", "libaravis-absent.so")
    with pytest.raises(InputError, match="apt install"):
        AravisCamera(AravisSettings(type="aravis", host="127.0.0.1"))


@pytest.mark.parametrize("names", [{}, {"host": "127.0.0.1", "device": "Maker-Model-1"}])
def test_exactly_one_camera_must_be_named(names):
    with pytest.raises(ValidationError, match="not both"):
        AravisSettings(type="aravis", **names)
