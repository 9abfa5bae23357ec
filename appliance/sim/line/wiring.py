"""Builds the line that a scenario asks for, and points the station's file at it."""

import os
import select
import threading
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from appliance.errors import InputError
from appliance.io.module import IoModule, ModuleSettings, Pin, require_distinct
from appliance.records import MAIN_CAMERA
from appliance.settings import Settings, load_yaml
from appliance.sim.cartridges import heads
from appliance.sim.line import coils
from appliance.sim.line.controller import ControllerDevice
from appliance.sim.line.device import LineDevice, LineLayout, LineWires
from appliance.sim.line.plc import PlcProgram
from appliance.sim.rig import Rig, free_port, model_name
from appliance.sim.scenario import ITS_NAMES, LOOPBACK, Scenario
from appliance.stations.line.belt import BeltSettings
from appliance.vision.detect.bundle import Bundle
from appliance.vision.detect.taught import taught_in
from firmware_io import plc_map
from firmware_io.modbus import ModbusClient, ModbusError

# Hardware in the loop: the plant's wires reach the user's own PLC or board through a second Modbus I/O module.

STEP_S = 0.004
MAX_COUNTS_PER_S = 50
SENSORS = ("eye", "lane", "bin_full", "acknowledge", "reset", "at_speed")


class BenchSettings(Settings):
    """The module's outputs stand in for the sensors and buttons, and its inputs read `gate` and `run` back."""

    module: ModuleSettings
    eye: Pin
    lane: Pin | None = None
    bin_full: Pin | None = None
    acknowledge: Pin | None = None
    reset: Pin | None = None
    at_speed: Pin | None = None
    encoder: Pin | None = None
    counts_per_mm: float = Field(default=0.2, gt=0)
    gate: Pin
    run: Pin | None = None

    @property
    def outputs(self) -> dict[str, Pin]:
        return {name: pin for name in (*SENSORS, "encoder") if (pin := getattr(self, name)) is not None}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        require_distinct(**self.outputs)
        require_distinct(gate=self.gate, run=self.run)
        return self


class BenchDevice:
    """It sees no ids and no 1 ms camera pulse: the camera is fired at the photo-eye, and the journal gives verdicts."""

    faults: tuple[str, ...] = ()
    extra_faults: tuple[str, ...] = ()

    def __init__(self, wiring: Path, layout: LineLayout, section: dict[str, Any]) -> None:
        self._wiring = wiring
        self._section = section
        self._bench = bench = load_yaml(wiring, BenchSettings)
        if bench.encoder is not None and layout.speed_mm_s * bench.counts_per_mm > MAX_COUNTS_PER_S:
            raise InputError(
                f"{wiring}: a Modbus output can give {MAX_COUNTS_PER_S} encoder pulses a second. "
                "Lower counts_per_mm, here and in the station file, or the belt's speed."
            )
        self._fires = section.get("camera_fired_by") != "station"
        self._module = IoModule(bench.module, bench.outputs.values(), [pin for pin in (bench.gate, bench.run) if pin])
        self._levels = dict.fromkeys(SENSORS, False)
        self._edges_owed = 0
        self._gate = self._run = self._closed = False
        self._error: ModbusError | None = None
        self._thread = threading.Thread(target=self._exchange, name="bench", daemon=True)
        self._thread.start()

    def settings(self) -> dict[str, Any]:
        return self._section

    def step(self, now: float, line: LineWires) -> float:
        if self._error is not None:
            raise InputError(f"{self._wiring}: {self._error}")
        if line.eye and not self._levels["eye"]:
            line.trigger(None, self._fires)
        self._levels = {name: getattr(line, name) for name in SENSORS}
        self._edges_owed = int(2 * line.travel_mm * self._bench.counts_per_mm)
        line.drive(self._gate, self._run)
        return now + STEP_S

    def inject(self, fault: str, now: float) -> None:
        """Real wires are for the user to pull."""

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def _exchange(self) -> None:
        bench = self._bench
        module = self._module
        edges = 0
        try:
            while not self._closed:
                edges += edges < self._edges_owed
                levels = self._levels | {"encoder": bool(edges % 2)}
                for name, pin in bench.outputs.items():
                    module.set(pin, levels[name])
                module.exchange()
                self._gate, self._run = module.get(bench.gate), bench.run is None or module.get(bench.run)
                time.sleep(STEP_S / 2)
        except ModbusError as error:
            self._error = error
        module.close()


# The plant's real wires to a station process: a pty, and a Modbus TCP client.
#
# Each waits on a thread of its own and stamps what it hears with the real time, so the plant's physics never blocks.

POLL_S = 0.008
CLOCK_S = 0.1
TIMEOUT_S = 0.5


