"""A kiosk keeps and shows no echo and no body image, though it is asked to keep images and to judge in shadow."""

import base64
import gzip
import hashlib
import io
import json
import os
import pickle
import re
import resource
import signal
import time
import zlib
from contextlib import suppress
from pathlib import Path

import cv2
import httpx
import numpy as np
import pytest

from appliance.sim.kiosk.subjects import Subjects
from appliance.sim.rig import Rig
from appliance.sim.running import Running
from appliance.stations.kiosk import inspector as screen
from appliance.stations.table import load_station
from tests.web.leaks import Leaks, information

SCANS = 20
DIGEST = rb"[0-9a-f]{16}"
SECTIONS = {
    "scanner": {"height": 112, "width": 72, "frequencies": 32, "floor_m": -0.85},
    "timing": {"beam_gap_s": 0.05, "pose_s": 0, "scan_s": 0.3, "verdict_s": 120, "blind_s": 10},
    "array": {"silence_s": 30},
    "booth": {"timeout_ms": 5000, "watchdog_ms": 3000},
    "journal": {"images": {"enabled": True, "pass_every": 1, "per_minute": 1000}},
    "shadow": {"model": "body"},
    "web": {"port": 0},
}
NOTE_WRITES = """
import os, sys
notes = os.open(os.environ["WRITES"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, words):
    if event == "open" and not isinstance(words[0], int) and words[2] & (os.O_WRONLY | os.O_RDWR):
        os.write(notes, os.fsencode(os.path.abspath(words[0])) + b"\\n")
    elif event == "os.rename":
        os.write(notes, os.fsencode(os.path.abspath(words[1])) + b"\\n")
sys.addaudithook(note)
"""


def leaked_forms(picture, samples):
    """The ways in which a mistake might write them."""
    archive = io.BytesIO()
    np.savez_compressed(archive, echo=samples)
    small = cv2.resize(picture, None, fx=0.3, fy=0.3)
    return {
        "raw picture": picture.tobytes(),
        "raw echo": b"odd" + samples.tobytes()[101:400],
        "zlib": zlib.compress(samples.tobytes()),
        "gzip": gzip.compress(picture.tobytes()),
        "base64": base64.b64encode(samples.tobytes()),
        "hex": samples.tobytes().hex().encode(),
        "json": json.dumps(small.tolist()).encode(),
        "pickle": pickle.dumps(small),
        "npz": archive.getvalue(),
        "png": cv2.imencode(".png", small)[1].tobytes(),
        "jpeg in a page": b"data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", small)[1]),
    }


@pytest.fixture
def box(tmp_path, monkeypatch):
    """The station's home, temporary and working folder. Core dumps are allowed, and writes elsewhere are noted."""
    for name in ("box", "hook"):
        (tmp_path / name).mkdir()
    (tmp_path / "hook" / "sitecustomize.py").write_text(NOTE_WRITES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hook"), prepend=os.pathsep)
    monkeypatch.setenv("WRITES", str(tmp_path / "writes"))
    for name in ("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "box"))
    monkeypatch.chdir(tmp_path / "box")
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (limits[1], limits[1]))
    yield tmp_path / "box"
    resource.setrlimit(resource.RLIMIT_CORE, limits)


def crash(rig):
    rig.process.send(signal.SIGSEGV)
    assert os.waitid(os.P_PID, rig.process.pid, os.WEXITED | os.WNOWAIT).si_code == os.CLD_KILLED, "it dumped core"
    rig.process.kill()


def recorded(monkeypatch, owner, name):
    made, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *words, **more: made.append(real(*words, **more)) or made[-1])
    return made


