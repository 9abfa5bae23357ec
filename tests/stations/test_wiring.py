import json
import os
import select
import threading
import time
import tty
from contextlib import closing

import pytest
import yaml

from appliance.io.module import Pin
from appliance.sim.module import SimModule
from appliance.sim.rig import free_port
from appliance.stations.line.outputs.controller_session import ControllerSession
from appliance.stations.outputs import remembered
from appliance.stations.table import load_station, template
from firmware_io import serial_protocol as wire
from firmware_io.controller import Controller
from firmware_io.modbus_server import Table, TcpServer

LONG = {"watchdog_ms": 10_000, "timeout_ms": 5000}
COILS = {
    "type": "coils",
    "host": "127.0.0.1",
    "watchdog_ms": 100,
    "inputs": {"lane": 2, "at_speed": 3},
    "timeout_ms": 5000,
}
SLOW_BELT = {"speed_mm_s": 20, "part_mm": 40, "pitch_mm": 85, "gate_mm": 100, "lane_mm": 200}
CHANNELS = range(12)


def write(path, kind, **sections):
    path.write_text(yaml.safe_dump(yaml.safe_load(template(kind)) | sections))
    return path


def run_and_die(path):
    with remembered(path, load_station(path)):
        pass


def left_on(section):
    """A module that will not let go by itself, with every output on."""
    module = SimModule(section)
    module.watchdog_s = 3600
    module.write(Table.COILS, module.settings.first_output, [1] * len(CHANNELS))
    return closing(module)


def still_on(module):
    return [channel for channel in CHANNELS if module.output(Pin(channel=channel))]


def booth():
    return yaml.safe_load(template("kiosk"))["booth"] | LONG


@pytest.mark.parametrize(
    ("kind", "key", "section", "rest", "untouched"),
    [
        ("kiosk", "booth", booth(), {}, [9, 10, 11]),
        ("kiosk", "booth", booth() | {"preset": "waveshare-relay"}, {}, [9, 10, 11]),
        ("kiosk", "booth", booth() | {"host": None, "device": "x", "baud": 115_200}, {}, [9, 10, 11]),
        ("baggage", "io", {"host": "127.0.0.1", **LONG, "watchdog_ms": 1000}, {}, [*range(6, 12)]),
        ("line", "output", COILS | {"first_output": 16}, {"belt": SLOW_BELT}, [*range(2, 12)]),
        ("line", "output", COILS | {"outputs": {"gate": {"channel": 0, "invert": True}}}, {"belt": SLOW_BELT}, None),
    ],
)
@pytest.mark.parametrize("ran", [True, False])
def test_a_module_is_released_and_other_terminals_are_left(
    tmp_path, linesift, kind, key, section, rest, untouched, ran
):
    with left_on(section) as module:
        path = write(tmp_path / "s.yaml", kind, **{key: module.wiring}, **rest)
        if ran:
            run_and_die(path)
            path.write_text("kind: [broken")
        else:
            path.write_text(path.read_text() + "misspelt: key\n")
        result = linesift("safe", path, "--json")
        assert json.loads(result.stdout) == {"safe": True, "devices": {"the I/O module": ""}}
        assert still_on(module) == (untouched or [0, *range(2, 12)])  # An air jet is energised to reject.


def test_it_releases_what_the_station_drove_and_only_then_follows_the_file(tmp_path, linesift):
    with left_on(booth()) as old, left_on(booth()) as new:
        path = write(tmp_path / "s.yaml", "kiosk", booth=old.wiring)
        run_and_die(path)
        write(path, "kiosk", booth=new.wiring)
        linesift("safe", path)
        assert (len(still_on(old)), len(still_on(new))) == (3, 12)
        linesift("safe", path)
        assert len(still_on(new)) == 3


def test_a_running_station_is_not_disturbed(tmp_path, linesift):
    with left_on(booth()) as module:
        path = write(tmp_path / "s.yaml", "kiosk", booth=module.wiring)
        with remembered(path, load_station(path)):
            run_and_die(path)
            result = linesift("safe", path)
        assert result.exit_code == 2 and "Stop it first" in result.stderr
        assert len(still_on(module)) == 12


def test_a_dead_module_is_reported_and_the_tower_still_goes_dark(tmp_path, linesift):
    class Patlite:
        def write(self, table, address, values):
            self.shown = values

    with closing(TcpServer(patlite := Patlite())) as server:
        tower = {"type": "patlite", "host": "127.0.0.1", "port": server.port}
        path = write(tmp_path / "s.yaml", "kiosk", booth=booth() | {"port": free_port()}, tower=tower)
        run_and_die(path)
        path.unlink()
        for _ in range(2):
            result = linesift("safe", path)
            assert result.exit_code == 1 and "the I/O module was NOT made safe: cannot reach" in result.stdout
    assert patlite.shown == [0x100] * 6


def test_a_controller_loses_its_run_permit_before_it_would_give_up(tmp_path, linesift):
    master, slave = os.openpty()
    tty.setraw(slave)
    path = write(
        tmp_path / "s.yaml", "line", output={"type": "controller", "device": os.ttyname(slave), "counts_per_mm": 1}
    )
    config, firmware, over = load_station(path), Controller(), threading.Event()
    dead = ControllerSession(config.output.setup(config.belt), lambda: 7, 0, config.belt)
    dead.receive(b"", 0)
    firmware.receive(dead.take() + wire.encode("BEAT", 7, 2, (1, 1, 0)), 0)
    for ms in range(200):
        firmware.step(ms, 0, False, False, False, False, 50 < ms < 150)
    assert firmware.run

    def turn():
        """Its clock stops short of the time at which it would give the host up."""
        began = time.monotonic()
        while (heard := select.select([master], [], [], 0.01)[0]) or not over.is_set():
            ms = 200 + min(int(1000 * (time.monotonic() - began)), 20_000)
            firmware.receive(os.read(master, 4096) if heard else b"", ms)
            firmware.step(ms, 0, *[False] * 5)
            os.write(master, firmware.take())

    (board := threading.Thread(target=turn)).start()
    result = linesift("safe", path)
    over.set()
    board.join()
    assert result.exit_code == 0 and not (firmware.run or firmware.gate or firmware.ready)
    assert "does not answer" in linesift("safe", path).stdout
    os.close(master)
    os.close(slave)
    assert "port is closed" in linesift("safe", path).stdout


def test_a_plc_has_nothing_to_release_and_unknown_wiring_is_refused(tmp_path, linesift):
    path = write(tmp_path / "s.yaml", "line", output={"type": "plc"})
    assert linesift("safe", path).exit_code == 0
    write(path, "line", output={"type": "coils"})
    result = linesift("safe", path)
    assert result.exit_code == 2 and "s.yaml:" in result.stderr
