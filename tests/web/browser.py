"""Headless Chromium, with the few verbs that the pages' tests need."""

import os
import time

import cv2
import numpy as np
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server"),
)


class Browser:
    def __init__(self, chromium, driver, *flags):
        options = webdriver.ChromeOptions()
        options.binary_location = chromium
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        for flag in (*FLAGS, *flags, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.resize(1280, 720)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.driver.quit()

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def open(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)

    def find(self, selector):
        return self.wait(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def each(self, selector, value="node.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {value})"
        return self.driver.execute_script(script, selector)

    def shows(self, selector, text):
        self.wait(lambda: any(text in shown for shown in self.each(selector)), f"no {text!r} in {selector}")

    def click(self, selector):
        self.wait(lambda: self.find(selector).is_enabled() and self.find(selector).click() is None)

    def drag(self, start, end):
        """On the review's or the set-up's picture, in its own pixels."""
        scale, x, y = self.each("#canvas", "((m) => [m.a, m.e, m.f])(node.getScreenCTM())")[0]
        hand = webdriver.ActionChains(self.driver, duration=0)
        pointer = hand.w3c_actions.pointer_action
        pointer.move_to_location(x + scale * start[0], y + scale * start[1]).pointer_down()
        pointer.move_to_location(x + scale * end[0], y + scale * end[1]).pointer_up()
        hand.perform()

    def download(self, selector, file):
        self.driver.execute_cdp_cmd("Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(file.parent)})
        self.click(selector)
        self.wait(file.exists)
        return file

    def wait(self, done, complaint="waited in vain", seconds=40):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                if outcome := done():
                    return outcome
            except WebDriverException:
                pass
            time.sleep(0.05)
        raise AssertionError(f"{complaint}. The page reads: {self.each('body')} {self.complaints()}")

    def picture(self):
        return cv2.imdecode(np.frombuffer(self.driver.get_screenshot_as_png(), np.uint8), cv2.IMREAD_COLOR)

    def green(self):
        """The share of the screen that an eye would call green."""
        blue, green, red = cv2.split(self.picture().astype(np.int16))
        return float(np.mean(green > np.maximum(blue, red) + 30))

    def complaints(self):
        return [line["message"] for line in self.driver.get_log("browser") if line["source"] != "network"]

    def forget(self):
        self.driver.execute_script("try { localStorage.clear() } catch {}")
        self.driver.get("about:blank")
        self.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
        self.resize(1280, 720)
