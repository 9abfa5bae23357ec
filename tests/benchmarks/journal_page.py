"""Times the pages' requests over a large journal, such as `journal.py build` makes."""

import argparse
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx

from appliance.journal.reader import JournalReader, Search
from appliance.journal.settings import JournalSettings
from appliance.learn.report import table
from appliance.messages import Reply
from appliance.records import Verdict
from appliance.web.server import Server
from appliance.web.settings import WebSettings


def requests(journal):
    with JournalReader(journal) as reader:
        (last,) = reader.records(Search(verdict=Verdict.REJECT), 1)
    shift = {"since": (last.at - timedelta(hours=8)).isoformat()}
    searches = {
        "last shift": shift,
        "its rejects": shift | {"verdict": "reject"},
        "a class in it": shift | {"class": last.findings[0].label if last.findings else ""},
        "a lot": {"lot": last.lot or ""},
        "no such lot": {"lot": "?"},
        "everything": {},
    }
    yield "line page", [("/", {}), ("/api/status", {})]
    yield "metrics", [("/metrics", {})]
    yield "audit trail", [("/audit", {}), ("/api/events", {})]
    for name, terms in searches.items():
        yield f"search: {name}", [("/journal", {}), ("/api/items", terms)]
        yield f"totals: {name}", [("/api/summary", terms)]
    yield "CSV: last shift", [("/api/items.csv", shift)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path)
    journal, rows = JournalSettings(path=parser.parse_args().journal), [("what", "seconds", "kB", "status")]
    with tempfile.TemporaryDirectory() as folder:
        settings = WebSettings(port=0, token_file=Path(folder, "token"))
        with closing(Server(settings, "line", "", journal, lambda order: Reply(False, ""))) as server:
            client = httpx.Client(base_url=server.address, trust_env=False, timeout=60)
            for name, asked in requests(journal.path):
                began = time.monotonic()
                reply = [client.get(path, params=terms) for path, terms in asked][-1]
                took = time.monotonic() - began
                rows.append((name, f"{took:.3f}", str(len(reply.content) // 1000), str(reply.status_code)))
    print(table(rows))


if __name__ == "__main__":
    main()
