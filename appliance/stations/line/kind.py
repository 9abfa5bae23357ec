"""The line station: its timing budget, and how its inspectors and devices are opened."""

from collections.abc import Mapping
from functools import partial
from math import ceil, floor

from appliance.errors import InputError
from appliance.records import of_camera
from appliance.runtime.kind import BUSY, StationKind, SustainedRate
from appliance.runtime.station import Station
from appliance.stations import images
from appliance.stations.line.driver import LineDriver
from appliance.stations.line.inspector import LineInspector, open_for_samples, open_inspectors
from appliance.stations.line.settings import StationFile
from appliance.stations.line.setup import open_page

TRANSFER_S = 0.03
"""Allowed for a frame's way in and a verdict's way out."""
HEADROOM = 1.25
PART_SHARE = 0.85
"""Parts come unevenly, so on average they fill only this much of what a belt could carry."""
BENCH_RUNS = 15


def check(config: StationFile) -> list[str]:
    """Times each job on this box, and holds the slowest against the belt."""
    inspectors = open_inspectors(config)
    seconds = dict.fromkeys(inspectors, 0.0)
    lines = []
    for number, inspector in inspectors.items():
        for camera, each in inspector.cameras.items():
            took = each.seconds()
            seconds[number] += took
            name = of_camera(camera, each.name)
            lines.append(f"job {config.job_label(number)}: {name}, {1000 * took:.0f} ms a frame of {each.frame_size}")
    if config.belt.lane_mm is None:
        lines.append("warning: with no good-lane sensor (belt.lane_mm), a stuck gate lets every part through unnoticed")
    lines += [f"warning: {caution}" for each in inspectors.values() for caution in each.cautions]
    for camera, own in config.by_camera.items():
        for size in dict.fromkeys((job.views.width, job.views.height) for job in own.all_jobs.values()):
            lines += [of_camera(camera, line) for line in own.camera.check(*size)]
    lines += config.output.check(config.belt, config.tower)
    return [*lines, *(timing_budget(config, max(seconds.values())) if seconds else ())]


def timing_budget(config: StationFile, inspect_s: float) -> list[str]:
    """A verdict may take half the way from the last camera to the gate. The rest is for the frames ahead of it."""
    belt = config.belt
    latency = HEADROOM * inspect_s + TRANSFER_S + 2 * config.output.stall_s
    latency += max(abs(own.camera.delay_ms) for own in config.by_camera.values()) / 1000
    last_mm = max(config.distances_mm, default=0)
    left_ms = 1000 * (belt.budget_s - last_mm / belt.speed_mm_s)
    rate = 60 / belt.period_s
    most = 60 / (HEADROOM * inspect_s)
    if rate > most:
        raise InputError(
            f"parts can come at {rate:.0f} a minute, and this box judges {most:.0f}. Lower belt.speed_mm_s to "
            f"{floor(belt.speed_mm_s * most / rate)}, raise belt.pitch_mm to {ceil(belt.pitch_mm * rate / most)}, "
            "or use a faster box."
        )
    if 2000 * latency > left_ms:
        travel_s = 2 * latency + belt.lead_ms / 1000
        raise InputError(
            f"a verdict takes {1000 * latency:.0f} ms and needs twice that, and the gate must move "
            f"{left_ms:.0f} ms after the {'last camera' if last_mm else 'trigger'}. Move the gate to belt.gate_mm "
            f"{ceil(last_mm + belt.margin_mm + belt.speed_mm_s * travel_s)}, or lower belt.speed_mm_s to "
            f"{floor((belt.gate_mm - belt.margin_mm - last_mm) / travel_s)}."
        )
    return [
        f"rate: up to {rate:.0f} parts a minute, of the {most:.0f} that this box can judge",
        f"timing: a verdict takes {1000 * latency:.0f} ms, of the {left_ms:.0f} ms from trigger to gate",
    ]


def sustained_rate(
    config: StationFile, inspectors: Mapping[int, LineInspector], beside_s: float, own_belt: bool
) -> SustainedRate:
    took = max(each.seconds(BENCH_RUNS) for each in inspectors.values())
    rate = SustainedRate(60 * BUSY / (took + beside_s), took, f"a frame takes {1000 * took:.0f} ms")
    if not own_belt:
        return rate
    spaced = config.belt.model_copy(update={"pitch_mm": config.belt.speed_mm_s * 60 / rate.per_minute})
    timing_budget(config.model_copy(update={"belt": spaced}), took)
    return rate.on_belt(60 * PART_SHARE / config.belt.period_s)


def open_driver(station: Station[StationFile, LineInspector]) -> LineDriver:
    config = station.recipe.config
    sources = {}
    for camera, own in config.by_camera.items():
        sources[camera] = own.camera.open()
        station.service.on_stop(sources[camera].close)
    output = config.output.open(config.belt, config.tower, config.distances_mm)
    station.service.on_stop(output.close)
    return LineDriver(station, sources, output)


KIND: StationKind[StationFile, LineInspector] = StationKind(
    open_inspectors=open_inspectors,
    open_for_samples=open_for_samples,
    warm_up=images.warm_up,
    check_timing=partial(images.check_timing, timing_budget),
    check=check,
    sustained_rate=sustained_rate,
    check_shadow=lambda config: images.open_candidate(config).name,
    driver=open_driver,
    image_sidecars=images.image_sidecars,
    setup_page=lambda file: partial(open_page, file),
    has_numbered_jobs=True,
    drift_may_fault=True,
)
