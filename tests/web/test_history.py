import csv
import io
import time
import zipfile
from datetime import datetime

import cv2
import numpy as np
import pytest

from appliance.images import files_under
from appliance.journal.formats import moment
from appliance.learn.datasets.folder import read_folder, read_splits
from appliance.learn.teach.training_set import read_training_set
from appliance.records import Finding
from appliance.web.status_cache import MAX_CLASSES
from tests.waiting import wait

LOT = "=1+1'; DROP TABLE items; --<b>"
DENT = Finding("dent", 0.9, (10, 20, 30, 40))


def test_search_totals_and_export_agree(station):
    line = station()
    line.judge()
    line.show(lot=LOT)
    line.judge("reject", DENT)
    line.judge("fault", reason="dark")
    line.judge(tag="7")
    line.settle()

    def items(**terms):
        return [row["item"] for row in line.client.get("/api/items", params=terms).json()["items"]]

    assert items(lot="", since="1h") == [4, 3, 2, 1]
    assert (items(lot=LOT), items(verdict="fault"), items(tag="7")) == ([4, 3, 2], [3], [4])
    assert (items(**{"class": "dent"}), items(until="1h")) == ([2], [])
    summary = line.client.get("/api/summary", params={"lot": LOT}).json()
    assert (summary["counts"], summary["classes"]) == ({"pass": 1, "reject": 1, "fault": 1}, {"dent": 1})
    export = line.client.get("/api/items.csv", params={"lot": LOT})
    assert export.headers["content-disposition"] == 'attachment; filename="journal.csv"'
    rows = list(csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"))))
    assert [row["item"] for row in rows] == ["2", "3", "4"]
    assert all("DROP TABLE" in row["lot"] and row["lot"].startswith("'=") for row in rows)


def test_pages_and_exports_lose_no_row_where_many_share_a_millisecond(station):
    line, now = station(), time.monotonic()
    for item in range(1200):
        line.judge(at=now - 100 + item // 70)
    line.settle()
    for size in (50, 100):
        found, page = [], {"older": ""}
        while page["older"] is not None:
            page = line.client.get("/api/items", params={"last": size, "until": page["older"]}).json()
            found += [row["item"] for row in page["items"]]
        assert sorted(found) == list(range(1, 1201))
    for _ in range(3):
        assert len(line.client.get("/api/items.csv").text.splitlines()) == 1201


def test_bad_terms_are_named(station):
    line = station()
    bad = {"since": "yesterday", "until": "9" * 30 + "d", "verdict": "ok", "last": "0", "lots": "a", "lot": "x" * 300}
    for term, value in bad.items():
        for path in ("/api/items", "/api/items.csv", "/api/summary", "/api/events"):
            reply = line.client.get(path, params={term: value})
            assert reply.status_code == 400 and reply.json()["error"].startswith(term)
    for path in ("/api/kept/1/" + "9" * 30, "/api/pictures/x/1", "/api/items?since=0001-01-01T00:00%2B23:00"):
        assert line.client.get(path).status_code in (200, 400)


def test_a_review_is_saved_and_audited(station):
    line, pixels = station(), np.full((100, 200), 90, np.uint8)
    line.keep(line.judge("reject", DENT, pixels=pixels))
    (kept,) = line.client.get("/api/kept?reviewed=false").json()["kept"]
    assert str(line.journal.path.parent) not in str(kept)
    frame = line.client.get(kept["frame"])
    assert frame.headers["content-type"] == "image/png"
    assert np.array_equal(cv2.imdecode(np.frombuffer(frame.content, np.uint8), 0), pixels)
    assert line.client.get("/api/kept/1/1/views/0").status_code == 404

    def review(item=1, **said):
        return line.client.post(f"/api/kept/1/{item}/review", headers=line.operator, json=said)

    boxes = [{"label": "scratch", "box": [1, 2, 50, 60]}]
    assert review(2, verdict="pass").status_code == 404
    assert review(verdict="fault").status_code == 400
    assert review(verdict="reject", boxes=[{"label": "dent", "box": [500, 2, 600, 60]}]).status_code == 400
    assert review(verdict="reject", boxes=boxes * 201).status_code == 400
    assert review(verdict="reject", boxes=boxes, operator="QA").json()["review"]["boxes"] == boxes
    assert line.client.get("/api/kept?reviewed=false").json() == {"kept": [], "count": 0, "older": None}
    newest = line.client.get("/api/events?last=1").json()["events"][0]
    assert (newest["kind"], newest["actor"]) == ("review", "page 127.0.0.1 (QA)")


@pytest.mark.parametrize("path", ["/review", "/api/kept", "/api/kept/1/1/frame", "/api/pictures/1/1"])
def test_a_kiosk_has_no_route_to_a_picture_or_a_review(station, path):
    kiosk = station("kiosk")
    kiosk.judge("reject", DENT, pixels=np.zeros((100, 200), np.uint8))
    assert kiosk.client.get(path, headers=kiosk.operator).status_code == 404


def test_classes_are_bounded_and_count_items(station):
    line = station()
    for number in range(200):
        line.judge("reject", Finding(f"c{number}", 0.9), Finding(f"c{number}", 0.8))
    wait(lambda: line.client.get("/api/status").json()["run"]["reject"] == 200)
    classes = line.client.get("/api/status").json()["classes"]
    assert len(classes) == MAX_CLASSES + 1 and sum(classes.values()) == 200


def test_with_no_lot_the_figures_begin_at_the_last_change(station):
    line = station()
    line.judge("fault")
    wait(lambda: line.client.get("/api/status").json()["yield"] == 0)
    line.journal.event("job", "job 2")
    line.judge()
    wait(lambda: line.client.get("/api/status").json()["yield"] == 1)
    assert line.client.get("/api/status").json()["faults"] == []


def test_times_as_people_write_them():
    assert moment(" 2027-01-02 9:00") == datetime(2027, 1, 2, 9).astimezone()
    assert [f"{moment(text):%H:%M}" for text in ("10:30", "9:05")] == ["10:30", "09:05"]
    assert moment("1s") < moment("now")


def test_the_command_shows_a_whole_lot_and_says_what_a_review_replaces_or_loses(station, linesift):
    line = station()
    line.show(lot="A")
    line.keep(line.judge("reject", reason="too short", pixels=np.full((100, 200), 90, np.uint8)))
    for _ in range(59):
        line.judge()
    line.settle()
    assert len(linesift("journal", line.journal.path, "--lot", "A").stdout.splitlines()) == 60
    assert not linesift("journal", line.journal.path, "--review", "1-1", "--as", "pass").stderr
    notes = linesift("journal", line.journal.path, "--review", "1-1", "--as", "reject").stderr
    assert "replaces the review as pass" in notes and "a reject with no box" in notes


def test_the_reviewed_pictures_download_as_the_folder_that_the_command_writes(station, linesift, tmp_path):
    line = station()
    assert line.client.get("/api/kept.zip").status_code == 404
    dent, noise = Finding("dent", 0.9, (10, 10, 30, 30)), np.random.default_rng(0)
    for item in range(1, 11):
        line.show(lot="A" if item < 10 else "B")
        line.keep(line.judge("reject", dent, reason="dent", pixels=noise.integers(0, 255, (60, 80), np.uint8)))
        review = {"verdict": "reject" if item % 2 else "pass"}
        line.client.post(f"/api/kept/1/{item}/review", headers=line.operator, json=review).raise_for_status()
    line.settle()
    assert line.client.get("/api/kept.zip?lot=A&check=true").json() == {"items": 9}
    zipfile.ZipFile(io.BytesIO(line.client.get("/api/kept.zip?lot=A").content)).extractall(tmp_path / "page")
    linesift("journal", line.journal.path, "--lot", "A", "--export", tmp_path / "command/reviewed")
    page, command = (
        {file.relative_to(root): file.read_bytes() for file in files_under(root)}
        for root in (tmp_path / "page", tmp_path / "command")
    )
    assert page == command and len(read_folder(tmp_path / "page/reviewed")) == 9
    (trained, validated), taught = read_splits(tmp_path / "page"), read_training_set(tmp_path / "page", None, {}, 130)
    assert len(trained) + len(validated) == 9 and len(taught.good) + len(taught.bad) == len(trained) and taught.bad
