"""The pages in a real browser, against a real server whose station is played by the test."""

import select
import socket
import threading
from contextlib import suppress

import numpy as np
import pytest

from appliance.messages import Command, Held, Notice, Reply
from appliance.records import Finding, InspectionResult, Verdict
from appliance.stations.kiosk.logic import KioskState
from appliance.vision.zones import zone_of
from appliance.web.tokens import write_private

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="console.error(1)">'
GREY = np.full((600, 800), 120, np.uint8)
DENT = Finding("dent", 0.9, (100, 100, 200, 200), height_mm=12, angle_deg=100)


def signed_in(station, path="/"):
    return f"{station.address}{path}#token={station.tokens.operator}"


def test_the_line_page_follows_the_station_and_keeps_words_as_text(browser, station):
    line = station()
    browser.open(line.address)
    browser.shows("#state", "Running")
    line.show(lot=MARKUP, model=MARKUP, notices=(Notice("drift", MARKUP), Notice("shadow", "agrees", warning=False)))
    for _ in range(6):
        line.judge()
    line.judge("fault", reason=MARKUP)
    line.judge("reject", DENT, Finding(MARKUP, 0.8, (1, 1, 9, 9)), pixels=GREY)
    browser.shows("#yield", "75.0%")
    browser.shows("#latency", "deadline 400 ms")
    browser.find("#map .hit")
    for place in (".facts", "#notices .warning", "#classes", "#fault", "#large text", "#strip"):
        browser.shows(place, MARKUP)
    assert not browser.each("img") and len(browser.each("#map .hit")) == 1
    assert line.client.get(browser.each("#large image", "node.getAttribute('href')")[0]).status_code == 200
    fetched = browser.driver.execute_script("return performance.getEntriesByType('resource').map((one) => one.name)")
    assert all(address.startswith(line.address) for address in fetched)

    line.show(state="alarm", reason="a reject reached the good lane", buzzer=True)
    browser.shows("#reason", "a reject reached the good lane")
    browser.click("#reset")
    browser.find("dialog [name=token]").send_keys(line.tokens.viewer + "\n")
    browser.shows("dialog", "can only look")
    browser.find("dialog [name=token]").clear()
    browser.find("dialog [name=operator]").send_keys("Shift B")
    browser.find("dialog [name=token]").send_keys(line.tokens.operator + "\n")
    browser.shows("#answer", "done")
    line.answer = Reply(False, MARKUP)
    browser.click("#lot")
    browser.find("dialog input").send_keys("L-7\n")
    browser.shows("dialog", "Begin a new lot?")
    browser.click("dialog .primary")
    browser.shows("#answer.bad", MARKUP)
    actor = "page 127.0.0.1 (Shift B)"
    assert line.orders == [Command(verb="reset", actor=actor), Command(verb="lot", value="L-7", actor=actor)]


def test_dimensions_and_the_jobs_name_are_on_the_pages_and_in_the_api(browser, station):
    line = station()
    line.journal.use("cartridge", "c0ffee", 2, '{"dimensions": {"body": {}, "length": {}}}', MARKUP)
    line.show(job=2, job_name=MARKUP)
    values = {"body": 9.7123, "length": 28.004}
    line.judge("reject", Finding("body", 1.0, views=()), reason="body at 9.7123 mm is over 9.7", dimensions=values)
    browser.open(line.address)
    browser.shows(".facts", MARKUP)
    browser.shows("#dimensions", "length 28.0040")
    browser.shows("#dimensions .out", "body 9.7123")
    browser.shows("#classes", "body")
    browser.open(f"{line.address}/journal")
    browser.shows("tbody .out", "body 9.7123")
    browser.shows("tbody", MARKUP)
    assert line.client.get("/api/items").json()["items"][0]["dimensions"] == values
    assert line.client.get("/api/items.csv").text.rstrip().endswith(",9.7123,28.0040")


def test_a_challenge_is_started_and_ended_on_a_station_that_has_one(browser, station):
    line = station()
    browser.open(signed_in(line))
    browser.shows("#state", "Running")
    assert browser.each("#challenge", "node.hidden") == [True]
    line.show(gauges={"challenge_open": 0})
    browser.click("#challenge")
    browser.click("dialog .primary")
    browser.wait(lambda: line.orders)
    line.show(gauges={"challenge_open": 1})
    browser.shows("#challenge", "Count the bin")
    browser.click("#challenge")
    browser.find("dialog input").send_keys("4\n")
    browser.wait(lambda: [order.value for order in line.orders] == ["", "4"])


class Cable:
    """Carries connections to a port. When it is cut, they stay open and nothing moves."""

    def __init__(self, port):
        self.cut, self._port, self._listener = False, port, socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            while data := (end := select.select([near, far], [], [])[0][0]).recv(65536):
                if not self.cut:
                    (far if end is near else near).sendall(data)


@pytest.mark.parametrize(
    ("kind", "path", "word"), [("line", "/", "Station lost"), ("kiosk", "/person", "Out of service")]
)
def test_a_page_that_has_lost_its_station_shows_no_green(browser, station, kind, path, word):
    lost = station(kind)
    lost.show(step="open" if kind == "kiosk" else "")
    lost.judge()
    with Cable(lost.port) as cable:
        ways = {
            "the loop hangs": (lambda: setattr(lost, "hung", True), lambda: setattr(lost, "hung", False)),
            "the connection stalls": (lambda: setattr(cable, "cut", True), lambda: setattr(cable, "cut", False)),
            "the server goes": (lambda: lost.server.close(), lost.start),
        }
        browser.open(cable.address + path)
        for way, (fail, mend) in ways.items():
            browser.wait(lambda: browser.green() > 0.05, f"no green before {way}")
            fail()
            browser.shows("#state", word)
            assert browser.green() == 0, way
            assert not any(browser.each("#banner button", "!node.disabled"))
            mend()
        browser.wait(lambda: browser.green() > 0.05)


