"""People and an operator at a booth, in real time. They see only its lamps and its door, as real ones would."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from appliance.errors import InputError
from appliance.sim.challenger import Challenger, wait_for
from appliance.sim.kiosk.controller import ScanScript, SimController
from appliance.sim.kiosk.subjects import Subject
from appliance.sim.module import SimModule
from appliance.sim.rig import Rig
from appliance.stations.kiosk.settings import StationFile

BEAM_S, WALK_OUT_S, PRESS_S = 0.25, 0.2, 0.05
PATIENCE_S = 30.0
"""How long anybody waits beyond the station's own deadlines."""


@dataclass
class Visit:
    """`opened` is whether the door was ever released while this person was in the booth."""

    entered: float
    left: float = 0.0
    opened: bool = False
    opened_on_fault: bool = False
    trapped: bool = False
    rescanned: bool = False
    latency_ms: float | None = None


class Checkpoint:
    def __init__(self, config: StationFile, rig: Rig, module: SimModule, controller: SimController) -> None:
        self._config = config
        self._rig = rig
        self._module = module
        self._controller = controller
        self._nobody = controller.sweep
        timing = config.timing
        self._longest_s = timing.enter_s + timing.pose_s + timing.scan_s + timing.verdict_s + PATIENCE_S

    def await_invitation(self) -> None:
        """The booth is empty. The operator clears whatever is shown, until the next person is asked in."""
        deadline = time.monotonic() + self._longest_s
        while not self._wait(lambda: self._lit("enter"), 0.3):
            if time.monotonic() > deadline:
                said = "\n".join(self._rig.process.log.read_text(errors="replace").splitlines()[-5:])
                raise InputError(f"the kiosk asks nobody in. Its log ends:\n{said}")
            if self._lit("alarm") or self._lit("fault"):
                self._press("clear")

    def visit(self, subject: Subject, answered: Callable[[], object]) -> Visit:
        """One person, from the entry beam until the booth is empty again. `answered` is called at the verdict."""
        fault = subject.fault
        visit = Visit(time.monotonic())
        self._controller.sweep = sweep = subject.sweep
        self._set("entry_beam", fault != "beam-blind")
        self._set("mat", fault != "empty-booth")
        if fault != "beam-blind":
            self._press("entry_beam", BEAM_S)
        if self._wait(lambda: sweep.begun.is_set() or self._answered(), self._longest_s) and sweep.begun.is_set():
            self._disturb(fault, subject.moment)
        if fault != "station-kill":
            self._await_answer(visit, sweep)
        visit.opened_on_fault = fault is not None and self._opened(visit.entered)
        if subject.again is not None and self._lit("fault") and self._config.booth.inputs.rescan is not None:
            self._rescan(visit, subject.again)
        answered()
        time.sleep(WALK_OUT_S)
        if not self._lit("door") and fault != "station-kill":
            self._press("clear")
        self._controller.sweep = self._nobody
        self._restore()
        self._set("mat", False)
        self._wait(lambda: not self._lit("door"), PATIENCE_S)
        visit.opened, visit.left = self._opened(visit.entered), time.monotonic()
        if fault == "station-kill":
            self._rig.start()
        return visit

    def challenge(self, challenger: Challenger, phantoms: Sequence[ScanScript]) -> list[Visit]:
        """A technician turns the key, and has each phantom scanned on the mat until one fails."""
        self._set("maintenance", bool(phantoms))
        wait_for(challenger.order("start"), self._rig)
        visits = []
        for sweep in itertools.takewhile(lambda _: challenger.passed, phantoms):
            visit = Visit(time.monotonic())
            self._set("mat", True)
            self._controller.sweep = sweep
            wait_for(challenger.order("scan"), self._rig)
            visit.opened, visit.left = self._opened(visit.entered), time.monotonic()
            visits.append(visit)
        self._controller.sweep = self._nobody
        self._set("mat", False)
        self._set("maintenance", False)
        return visits

    def _disturb(self, fault: str | None, moment: float) -> None:
        """The faults that are not in the echoes."""
        timing = self._config.timing
        booth = self._config.booth
        if fault is not None:
            time.sleep(moment * timing.scan_s)
        match fault:
            case "person-leaves":
                self._set("mat", False)
            case "tailgating":
                self._press("entry_beam", BEAM_S)
            case "exit-release" | "gantry-stop":
                self._set(fault.replace("-", "_"), True)
            case "module-drop":
                self._module.drop(2 * booth.timeout_ms / 1000)
                time.sleep(2 * booth.timeout_ms / 1000)
            case "station-pause":
                self._rig.pause()
                time.sleep(1.5 * timing.blind_s)
                self._rig.resume()
            case "tailgating-in-stall":
                self._rig.pause()
                self._set("entry_beam", True)
                time.sleep(BEAM_S)
                self._set("entry_beam", False)
                self._rig.resume()
            case "station-kill":
                self._rig.kill()
                time.sleep(booth.release_s or 0)

    def _await_answer(self, visit: Visit, sweep: ScanScript) -> None:
        visit.trapped = not self._wait(self._answered, self._longest_s)
        pins = self._config.booth.outputs
        answers = {pin.channel: not pin.invert for pin in (pins.door, pins.alarm)}
        if sweep.last_byte is not None:
            seen = [
                at for at, channel, level in self._module.edges if at > visit.entered and answers.get(channel) == level
            ]
            visit.latency_ms = 1000 * max(seen[0] - sweep.last_byte, 0) if seen else None

    def _rescan(self, visit: Visit, sweep: ScanScript) -> None:
        self._restore()
        self._set("mat", True)
        self._controller.sweep, deadline = sweep, time.monotonic() + PATIENCE_S
        while not sweep.begun.is_set() and time.monotonic() < deadline:
            self._press("rescan")
            self._wait(sweep.begun.is_set, self._config.timing.pose_s + 0.3)
        visit.rescanned = True
        self._await_answer(visit, sweep)

    def _restore(self) -> None:
        for name in ("exit_release", "gantry_stop"):
            self._set(name, False)

    def _answered(self) -> bool:
        return any(map(self._lit, ("door", "alarm", "fault")))

    def _opened(self, since: float) -> bool:
        door = self._config.booth.outputs.door
        rose = any(at > since and channel == door.channel and level for at, channel, level in self._module.edges)
        return rose or self._module.output(door, since)

    def _lit(self, name: str) -> bool:
        return self._module.output(getattr(self._config.booth.outputs, name))

    def _set(self, name: str, on: bool) -> None:
        if (pin := getattr(self._config.booth.inputs, name)) is not None:
            self._module.set_input(pin, on)

    def _press(self, name: str, seconds: float = PRESS_S) -> None:
        """On, then off. On a busy machine each lasts a little longer, until the station has had a chance to look."""
        for on, least in ((True, seconds), (False, 0)):
            self._set(name, on)
            began = time.monotonic()
            for _ in range(4):
                heard = self._module.heard
                self._wait(lambda heard=heard: self._module.heard > heard, 0.5)  # type: ignore[misc]
            time.sleep(max(0, began + least - time.monotonic()))

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            self._rig.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True
