"""What the kinds that inspect pictures share: their timing, their shadow candidate, and the sidecars given pixels."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import truediv
from statistics import median
from typing import Protocol, Self, TypeVar

import numpy as np

from appliance.errors import InputError
from appliance.inspector import NO_BUNDLE, Inspector, Pace
from appliance.journal.image_writer import ImageWriter, Optics
from appliance.journal.settings import JournalSettings
from appliance.process.supervisor import ProcessSpec
from appliance.quality.drift.interlock import Drift
from appliance.quality.shadow.comparison import ImageShadow
from appliance.quality.shadow.store import ShadowSettings
from appliance.records import MAIN_CAMERA, InspectionResult
from appliance.runtime.overrides import with_bundle
from appliance.runtime.recipe import Recipe
from appliance.runtime.settings import Config
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.fitting import views_of
from appliance.vision.inspector import ImageInspector
from appliance.vision.jobs import Job
from appliance.vision.settings import CageViews, WholeViews

RUNS = 5
TRIES = 3
"""One timing on a busy box can be unlucky."""
NOISE = 1.2


class ImageStation(Protocol):
    """The station file of such a kind."""

    @property
    def kind(self) -> str: ...

    @property
    def threads(self) -> int: ...

    @property
    def journal(self) -> JournalSettings: ...

    @property
    def shadow(self) -> ShadowSettings | None: ...

    @property
    def views(self) -> CageViews | WholeViews: ...

    @property
    def all_jobs(self) -> Mapping[int, Job]: ...

    @property
    def camera_names(self) -> Sequence[str]: ...

    def seen_by(self, camera: str) -> Self: ...


class TimedInspector(Inspector, Protocol):
    @property
    def views(self) -> object:
        """With the checksum, it decides the time."""

    def seconds(self, runs: int = 5) -> float: ...


Timed = TypeVar("Timed", bound=TimedInspector)


def inspect_image(
    inspector: ImageInspector | None,
    drift: Drift,
    job: int,
    pixels: np.ndarray,
    simulated: bool = False,
    camera: str = MAIN_CAMERA,
) -> InspectionResult:
    """A live item's picture. A job with no live bundle has no inspector."""
    if inspector is None:
        return InspectionResult.fault(NO_BUNDLE)
    return inspector(pixels, simulated, drift.watch(job, inspector, camera))


def open_for_samples(config: ImageStation, job: int) -> ImageInspector:
    chosen = config.all_jobs[job]
    return ImageInspector(chosen, chosen.views, config.threads)


def open_candidate(config: ImageStation) -> ImageInspector:
    """The shadow candidate, in the place where a promotion would put it."""
    assert config.shadow is not None
    job = with_bundle(config.seen_by(config.shadow.camera).all_jobs[config.shadow.job], config.shadow.model)
    return ImageInspector(job, job.views, 1)


def open_shadow(config: ImageStation, _checksum: str = "") -> ImageShadow:
    """The checksum is an argument so that a candidate which was trained again in place restarts its sidecar."""
    assert config.shadow is not None
    return ImageShadow(config.shadow, config.journal.path, open_candidate(config))


def image_sidecars(config: ImageStation) -> dict[str, ProcessSpec]:
    optics = {
        (number, camera): Optics(job.subject, views_of(job, job.views))
        for camera in config.camera_names
        for number, job in config.seen_by(camera).all_jobs.items()
    }
    specs = {"images": ProcessSpec(10, ImageWriter, config.journal, config.kind, config.views, optics)}
    if config.shadow is not None:
        checksum = ""
        with suppress(InputError, OSError):  # A broken candidate stops nothing: its own process says what is wrong.
            checksum = load_bundle(config.shadow.model).checksum
        specs["shadow"] = ProcessSpec(19, open_shadow, config, checksum)
    return specs


def warm_up(config: ImageStation, inspectors: Mapping[int, TimedInspector]) -> dict[int, float]:
    """At the start nothing is refused: `linesift check` does that, and a late verdict is a fault."""
    return {job: inspector.seconds(runs=2) for job, inspector in inspectors.items()}


def check_timing(
    budget: Callable[[Config, float], object],
    config: Config,
    inspectors: Mapping[int, Timed],
    running: Recipe[Config, Timed] | None,
    pace: Pace,
) -> dict[int, float]:
    """`budget` refuses a time. Inspectors no slower than the running ones are accepted: a refusal would fix nothing."""
    tolerated = NOISE * max(running.seconds.values() if running else (), default=0)
    for _ in range(TRIES):
        seconds = {job: _seconds(inspector, running, pace) for job, inspector in inspectors.items()}
        slowest = max(seconds.values(), default=0)
        try:
            if slowest > tolerated:
                budget(config, slowest)
            return seconds
        except InputError as error:
            refusal = f"a frame takes {1000 * slowest:.0f} ms, which is too slow: {error}"
    raise InputError(refusal)


def _seconds(new: Timed, running: Recipe[Config, Timed] | None, pace: Pace) -> float:
    """Live items slow a new inspector and an old one alike, and the old one's time on an idle box is known.

    They are compared in pairs. The best of each would not do: on a saturated line, one run may fall into a lull.
    """
    if running is None or not running.inspectors:
        return new.seconds()
    for job, old in running.inspectors.items():
        if old.checksum == new.checksum and old.views == new.views:
            return running.seconds[job]
    job, old = next(iter(running.inspectors.items()))
    times: dict[Timed, list[float]] = {new: [], old: []}
    for each in [new, old] * RUNS:
        pace()
        times[each].append(each.seconds(runs=1))
    ratio = median(map(truediv, times[new], times[old]))
    return min(ratio * running.seconds[job], *times[new])
