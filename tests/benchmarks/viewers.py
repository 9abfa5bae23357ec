"""What ten viewers and a metrics scraper add to a running line's latency.

One line runs throughout, watched and unwatched by turns, so that a box which slows down counts against both alike.
By default the viewers only make the page's requests, as browsers on other computers would. With --chromium, ten real
windows also draw the page on the box's own cores. With --setup, the only viewer is a set-up page that captures parts.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from page_client import PAGE_S, SCRAPE_S, SETUP_S, PageClient, repeat

from appliance.journal.disk import Beside
from appliance.learn.report import table
from appliance.sim.running import Running
from appliance.sim.scorecard import score
from appliance.stations.line.setup.live import WATCHED_S
from appliance.web.tokens import read_tokens

VIEWERS = 10
SETTLE_S = 1.0
ROUND = (False, True, True, False)


def watch(address, ask, every_s, watching, start_s, token=""):
    while watching.wait():
        time.sleep(start_s)
        with closing(PageClient(address, token)) as client:
            repeat(partial(ask, client), every_s, watching.is_set)


def clients(address, viewers, watching):
    for number in range(viewers):
        words = (address, PageClient.look, PAGE_S["line"], watching, PAGE_S["line"] * number / viewers)
        threading.Thread(target=watch, args=words, daemon=True).start()
    watch(address, PageClient.scrape, SCRAPE_S, watching, 0)


@contextmanager
def windows(address):
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.web.browser import Browser

    with Browser(shutil.which("chromium"), shutil.which("chromedriver")) as browser:
        for _ in range(VIEWERS - 1):
            browser.driver.switch_to.new_window("window")

        def point(watched):
            for handle in browser.driver.window_handles:
                browser.driver.switch_to.window(handle)
                browser.driver.get(address if watched else "about:blank")

        yield point


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=400, help="parts a minute")
    parser.add_argument("--seconds", type=float, default=112, help="measured, in all")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--chromium", action="store_true")
    parser.add_argument("--setup", action="store_true")
    options, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    watching, spans = spawn.Event(), []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plant = stack.enter_context(Running("line", folder, {"web": {"port": 0}}, rate=options.rate))
        asking = spawn.Process(target=clients, args=(plant.page, 0 if options.chromium else VIEWERS, watching))
        if options.setup:
            words = (plant.page, PageClient.set_up, SETUP_S, watching, 0)
            asking = spawn.Process(target=watch, args=(*words, read_tokens(Beside.TOKEN.of(plant.journal)).operator))
        asking.start()
        stack.callback(asking.kill)
        point = stack.enter_context(windows(plant.page)) if options.chromium else lambda watched: None
        plant.wait(lambda: sum(plant.counts().values()) >= 20)
        for watched in ROUND * options.rounds:
            if watched != watching.is_set():
                watching.set() if watched else watching.clear()
                point(watched)
                time.sleep(SETTLE_S + WATCHED_S * options.setup)
            first = sum(plant.counts().values())
            time.sleep(options.seconds / len(ROUND) / options.rounds)
            spans.append((watched, first, sum(plant.counts().values())))
        assert asking.is_alive(), "a viewer failed"
        outcome = plant.finish()
    rows, p99 = [("viewers", "items", "p50, ms", "p90, ms", "p99, ms")], {}
    for watched in (False, True):
        truths = [truth for was, first, last in spans if was == watched for truth in outcome.truths[first:last]]
        *ranks, p99[watched] = np.percentile([f.latency_ms for f in truths if f.latency_ms is not None], (50, 90, 99))
        rows.append(
            (
                str(watched * (1 if options.setup else VIEWERS)),
                str(len(truths)),
                *(f"{ms:.1f}" for ms in (*ranks, p99[watched])),
            )
        )
    card = score(outcome)
    print(table(rows))
    print(f"p99 rises by {p99[True] / p99[False] - 1:.1%}; {card['faults']} faults and {card['escapes']} escapes")


if __name__ == "__main__":
    main()
