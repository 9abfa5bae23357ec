"""The set-up page and its API, against a real server whose station is played by the test."""

import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from selenium.webdriver.support.select import Select

from appliance.images import is_marked, read_image
from appliance.journal.reader import JournalReader
from appliance.learn.teach.training_set import read_training_set
from appliance.stations.line.settings import TEMPLATE
from tests.stations.line.setup.test_measure import case, disc, taken
from tests.waiting import wait
from tests.web.test_pages import MARKUP, signed_in

AREA = {"region": [100, 20, 390, 280], "mask": [[[110, 30], [150, 30], [150, 60]]]}
HEAD = {"camera": {"type": "socket", "port": 5601}, "subject": "head", "views": "whole"}


def part(number):
    return np.roll(taken(disc(150 + number)), number, axis=1)


@pytest.fixture
def line(station):
    started = station()

    def edit(**keys):
        kept = {key: value for key, value in yaml.safe_load(TEMPLATE).items() if key not in ("model", "outline")}
        started.file.write_text(yaml.safe_dump(kept | {"subject": "M6 washer", "views": "whole"} | keys))

    def look(**terms):
        return started.client.get("/api/setup", params=terms, headers=started.operator).raise_for_status().json()

    def look_at(pixels, **terms):
        item = started.judge(pixels=pixels).result.item
        wait(lambda: look(**terms)["frame"]["item"] == item)
        return look(**terms)

    def post(route, **body):
        return started.client.post(f"/api/setup/{route}", headers=started.operator, json=body)

    def captured():
        wait(lambda: not look()["capture"]["running"])
        return look()["capture"]

    edit()
    started.edit, started.look, started.look_at, started.post, started.captured = edit, look, look_at, post, captured
    started.captures = started.file.parent / "captures"
    return started


def test_it_needs_the_operators_token_and_no_other_kind_has_it(line, station):
    viewer = {"Authorization": f"Bearer {line.tokens.viewer}"}
    line.client.post("/api/session", headers=line.operator)
    routes = [route for route in line.server.routes if route.path.startswith("/api/setup")]
    assert len(routes) == 7
    for route in routes:
        for headers in ({}, viewer):
            assert line.client.request(min(route.methods), route.path, headers=headers).status_code == 401
    assert line.server.report().picture_every_s is None
    for other in (station("kiosk"), station("baggage")):
        for path in ("/setup", *(route.path for route in routes)):
            assert other.client.get(path, headers=other.operator).status_code == 404


def test_frames_are_asked_for_only_while_a_page_looks_or_a_capture_runs(line, monkeypatch):
    assert line.look()["frame"] is None and line.server.report().picture_every_s == 0.2
    monkeypatch.setattr("appliance.stations.line.setup.live.WATCHED_S", 0)
    line.post("capture", sorting="good")
    assert line.server.report().picture_every_s == 0
    line.look_at(part(0))
    assert line.server.report().picture_every_s is None
    assert line.client.get("/api/status").json()["latest"]["picture"] is None


def test_the_peak_holds_the_best_focus_until_it_is_reset(line):
    line.look()
    figures = [line.look_at(taken(disc(), blur_px)) for blur_px in (3, 1, 2)]
    assert figures[-1]["peak"] == figures[1]["frame"]["focus"] > figures[2]["frame"]["focus"]
    line.post("peak")
    assert line.look()["peak"] == figures[2]["frame"]["focus"]


def test_a_zoomed_picture_has_the_exact_pixels_and_a_small_one_keeps_each_burnt_pixel(line):
    pixels = part(0)
    pixels[101, 51] = 255
    line.look()
    number = line.look_at(pixels)["frame"]["number"]

    def picture(**terms):
        reply = line.client.get("/api/setup/picture", params={"frame": number} | terms, headers=line.operator)
        return cv2.imdecode(np.frombuffer(reply.content, np.uint8), -1) if reply.is_success else reply.status_code

    assert np.array_equal(picture(window="40,90,200,180"), pixels[90:180, 40:200])
    assert np.argwhere((picture(side=100, burnt=True) == (255, 0, 255)).all(2)).tolist() == [[25, 12]]
    assert [picture(window="500,0,600,9"), picture(window="1,2"), picture(camera="head"), picture(frame=99)] == [
        *(400, 400, 400, 404)
    ]


