"""An item with pictures from two cameras, in the image store and on the pages."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from appliance.journal import schema
from appliance.journal.disk import Beside
from appliance.journal.image_store import ImageStore
from appliance.messages import ItemResult
from appliance.records import Finding, InspectionResult, Result, Verdict
from appliance.stations.line.cameras import combined

RESULTS = {
    "main": InspectionResult(Verdict.PASS),
    "head": InspectionResult(Verdict.REJECT, "primer", (Finding("primer", 0.9, (20, 20, 40, 40)),), 0.9),
}
PIXELS = {"main": np.full((90, 120), 100, np.uint8), "head": np.full((64, 64), 200, np.uint8)}


def rejected_by_the_head(line):
    line.items += 1
    result = Result(line.items, combined(RESULTS), 40.0, {"head": 7})
    seen = ItemResult(line.journal.epoch, result, time.monotonic(), pixels=PIXELS["main"])
    cameras = {
        name: replace(seen, result=replace(result, inspection=own), pixels=PIXELS[name])
        for name, own in RESULTS.items()
    }
    seen = replace(seen, cameras=cameras)
    line.show(cameras=tuple(cameras))
    line.journal.record(result)
    line.server.take(seen)
    line.keep(seen)
    line.settle()


def test_the_status_page_shows_each_picture_with_its_own_findings(browser, station):
    line = station()
    rejected_by_the_head(line)
    browser.open(line.address + "/")
    browser.wait(lambda: browser.each("#large figcaption") == ["main", "head"])
    assert browser.each("#large figure", "node.querySelectorAll('rect').length") == [0, 1]
    addresses = browser.each("#large image", "node.getAttribute('href')")
    assert len({line.client.get(address).raise_for_status().content for address in addresses}) == 2


def test_each_cameras_picture_is_reviewed_and_exported_by_itself(browser, station):
    line = station()
    rejected_by_the_head(line)
    assert line.client.get("/api/items").json()["items"][0]["frames"] == {"head": 7}
    browser.open(line.address + "/review?item=1-1")
    browser.wait(lambda: browser.each("#open") == ["1-1 head"])
    browser.find("#others button").click()
    browser.wait(lambda: browser.each("#open") == ["1-1 main"])
    line.client.post("/api/kept/1/1/review?camera=head", json={"verdict": "reject"}, headers=line.operator)
    reviews = [line.client.get(f"/api/kept/1/1?camera={name}").json()["review"] for name in RESULTS]
    assert reviews[0] is None and reviews[1]["boxes"] == [{"label": "primer", "box": [20, 20, 40, 40]}]
    exports = [line.client.get(f"/api/kept.zip?check=true&camera={name}", headers=line.operator) for name in RESULTS]
    assert [reply.status_code for reply in exports] == [404, 200]


def test_images_that_were_kept_with_no_camera_are_the_first_cameras_even_if_read_only(tmp_path, monkeypatch):
    journal = tmp_path / "journal.db"
    Beside.ANNEX.of(journal).mkdir()
    file = Beside.ANNEX.of(journal) / schema.AUXILIARY_FILE
    with closing(sqlite3.connect(file)) as db, db:
        schema.upgrade(db, file, replace(schema.AUXILIARY, versions=schema.AUXILIARY_VERSIONS[:1]))
        db.execute(
            "INSERT INTO images VALUES (1, 3, 9, 0, 'others', 1, 'pass', '', 1, NULL, '', 0, '', 4, 4, 0, '{}', NULL)"
        )
    for writable in (False, True):
        monkeypatch.setattr("os.access", lambda *_, writable=writable: writable)
        with ImageStore(journal) as store:
            assert [(kept.camera, kept.frame.name) for kept in store.search()] == [("main", "3-9.png")]
