"""The requests that an open status page and a metrics scraper make, without a browser."""

import json
import time
from collections import deque
from http.client import HTTPConnection

PAGE_S = {"line": 0.5, "kiosk": 0.2, "baggage": 0.25}
SCRAPE_S = 1.0


class PageClient:
    """One kept-alive connection. After an OSError or an HTTPException, close it: the next request connects again."""

    def __init__(self, address):
        self._link, self._fetched = HTTPConnection(address.removeprefix("http://"), timeout=10), deque(maxlen=100)

    def look(self):
        """As the page does: the status, and each new picture as a thumb and large."""
        status = json.loads(self._get("/api/status"))
        for shown in (*status.get("rejects", ()), status.get("latest") or {}):
            if (picture := shown.get("picture")) and picture not in self._fetched:
                self._fetched.append(picture)
                self._get(picture), self._get(picture)

    def scrape(self):
        return self._get("/metrics")

    def close(self):
        self._link.close()

    def _get(self, path):
        self._link.request("GET", path)
        reply = self._link.getresponse()
        assert reply.status == 200 or "pictures" in path, f"{path}: {reply.status}"
        return reply.read()


def repeat(ask, every_s, going):
    while going():
        ask()
        time.sleep(every_s)
