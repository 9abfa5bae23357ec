"""The same firmware files under the real MicroPython."""

import json
import os
import subprocess
import sys
from pathlib import Path

import firmware_io
from appliance.sim.line import controller as board
from appliance.sim.line.device import LineLayout
from appliance.sim.line.simulated_time import simulate
from appliance.sim.line.wiring import SECTIONS

ROOT = Path(firmware_io.__file__).parents[1]
REPLAY = """
import json, sys
from firmware_io.controller import Controller
for line in sys.stdin:
    call, *arguments = json.loads(line)
    if call == "boot":
        c = Controller()
    elif call == "receive":
        c.receive(bytes(arguments[0]), arguments[1])
    else:
        c.step(*arguments)
        print(int(c.gate), int(c.run), int(c.camera), int(c.strobe), int(c.ready), int(c.alarm), list(c.take()))
"""


def run(program, script, given):
    environment = os.environ | {"MICROPYPATH": str(ROOT), "PYTHONPATH": str(ROOT)}
    return subprocess.run([program, "-c", script], input=given, env=environment, capture_output=True, text=True)


def test_micropython_and_cpython_agree_on_a_run_with_faults(tool, monkeypatch):
    calls = []

    class Recorded(board._Firmware):
        def __init__(self, stamp):
            super().__init__(stamp)
            calls.append(["boot"])

        def receive(self, data, now):
            calls.append(["receive", list(data), now])
            super().receive(data, now)

        def step(self, *arguments):
            calls.append(["step", *arguments])
            super().step(*arguments)

    monkeypatch.setattr(board, "_Firmware", Recorded)
    names = ("serial-noise", "parts-touching", "trigger-double", "gate-stuck", "controller-reset", "station-kill")
    faults = {10 + 15 * index: name for index, name in enumerate(names)}
    simulate(SECTIONS["controller"], LineLayout.for_rate(600), 120, faults, seed=1, defect_share=0.3)
    given = "".join(json.dumps(call) + "\n" for call in calls)
    micro, full = (run(program, REPLAY, given=given) for program in (tool("micropython"), sys.executable))
    assert micro.returncode == 0, micro.stdout[-500:] + micro.stderr
    assert micro.stdout.splitlines() == full.stdout.splitlines()
    assert "\n1 1 " in micro.stdout
