"""Follows a running station's drift: measures its frames, keeps its baselines in the journal, and audits each change.

- A baseline, the latest items and the level are stored at each change and every few items. So a station that
  is restarted or reloaded is as degraded as it was. Only `recommission` forgets, and it names who asked.
- A job has a baseline for each subject and kind of view, and another for a simulated sensor, so that a test against
  the simulator neither teaches nor clears the real one.
- Nothing here waits: the journal's writer does the storing. Any thread may call.
"""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from appliance.journal.reader import JournalReader
from appliance.journal.writer import Journal
from appliance.messages import Notice, Report
from appliance.quality.drift.monitor import LEARN, DriftSettings, Level, Monitor
from appliance.records import MAIN_CAMERA, InspectionResult, Verdict, of_camera
from appliance.vision.cage import metrics
from appliance.vision.cage.surface import Surface
from appliance.vision.inspector import ImageInspector, Watch

log = logging.getLogger(__name__)

TOPIC = "drift"
SAVE_EVERY = 25
_STORED = TypeAdapter(dict[str, Monitor])


class _Place(NamedTuple):
    """Each camera has its own baseline for each job."""

    job: int
    camera: str = MAIN_CAMERA

    def __str__(self) -> str:
        return f"job {self.job}" + ("" if self.camera == MAIN_CAMERA else f", camera {self.camera}")


@dataclass(frozen=True, slots=True)
class _Model:
    """`dim_level` applies only to a `trained` bundle: a taught one was learnt at the job's own light level."""

    job: int
    subject: str
    checksum: str
    trained: bool = False
    camera: str = MAIN_CAMERA


