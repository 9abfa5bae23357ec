import socket
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from appliance.imaging import reference
from appliance.sim.kiosk.controller import HANG_UP, ScanScript, SimController
from appliance.stations.kiosk.array import SLOTS, ArrayLink, ArraySession, ArraySettings, Reception, ScanError, SeenRows
from firmware_io.array_protocol import Done, Failure, Hello, Row, encode
from tests.waiting import wait

APERTURE = reference.rig("flat", 4, 3, 2).aperture
STEPS = [
    [Row.of_echo(1, panel, row, APERTURE.tx_m[row], APERTURE.rx_m[row], np.ones((3, 2))) for panel in (0, 1)]
    for row in range(4)
]
ROWS = [row for step in STEPS for row in step]


def receive(messages):
    reception = Reception(1, APERTURE, 0.5, simulated=True, now=0)
    for message in messages:
        reception.take(message, 0)
    return list(reception)


def test_a_whole_scan_is_given_in_order_and_another_scans_rows_are_ignored():
    assert receive([replace(ROWS[3], scan=9), *ROWS, Done(9, 0), Done(1, 8)]) == ROWS


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([*ROWS[:2], *ROWS[3:]], "lost packets: panel 0 sent row 2 where 1"),
        ([*ROWS[:2], *ROWS], "lost packets"),
        ([*ROWS[:-1], Done(1, 8)], r"sent \[4, 3\]"),
        ([*ROWS[::2], Done(1, 4)], "dead panel"),
        ([*ROWS, Done(1, 9)], "lost packets"),
        ([replace(ROWS[0], panel=2)], "does not fit"),
        ([replace(ROWS[0], samples=ROWS[0].samples[:, :1])], "does not fit"),
        ([replace(ROWS[0], tx_m=ROWS[2].tx_m)], "5.0 mm from its place"),
        ([replace(ROWS[0], rx_m=ROWS[0].rx_m * np.nan)], "from its place"),
        ([*ROWS, Failure(1, 2, "motor")], "gantry stalled.*motor"),
        ([Failure(1, 99)], "scan failed"),
    ],
)
def test_anything_less_is_refused_with_its_cause(messages, reason):
    with pytest.raises(ScanError, match=reason):
        receive(messages)


def session_with(stored):
    session = ArraySession(ArraySettings(host="array"), APERTURE, SeenRows(APERTURE, stored.get, stored.__setitem__))
    session.connected(len, 0)
    first, second = APERTURE.freq_hz
    session.received(encode(Hello(True, 2, *APERTURE.shape, first, second - first)), 0)
    return session


def play(session, noise_seed, called_off=False):
    reception, rng = session.start(0), np.random.default_rng(noise_seed)
    if called_off:
        session.abort()
    rows = [replace(row, scan=reception.scan, samples=rng.integers(-999, 999, (3, 2, 2), "<i2")) for row in ROWS]
    session.received(b"".join(map(encode, [*rows, Done(reception.scan, 8)])), 0)
    return reception


@pytest.mark.parametrize("called_off", [False, True])
def test_the_last_64_scans_are_recognised_after_a_crash_even_if_they_were_never_judged(called_off):
    stored = {}
    before = session_with(stored)
    for seed in range(100):
        play(before, seed, called_off)
    after = session_with(stored)
    for seed in (99, 36):
        with pytest.raises(ScanError, match="frozen"):
            list(play(after, seed))
    assert len(list(play(after, 100))) == 8
    assert len(stored) == SLOTS


@contextmanager
def linked(sweep, aperture=APERTURE, silence_s=30):
    with closing(SimController(aperture, 0.01, sweep)) as controller:
        link = ArrayLink(ArraySettings(host="127.0.0.1", port=controller.port, silence_s=silence_s), APERTURE)
        threading.Thread(target=link.serve, daemon=True).start()
        with closing(link):
            yield link, controller


def test_the_link_comes_back_after_the_controller_hangs_up():
    with linked(ScanScript(STEPS[:2], HANG_UP)) as (link, controller):
        wait(lambda: link.fault_reason is None)
        with pytest.raises(ScanError, match="out of reach"):
            list(link.start(time.monotonic()))
        controller.sweep = ScanScript(STEPS, Done(0, 8))
        wait(lambda: link.fault_reason is None)
        assert len(list(link.start(time.monotonic()))) == 8
        assert link.simulated


def test_silence_ends_a_scan():
    with linked(ScanScript(STEPS[:2], None), silence_s=0.3) as (link, _):
        wait(lambda: link.fault_reason is None)
        with pytest.raises(ScanError, match="gantry stalled"):
            list(link.start(time.monotonic()))


def test_another_scanner_is_never_used():
    with linked(ScanScript(STEPS, None), reference.rig("flat", 5, 3, 2).aperture) as (link, _):
        wait(lambda: "(2, 5, 3, 2)" in link.fault_reason)
        with pytest.raises(ScanError, match="'scanner' has"):
            list(link.start(time.monotonic()))


def test_the_documented_controller_is_understood():
    page, example = (Path(__file__).parents[3] / "docs/protocols/array.md").read_text("utf-8"), {}
    exec(page.split("```python")[1].split("```")[0], example)
    echo = np.broadcast_to(np.exp(1j * np.arange(64)), (2, 400, 144, 64))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=example["serve"], args=(listener, lambda: echo), daemon=True).start()
        settings = ArraySettings(host="127.0.0.1", port=listener.getsockname()[1], silence_s=60)
        with closing(ArrayLink(settings, reference.rig("flat").aperture)) as link:
            threading.Thread(target=link.serve, daemon=True).start()
            wait(lambda: link.fault_reason is None)
            rows = list(link.start(time.monotonic()))
    assert len(rows) == 800
    np.testing.assert_allclose(rows[-1].echo, echo[0, 0], atol=1e-4)
