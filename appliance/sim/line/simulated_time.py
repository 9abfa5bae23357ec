"""Long runs of the line in simulated time, through the real tracker, protocols and firmware."""

import bisect
import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

from appliance.io import events, module
from appliance.records import Verdict
from appliance.sim import module as sim_module
from appliance.sim.generated.simulated_time import Link
from appliance.sim.line import world
from appliance.sim.line.belt import BeltPart
from appliance.sim.line.coils import CoilsDevice
from appliance.sim.line.controller import ControllerDevice
from appliance.sim.line.device import LineLayout
from appliance.sim.line.model_station import LATENCY_S, ModelStation
from appliance.sim.line.plc import PlcProgram
from appliance.sim.line.scoring import ground_truths
from appliance.sim.scorecard import Outcome
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.outputs import coils
from appliance.stations.line.outputs.controller import ControllerSettings
from appliance.stations.line.outputs.plc import PlcSettings
from firmware_io.modbus import ModbusError
from firmware_io.modbus_server import Refusal, Table
from firmware_io.plc_map import CONTROL_ADDRESS, ControlBlock, StatusBlock, id_words

# Each output's real protocol code, joined to its simulated device by links in simulated time.

Answer = TypeVar("Answer")


class _Wires:
    """`out` carries what the station sends, and `back` what the device does."""

    measures_travel = False
    out: Link[Any]
    back: Link[Any]

    def attach(self, station: ModelStation) -> None:
        self._station = station
        self._belt = station.belt
        self.out = Link(station.belt, lambda work: work(), station.rng, LATENCY_S)
        self.back = Link(station.belt, lambda work: work(), station.rng, LATENCY_S)

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def advance(self, until: float) -> None:
        self._belt.advance(until)


class SerialWires(_Wires):
    measures_travel = ControllerSettings.measures_travel
    device: ControllerDevice

    def __init__(self, layout: LineLayout, section: dict[str, Any], seed: int) -> None:
        self._settings = ControllerSettings(**section)
        self._cable = _MemoryCable(self._from_controller)
        self.device = ControllerDevice(layout, section, self._cable, seed, 0)
        self._read_at = -math.inf

    def boot(self, now: float) -> None:
        station = self._station
        distances_mm = {place.distance_mm for place in station.places.values()} - {0}
        new_number = partial(station.rng.randrange, 1, 10**9)
        self._session = self._settings.session(station.settings, new_number, now, distances_mm)

    def act(self, tag: int, verdict: Verdict) -> None:
        self._session.act(tag, verdict)

    def show(self, status: events.LineStatus, now: float) -> None:
        if now - self._read_at > 0.1:
            self._read(b"")
        self._session.show(status, now)
        if (data := self._session.take()) and self._cable.plugged:
            self.out.send(lambda: self._cable.waiting.append((self._belt.now, data)))

    def _from_controller(self, data: bytes) -> None:
        self.back.send(partial(self._station.run, partial(self._read, data)))

    def _read(self, data: bytes) -> None:
        self._read_at = self._belt.now
        self._station.hear(*self._session.receive(data, self._read_at, "" if self._cable.plugged else "unplugged"))


class _MemoryCable:
    device = "memory"

    def __init__(self, carry: Callable[[bytes], None]) -> None:
        self.plugged = True
        self.waiting: list[tuple[float, bytes]] = []
        self._carry = carry

    def send(self, data: bytes) -> None:
        if self.plugged:
            self._carry(data)

    def arrived(self, now: float) -> list[tuple[float, bytes]]:
        arrived = self.waiting
        self.waiting = []
        return arrived

    def plug(self, plugged: bool) -> None:
        self.plugged = plugged