def test_teach_takes_the_captured_folder_with_its_drawn_area(line):
    assert line.post("area", **AREA).is_success
    for sorting, numbers in (("good", range(3)), ("bad", [3]), ("good", range(4, 6))):
        assert line.post("capture", sorting=sorting, parts=len(numbers), operator="B").is_success
        for number in (*numbers, 9):
            line.judge("reject" if number == 5 else "pass", pixels=part(number))
        last = line.captured()
    assert (last["saved"], last["rejected"], last["doubtful"]) == (2, 1, 0)
    folder = line.captures / "M6-washer"
    assert np.array_equal(read_image(folder / "good/000005.bmp"), part(5))
    found = read_training_set(folder, None, {}, 130)
    assert (len(found.good), len(found.bad), found.origin.subject, found.origin.simulated) == (5, 1, "M6 washer", False)
    assert found.framing.model_dump(mode="json", include=AREA.keys()) == AREA
    assert yaml.safe_load(line.look()["area"]["yaml"]) == AREA
    with JournalReader(line.journal.path) as reader:
        assert [event.actor for event in reader.events() if event.kind == "capture"][-1] == "page 127.0.0.1 (B)"


def test_a_capture_never_runs_on_into_other_parts(line, monkeypatch):
    monkeypatch.setattr("appliance.stations.line.setup.captures.ARMING_S", 0)
    line.edit(jobs={2: {"subject": "nut", "without_model": True}})
    earlier = line.judge(pixels=part(0))
    line.post("capture", sorting="good", parts=3)
    assert "is running" in line.post("capture", sorting="bad").text
    line.server.take(earlier)
    line.server.take(replace(earlier, at=time.monotonic(), sample="marked"))
    line.server.take(replace(earlier, at=time.monotonic(), simulated=True, pixels=np.zeros((50, 50), np.uint8)))
    line.judge("fault")
    line.server.take(replace(earlier, at=time.monotonic(), job=2))
    last = line.captured()
    assert (last["saved"], last["missed"], last["doubtful"], last["stopped"]) == (1, 1, 1, "the job was changed")
    assert is_marked(line.captures / "M6-washer/good/000001.bmp")
    line.show(job=2)
    assert "holds 'M6 washer'" in line.post("capture", sorting="good", folder="M6-washer").text
    monkeypatch.setattr("appliance.stations.line.setup.captures.IDLE_S", 0)
    line.post("capture", sorting="good")
    assert "no part came" in line.captured()["stopped"]


def test_a_held_frame_is_saved_and_only_the_last_capture_is_undone(line):
    line.look()
    for number in (1, 2):
        held = line.look_at(part(number))["frame"]["number"]
        line.judge(pixels=part(7))
        assert line.look(hold=True)["frame"]["number"] == held
        line.post("capture", sorting="bad", frame=held, folder="trial")
        wait(lambda: not line.look(hold=True)["capture"]["running"])
    assert "1 frames" in line.post("capture/undo").text and line.post("capture/undo").status_code == 400
    (file,) = (line.captures / "trial/bad").iterdir()
    assert np.array_equal(read_image(file), part(1))


def two_cameras(line, number):
    seen = replace(line.judge(), at=time.monotonic())
    cameras = {"main": replace(seen, pixels=part(number)), "head": replace(seen, pixels=part(number)[:200, 150:])}
    line.server.take(replace(seen, cameras=cameras))


def test_each_camera_has_its_own_picture_area_and_folder(line):
    line.edit(cameras={"head": HEAD})
    line.post("area", camera="head", region=[0, 0, 200, 190])
    line.post("capture", sorting="good")
    two_cameras(line, 1)
    wait(lambda: not line.look(camera="head")["capture"]["running"] and not line.look()["capture"]["running"])
    main, head = line.look(), line.look(camera="head")
    assert (main["frame"]["width"], head["frame"]["width"]) == (400, 250)
    assert (main["area"]["region"], head["area"]["region"]) == (None, [0, 0, 200, 190])
    assert line.client.get("/api/status").json()["latest"]["picture"] is None
    line.post("capture", sorting="bad", camera="head")
    two_cameras(line, 2)
    assert "1 frames" in line.post("capture/undo", camera="head").text
    saved = {str(file.relative_to(line.captures)) for file in line.captures.rglob("*.bmp")}
    assert saved == {"M6-washer/good/000001.bmp", "M6-washer-head/good/000001.bmp"}
    assert "2 frames" in line.post("capture/undo").text


