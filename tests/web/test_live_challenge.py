"""What the line's page says at each step of a challenge test, in a real browser against the real loop."""

import time
from contextlib import closing

import numpy as np
import pytest

from appliance.images import write_image
from appliance.runtime.commands import Client
from appliance.runtime.sidecars import Sidecars
from appliance.web.server import Server
from appliance.web.settings import WebSettings
from appliance.web.tokens import read_tokens, token_path
from tests.runtime.conftest import stand_in_line as stand_in_line

pytestmark = pytest.mark.slow


@pytest.fixture
def line(stand_in_line, browser, monkeypatch):
    for level, kind in enumerate(("good", "bad")):
        write_image(stand_in_line.folder / "golden" / kind / "1.png", np.full((4, 4), level, np.uint8))
    shifts = [f"{(time.localtime().tm_hour + 12) % 24}:00"]
    challenge = {"samples": "golden", "parts": {"clean": "good", "dented": "bad"}, "shifts": shifts}
    stand_in_line.edit(challenge=challenge, belt={"speed_mm_s": 1000, "pitch_mm": 1600})
    web, journal = WebSettings(port=0), stand_in_line.start().config.journal
    with closing(Server(web, "line", "", journal, Client(journal.path))) as server:
        monkeypatch.setattr(Sidecars, "send", lambda _, message: server.take(message))
        browser.open(f"{server.address}/#token={read_tokens(token_path(web, journal.path)).operator}")
        yield stand_in_line


def test_a_due_challenge_fails_on_a_missed_sample_and_passes_the_second_time(line, browser):
    inspector = line.station.recipe.inspectors[0].cameras["main"]

    def send_samples(finds_the_dent):
        browser.click("#challenge")
        browser.click("dialog .primary")
        browser.shows("#notices", "send in this order: clean (good), dented (bad)")
        browser.shows("#challenge", "Count the bin")
        assert line.part() == "reject"
        browser.shows("#notices", "send in this order: dented (bad)")
        inspector.name = "strict" if finds_the_dent else "cartridge"
        assert line.part() == "reject"
        inspector.name = "cartridge"
        browser.shows("#notices", "count the samples in the reject bin")

    def count(parts):
        browser.wait(lambda: not line.station.challenge._run.on_belt(time.monotonic()))
        browser.click("#challenge")
        browser.find("dialog input").send_keys(f"{parts}\n")

    browser.shows("#reason", "is due: press Challenge")
    browser.click("#reset")
    browser.shows("#answer.bad", "is due")
    send_samples(finds_the_dent=False)
    browser.shows("#notices .warning", "dented is bad, and got pass")
    count(1)
    browser.shows("#answer.bad", "1 parts were counted in the reject bin, and 2 are listed")
    browser.shows("#reason", "the challenge test failed (")
    assert browser.green() == 0

    send_samples(finds_the_dent=True)
    count(2)
    browser.shows("#answer:not(.bad)", "the challenge test passed")
    browser.click("#reset")
    browser.shows("#state", "Running")
    assert "challenge" not in "".join(browser.each("#notices")) and line.part() == "pass"
