"""Joins a line's cameras and output to its state machine.

- An item is inspected with, and recorded under, the recipe that was in force at its trigger.
- Latched alarms are saved, so the belt stays stopped through a restart.
"""

import logging
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from appliance.errors import InputError
from appliance.io import events
from appliance.io.cameras.source import FrameSource
from appliance.io.tower import open_tower
from appliance.messages import Command, State, Status
from appliance.records import MAIN_CAMERA, Frame, Verdict, of_camera
from appliance.runtime.interlocks import Interlock
from appliance.runtime.last_good import NeedsRestart
from appliance.runtime.publisher import CameraResult
from appliance.runtime.recipe import Recipe
from appliance.runtime.state import SavedState
from appliance.runtime.station import Station
from appliance.stations.images import inspect_image
from appliance.stations.line.cameras import Camera
from appliance.stations.line.inspector import LineInspector
from appliance.stations.line.logic import (
    Action,
    Expose,
    Fire,
    Inspect,
    Line,
    Note,
    RecordGap,
    Remember,
    Settle,
    Withdraw,
)
from appliance.stations.line.outputs.actuator import Actuator, signal_for
from appliance.stations.line.pairing import STARTING, PairingState
from appliance.stations.line.settings import StationFile
from appliance.stations.line.transit import Transit
from appliance.vision.inspector import ImageInspector

log = logging.getLogger(__name__)

QUEUED_FRAMES = 16
OPERATOR_EVENTS = ("reset", "acknowledge", "job", "refused")
LineRecipe = Recipe[StationFile, LineInspector]


