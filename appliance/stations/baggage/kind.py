"""The baggage station: its timing budget, and how its inspector is opened."""

from collections.abc import Mapping
from functools import partial

from appliance.errors import InputError
from appliance.image_formats.pixels import assume_bits
from appliance.runtime.kind import BUSY, StationKind, SustainedRate
from appliance.stations import images
from appliance.stations.baggage.driver import BaggageDriver
from appliance.stations.baggage.settings import StationFile
from appliance.vision.frame_checks import Repeats
from appliance.vision.inspector import ImageInspector

BAG_SHARE = 0.6
"""Bags come unevenly, so on average they fill only this much of what a belt could carry."""


def check(config: StationFile) -> list[str]:
    lines = []
    for inspector in open_inspectors(config).values():
        took = inspector.seconds()
        lines += [f"model: {inspector.name}, {1000 * took:.0f} ms a picture", timing_budget(config, took)]
        lines += [f"warning: {caution}" for caution in inspector.cautions]
    if config.inputs.bag is None:
        lines.append("warning: with no bag sensor (inputs.bag), a bag whose picture is never written goes unnoticed")
    if not config.source.folder.is_dir():
        lines.append(f"warning: {config.source.folder} does not exist; the belt waits until it does")
    return lines


def open_inspectors(config: StationFile) -> dict[int, ImageInspector]:
    assume_bits(config.source.bits)
    if not config.model:
        return {}
    inspector = ImageInspector(config, config.views, config.threads, Repeats(0))  # The folder watch finds those.
    inspector.require_sensor(simulated=False)
    return {0: inspector}


def timing_budget(config: StationFile, inspect_s: float) -> str:
    needed = 2 * inspect_s * (config.source.pages or 1) + config.source.settle_ms / 1000 + 2 * config.io.transaction_s
    if needed > config.belt.deadline_s:
        raise InputError(f"a verdict needs {needed:.1f} s once its file is written. Raise belt.deadline_s above that.")
    budget = f"timing: a bag's file must be complete {config.belt.deadline_s - needed:.1f} s after the bag comes"
    if (hold_at_s := config.belt.exit_s - config.overrun_s) < config.belt.deadline_s:
        return f"{budget}. The belt waits for a verdict from {hold_at_s:.1f} s on, as the exit is near"
    return budget


def sustained_rate(config: StationFile, inspectors: Mapping[int, ImageInspector], *_: object) -> SustainedRate:
    took = KIND.check_timing(config, inspectors, None, lambda: None)[0]
    per_minute = 60 * BUSY / (took + config.source.settle_ms / 1000)
    rate = SustainedRate(per_minute, took, f"a picture takes {1000 * took:.0f} ms")
    return rate.on_belt(60 * BAG_SHARE / config.belt.shortest_bag_s)


KIND: StationKind[StationFile, ImageInspector] = StationKind(
    open_inspectors=open_inspectors,
    open_for_samples=images.open_for_samples,
    warm_up=images.warm_up,
    check_timing=partial(images.check_timing, timing_budget),
    check=check,
    sustained_rate=sustained_rate,
    check_shadow=lambda config: images.open_candidate(config).name,
    driver=BaggageDriver,
    image_sidecars=images.image_sidecars,
    shows_every_image=True,
)