class PlcWires(_Wires):
    """The PLC writes and reads in one request, waits for the reply, and after `timeout_s` connects again."""

    device: PlcProgram

    def __init__(self, layout: LineLayout, section: dict[str, Any], seed: int) -> None:
        self._settings = PlcSettings(**section)
        self.device = PlcProgram(layout, section, 0)
        self.scan_s = min(0.02, layout.pitch_mm / layout.speed_mm_s / 5)
        self.timeout_s = 0.5
        self._exchange = 0
        self._asked: float | None = None

    def attach(self, station: ModelStation) -> None:
        super().attach(station)
        self._scan()

    def boot(self, now: float) -> None:
        station = self._station
        self._handshake = self._settings.handshake(station.rng.randrange(1, 1 << 16), station.settings, now)
        station.run(partial(station.hear, events.OutputState()))

    def act(self, tag: int, verdict: Verdict) -> None:
        self._handshake.act(tag, verdict)

    def show(self, status: events.LineStatus, now: float) -> None:
        self._station.hear(*self._handshake.show(status, now))

    def _scan(self) -> None:
        now = self._belt.now
        program = self.device
        self._belt.after(self.scan_s, self._scan)
        if now < program.halted_until:
            return
        if now < program.dropped_until or (self._asked is not None and now - self._asked > self.timeout_s):
            self._exchange += 1
            self._asked = None
            program.lost()
        elif self._asked is None and (blocks := program.requests(now)):
            self._exchange += 1
            self._asked = now
            if program.withdrawn and not program.busy:
                self._ask(partial(self._withdraw, program.withdrawn.popleft()))
            for block in blocks:
                self._ask(partial(self._serve, self._exchange, block))

    def _ask(self, request: Callable[[], None]) -> None:
        self.back.send(partial(self._station.run, request))

    def _withdraw(self, item: int) -> None:
        low_first = self.device.low_first
        self._station.hear(*self._handshake.withdraw(id_words(item, low_first)))

    def _serve(self, exchange: int, block: ControlBlock) -> None:
        now = self._belt.now
        handshake = self._handshake
        heard = handshake.write(CONTROL_ADDRESS, block.words(self.device.low_first), now)
        self.out.send(partial(self._reply, exchange, handshake.poll(now)))
        self._station.hear(*heard)

    def _reply(self, exchange: int, status: StatusBlock) -> None:
        if exchange == self._exchange and self._asked is not None:
            self._asked = None
            self.device.reply(status, self._belt.now)