def test_limits_and_mistakes_are_refused_before_anything_is_saved(line, monkeypatch):
    line.look()
    line.look_at(part(0))
    for folder in ("..", "../x", "/tmp", ".hidden", "a/b", "a\n", "x" * 49):
        assert line.post("capture", sorting="good", folder=folder).status_code == 400
    everything = [[[0, 0], [400, 0], [400, 300], [0, 300]]]
    for area in ({"region": [0, 0, 9, 9]}, {"region": [0, 0, 500, 99]}, {"mask": everything}, {"mask": [[[1, 1]]]}):
        assert line.post("area", **area).status_code == 400
    assert line.post("capture", sorting="good", parts=1001).status_code == 400 and not line.captures.exists()
    monkeypatch.setattr("appliance.stations.line.setup.captures.MAX_FRAMES", 5)
    assert "may hold 5" in line.post("capture", sorting="good", parts=6).text
    line.post("capture", sorting="good", parts=5)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1 << 40, free=1500 << 20))
    line.judge(pixels=part(1))
    assert "1,500 MB are free" in line.captured()["stopped"] and not list(line.captures.rglob("*.bmp"))


def test_an_edit_of_the_station_file_shows_at_once_and_a_slip_keeps_the_picture(line):
    line.look()
    assert line.look_at(case())["frame"]["strips"] == []
    line.edit(views="cage")
    assert len(line.look()["frame"]["strips"]) == 4 and line.post("area", **AREA).status_code == 400
    line.edit(veiws="cage")
    assert "Did you mean 'views'" in line.look()["file_mistake"] and len(line.look()["frame"]["outlines"]) == 4


def wait_until_asked(browser, line):
    """A station sends no picture until the page has asked for one, and the page shows its cover before it asks."""
    browser.shows("#cover", "Waiting for a picture")
    browser.wait(lambda: line.server.report().picture_every_s)


@pytest.mark.slow
def test_unlock_focus_draw_and_capture_in_a_browser(browser, line):
    browser.open(line.address + "/setup")
    browser.click("#unlock")
    assert line.server.report().picture_every_s is None
    browser.find("dialog [name=token]").send_keys(line.tokens.operator + "\n")
    wait_until_asked(browser, line)
    line.judge("reject", reason=MARKUP, pixels=taken(disc(), gain=2))
    browser.shows("#warning", "blown out")
    browser.shows("#caption", MARKUP)
    browser.wait(lambda: (browser.picture() == (255, 0, 255)).all(2).mean() > 0.02)
    browser.click("#burnt")
    browser.wait(lambda: (browser.picture() == (255, 0, 255)).all(2).mean() < 0.001)
    line.judge(pixels=taken(disc(), 5))
    browser.shows("#warning", "blurred")
    assert float(browser.each("#figure")[0]) < float(browser.each("#peak")[0]) / 2

    Select(browser.find("#tool")).select_by_value("region")
    browser.drag((100, 20), (390, 280))
    browser.find("#marks .region")
    Select(browser.find("#tool")).select_by_value("mask")
    for corner in (*AREA["mask"][0], AREA["mask"][0][0]):
        browser.drag(corner, corner)
    browser.drag((340, 230), (380, 270))
    browser.wait(lambda: len(line.look()["area"]["mask"]) == 2)
    browser.click("#no-mask")
    browser.wait(lambda: len(line.look()["area"]["mask"]) == 1)
    browser.wait(lambda: browser.each("#area")[0].count("\n- ") == 1)
    drawn = yaml.safe_load((line.captures / "M6-washer/area.yaml").read_text())
    assert all(np.allclose(drawn[key], AREA[key], atol=1) for key in AREA)

    browser.find("#parts").clear()
    browser.find("#parts").send_keys("2")
    browser.click("#good")
    browser.shows("#progress", "Capturing 0 of 2 as good")
    for number in range(3):
        line.judge(pixels=part(number))
    browser.shows("#captured", "2 good and 0 bad")
    browser.shows("#caption", "Item 5")
    browser.click("#hold")
    browser.shows("#age", "Held")
    line.judge(pixels=part(9))
    browser.click("#zoom")
    browser.wait(lambda: browser.each("#canvas image", "node.getAttribute('height') < 153") == [True])
    browser.click("#bad")
    browser.shows("#captured", "2 good and 1 bad")
    assert np.array_equal(read_image(line.captures / "M6-washer/bad/000001.bmp"), part(2))
    browser.click("#key")
    browser.find("#unlock")


@pytest.mark.slow
@pytest.mark.parametrize("size", [(800, 480), (1920, 1080), (480, 800)])
def test_a_cages_strips_and_outlines_show_on_any_screen(browser, line, size):
    line.edit(views="cage")
    browser.resize(*size)
    browser.open(signed_in(line, "/setup"))
    wait_until_asked(browser, line)
    line.judge(pixels=case())
    browser.wait(lambda: len(browser.each("#marks .outline")) == len(browser.each("#marks .strip")) == 4)
    browser.shows("#strips", "270°")
    assert browser.each("#tool", "node.hidden") == [True]
    assert browser.each("html", "node.scrollWidth")[0] <= size[0] and browser.find("#canvas").rect["height"] > 200