def test_the_kiosks_two_screens(browser, station):
    kiosk = station("kiosk")
    knife = InspectionResult(
        Verdict.REJECT, "knife at back left thigh", (Finding("knife", 0.9, zone="back left thigh"),)
    )
    browser.open(kiosk.address + "/person")
    for step in KioskState:
        held = step is KioskState.HELD
        kiosk.show(step=step, state="alarm" if held else "ready", item=5, shown=knife if held else None)
        browser.find(f"body[data-prompt={step}]")
        assert "knife" not in browser.each("body")[0] and not browser.each(".marked")
    kiosk.show(step="held", state="alarm", shown=InspectionResult.fault("off the marks: the person is 20 cm off"))
    browser.shows("#state", "Stand on the marks")
    kiosk.show(step="ready", state="fault")
    browser.shows("#state", "Out of service")

    kiosk.show(step="held", state="alarm", shown=knife, reason=knife.reason, held=(Held(1, 5, knife),))
    kiosk.show(unseen=("head", "soles"))
    browser.open(signed_in(kiosk, "/operator"))
    browser.shows("#state", "Search")
    assert "token" not in browser.driver.current_url
    assert browser.each(".marked", "node.dataset.zone") == ["back left thigh"]
    middles = dict(browser.each("[data-zone]", "[node.dataset.zone, node.getBoundingClientRect().x]"))
    levels, across = np.linspace(0, 1, 21), (-0.3, -0.1, 0.1, 0.3)
    zones = {zone_of(side, level, y) for side in (0, 1) for level in levels for y in across}
    assert {zone for zone in middles if not zone.endswith("soles")} == zones
    assert len(browser.each(".unseen")) == 6 and "head, soles" in browser.each("#unseen")[0]
    assert (
        middles["front left arm"] > middles["front right arm"] and middles["back left arm"] < middles["back right arm"]
    )
    for count, verb in enumerate(("rescan", "clear"), 1):
        browser.click(f"#{verb}")
        browser.wait(lambda count=count: len(kiosk.orders) == count)
    assert [(order.verb, order.item) for order in kiosk.orders] == [("rescan", 5), ("clear", 5)]


def test_search_export_and_audit_trail_behind_a_sign_in(browser, station, tmp_path):
    line = station(names=["cell-1.example"])
    line.show(lot=MARKUP)
    for _ in range(120):
        line.judge()
    line.judge("reject", DENT, tag=MARKUP)
    line.journal.event("lot", MARKUP, MARKUP)
    line.settle()
    browser.open(line.address + "/journal")
    browser.find("dialog [name=token]").send_keys(line.tokens.viewer + "\n")
    browser.shows("#totals", "120 pass")
    browser.click("#older")
    browser.wait(lambda: len(browser.each("tbody tr")) == 121)
    browser.find("[name=class]").send_keys("dent\n")
    browser.wait(lambda: len(browser.each("tbody tr")) == 1)
    assert browser.each("td").count(MARKUP) == 2
    assert len(browser.download("#csv", tmp_path / "journal.csv").read_bytes().splitlines()) == 2
    browser.click("a[href='/audit']")
    browser.wait(lambda: browser.each("td").count(MARKUP) == 2 and browser.each("body[data-screen=audit]"))


def test_a_launcher_signs_a_browser_in(browser, station, linesift, tmp_path):
    kiosk = station("kiosk", names=["gate-1.example"])
    file = kiosk.journal.path.with_name("station.yaml")
    write_private(file, "kind: kiosk\n")
    assert linesift("page", file, "--screen", "operator", "--launcher", tmp_path / "open.html").exit_code == 0
    assert (tmp_path / "open.html").stat().st_mode & 0o077 == 0
    kiosk.show(step="held", state="alarm")
    browser.open((tmp_path / "open.html").as_uri())
    browser.click("#clear")
    browser.shows("#answer", "done")


def test_an_operator_corrects_boxes_and_labels_and_overturns_a_reject(browser, station):
    line = station()
    stain = Finding("stain", 0.6, (600, 100, 700, 200))
    line.keep(line.judge("reject", DENT, pixels=GREY), line.judge("reject", DENT, stain, pixels=GREY))
    browser.open(signed_in(line, "/review"))
    browser.shows("#open", "1-2")

    browser.click("#boxes div:nth-child(2) .remove")
    browser.drag((150, 150), (170, 250))
    browser.drag((220, 300), (260, 340))
    browser.drag((500, 500), (400, 450))
    label = browser.find("#boxes div:nth-child(2) input")
    label.clear()
    label.send_keys("scratch")
    browser.click("#bad")
    browser.shows("#open", "1-1")
    browser.click("#good")
    browser.shows("#stage", "Nothing here to review")
    good, bad = (line.client.get(f"/api/kept/1/{item}").json()["review"] for item in (1, 2))
    assert (good["verdict"], good["boxes"], bad["verdict"]) == ("pass", [], "reject")
    assert [marked["label"] for marked in bad["boxes"]] == ["dent", "scratch"]
    assert np.allclose([marked["box"] for marked in bad["boxes"]], [(120, 200, 260, 340), (400, 450, 500, 500)], atol=4)