class CoilsWires(_Wires):
    """The output's thread blocks on each request, so here it is what moves time on. It is also its Modbus client."""

    device: CoilsDevice

    def __init__(self, layout: LineLayout, section: dict[str, Any], seed: int) -> None:
        self.device = CoilsDevice(section)
        self.device.close()  # Its port is not used.
        self.device.step_s = 0.01
        self._section = section
        self._output: coils.CoilsOutput | None = None
        self._seen: BeltPart | None = None
        self._held: deque[float] = deque()

    @contextmanager
    def running(self) -> Iterator[None]:
        clock = SimpleNamespace(monotonic=lambda: self._belt.now, sleep=self._held.append)
        with ExitStack() as stack:
            for user in (coils, module, sim_module):
                stack.enter_context(mock.patch.object(user, "time", clock))
            yield

    def boot(self, now: float) -> None:
        with mock.patch.object(coils.CoilsSettings, "connect", return_value=self):
            self._output = coils.CoilsSettings(**self._section).open(self._station.settings, None)

    def act(self, tag: int, verdict: Verdict) -> None:
        assert self._output is not None
        self._output.act(tag, verdict)

    def show(self, status: events.LineStatus, now: float) -> None:
        assert self._output is not None
        self._output.show(status)

    def advance(self, until: float) -> None:
        while self._belt.now < until:
            nap = 0.01
            if self._output is not None and self._station.running:
                with suppress(_Killed):
                    nap = self._output.turn(self._report)
            self._sleep(nap)

    def read_inputs(self, address: int, count: int) -> Sequence[int]:
        def read() -> tuple[Sequence[int], BeltPart | None]:
            return sim_module.SimModule.read(self.device.module, Table.INPUTS, address, count), self._belt.at_eye

        levels, self._seen = self._ask(read)
        return levels

    def write_coil(self, address: int, on: bool) -> None:
        self.write_coils(address, [on])

    def write_coils(self, address: int, bits: Sequence[bool]) -> None:
        self._ask(partial(self.device.module.write, Table.COILS, address, bits))

    def write_coil_value(self, address: int, value: int) -> None:
        self._ask(partial(self.device.module.write_coil_value, address, value))

    def _report(self, event: events.OutputEvent) -> None:
        """The module has no ids, so a part gets the one that the station gave to the poll that saw it."""
        if isinstance(event, events.Trigger) and self._seen is not None:
            self._seen.tags.append(event.tag)
        self._station.hear(event)

    def _ask(self, request: Callable[[], Answer]) -> Answer:
        """A request that is not answered in time may still be carried out."""
        replies: list[Answer] = []
        output = self._output
        timeout_s = self.device.module.settings.timeout_ms / 1000
        deadline = self._belt.now + timeout_s

        def serve() -> None:
            with suppress(Refusal, ConnectionResetError):
                reply = partial(replies.append, request())
                self._belt.after(self._held.pop() if self._held else 0, partial(self.back.send, reply))

        self.out.send(serve)
        while (not replies and self._belt.now < deadline) or not self._station.running:
            self._sleep(4 * LATENCY_S)
            if not self._station.ready or self._output is not output:
                raise _Killed
        if not replies:
            raise ModbusError("the I/O module does not answer")
        return replies[0]

    def _sleep(self, seconds: float) -> None:
        until = self._belt.now + seconds
        self._belt.after(seconds, lambda: None)
        self._belt.advance(until)


class _Killed(Exception):
    pass


WIRES: dict[str, type[SerialWires | PlcWires | CoilsWires]] = {
    "controller": SerialWires,
    "plc": PlcWires,
    "coils": CoilsWires,
}


# Long runs of the line in simulated time, through the real tracker, protocols and firmware.

DEVICE_FAULTS = {"controller": ControllerDevice.faults, "plc": PlcProgram.faults}
EXTRA_FAULTS = {"controller": ControllerDevice.extra_faults, "plc": PlcProgram.extra_faults}
LINGER_S = 5


def random_faults(output: str, items: int, share: float, seed: int) -> dict[int, str]:
    """Any fault at any item, so that they overlap in ways that nobody planned."""
    rng = random.Random(seed)
    names = (*world.FAULTS, *world.HOST_FAULTS, "belt-slow", "bin-full", *DEVICE_FAULTS[output])
    return {item: rng.choice(names) for item in range(2, items + 1) if rng.random() < share}


def simulate(
    section: Mapping[str, Any],
    layout: LineLayout,
    items: int,
    faults: Mapping[int, str],
    seed: int,
    defect_share: float = 0.1,
) -> Outcome:
    """`section` is the station file's `output`."""
    rng = random.Random(seed)
    defective = [rng.random() < defect_share for _ in range(items + 1)].__getitem__
    belt = BeltSettings(**layout.settings())
    wires = WIRES[section["type"]](layout, dict(section), seed)
    station = ModelStation(belt, wires, defective, seed)
    line = world.World(layout, wires.device, station.places, station, items, faults, seed, 0)
    station.attach(line.belt)
    while not line.done:
        line.belt.advance(line.belt.now + 1)
        line.require_progress()
    line.belt.advance(line.belt.now + LINGER_S)
    gaps = sorted(station.gaps)
    starts = [since for since, _ in gaps]
    reach = list(itertools.accumulate((until for _, until in gaps), max))

    def in_gap(at: float) -> bool:
        return reach[bisect.bisect(starts, at) - 1] >= at

    return Outcome(
        ground_truths(line.parts, defective, station.entries, in_gap, belt.period_s), line.injected, line.seconds
    )
