"""The line station: its timing budget, and how its inspectors and devices are opened."""

from collections.abc import Mapping
from functools import partial
from math import ceil, floor

from appliance.errors import InputError
from appliance.runtime.kind import BUSY, StationKind, SustainedRate
from appliance.runtime.station import Station
from appliance.stations import images
from appliance.stations.line.driver import LineDriver
from appliance.stations.line.settings import StationFile
from appliance.stations.line.setup import open_page
from appliance.vision import inspector as vision
from appliance.vision.frame_checks import Repeats
from appliance.vision.inspector import ImageInspector
from appliance.vision.settings import CageViews

TRANSFER_S = 0.03
"""Allowed for a frame's way in and a verdict's way out."""
HEADROOM = 1.25
PART_SHARE = 0.85
"""Parts come unevenly, so on average they fill only this much of what a belt could carry."""
BENCH_RUNS = 15


def check(config: StationFile) -> list[str]:
    """Times each job on this box, and holds the slowest against the belt."""
    inspectors = open_inspectors(config)
    seconds = {number: each.seconds() for number, each in inspectors.items()}
    lines = [
        f"job {config.job_label(number)}: {inspectors[number].name}, "
        f"{1000 * took:.0f} ms a frame of {inspectors[number].frame_size}"
        for number, took in seconds.items()
    ]
    if config.belt.lane_mm is None:
        lines.append("warning: with no good-lane sensor (belt.lane_mm), a stuck gate lets every part through unnoticed")
    lines += [f"warning: {caution}" for each in inspectors.values() for caution in each.cautions]
    for size in dict.fromkeys((job.views.width, job.views.height) for job in config.all_jobs.values()):
        lines += config.camera.check(*size)
    lines += config.output.check(config.belt, config.tower)
    return [*lines, *(timing_budget(config, max(seconds.values())) if seconds else ())]


def timing_budget(config: StationFile, inspect_s: float) -> list[str]:
    """A verdict may take half the way to the gate. The other half is for the frames queued ahead of it."""
    belt = config.belt
    latency = HEADROOM * inspect_s + TRANSFER_S + 2 * config.output.stall_s
    latency += abs(config.camera.delay_ms) / 1000
    rate = 60 / belt.period_s
    most = 60 / (HEADROOM * inspect_s)
    if rate > most:
        raise InputError(
            f"parts can come at {rate:.0f} a minute, and this box judges {most:.0f}. Lower belt.speed_mm_s to "
            f"{floor(belt.speed_mm_s * most / rate)}, raise belt.pitch_mm to {ceil(belt.pitch_mm * rate / most)}, "
            "or use a faster box."
        )
    if 2 * latency > belt.budget_s:
        travel_s = 2 * latency + belt.lead_ms / 1000
        raise InputError(
            f"a verdict takes {1000 * latency:.0f} ms and needs twice that, and the gate must move "
            f"{1000 * belt.budget_s:.0f} ms after the trigger. Move the gate to belt.gate_mm "
            f"{ceil(belt.margin_mm + belt.speed_mm_s * travel_s)}, or lower belt.speed_mm_s to "
            f"{floor((belt.gate_mm - belt.margin_mm) / travel_s)}."
        )
    return [
        f"rate: up to {rate:.0f} parts a minute, of the {most:.0f} that this box can judge",
        f"timing: a verdict takes {1000 * latency:.0f} ms, of the {1000 * belt.budget_s:.0f} ms from trigger to gate",
    ]


def sustained_rate(
    config: StationFile, inspectors: Mapping[int, ImageInspector], beside_s: float, own_belt: bool
) -> SustainedRate:
    took = max(each.seconds(BENCH_RUNS) for each in inspectors.values())
    rate = SustainedRate(60 * BUSY / (took + beside_s), took, f"a frame takes {1000 * took:.0f} ms")
    if not own_belt:
        return rate
    spaced = config.belt.model_copy(update={"pitch_mm": config.belt.speed_mm_s * 60 / rate.per_minute})
    timing_budget(config.model_copy(update={"belt": spaced}), took)
    return rate.on_belt(60 * PART_SHARE / config.belt.period_s)


def open_driver(station: Station[StationFile, ImageInspector]) -> LineDriver:
    config = station.recipe.config
    source = config.camera.open()
    station.service.on_stop(source.close)
    output = config.output.open(config.belt, config.tower)
    station.service.on_stop(output.close)
    return LineDriver(station, source, output)


def open_inspectors(config: StationFile) -> dict[int, ImageInspector]:
    """A camera that can never say that it is simulated need not connect for a simulated bundle to be refused."""
    inspectors = vision.open_inspectors(config, config.threads, Repeats(0))  # The tracker finds frozen frames.
    for number, each in inspectors.items():
        _require_outline(number, each, config)
        if each.needs_colour and (why := config.camera.grey_because):
            raise InputError(f"'{each.name}' was made for colour, and {why}, or teach it on this camera's pictures.")
    if not config.camera.may_be_simulated:
        for each in inspectors.values():
            each.require_sensor(simulated=False)
    return inspectors


def _require_outline(number: int, inspector: ImageInspector, config: StationFile) -> None:
    job = inspector.job
    if isinstance(job.views, CageViews) and not (inspector.checks_outline or job.without_outline):
        raise InputError(
            f"job {config.job_label(number)}: with no outline, a part of another shape or length can pass. "
            "Give the job an 'outline' or a taught bundle, which learns one, "
            "or accept that with 'without_outline: true'."
        )


KIND: StationKind[StationFile, ImageInspector] = StationKind(
    open_inspectors=open_inspectors,
    open_for_samples=images.open_for_samples,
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
