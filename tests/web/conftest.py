import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import httpx
import pytest

from appliance.journal.image_writer import ImageWriter
from appliance.journal.settings import JournalSettings
from appliance.journal.writer import Journal
from appliance.messages import ItemResult, Reply, Status
from appliance.records import InspectionResult, Result, Verdict
from appliance.stations.line.setup import open_page
from appliance.vision.settings import WholeViews
from appliance.web.server import Server
from appliance.web.settings import WebSettings
from appliance.web.tokens import read_tokens, token_path
from tests.web.browser import Browser


class Station:
    """A real server and journal, with a thread in place of the inspection loop."""

    def __init__(self, kind, folder, **web):
        self.file = folder / "station.yaml"
        self.settings = WebSettings(**{"port": 0} | web)
        self.journal_settings = JournalSettings(path=folder / "journal.db", reserve_mb=1)
        self.journal = Journal(self.journal_settings, "cell-1", kind, "{}")
        self.journal.use("cartridge", "c0ffee")
        self.live = Status(kind, "cell-1", self.journal.epoch, state="ready", model="cartridge", deadline_ms=400)
        self.orders, self.answer, self.items = [], Reply(True, "done"), 0
        self.hung, self._closed = False, threading.Event()
        self.start()
        self.tokens = read_tokens(token_path(self.settings, self.journal.path))
        self.client = httpx.Client(base_url=self.address, trust_env=False, timeout=30)
        self.operator = {"Authorization": f"Bearer {self.tokens.operator}"}
        self.show()
        threading.Thread(target=self._beat, daemon=True).start()

    def start(self):
        setup = partial(open_page, self.file) if self.live.kind == "line" else None
        self.server = Server(self.settings, self.live.kind, self.live.name, self.journal_settings, self._order, setup)
        self.address = self.server.address
        self.port = int(self.address.rpartition(":")[2])
        self.settings = self.settings.model_copy(update={"port": self.port})

    def restart(self):
        self.hung = True
        self.server.close()
        self.journal.close()
        self.journal = Journal(self.journal_settings, "cell-1", self.live.kind, "{}")
        self.items = 0
        self.start()
        self.show(epoch=self.journal.epoch)
        self.hung = False

    def show(self, **changes):
        self.live = replace(self.live, **changes)
        self.server.take(replace(self.live, beat=time.monotonic()))

    def judge(self, verdict="pass", *findings, reason="", pixels=None, tag=None, at=None, dimensions=None):
        self.items += 1
        result = Result(self.items, InspectionResult(Verdict(verdict), reason, findings, 0.5, dimensions or {}), 40.0)
        seen = ItemResult(
            self.journal.epoch, result, time.monotonic(), lot=self.live.lot, model="cartridge", pixels=pixels
        )
        self.journal.lot = self.live.lot
        self.journal.record(result, tag, at)
        self.server.take(seen)
        return seen

    def keep(self, *seen):
        with closing(ImageWriter(self.journal_settings, self.live.kind, WholeViews(), {})) as writer:
            for one in seen:
                writer.take(one)

    def settle(self):
        while not self.journal.written:
            time.sleep(0.01)

    def close(self):
        self._closed.set()
        self.client.close()
        self.server.close()
        self.journal.close()

    def _order(self, order):
        self.orders.append(order)
        return self.answer

    def _beat(self):
        while not self._closed.wait(0.1):
            if not self.hung:
                self.server.take(replace(self.live, beat=time.monotonic()))


@pytest.fixture
def station(tmp_path):
    """station(kind, **web_settings) starts one."""
    with ExitStack() as stack:

        def start(kind="line", **web):
            folder = tmp_path / str(len(os.listdir(tmp_path)))
            folder.mkdir()
            started = Station(kind, folder, **web)
            stack.callback(started.close)
            return started

        yield start


@pytest.fixture(scope="session")
def chromium(tool):
    with Browser(tool("chromium"), tool("chromedriver")) as started:
        yield started


@pytest.fixture
def browser(chromium):
    """A script error, or anything that the page's policy had to block, fails the test."""
    yield chromium
    complaints = chromium.complaints()
    chromium.forget()
    assert not complaints