class LineDriver:
    def __init__(
        self, station: Station[StationFile, LineInspector], sources: Mapping[str, FrameSource], output: Actuator
    ) -> None:
        recipe = station.recipe
        config = station.recipe.config
        self._station = station
        self._journal = station.journal
        self._sources = sources
        self._output = output
        self._pairings = {camera: self._saved_pairing(camera, config) for camera in sources}
        self._line = Line(
            config.belt,
            config.alarms,
            config.all_jobs,
            station.in_force.overrides.job_of(station.in_force.file),
            self._withheld,
            [self._describe(camera, config) for camera in sources],
            config.output.measures_travel,
            simulated_jobs=recipe.simulated_jobs,
            shadowed_jobs=config.all_jobs.keys() - recipe.inspectors,
            challenge=station.challenge,
        )
        self._alarms = SavedState(self._journal, "alarms", tuple[str, ...], (), field="latched")
        for alarm in self._alarms.value:
            self._line.latch(alarm)
        self._transit = Transit(self._journal, output)
        self._tower = open_tower(None if config.output.has_lamps else config.tower, None)
        station.service.on_stop(self._tower.close)
        self._frame_slots = threading.Semaphore(QUEUED_FRAMES * len(sources))
        self._inspected: dict[int, dict[str, Inspect]] = {}
        """By item and camera."""
        self._old_recipes: deque[tuple[int, LineRecipe]] = deque()
        """Each with the last item that it applies to."""

    @property
    def job(self) -> int:
        return self._line.job

    @property
    def next_item(self) -> int:
        return self._line.next_item

    @property
    def idle(self) -> bool:
        return not self._line.inspecting

    def interlocks(self) -> list[Interlock]:
        """The camera, the output's link and the pairing. The state machine faults each item that they affect."""
        return [Interlock(lambda job, item: self._line.status.fault_reason, withholds_pass=False)]

    def start(self) -> None:
        self._station.service.spawn("output", partial(self._output.serve, self._receive))
        for camera, source in self._sources.items():
            self._station.service.spawn(
                of_camera(camera, "camera"), partial(source.serve, partial(self._receive, camera=camera))
            )

    def step(self) -> Status:
        line = self._line
        if alarm := self._station.challenge.new_alarm(line.job):
            line.latch(alarm)
        for action in line.advance(self._station.clock()):
            self._perform(action)
        self._transit.follow(self._station.clock())
        own = line.status
        self._alarms.save(own.alarms)
        alarms = "; ".join(filter(None, (own.stopped, *own.alarms)))
        state: State = "alarm" if alarms else "starting" if own.fault_reason == STARTING else "ready"
        deadline_ms = 1000 * self._station.recipe.config.belt.budget_s
        return Status(
            "line",
            state=state,
            reason=alarms,
            stopped=own.stopped,
            buzzer=own.buzzer,
            job=own.job,
            cameras=tuple(self._sources),
            deadline_ms=deadline_ms,
        )

    def show(self, status: Status) -> None:
        shown = self._line.status
        if status.state != "alarm":
            shown = replace(shown, fault_reason=status.reason)
        self._output.show(shown)
        self._tower.show(signal_for(shown))

    def finish(self) -> None:
        for lost in self._transit.stop():
            self._line.handle(lost, self._station.clock())
        for action in self._line.finish(self._station.clock()):
            self._perform(action)
        self._transit.close()
        self._alarms.save(self._line.status.alarms)

    def execute(self, command: Command) -> str:
        line = self._line
        config = self._station.recipe.config
        match command.verb:
            case "acknowledge":
                return line.acknowledge()
            case "reset" if stopped := line.status.stopped:
                raise InputError(f"the belt is held at the line, and only a reset there starts it ({stopped})")
            case "reset" if cause := self._alarm_cause():
                raise InputError(cause)
            case "reset":
                return line.reset()
            case "job" if config.output.chooses_job:
                raise InputError("the PLC chooses the job on this line. Change it there.")
            case "job":
                return self._take_job(config.job_number(command.value), config)
        raise InputError(f"a line takes no '{command.verb}'. Its own orders are acknowledge, reset and job.")

    def activate(self, recipe: LineRecipe, job: int) -> None:
        line = self._line
        old = self._station.recipe
        jobs = recipe.config.all_jobs
        for inspector in recipe.inspectors.values():
            for camera, each in inspector.cameras.items():
                each.require_sensor(simulated=not line.camera_is_real(camera))
        if recipe.config.output.chooses_job and job != line.job:
            raise NeedsRestart("job: the PLC chooses the job while the line runs. Restart the station, or undo that.")
        if line.newest_open is not None:
            self._old_recipes.append((line.newest_open, old))
        line.configure(recipe.config.alarms, jobs, recipe.simulated_jobs, jobs.keys() - recipe.inspectors)
        if job != line.job:
            self._journal.event("job", self._take_job(job, recipe.config), "station file")
        for camera, own in recipe.config.by_camera.items():
            before = old.config.by_camera[camera].all_jobs.get(job)
            if before and before.exposure_us != own.all_jobs[job].exposure_us:
                self._sources[camera].expose(own.all_jobs[job].exposure_us)

    def _saved_pairing(self, camera: str, config: StationFile) -> SavedState[PairingState | None]:
        """What was learnt holds only for the same devices in the same places."""
        own = config.by_camera[camera].camera
        place = f" at {own.distance_mm:g} mm, {config.belt.speed_mm_s:g} mm/s" if own.distance_mm else ""
        key = of_camera(camera, f"{own.type} {own.delay_ms:g} {config.output.type}{place}")
        return SavedState[PairingState | None](self._journal, "pairing", PairingState, None, key=key)

    def _describe(self, camera: str, config: StationFile) -> Camera:
        own = config.by_camera[camera].camera
        has_identity = self._sources[camera].has_identity
        memory = self._pairings[camera].value
        return Camera(camera, has_identity, not own.fired_by_software, own.delay_ms / 1000, own.distance_mm, memory)

    def _take_job(self, number: int, config: StationFile) -> str:
        self._line.take_job(number)
        return f"changed to job {config.job_label(number)}"

    def _withheld(self, item: int) -> str:
        """An item is held to the interlocks of the job that inspected it."""
        job = next((work.job for work in self._inspected.get(item, {}).values()), self._line.job)
        return self._station.interlocks.withheld(job, item)

    def _alarm_cause(self) -> str:
        """Why a reset must be refused."""
        return self._line.alarm_cause or self._station.challenge.alarm_cause(self._line.job)

    def _recipe_of(self, item: int) -> LineRecipe:
        return next((recipe for last, recipe in self._old_recipes if item <= last), self._station.recipe)

    def _receive(self, event: events.Event, camera: str = MAIN_CAMERA) -> None:
        """On a device's thread. Frames are big, so they must not pile up while the loop hangs."""
        if isinstance(event, Frame):
            self._frame_slots.acquire()
        self._station.post(partial(self._handle, event, camera))

    def _handle(self, event: events.Event, camera: str) -> None:
        if isinstance(event, Frame):
            self._frame_slots.release()
        if isinstance(event, events.Reset) and (cause := self._alarm_cause()):
            self._perform(Note("refused", f"reset: {cause}"))
            return
        self._station.challenge.watch(event)
        self._line.handle(event, self._station.clock(), camera)

    def _perform(self, action: Action) -> None:
        config = self._station.recipe.config
        match action:
            case Inspect():
                self._inspect(action)
            case Settle():
                self._settle(action)
            case Withdraw():
                self._station.publisher.withdraw(action.item, action.reason)
            case Remember():
                self._pairings[action.camera].save(action.memory)
            case Fire():
                self._sources[action.camera].fire()
            case Expose():
                if job := config.by_camera[action.camera].all_jobs.get(action.job):
                    self._sources[action.camera].expose(job.exposure_us)
            case RecordGap():
                log.warning("%s", action.reason)
                self._journal.gap(action.items.start, action.items.stop - 1, action.reason, action.since)
            case Note():
                routine = action.kind in ("ready", "reset", "acknowledge", "job")
                log.log(logging.INFO if routine else logging.WARNING, "%s", action.text)
                wire = "PLC" if config.output.chooses_job else "wired input"
                self._journal.event(action.kind, action.text, wire if action.kind in OPERATOR_EVENTS else "")

    def _inspector(self, item: int, job: int, camera: str) -> ImageInspector | None:
        inspector = self._recipe_of(item).inspectors.get(job)
        return inspector.cameras[camera] if inspector else None

    def _camera_result(self, action: Settle, camera: str, work: Inspect | None) -> CameraResult:
        inspector = self._inspector(action.result.item, action.job, camera)
        model, checksum = (inspector.name, inspector.checksum) if inspector else ("", "")
        pixels = work.pixels if work else None
        return CameraResult(action.by_camera[camera], model, checksum, pixels, bool(work and work.simulated))

    def _values_mm(self, action: Settle) -> list[float]:
        """A device knows each value by its place, so it is given all of a job's or none."""
        measured = action.result.inspection.dimensions
        cameras = self._recipe_of(action.result.item).config.by_camera.values()
        names = [name for own in cameras if (job := own.all_jobs.get(action.job)) for name in job.dimensions]
        return [measured[name] for name in names] if measured.keys() == set(names) else []

    def _inspect(self, work: Inspect) -> None:
        self._inspected.setdefault(work.item, {})[work.camera] = work
        inspector = self._inspector(work.item, work.job, work.camera)
        self._station.inspector_thread.submit(
            partial(inspect_image, inspector, self._station.drift, work.job, work.pixels, work.simulated, work.camera),
            lambda inspection: self._handle(events.Inspected(work.item, inspection), work.camera),
            allowed_s=0,
        )

    def _settle(self, action: Settle) -> None:
        result = action.result
        self._output.act(action.tag, result.inspection.verdict, self._values_mm(action))
        self._transit.settled(result.item, action.tag, result.inspection.verdict is Verdict.PASS)
        works = self._inspected.pop(result.item, {})
        cameras = {camera: self._camera_result(action, camera, works.get(camera)) for camera in self._sources}
        self._station.publisher.record(
            self._recipe_of(result.item),
            action.job,
            result,
            action.tag,
            action.triggered,
            action.frame,
            action.sample,
            cameras[MAIN_CAMERA].pixels,
            cameras[MAIN_CAMERA].simulated,
            cameras=cameras if len(cameras) > 1 else None,
        )
        while self._old_recipes and self._old_recipes[0][0] <= result.item:
            self._old_recipes.popleft()
