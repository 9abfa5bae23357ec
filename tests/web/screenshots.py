"""Makes the docs' pictures of the pages: python -m tests.web.screenshots line|kiosk|baggage FOLDER [SIZE...]."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from appliance.journal.disk import Beside
from appliance.messages import Held
from appliance.records import Finding
from appliance.sim.running import Running
from appliance.web.tokens import read_tokens
from tests.web.browser import Browser
from tests.web.conftest import Station


def line(browser, folder, save):
    sections = {"name": "cell-1", "web": {"port": 0}, "journal": {"lot": "L-0412"}}
    with Running("line", folder, sections, rate=150, defect_share=0.25, seed=4) as plant:
        plant.wait(lambda: plant.counts()["reject"] >= 14, 120)
        browser.open(plant.page)
        browser.shows("#state", "Running")
        save("line")
        browser.open(plant.page + "/journal")
        browser.shows("#totals", "pass")
        save("journal")
        browser.open(plant.page + "/review")
        browser.find(".close-up")
        save("review")
        browser.open(f"{plant.page}/setup#token={read_tokens(Beside.TOKEN.of(plant.journal)).operator}")
        browser.find("#marks .outline")
        browser.click("#good")
        browser.shows("#progress", "Captured")
        time.sleep(5)  # The answer fades.
        save("setup")
        browser.open(plant.page)
        browser.shows("#state", "Running")
    browser.shows("#state", "Station lost")
    save("lost")


def kiosk(browser, folder, save):
    """The simulated operator clears at once, so each screen is held still when it shows what is wanted."""
    hold = """
        const hold = () => {
          if (!document.querySelector(arguments[0])) return;
          for (let timer = setTimeout(() => {}); timer; timer--) clearTimeout(timer);
        };
        new MutationObserver(hold).observe(document.body, { childList: true, subtree: true });
        hold();
    """
    with Running("kiosk", folder, {"name": "gate-1", "web": {"port": 0}}, defect_share=0.5, seed=1) as plant:
        for name, wanted in (("person", "[data-prompt=posing]"), ("operator", ".marked")):
            plant.wait(lambda: sum(plant.counts().values()) >= 2)
            browser.open(f"{plant.page}/{name}")
            browser.driver.execute_script(hold, wanted)
            browser.find(wanted)
            save(name)


def baggage(browser, folder, save):
    """The simulator has no bags of its own, so this one is drawn and its verdict is given."""
    bag = np.full((600, 900, 3), 250, np.uint8)
    shapes = [
        ([(110, 110), (790, 110), (800, 510), (100, 510)], (150, 205, 250)),
        ([(160, 160), (400, 150), (410, 330), (170, 340)], (120, 200, 240)),
        ([(190, 380), (330, 380), (330, 460), (190, 460)], (170, 225, 150)),
        ([(660, 170), (740, 170), (740, 430), (660, 430)], (90, 180, 245)),
        ([(420, 440), (500, 350), (600, 240), (590, 295), (520, 368), (438, 456)], (250, 120, 40)),
    ]
    for corners, colour in shapes:
        bag = cv2.multiply(bag, cv2.fillPoly(np.full_like(bag, 255), [np.array(corners)], colour), scale=1 / 255)
    lane = Station("baggage", folder)
    lane.show(model="drawn", deadline_ms=2000)
    bag = cv2.GaussianBlur(bag, (0, 0), 1.5)
    seen = [
        lane.judge("fault", reason="no picture came for this bag in time"),
        lane.judge("reject", Finding("knife", 0.9, (420, 240, 600, 456)), reason="knife", pixels=bag),
    ]
    held = tuple(Held(one.epoch, one.result.item, one.result.inspection) for one in seen)
    lane.show(state="alarm", item=2, held=held, reason="bag 1: no picture came in time (also held: bag 2)")
    browser.open(lane.address)
    browser.shows("#state", "Alarm")
    save("baggage")
    lane.close()


def main(kind, out, *sizes):
    """Each of `sizes`, such as 800x480, gives one more picture."""

    def save(name):
        for size in (*sizes, ""):
            browser.resize(*map(int, (size or "1440x810").split("x")))
            time.sleep(1)
            cv2.imwrite(str(Path(out, f"page-{name}{size}.webp")), browser.picture(), [cv2.IMWRITE_WEBP_QUALITY, 85])

    with Browser(shutil.which("chromium"), shutil.which("chromedriver")) as browser:
        browser.resize(1440, 810)
        with tempfile.TemporaryDirectory() as folder:
            {"line": line, "kiosk": kiosk, "baggage": baggage}[kind](browser, Path(folder), save)


if __name__ == "__main__":
    main(*sys.argv[1:])
