"""The kiosk station, and its timing budget, which is found by rehearsing a scan of nothing."""

import time
from collections.abc import Mapping

import numpy as np

from appliance.errors import InputError
from appliance.imaging import plan
from appliance.inspector import Pace
from appliance.process.resources import swap_leak
from appliance.runtime.kind import BUSY, StationKind, SustainedRate
from appliance.stations.kiosk.booth import Booth
from appliance.stations.kiosk.coverage import FieldOfView
from appliance.stations.kiosk.driver import KioskDriver, open_candidate
from appliance.stations.kiosk.inspector import ScanInspector
from appliance.stations.kiosk.logic import SHORTEST_CROSSING_S
from appliance.stations.kiosk.settings import StationFile
from appliance.vision.zones import SOLES

HEADROOM = 1.5
_ABREAST = "warning: booth.inputs.second_person is not wired, so the entrance must let in one person at a time"
_UNSEEN_CROSSING = (
    f"warning: with timing.blind_s over {SHORTEST_CROSSING_S:g}, a stall of the box can hide a second person's crossing"
)
SAMPLE_SUMS = 3e8
"""Voxels times positions in the sample from which the exact sum's time is estimated."""
WALK_S = 3.0
"""For a person to step into a booth and out again."""


def check(config: StationFile) -> list[str]:
    inspector = ScanInspector(config, config.threads)
    late = check_timing(config, {0: inspector}, None, lambda: None)[0]
    timing = config.timing
    rows, channels, frequencies = inspector.aperture.shape
    kind = "simulated: it refuses a real array" if inspector.simulated else "real"
    finds = ", ".join(inspector.body.finds) if inspector.body else ""
    return [
        *([f"model: {inspector.name}, finds {finds}; its data is {kind}"] if inspector.body else ()),
        *(f"warning: {caution}" for caution in inspector.cautions),
        f"scanner: 2 panels of {rows} rows, {channels} channels and {frequencies} frequencies",
        _coverage(inspector.view),
        _method(inspector),
        f"calibration: {'in date' if config.calibration else 'none, so the controller must correct its own channels'}",
        f"timing: a verdict comes {1000 * late:.0f} ms after the last echo, of the {timing.verdict_s:g} s allowed",
        *(
            f"warning: booth.inputs.{name} is not wired, so its use goes unrecorded"
            for name in ("exit_release", "gantry_stop")
            if getattr(config.booth.inputs, name) is None
        ),
        *([_ABREAST] if config.booth.inputs.second_person is None else ()),
        *([_UNSEEN_CROSSING] if timing.blind_s > SHORTEST_CROSSING_S else ()),
        *([f"warning: {leak}"] if (leak := swap_leak()) else ()),
    ]


def open_inspectors(config: StationFile) -> dict[int, ScanInspector]:
    return {0: ScanInspector(config, config.threads)}


def check_timing(
    config: StationFile, inspectors: Mapping[int, ScanInspector], running: object, pace: Pace
) -> dict[int, float]:
    """The better of two rehearsals counts: the first is cold, and either may meet a live scan."""
    inspector = inspectors[0]
    if stale := inspector.channels.stale():
        raise InputError(stale)
    pace()
    late = warm_up(inspector, config)
    pace()
    late = min(late, rehearse(inspector, config.timing.scan_s))
    if HEADROOM * late > config.timing.verdict_s:
        raise _too_late(inspector, config, late)
    return {0: late}


def sustained_rate(config: StationFile, inspectors: Mapping[int, ScanInspector], *_: object) -> SustainedRate:
    late = check_timing(config, inspectors, None, lambda: None)[0]
    standing_s = config.timing.pose_s + config.timing.scan_s
    why = f"{standing_s:g} s to pose and scan, {late:.1f} s to the verdict, {WALK_S:g} s to walk"
    return SustainedRate(60 / (standing_s + late / BUSY + WALK_S), late, why)


def warm_up(inspector: ScanInspector, config: StationFile) -> float:
    """Rehearses once, and gives the verdict's delay. An exact sum that has no hope of the deadline is refused unrun."""
    timing = config.timing
    if inspector.streams[0].method == "exact":
        late = exact_seconds(inspector, config.threads) - timing.scan_s
        if late > timing.verdict_s:
            raise _too_late(inspector, config, late)
    return rehearse(inspector, timing.scan_s)


def rehearse(inspector: ScanInspector, scan_s: float) -> float:
    """Seconds from last echo to verdict, had the rows come evenly over `scan_s`. It also warms every kernel."""
    rows, channels, frequencies = inspector.aperture.shape
    nothing = np.zeros((1, channels, frequencies), np.complex64)
    busy_until = 0.0
    for row in range(rows):
        began = time.monotonic()
        for stream in inspector.streams:
            stream.add(row, nothing)
        if row == rows - 1:
            inspector.inspect_pictures(inspector.pictures())
        busy_until = max(busy_until, scan_s * (row + 1) / rows) + time.monotonic() - began
    inspector.wipe()
    return busy_until - scan_s


def exact_seconds(inspector: ScanInspector, threads: int) -> float:
    """For both panels, scaled up from a few rows: the whole sum can take minutes."""
    rows, channels, _ = inspector.aperture.shape
    some = int(np.clip(SAMPLE_SUMS / (channels * np.prod(inspector.grid.shape)), 1, rows))
    sample = inspector.aperture.rows(slice(0, some))
    reconstructor = plan(sample, inspector.grid, "exact", threads=threads)
    began = time.monotonic()
    reconstructor.form(np.zeros(sample.shape, np.complex64))
    return (time.monotonic() - began) * len(inspector.streams) * rows / some


def _coverage(view: FieldOfView) -> str:
    extent = f"from {view.low:.2f} to {view.high:.2f} m above the floor, and {2 * view.reach:.2f} m across"
    line = f"covers: {extent}; not wholly seen: {', '.join(view.unseen)}"
    return line if view.unseen == (SOLES,) else f"warning: the scanner is too small for a whole person. It {line}"


def _method(inspector: ScanInspector) -> str:
    return f"method: {inspector.streams[0].method} ({inspector.streams[0].reason})"


def _too_late(inspector: ScanInspector, config: StationFile, late: float) -> InputError:
    faster = "set scanner.method to auto" if config.scanner.method == "exact" else "use a faster box"
    return InputError(
        f"the deadline would be missed with {_method(inspector)}. A verdict comes {late:.1f} s after the last echo, "
        f"needs {HEADROOM:g} times that, and has {config.timing.verdict_s:g} s. Raise timing.verdict_s to "
        f"{np.ceil(HEADROOM * late):.0f}, make the scanner smaller, or {faster}."
    )


def _release_outputs(config: StationFile) -> None:
    Booth(config.booth, config.tower).close()


KIND: StationKind[StationFile, ScanInspector] = StationKind(
    open_inspectors=open_inspectors,
    open_for_samples=lambda config, job: ScanInspector(config, config.threads),
    warm_up=lambda config, inspectors: {0: warm_up(inspectors[0], config)},
    check_timing=check_timing,
    check=check,
    sustained_rate=sustained_rate,
    check_shadow=lambda config: open_candidate(config).name,
    driver=KioskDriver,
    release_outputs=_release_outputs,
)
