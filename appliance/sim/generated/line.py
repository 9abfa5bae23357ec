"""A line drawn from a seed: its output, rate, spacing and steady oddities, and then bursts of faults."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from appliance.records import MAIN_CAMERA, of_camera
from appliance.sim import clocks
from appliance.sim.generated import simulated_time
from appliance.sim.generated.campaign import CampaignReport, Tell
from appliance.sim.generated.line_checker import RECOVERY_PARTS, Burst, Checker
from appliance.sim.generated.simulated_time import Fault, draw_burst
from appliance.sim.line import world
from appliance.sim.line.device import LineLayout
from appliance.sim.line.model_station import ModelStation
from appliance.sim.line.simulated_time import WIRES, PlcWires, SerialWires
from appliance.sim.line.wiring import SECTIONS
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.cameras import Camera

ITEMS = 600
OUTPUTS = {"plc": 10, "controller": 9, "coils": 1}
RATES = {"plc": (100, 300, 600, 600), "controller": (100, 300, 600, 1200), "coils": (60, 150)}
UNITS = (1, 1, 1, 1, 0.999, 1.001, 0.001, 0.1, 0.694, 8)
FURTHER_CAMERAS = (*[0] * 15, 1, 1, 1, 2, 3)
LANE_CLEARING_S = 2.5
DEFECT_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class LinePlant:
    """`delay_s` is how long after its trigger the camera stamps a frame, and `stated_s` what the station is told.

    `further` has each further camera's distance from the photo-eye, as a share of the furthest that the line allows.
    """

    output: str
    rate: int
    unevenness: float
    fired_by_station: bool
    camera_unit: float
    camera_ticks: bool
    delay_s: float
    stated_s: float
    send_s: float
    output_unit: float
    plc_stamps: bool
    plc_late: bool
    further: tuple[float, ...] = ()

    @classmethod
    def draw(cls, rng: random.Random) -> "LinePlant":
        (output,) = rng.choices(list(OUTPUTS), list(OUTPUTS.values()))
        rate = rng.choice(RATES[output])
        spacing_s = 60 / rate
        fired = output == "plc" and rng.random() < 0.15
        delay_s = 0 if fired else rng.choice((*[0] * 12, *[0.075] * 5, 1, 1, rng.uniform(0, 2))) * spacing_s
        ticks = rng.random() < 0.7
        return cls(
            output,
            rate,
            unevenness=rng.choice((0, 0, 0.25, 0.45)),
            fired_by_station=fired,
            camera_unit=rng.choice(UNITS),
            camera_ticks=ticks,
            delay_s=delay_s,
            stated_s=delay_s if delay_s < 0.2 and rng.random() < 0.4 else 0,
            send_s=rng.choice((0, 0, rng.uniform(0, 0.2))) if ticks else 0,
            output_unit=rng.choice((1, 1, 0.999, 1.001, 0.98)),
            plc_stamps=rng.random() < 0.7,
            plc_late=output == "plc" and not fired and rng.random() < 0.25,
        )

    def with_cameras(self, rng: random.Random) -> "LinePlant":
        count = rng.choice(FURTHER_CAMERAS)
        return replace(self, further=tuple(0 if rng.random() < 0.25 else rng.uniform(0.1, 1) for _ in range(count)))

    @property
    def section(self) -> dict[str, Any]:
        section = SECTIONS[self.output]
        if self.output == "plc":
            fired_by = "station" if self.fired_by_station else "plc"
            return section | {"camera_fired_by": fired_by, "trigger_delay_ms": 5}
        return section | {"poll_ms": 12} if self.output == "coils" else section


def run(seed: int, tell: Tell) -> CampaignReport:
    rng = random.Random(seed)
    plant = LinePlant.draw(rng).with_cameras(random.Random(f"cameras {seed}"))
    tell(str(plant))
    return _Run(plant, rng, seed, tell).play()


class _Run:
    def __init__(self, plant: LinePlant, rng: random.Random, seed: int, tell: Tell) -> None:
        self._plant = plant
        self._rng = rng
        self._tell = tell
        self._spacing_s = 60 / plant.rate
        layout = LineLayout.for_rate(plant.rate)
        if plant.rate == 100:  # Three seconds to the gate, as in the file that `init` prints.
            layout = replace(layout, gate_mm=500, lane_mm=600, bin_mm=800)
        layout = replace(layout, unevenness=plant.unevenness, operator_s=LANE_CLEARING_S, scan_mm=8)
        belt = BeltSettings(**layout.settings())
        defective = [rng.random() < DEFECT_SHARE for _ in range(ITEMS + 1)].__getitem__
        self._wires = wires = WIRES[plant.output](layout, plant.section, seed)
        furthest_mm = min(layout.gate_mm / 3, layout.pitch_mm if plant.output == "plc" else math.inf)
        distances = {MAIN_CAMERA: 0.0} | {f"c{n}": share * furthest_mm for n, share in enumerate(plant.further, 2)}
        cameras = [Camera(name, delay_s=plant.stated_s, distance_mm=mm) for name, mm in distances.items()]
        self._station = station = ModelStation(belt, wires, defective, seed, cameras)
        # Lost triggers come to light only when a later one is heard, so the last parts wait for the faults to end.
        hold_at = ITEMS - RECOVERY_PARTS + 1
        self._world = world.World(layout, wires.device, station.places, station, ITEMS, {}, seed, 0, hold_at)
        self._belt = self._world.belt
        self._set_quirks()
        station.attach(self._belt)
        workable = abs(plant.delay_s - plant.stated_s) < belt.window_s / 2
        self._checker = Checker(self._world, station, workable, plant.camera_unit, tell)
        self._kinds = self._fault_kinds()

    def play(self) -> CampaignReport:
        line = self._world
        belt = self._belt
        belt.after(self._rng.uniform(3, 20) * self._spacing_s + LANE_CLEARING_S, self._burst)
        with self._wires.running():
            while not line.done:
                self._wires.advance(belt.now + 1)
                line.require_progress()
                if line.held and belt.now > self._checker.quiet_from + 3 * self._spacing_s:
                    line.release()
            self._wires.advance(max(belt.now, self._checker.quiet_from) + 5)
        return self._checker.report(self._wires.device.halts if isinstance(self._wires, PlcWires) else ())

    def _set_quirks(self) -> None:
        plant = self._plant
        wires = self._wires
        for name, cable in self._station.cables.items():
            cable.clock = clocks.DeviceClock(0, self._rng.uniform(1e3, 1e6), plant.camera_unit)
            cable.ticks = plant.camera_ticks
            cable.send_s = plant.send_s
            self._world.cameras[name].delay_s = plant.delay_s
        if isinstance(wires, PlcWires | SerialWires):
            wrapping = 2**32 / 1000 - self._rng.uniform(0, 60)
            wires.device.clock = clocks.DeviceClock(0, self._rng.choice((1000, wrapping)), plant.output_unit)
        else:  # With `coils` the station times the gate itself, so being descheduled is a fault and no background.
            self._station.jitter_s = 0
        if isinstance(wires, PlcWires):
            wires.scan_s = self._spacing_s / (12 if plant.plc_late or plant.fired_by_station else 6)
            wires.device.stamps = plant.plc_stamps
            wires.device.late_s = 0.99 * wires.scan_s * plant.plc_late
            wires.timeout_s = self._rng.choice((0.2, 0.5, 1))

    def _fault_kinds(self) -> list[str]:
        """Each is a part of the plant and what befalls it."""
        output = self._plant.output
        kinds = [f"camera-clock {kind}" for kind in clocks.FAULTS]
        kinds += [
            f"{link} {kind}" for link in ("camera-link", "to-station", "to-output") for kind in simulated_time.FAULTS
        ]
        kinds += [f"{party} {kind}" for party in ("station", "camera") for kind in ("pause", "restart")]
        kinds += ["camera halt", "camera noise", "camera delay", "feed gap"]
        kinds += [f"part {name}" for name in (*world.FAULTS, "frame-alternate", "belt-slow", "bin-full")]
        kinds += [f"device {name}" for name in self._wires.device.faults]
        if output != "coils":
            kinds += [f"output-clock {kind}" for kind in clocks.FAULTS]
        if output == "plc":
            kinds += ["plc pause", "plc halt", "plc restart"]
        if self._plant.fired_by_station:
            kinds += [f"fire-link {kind}" for kind in simulated_time.FAULTS]
        return kinds

    def _burst(self) -> None:
        now = self._belt.now
        if len(self._world.parts) >= ITEMS - RECOVERY_PARTS:
            return
        burst = Burst(draw_burst(self._rng, self._kinds, now, self._spacing_s), now, now)
        self._checker.bursts.append(burst)
        if creep := [fault for fault in burst.faults if fault.kind == "camera delay"]:
            # A delay that grows by a whole period while nothing can be seen leaves no trace. The manual forbids it.
            calm = len(self._checker.bursts) == 1 or now > self._checker.bursts[-2].ends + self._checker.recovery_s
            burst.faults = creep[:1] if calm else []
        for fault in burst.faults:
            self._belt.after(fault.at - now, partial(self._begin, burst, fault))
        self._belt.after(3 * self._spacing_s + 0.01, partial(self._rest, burst))

    def _rest(self, burst: Burst) -> None:
        """Most bursts leave the line time to show that it has recovered."""
        rest_s = self._checker.recovery_s + self._rng.uniform(4, 10) * self._spacing_s
        self._belt.after(max(burst.ends - self._belt.now, 0) + self._rng.choice((rest_s, rest_s, 1)), self._burst)

    def _begin(self, burst: Burst, fault: Fault) -> None:
        names = list(self._station.cables)
        name = self._rng.choice(names) if self._plant.further else MAIN_CAMERA
        self._tell(f"{self._belt.now:9.3f} {of_camera(name, str(fault))}")
        burst.ends = max(burst.ends, self._belt.now + self._inject(fault, name))

    def _inject(self, fault: Fault, name: str) -> float:
        """Gives how long it lasts. A fault of a camera strikes the one with this name."""
        belt = self._belt
        station = self._station
        wires = self._wires
        now = self._belt.now
        cable = station.cables[name]
        camera = self._world.cameras[name]
        target, kind = fault.kind.split()
        joints: dict[str, simulated_time.Link[Any]] = {
            "camera-link": cable.link,
            "fire-link": cable.commands,
            "to-station": wires.back,
            "to-output": wires.out,
        }
        match target, kind:
            case "camera-clock", _:
                return cable.clock.inject(kind, now, fault.size)
            case "output-clock", _ if isinstance(wires, PlcWires | SerialWires):
                return wires.device.clock.inject(kind, now, fault.size)
            case _ if target in joints:
                joints[target].inject(kind, fault)
                return fault.lasts + (0 if kind in ("stall", "loss") else fault.size)
            case "station", "pause":
                station.pause()
                belt.after(fault.lasts, station.resume)
            case "station", "restart":
                station.kill()
                station.boot_s = fault.lasts
                station.start(wait=False)
            case "camera", "restart":
                camera.unplug(belt, fault.lasts)
                cable.clock = clocks.DeviceClock(now, 100 * self._plant.camera_unit, self._plant.camera_unit)
            case "camera", "pause" | "halt":  # A halt stops its clock too.
                cable.halted_until = camera.halted_until = max(camera.halted_until, now + fault.lasts)
                if kind == "halt":
                    cable.clock.inject("stall", now, fault.lasts)
            case "camera", "noise":  # It fires the camera, which sees the nearest part.
                in_view_mm = belt.travel_mm - self._world.distances_mm[name]
                nearest = min(self._world.parts[-12:], key=lambda part: abs(part.nose_mm - in_view_mm))
                camera.expose(nearest, belt, nearest.fault)
            case "camera", "delay":
                return camera.drift(now, min(fault.size, 1.5 * self._spacing_s))
            case "feed", "gap":
                self._world.leave_gap(fault.lasts)
            case "part", _:
                self._world.strike(kind)
                return 3 * self._spacing_s + world.SLOW_S + station.settings.budget_s
            case "device", _:
                wires.device.inject(kind, now)
                return 2
            case "plc", _ if isinstance(wires, PlcWires):
                wires.device.stop(now, fault.lasts, with_clock=kind == "halt", restart=kind == "restart")
        return fault.lasts
