"""Builds the line that a trial asks for, and points the station's file at it."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from appliance.decide.belt import BeltSettings
from appliance.detect.bundle import Bundle
from appliance.detect.taught import taught_in
from appliance.errors import InputError
from appliance.sim.line import coils
from appliance.sim.line.bench import BenchDevice
from appliance.sim.line.cables import PlcDevice, PtyCable
from appliance.sim.line.controller import ControllerDevice
from appliance.sim.line.device import Device, Layout
from appliance.sim.line.plc import PlcProgram
from appliance.sim.loopback import ITS_NAMES, LOOPBACK
from appliance.sim.rig import Rig, free_port
from appliance.sim.trial import Trial

SECTIONS: dict[str, dict[str, Any]] = {
    "controller": {"type": "controller", "device": "", "counts_per_mm": 1, "stay_open": True},
    "plc": {"type": "plc"},
    "coils": coils.SECTION,
}


def output_of(trial: Trial, rig: Rig) -> str:
    own = rig.settings["output"]["type"]
    if trial.real and trial.output not in (None, own):
        raise InputError(f"{trial.station}: --real works this file's own output, {own}. Leave out --output.")
    return trial.output or own


def lay_out(trial: Trial, rig: Rig, output: str, rate: float) -> Layout:
    """The user's own distances, or the simulator's. A rate that their belt cannot carry speeds it up."""
    if output == "coils" and trial.rate is None:
        rate = min(rate, coils.MOST_PER_MIN)
    if trial.station is None:
        layout = Layout.for_rate(rate)
        rig.settings["belt"] = layout.settings()
        return layout
    layout = Layout.of(BeltSettings(**rig.settings["belt"]))
    if trial.rate is None:
        rate = min(rate, layout.per_min)
    if rate <= layout.per_min:
        return replace(layout, spacing_mm=layout.speed_mm_s * 60 / rate)
    if trial.attach or trial.real:
        raise InputError(f"{trial.station}: this belt carries {layout.per_min:.0f} parts a minute. Lower --rate.")
    rig.settings["belt"]["speed_mm_s"] = layout.spacing_mm * rate / 60
    try:
        return Layout.of(BeltSettings(**rig.settings["belt"]))
    except ValueError:
        raise InputError(
            f"{trial.station}: this gate cannot work at {rate:.0f} parts a minute. Lower --rate."
        ) from None


def own_section(trial: Trial, rig: Rig, output: str) -> dict[str, Any] | None:
    """The user's `output` section, if it is for this output."""
    return rig.settings["output"] if trial.station and rig.settings["output"]["type"] == output else None


def connect_output(trial: Trial, rig: Rig, output: str, layout: Layout) -> Device:
    own = own_section(trial, rig, output)
    device: Device
    if trial.real:
        device = BenchDevice(trial.real, layout, rig.settings["output"])
    elif output == "coils":
        device = coils.CoilsDevice(own or SECTIONS[output], trial.attach)
    elif output == "plc":
        section = own or SECTIONS[output]
        address = _listener(trial, section, 5020)
        device = PlcDevice(PlcProgram(layout, section | address | {"allow": []}, time.monotonic()))
    else:
        section = own or SECTIONS[output]
        link = _free_name(trial, Path(section["device"])) if trial.attach else rig.folder / "controller"
        device = ControllerDevice(layout, section, PtyCable(link), trial.seed, time.monotonic())
    rig.settings["output"] = device.settings()
    return device


def connect_camera(trial: Trial, rig: Rig) -> tuple[str, int]:
    if trial.attach and rig.settings["camera"]["type"] != "socket":
        raise InputError(f"{trial.station}: --attach sends frames to a frame socket. Run the service with one.")
    address = _listener(trial, rig.settings["camera"], 5600)
    rig.settings["camera"] = {"type": "socket", **address}
    return address["host"], address["port"]


def suit_bundle(settings: dict[str, Any], bundle: Bundle) -> None:
    """Makes the simulator's own station file inspect what the bundle was made for."""
    settings["subject"] = bundle.origin.subject
    if bundle.origin.sensor != "cage":
        judge_whole_frames(settings, bundle)
    elif (taught := taught_in(bundle)) is not None and taught.outline is not None:
        del settings["outline"], settings["rules"]


def judge_whole_frames(settings: dict[str, Any], bundle: Bundle) -> None:
    """A folder's pictures are one view each, of whatever the bundle was made for. A file that says so keeps its own."""
    origin, views = bundle.origin, settings.get("views")
    for key in ("jobs", "job"):
        settings.pop(key, None)
    stated = (views.get("kind"), views.get("sensor", "camera"), settings["subject"]) if isinstance(views, dict) else ()
    if stated != ("whole", origin.sensor, origin.subject):
        for key in ("outline", "rules"):
            settings.pop(key, None)
        settings["subject"] = origin.subject
        settings["views"] = {"kind": "whole", "sensor": origin.sensor, "mm_per_px": origin.mm_per_px}


def _listener(trial: Trial, section: dict[str, Any], default_port: int) -> dict[str, Any]:
    """Where the station listens. One that already runs is reached on loopback only, so it is surely on this box."""
    if not trial.attach:
        return {"host": LOOPBACK, "port": free_port()}
    if section.get("host", LOOPBACK) not in (*ITS_NAMES, "0.0.0.0"):
        raise InputError(f"{trial.station}: --attach connects on loopback only. Have the service listen on {LOOPBACK}.")
    return {"host": LOOPBACK, "port": section.get("port", default_port)}


def _free_name(trial: Trial, device: Path) -> Path:
    """The simulated controller's pty is linked at the name that the service is trying to open."""
    if device.exists() or device.is_relative_to("/dev"):
        raise InputError(
            f"{trial.station}: {device} may be a real device, which --attach will not touch. "
            "Give the service an unused name outside /dev as output.device, or add --real."
        )
    return device