@pytest.mark.slow
def test_after_twenty_scans_and_a_crash_no_file_log_or_route_holds_a_body(box, station, monkeypatch):
    routes = {route.path for kind in ("line", "kiosk") for route in station(kind).server.routes}
    subjects, replies = recorded(monkeypatch, Subjects, "make"), {}
    monkeypatch.setattr(Rig, "kill", crash)
    scenario = {"items": SCANS + 2, "defect_share": 0.4, "seed": 3, "faults": f"station-kill@{SCANS + 1}"}

    def browse():
        """Every route of any kind of station, for the latest item."""
        with suppress(httpx.TransportError, FileNotFoundError), httpx.Client(trust_env=False, timeout=30) as client:
            client.headers["Authorization"] = f"Bearer {Path(f'{plant.journal}-token').read_text().strip()}"
            now = client.get(f"{plant.rig.page}/api/status").json()
            for route in routes:
                path = re.sub("{.*?}", lambda name: str(now.get(name[0][1:-1], 0)), route)
                reply = client.get(plant.rig.page + path)
                replies.setdefault(reply.content, (path, reply.status_code))
        time.sleep(0.5)
        return sum(plant.counts().values()) > SCANS

    with Running("kiosk", box / "run", SECTIONS, **scenario) as plant:
        plant.wait(browse, 900)
        plant.finish(all_items=True)
    counts = plant.counts()
    assert counts["pass"] + counts["reject"] >= SCANS and counts["reject"] > 0
    answered = {path for path, status in replies.values() if status == 200}
    assert answered >= {"/person", "/metrics", "/api/status", "/api/items", "/api/items.csv", "/api/events"}
    assert any(re.search(rb"^linesift_shadow_judged [1-9]", reply, re.M) for reply in replies)

    leaks, pictures = Leaks(), recorded(monkeypatch, screen, "body_pictures")
    again = screen.ScanInspector(load_station(plant.file), 1)
    for subject in subjects:
        rows = [row for step in subject.sweep.steps for row in step]
        again(rows, True)
        again.wipe()
        for row in rows[::4]:
            leaks.know(row.samples)
            leaks.know(row.echo)
    for (picture,) in pictures:
        leaks.know(picture.pixels)
    assert len(pictures) >= 2 * SCANS

    inside = {file: file.read_bytes() for file in box.rglob("*") if file.is_file()}
    noted = {Path(line) for line in (box.parent / "writes").read_text().splitlines()}
    assert plant.rig.process.log in inside and any(file.is_relative_to(box) for file in noted)
    elsewhere = {file: file.read_bytes() for file in noted - set(inside) if file.is_file()}
    elsewhere = {file: data for file, data in elsewhere.items() if not file.is_relative_to("/proc")}
    assert all(file.suffix in (".pyc", ".nbi", ".nbc") for file in elsewhere), "only compiled code goes elsewhere"
    found = {file: leaks.found(data, forms=file in inside) for file, data in (inside | elsewhere).items()}
    found |= {route: hit for reply, route in replies.items() if (hit := leaks.found(reply))}
    assert not {place: hit for place, hit in found.items() if hit}
    seen = information(b"".join(picture.pixels.tobytes() for (picture,) in pictures))
    # The journal keeps a digest of each row, to know a replay. Exactly those are discounted.
    sent = (row for subject in subjects for step in subject.sweep.steps for row in step)
    digests = {hashlib.sha1(row.samples.tobytes()).hexdigest()[:16].encode() for row in sent}
    assert len(digests & set(re.findall(DIGEST, b"".join(inside.values())))) > 0.8 * len(digests)
    kept = re.sub(DIGEST, lambda found: b"" if found[0] in digests else found[0], b"".join(inside.values()))
    sizes = information(kept), information(b"".join(replies))
    print(f"{len(inside)} files and {len(replies)} replies hold {sizes} bytes; the pictures would take {seen}")
    assert max(sizes) < 2 * seen / len(pictures), "all told, there is room for the pictures of a whole scan"

    journal = inside[plant.journal]
    for form, leak in leaked_forms(pictures[7][0].pixels, rows[100].samples).items():
        assert leaks.found(journal[:5001] + b" " + leak + b" " + journal[5001:]), f"the search misses {form}"
