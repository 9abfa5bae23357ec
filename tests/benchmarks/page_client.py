"""The requests that an open status page and a metrics scraper make, without a browser."""

import json
import time
from collections import deque
from http.client import HTTPConnection

PAGE_S = {"line": 0.5, "kiosk": 0.2, "baggage": 0.25}
SCRAPE_S = 1.0
SETUP_S = 0.25


class PageClient:
    """One kept-alive connection. After an OSError or an HTTPException, close it: the next request connects again."""

    def __init__(self, address, token=""):
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._link, self._fetched = HTTPConnection(address.removeprefix("http://"), timeout=10), deque(maxlen=100)

    def look(self):
        """As the page does: the status, and each new picture as a thumb and large."""
        status = json.loads(self._get("/api/status"))
        for shown in (*status.get("rejects", ()), status.get("latest") or {}):
            if (picture := shown.get("picture")) and picture not in self._fetched:
                self._fetched.append(picture)
                self._get(picture), self._get(picture)

    def set_up(self):
        """As the set-up page does, while it captures every part. Each capture is deleted, so the disk does not fill."""
        shown = json.loads(self._get("/api/setup"))
        if shown["frame"]:
            self._get(f"/api/setup/picture?frame={shown['frame']['number']}&side=1500&burnt=true")
        if shown["capture"] and not shown["capture"]["running"]:
            assert not shown["capture"]["missed"], shown["capture"]
            self._get("/api/setup/capture/undo", "{}")
        elif not shown["capture"]:
            self._get("/api/setup/capture", '{"sorting": "good", "parts": 5}')

    def scrape(self):
        return self._get("/metrics")

    def close(self):
        self._link.close()

    def _get(self, path, body=None):
        self._link.request("POST" if body else "GET", path, body, self._headers)
        reply = self._link.getresponse()
        assert reply.status == 200 or "pictures" in path, f"{path}: {reply.status}"
        return reply.read()


def repeat(ask, every_s, going):
    while going():
        ask()
        time.sleep(every_s)