class PtyCable:
    """`device` is a link to the pty, which vanishes while the cable is out, as a USB adapter's name does."""

    def __init__(self, link: Path) -> None:
        self.device = str(link)
        self._link = link
        self._heard: deque[tuple[float, bytes]] = deque()
        self._master: int | None = None
        self.plug(True)

    def send(self, data: bytes) -> None:
        if self._master is not None:
            with suppress(BlockingIOError):
                os.write(self._master, data)

    def arrived(self, now: float) -> Iterator[tuple[float, bytes]]:
        while self._heard and self._heard[0][0] <= now:
            yield self._heard.popleft()

    def plug(self, plugged: bool) -> None:
        if plugged == (self._master is not None):
            return
        self._link.unlink(missing_ok=True)
        self._master = None
        if plugged:
            master, slave = os.openpty()
            tty.setraw(slave)
            os.set_blocking(master, False)
            if os.geteuid() == 0:  # Under sudo, the service's own user must be able to open it.
                os.fchown(slave, self._link.parent.stat().st_uid, -1)
            self._link.symlink_to(os.ttyname(slave))
            self._master = master
            threading.Thread(target=self._listen, args=(master, slave), name="pty", daemon=True).start()

    def _listen(self, master: int, slave: int) -> None:
        while self._master == master:
            if select.select([master], [], [], 0.05)[0]:
                with suppress(BlockingIOError):
                    self._heard.append((time.monotonic(), os.read(master, 4096)))
        os.close(master)
        os.close(slave)


class PlcDevice:
    """The PLC's program and its connection. It polls every 8 ms, and at once while a handshake is half done."""

    faults = PlcProgram.faults
    extra_faults = PlcProgram.extra_faults

    def __init__(self, program: PlcProgram) -> None:
        self._program = program
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._poll, name="plc", daemon=True).start()

    def settings(self) -> dict[str, Any]:
        return self._program.settings()

    def step(self, now: float, line: LineWires) -> float:
        with self._lock:
            due = self._program.step(now, line)
            if self._program.busy:
                self._wake.set()
        return due

    def inject(self, fault: str, now: float) -> None:
        with self._lock:
            self._program.inject(fault, now)

    def want_job(self, job: int) -> None:
        with self._lock:
            self._program.job = job

    def close(self) -> None:
        self._closed = True

    def _poll(self) -> None:
        program = self._program
        section = self.settings()
        client = ModbusClient.tcp(section["host"], section["port"], timeout=TIMEOUT_S)
        while not self._closed:
            with suppress(ModbusError):
                self._converse(client)
            client.close()
            with self._lock:
                program.lost()
            time.sleep(0.05)

    def _converse(self, client: ModbusClient) -> None:
        program = self._program
        written = plc_map.ControlBlock()
        written_at = 0.0
        while not self._closed and time.monotonic() >= program.dropped_until:
            self._wake.clear()
            with self._lock:
                blocks = program.requests(time.monotonic())
                withdrawn = program.withdrawn.popleft() if program.withdrawn and not program.busy else 0
            if withdrawn:
                client.write_registers(plc_map.WITHDRAW_ADDRESS, plc_map.id_words(withdrawn, program.low_first))
            if not blocks:
                time.sleep(POLL_S)
                continue
            for block in blocks:
                if time.monotonic() - written_at > CLOCK_S or replace(block, clock_ms=written.clock_ms) != written:
                    client.write_registers(plc_map.CONTROL_ADDRESS, block.words(program.low_first))
                    written = block
                    written_at = time.monotonic()
            words = client.read_registers(plc_map.STATUS_ADDRESS, plc_map.STATUS_WORDS)
            status = plc_map.StatusBlock.of(words, program.low_first)
            with self._lock:
                program.reply(status, time.monotonic())
                busy = program.busy
            if not busy or program.late_s:
                self._wake.wait(POLL_S)


# Builds the line that a scenario asks for, and points the station's file at it.

HEAD_CAMERA_MM = 60
SECTIONS: dict[str, dict[str, Any]] = {
    "controller": {"type": "controller", "device": "", "counts_per_mm": 1, "stay_open": True},
    "plc": {"type": "plc"},
    "coils": coils.SECTION,
}


def output_of(scenario: Scenario, rig: Rig) -> str:
    own = rig.settings["output"]["type"]
    if scenario.real and scenario.output not in (None, own):
        raise InputError(f"{scenario.station}: --real works this file's own output, {own}. Leave out --output.")
    return scenario.output or own


def lay_out(scenario: Scenario, rig: Rig, output: str, rate: float) -> LineLayout:
    """The user's own distances, or the simulator's. A rate that their belt cannot carry speeds it up."""
    if output == "coils" and scenario.rate is None:
        rate = min(rate, coils.MOST_PER_MIN)
    if scenario.station is None:
        layout = LineLayout.for_rate(rate)
        rig.settings["belt"] = layout.settings()
        return layout
    layout = LineLayout.of(BeltSettings(**rig.settings["belt"]))
    if scenario.rate is None:
        rate = min(rate, layout.per_min)
    if rate <= layout.per_min:
        return replace(layout, spacing_mm=layout.speed_mm_s * 60 / rate)
    if scenario.attach or scenario.real:
        raise InputError(f"{scenario.station}: this belt carries {layout.per_min:.0f} parts a minute. Lower --rate.")
    rig.settings["belt"]["speed_mm_s"] = layout.spacing_mm * rate / 60
    try:
        return LineLayout.of(BeltSettings(**rig.settings["belt"]))
    except ValueError:
        raise InputError(
            f"{scenario.station}: this gate cannot work at {rate:.0f} parts a minute. Lower --rate."
        ) from None


