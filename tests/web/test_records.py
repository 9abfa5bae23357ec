"""The journal's, the audit trail's and the review's pages, in a real browser."""

import shutil
import time
from datetime import datetime, timedelta

import pytest
from selenium.webdriver.support.select import Select

from appliance.learn.datasets.folder import read_folder
from tests.web.test_pages import DENT, GREY, signed_in

pytestmark = pytest.mark.slow


def rows(browser, count):
    browser.wait(lambda: len(browser.each("tbody tr")) == count and browser.each("#note") != ["Searching…"])


def review_of(line, item):
    return line.client.get(f"/api/kept/1/{item}").json()["review"]


def test_the_export_is_of_what_the_form_shows(browser, station, tmp_path):
    line = station()
    line.keep(line.judge("reject", DENT, reason="dent", pixels=GREY))
    line.judge("reject", DENT, reason="too short")
    line.judge()
    line.settle()
    browser.open(line.address + "/journal")
    rows(browser, 3)
    assert browser.each("td a") == ["1-1"]
    browser.find("[name=class]").send_keys("(other)")
    (_, row) = browser.download("#csv", tmp_path / "journal.csv").read_text().splitlines()
    assert "too short" in row
    rows(browser, 1)


def test_the_report_is_of_the_chosen_lot_and_shows_its_pictures_with_no_server(browser, station, tmp_path):
    line = station()
    line.judge()
    line.show(lot="A&B")
    line.keep(line.judge("reject", DENT, reason="dent", pixels=GREY))
    line.judge()
    line.settle()
    browser.open(line.address + "/journal?lot=A%26B&verdict=reject")
    rows(browser, 1)
    browser.open(browser.download("#report", tmp_path / "report.html").as_uri())
    assert browser.each(".totals td") == ["2", "1", "1", "0", "50.00%"]
    assert browser.each("img", "node.naturalWidth > 0") == [True]


def test_a_lot_is_chosen_from_a_list_and_shown_whole_with_its_own_gaps(browser, station):
    line, now = station(), time.monotonic()
    for lot, hours in (("A ", 30), ("B", 20), ("A ", 1)):
        line.show(lot=lot)
        line.judge(at=now - 3600 * hours)
        line.items += 1
        line.journal.gap(line.items, line.items, f"lost in {lot}", since=now - 3600 * hours + 1)
    line.settle()
    browser.open(line.address + "/journal")
    rows(browser, 1)
    browser.wait(lambda: browser.each("[name=lot] option", "node.value") == ["", "A ", "B"])
    Select(browser.find("[name=lot]")).select_by_value("A ")
    browser.click("#search")
    rows(browser, 2)
    browser.shows("#totals", "Gaps in the record: 2")
    assert "lost in B" not in browser.each("#totals")[0]


def test_times_as_people_write_them_and_a_filter_on_the_audit_trail(browser, station):
    line = station()
    line.journal.event("lot", "the lot is now 'A'", "Shift B")
    line.journal.event("reset", "the line was reset", "Shift B")
    line.settle()
    browser.open(line.address + "/audit")
    browser.find("[name=text]").send_keys("shift b")
    yesterday = f"{datetime.now() - timedelta(1):%F}"
    for since, until, count in ((f"{yesterday} 9:00", "now", 2), ("", "0:00", 0), (yesterday, "", 2)):
        for name, text in (("since", since), ("until", until)):
            browser.find(f"[name={name}]").clear()
            browser.find(f"[name={name}]").send_keys(text)
        browser.click("#search")
        rows(browser, count)
        assert browser.each("#note") == ["" if count else "Nothing matches."]


def test_the_queue_is_counted_paged_and_filtered_and_keeps_its_place(browser, station):
    line, seen = station(), []
    for item in range(1, 54):
        line.show(lot="A" if item > 2 else "B")
        seen.append(line.judge("reject", DENT, pixels=GREY[:220, :220]))
    line.keep(*seen, line.judge("fault", reason="too dark", pixels=GREY))
    line.settle()
    browser.open(signed_in(line, "/review"))
    browser.shows("#count", "53 in")
    browser.click("#queue [data-key='1-4']")
    browser.shows("#open", "1-4")
    browser.click("#good")
    browser.shows("#open", "1-3")
    browser.shows("#count", "52 in")
    assert len(browser.each("#queue button")) == 52
    Select(browser.find("#which")).select_by_visible_text("Reviewed")
    browser.shows("#queue button", "1-4 pass")
    Select(browser.find("#which")).select_by_visible_text("Faults to review")
    browser.shows("#open", "1-54")
    Select(browser.find("#which")).select_by_visible_text("Rejects to review")
    Select(browser.find("[name=lot]")).select_by_value("B")
    browser.wait(lambda: browser.each("#queue b") == ["1-2", "1-1"])


def test_the_models_box_returns_and_a_second_reviewer_is_told(browser, station):
    line = station()
    line.keep(line.judge("reject", DENT, pixels=GREY))
    browser.open(signed_in(line, "/review"))
    browser.shows("#open", "1-1")
    line.client.post("/api/kept/1/1/review", headers=line.operator, json={"verdict": "pass", "operator": "QA"})
    browser.click("#bad")
    browser.shows("#answer.bad", "(QA) has meanwhile reviewed this item as a pass")
    browser.shows("#reviewed", "QA")
    assert review_of(line, 1)["verdict"] == "pass"
    browser.click("#bad")
    browser.shows("#answer", "saved as a reject")
    assert review_of(line, 1)["boxes"] == [{"label": "dent", "box": list(DENT.box)}]


def test_a_slip_draws_nothing_any_corner_can_be_pulled_and_no_box_is_explained(browser, station):
    line = station()
    line.keep(line.judge("reject", DENT, pixels=GREY))
    browser.open(signed_in(line, "/review"))
    browser.shows("#open", "1-1")
    browser.drag((500, 500), (504, 504))
    browser.shows("#answer.bad", "too small")
    browser.drag((203, 203), (300, 300))
    assert browser.each("#canvas .box", "Math.round(node.width.baseVal.value / 10)") == [20]
    browser.click("#boxes .remove")
    browser.click("#bad")
    browser.shows("dialog", "leaves out a reject with no box")
    assert review_of(line, 1) is None
    browser.click("dialog .primary")
    browser.shows("#answer.bad", "the export will leave it out")


def test_reviews_are_exported_for_training(browser, station, tmp_path):
    line = station()
    line.keep(line.judge("reject", DENT, reason="dent", pixels=GREY))
    browser.open(signed_in(line, "/review"))
    browser.click("#export")
    browser.click("dialog .primary")
    browser.shows("dialog .problem", "no such picture has been reviewed")
    browser.click("dialog [type=button]")
    browser.click("#bad")
    browser.shows("#answer", "is saved")
    browser.click("#export")
    shutil.unpack_archive(browser.download("dialog .primary", tmp_path / "reviewed.zip"), tmp_path)
    assert [sample.labels for sample in read_folder(tmp_path / "reviewed")] == [(("dent", (100, 100, 200, 200)),)]