class Drift:
    """Only a line faults. Bags differ so much, and a scanner levels them so freely, that a baggage station only warns.

    A kiosk follows its scores alone: its channels are held against their calibration on every scan.
    """

    def __init__(self, settings: DriftSettings, may_fault: bool, journal: Journal) -> None:
        self._settings = settings
        self._may_fault = may_fault
        self._journal = journal
        self._lock = threading.Lock()
        self._monitors: dict[_Place, dict[str, Monitor]] = {}
        """By what they watch, with the one in use last."""
        self._unsaved: Counter[_Place] = Counter()
        self._cameras: Sequence[str] = (MAIN_CAMERA,)
        self._load(_Place(0))

    def configure(self, settings: DriftSettings) -> None:
        self._settings = settings

    def load(self, jobs: Iterable[int], cameras: Sequence[str] = (MAIN_CAMERA,)) -> None:
        """Reads the journal, so call it off the loop, before these jobs run."""
        self._cameras = cameras
        for job in jobs:
            for place in self._places(job):
                self._load(place)

    def watch(self, job: int, inspector: ImageInspector, camera: str = MAIN_CAMERA) -> Watch:
        trained = inspector.bundle.manifest.arch != "taught"
        return partial(self._watch, _Model(job, inspector.job.subject, inspector.checksum, trained, camera))

    def scanned(self, inspection: InspectionResult, checksum: str, simulated: bool = False) -> None:
        self._follow(_Model(0, "people", checksum), "", {}, inspection, simulated)

    def recommission(self, job: int, actor: str = "") -> str:
        with self._lock:
            was = "; ".join(self._explanations(job, Level.WARNING)) or "it was steady"
            for place in self._places(job):
                if monitors := self._monitors.setdefault(place, {}):
                    monitors[next(reversed(monitors))] = Monitor()
                self._store(place)
        text = f"job {job} takes its next {LEARN} passed items as its baseline"
        self._note(f"{text}. Before: {was}", actor)
        return text

    def fault_reason(self, job: int) -> str:
        """Why this job passes nothing, if so."""
        with self._lock:
            return next((f"{TOPIC}: {text}" for text in self._explanations(job, Level.FAULT)), "")

    def report(self, job: int) -> Report:
        with self._lock:
            notices = [Notice(TOPIC, text) for text in self._explanations(job, Level.WARNING)]
            values = {"level": 0.0}
            for place in self._places(job):
                monitor = self._monitor(place)
                if learning := monitor.learning:
                    text = f"learning the usual {', '.join(learning)}: {min(learning.values())} of {LEARN} passed items"
                    notices.append(Notice(TOPIC, of_camera(place.camera, text), warning=False))
                prefix = "" if place.camera == MAIN_CAMERA else f"{place.camera}_"
                values |= {f"{prefix}{name}": shift for name, shift in monitor.shifts.items()}
                values["level"] = max(values["level"], float(monitor.level))
            return Report(tuple(notices), {f"{TOPIC}_{name}": round(value, 4) for name, value in values.items()})

    def _watch(
        self, model: _Model, pixels: np.ndarray, surface: Surface | None, inspection: InspectionResult, simulated: bool
    ) -> InspectionResult:
        """A defect can change a whole frame, so only passed ones are measured. It leaves the cage's measures alone."""
        if not self._settings.enabled:
            return inspection
        if surface is not None:
            measures = metrics.of_cage(surface.part, surface.cage)
        else:
            measures = metrics.of_whole(pixels) if inspection.verdict is Verdict.PASS else {}
        self._follow(model, "cage" if surface else "whole", measures, inspection, simulated)
        with self._lock:
            reasons = self._explain(_Place(model.job, model.camera), Level.FAULT)
        return InspectionResult.fault(f"{TOPIC}: {reasons[0]}") if reasons else inspection

    def _follow(
        self, model: _Model, view: str, measures: dict[str, float], inspection: InspectionResult, simulated: bool
    ) -> None:
        place = _Place(model.job, model.camera)
        passed = inspection.verdict is Verdict.PASS
        what = ", ".join(filter(None, (model.subject, view, "simulated" * simulated)))
        if not self._settings.enabled:
            return
        if passed and inspection.score is not None:
            measures = measures | {"score": inspection.score}
        with self._lock:
            monitors = self._monitors[place]
            monitors[what] = monitor = monitors.pop(what, None) or Monitor()
            levels = monitor.levels
            learning = monitor.learning
            monitor.use(model.checksum)
            monitor.observe(measures, passed, self._settings, self._may_fault, model.trained and view == "cage")
            changed = {topic: level for topic, level in monitor.levels.items() if level != levels.get(topic, 0)}
            learnt = [topic for topic in learning if topic not in monitor.learning]
            self._unsaved[place] += 1
            if changed or learnt or self._unsaved[place] >= SAVE_EVERY:
                self._store(place)
            if learnt:
                self._note(f"{place} ({what}) has learnt its usual {', '.join(learnt)}")
            for topic, level in changed.items():
                text = f"{level.name.lower()}: {monitor.explain(topic)}" if level else f"{topic} is steady again"
                self._note(f"{place}: {text}", level=level)

    def _places(self, job: int) -> list[_Place]:
        return [_Place(job, camera) for camera in self._cameras]

    def _monitor(self, place: _Place) -> Monitor:
        monitors = self._monitors.get(place) if self._settings.enabled else None
        return next(reversed(monitors.values())) if monitors else Monitor()

    def _explanations(self, job: int, least: Level) -> list[str]:
        return [of_camera(place.camera, text) for place in self._places(job) for text in self._explain(place, least)]

    def _explain(self, place: _Place, least: Level) -> list[str]:
        monitor = self._monitor(place)
        if monitor.level < least:
            return []
        return [monitor.explain(topic) for topic, level in reversed(monitor.levels.items()) if level >= least]

    def _load(self, place: _Place) -> None:
        if place not in self._monitors:
            with JournalReader(self._journal.path) as reader:
                memo = reader.memo(TOPIC, str(place))
            self._monitors[place] = _STORED.validate_python(dict(memo.data["monitors"])) if memo else {}

    def _store(self, place: _Place) -> None:
        self._unsaved[place] = 0
        monitors = list(_STORED.dump_python(self._monitors[place], mode="json").items())
        self._journal.memo(TOPIC, str(place), {"monitors": monitors})

    def _note(self, text: str, actor: str = "", level: Level = Level.STEADY) -> None:
        log.log(logging.WARNING if level else logging.INFO, "%s: %s", TOPIC, text)
        self._journal.event(TOPIC, text, actor)
