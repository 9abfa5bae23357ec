"""Times the work that limits each station, and turns it into a rate that this box holds for a whole shift."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import yaml

from appliance.errors import InputError
from appliance.imaging import Reconstructor, plan, project
from appliance.imaging.baseline import baseline_seconds, best_seconds
from appliance.imaging.reference import KINDS, rig
from appliance.inspector import NO_BUNDLE
from appliance.stations.kiosk.logic import TimingSettings
from appliance.stations.line import kind as line
from appliance.stations.table import kind_of
from appliance.vision import inspector
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

JOBS = len(KINDS) + 2
RUNS = 15
BUSY = 0.5
"""The share of its time for which a box may do the timed work. The rest is for records, kept images and catching up."""
WALK_S = 3.0
"""For a person to step into a booth and out again."""
PART_SHARE, BAG_SHARE = 0.85, 0.6
"""Items come unevenly, so on average they fill only this much of what a belt could carry."""


@dataclass(frozen=True, slots=True)
class SustainedRate:
    """`seconds` is the work on one item, and `why` says what bounds the rate."""

    per_minute: int
    seconds: float | None
    why: str


def time_jobs(threads: int) -> Iterator[tuple[str, float]]:
    """Each reference job and its seconds, N first."""
    yield "N: flat panel by SciPy, two threads", baseline_seconds(runs=3)
    for kind in KINDS:
        scanner = rig(kind)
        reconstructor = plan(scanner.aperture, scanner.grid, threads=threads)
        job = partial(_image, reconstructor, np.ones(scanner.aperture.shape, np.complex64))
        yield f"{kind} scan, echo to projection", best_seconds(job, 3)
    inspection = InspectionSettings.model_validate(yaml.safe_load(INSPECTION_TEXT))
    yield "cage frame, pixels to verdict", inspector.open_inspectors(inspection, threads)[0].seconds(RUNS)


def sustained_rate(config: Any, beside_s: float, own_belt: bool) -> SustainedRate:
    """`beside_s` is other work that a line's box does for each part. Without `own_belt`, its belt is built to suit."""
    kind = kind_of(config)
    if not (inspectors := kind.open_inspectors(config)):
        raise InputError(f"{NO_BUNDLE}.")
    try:
        if config.kind == "line":
            return _line(config, max(each.seconds(RUNS) for each in inspectors.values()), beside_s, own_belt)
        took = kind.check_timing(config, inspectors, None, lambda: None)[0]
    except InputError as refusal:  # The deadline is missed at any rate.
        return SustainedRate(0, None, str(refusal))
    return _kiosk(config.timing, took) if config.kind == "kiosk" else _baggage(config, took)


def _line(config: Any, took: float, beside_s: float, own_belt: bool) -> SustainedRate:
    rate = 60 * BUSY / (took + beside_s)
    why = f"a frame takes {1000 * took:.0f} ms"
    if not own_belt:
        return SustainedRate(math.floor(rate), took, why)
    spaced = config.belt.model_copy(update={"pitch_mm": config.belt.speed_mm_s * 60 / rate})
    line.timing_budget(config.model_copy(update={"belt": spaced}), took)
    return _on_belt(rate, 60 * PART_SHARE / config.belt.period_s, took, why)


def _kiosk(timing: TimingSettings, late: float) -> SustainedRate:
    why = f"{timing.pose_s + timing.scan_s:g} s to pose and scan, {late:.1f} s to the verdict, {WALK_S:g} s to walk"
    return SustainedRate(math.floor(60 / (timing.pose_s + timing.scan_s + late / BUSY + WALK_S)), late, why)


def _baggage(config: Any, took: float) -> SustainedRate:
    rate = 60 * BUSY / (took + config.source.settle_ms / 1000)
    why = f"a picture takes {1000 * took:.0f} ms"
    return _on_belt(rate, 60 * BAG_SHARE / config.belt.shortest_bag_s, took, why)


def _on_belt(rate: float, carried: float, took: float, why: str) -> SustainedRate:
    if carried < rate:
        return SustainedRate(
            math.floor(carried), took, f"this belt carries no more; {why}, which would allow {rate:.0f}"
        )
    return SustainedRate(math.floor(rate), took, why)


def _image(reconstructor: Reconstructor, echo: np.ndarray) -> np.ndarray:
    return project(reconstructor.form(echo))