def own_section(scenario: Scenario, rig: Rig, output: str) -> dict[str, Any] | None:
    """The user's `output` section, if it is for this output."""
    return rig.settings["output"] if scenario.station and rig.settings["output"]["type"] == output else None


def connect_output(scenario: Scenario, rig: Rig, output: str, layout: LineLayout) -> LineDevice:
    own = own_section(scenario, rig, output)
    device: LineDevice
    if scenario.real:
        device = BenchDevice(scenario.real, layout, rig.settings["output"])
    elif output == "coils":
        device = coils.CoilsDevice(own or SECTIONS[output], scenario.attach)
    elif output == "plc":
        section = own or SECTIONS[output]
        address = _listener(scenario, section, 5020)
        program = PlcProgram(layout, section | address | {"allow": []}, time.monotonic())
        program.job = rig.first_job if "job" in rig.settings else 0
        device = PlcDevice(program)
    else:
        section = own or SECTIONS[output]
        link = _free_name(scenario, Path(section["device"])) if scenario.attach else rig.folder / "controller"
        device = ControllerDevice(layout, section, PtyCable(link), scenario.seed, time.monotonic())
    rig.settings["output"] = device.settings()
    return device


def camera_keys(rig: Rig) -> dict[str, dict[str, Any]]:
    """The keys of the station file that hold each camera's `camera`, `subject` and `views`."""
    return {MAIN_CAMERA: rig.settings, **rig.settings.get("cameras", {})}


def connect_camera(scenario: Scenario, keys: dict[str, Any]) -> tuple[str, int]:
    if scenario.attach and keys["camera"]["type"] != "socket":
        raise InputError(f"{scenario.station}: --attach sends frames to a frame socket. Run the service with one.")
    address = _listener(scenario, keys["camera"], 5600)
    keys["camera"] = {"type": "socket", "distance_mm": keys["camera"].get("distance_mm", 0), **address}
    return address["host"], address["port"]


def add_head_camera(rig: Rig, bundle: str) -> None:
    camera = {"type": "socket", "distance_mm": HEAD_CAMERA_MM}
    views = heads.Heads.views.model_dump(mode="json", include={"kind", "width", "height", "mm_per_px"})
    head = {"model": model_name(bundle), "subject": heads.SUBJECT, "views": views, "camera": camera}
    rig.settings["cameras"] = {"head": head}


def suit_bundle(settings: dict[str, Any], bundle: Bundle) -> None:
    """Makes the simulator's own station file inspect what the bundle was made for."""
    settings["subject"] = bundle.origin.subject
    if bundle.origin.sensor != "cage":
        inspect_whole_frames(settings, bundle)
    elif (taught := taught_in(bundle)) is not None and taught.outline is not None:
        del settings["outline"], settings["rules"]


def inspect_whole_frames(settings: dict[str, Any], bundle: Bundle) -> None:
    """A folder's pictures are one view each, of whatever the bundle was made for. A file that says so keeps its own."""
    origin = bundle.origin
    views = settings.get("views")
    for key in ("jobs", "job"):
        settings.pop(key, None)
    stated = (views.get("kind"), views.get("sensor", "camera"), settings["subject"]) if isinstance(views, dict) else ()
    if stated != ("whole", origin.sensor, origin.subject):
        for key in ("outline", "dimensions", "rules"):
            settings.pop(key, None)
        settings["subject"] = origin.subject
        settings["views"] = {"kind": "whole", "sensor": origin.sensor, "mm_per_px": origin.mm_per_px}


def _listener(scenario: Scenario, section: dict[str, Any], default_port: int) -> dict[str, Any]:
    """Where the station listens. One that already runs is reached on loopback only, so it is surely on this box."""
    if not scenario.attach:
        return {"host": LOOPBACK, "port": free_port()}
    if section.get("host", LOOPBACK) not in (*ITS_NAMES, "0.0.0.0"):
        raise InputError(
            f"{scenario.station}: --attach connects on loopback only. Have the service listen on {LOOPBACK}."
        )
    return {"host": LOOPBACK, "port": section.get("port", default_port)}


def _free_name(scenario: Scenario, device: Path) -> Path:
    """The simulated controller's pty is linked at the name that the service is trying to open."""
    if device.exists() or device.is_relative_to("/dev"):
        raise InputError(
            f"{scenario.station}: {device} may be a real device, which --attach will not touch. "
            "Give the service an unused name outside /dev as output.device, or add --real."
        )
    return device
