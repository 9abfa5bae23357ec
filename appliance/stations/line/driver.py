"""Joins a line's camera and output to its state machine.

- An item is inspected with, and recorded under, the recipe that was in force at its trigger.
- Latched alarms are saved, so the belt stays stopped through a restart.
"""

import logging
import threading
from collections import deque
from dataclasses import replace
from functools import partial

from appliance.errors import InputError
from appliance.io import events
from appliance.io.cameras.source import FrameSource
from appliance.io.tower import open_tower
from appliance.messages import Command, State, Status
from appliance.records import Frame, Verdict
from appliance.runtime.interlocks import Interlock
from appliance.runtime.last_good import NeedsRestart
from appliance.runtime.recipe import Recipe
from appliance.runtime.state import SavedState
from appliance.runtime.station import Station
from appliance.stations.images import inspect_image
from appliance.stations.line.logic import (
    STARTING,
    Action,
    Expose,
    Fire,
    Inspect,
    Line,
    Note,
    RecordGap,
    Settle,
    Withdraw,
)
from appliance.stations.line.outputs.actuator import Actuator, signal_for
from appliance.stations.line.pairing import PairingState
from appliance.stations.line.settings import StationFile
from appliance.stations.line.transit import Transit
from appliance.vision.inspector import ImageInspector

log = logging.getLogger(__name__)

QUEUED_FRAMES = 16
OPERATOR_EVENTS = ("reset", "acknowledge", "job", "refused")
LineRecipe = Recipe[StationFile, ImageInspector]


class LineDriver:
    def __init__(self, station: Station[StationFile, ImageInspector], source: FrameSource, output: Actuator) -> None:
        recipe = station.recipe
        config = station.recipe.config
        self._station = station
        self._journal = station.journal
        self._source = source
        self._output = output
        devices = f"{config.camera.type} {config.camera.delay_ms:g} {config.output.type}"
        self._pairing = SavedState[PairingState | None](self._journal, "pairing", PairingState, None, key=devices)
        self._line = Line(
            config.belt,
            config.alarms,
            config.all_jobs,
            station.in_force.overrides.job_of(station.in_force.file),
            self._withheld,
            source.has_identity,
            wired=not config.camera.fired_by_software,
            simulated_jobs=recipe.simulated_jobs,
            shadowed_jobs=config.all_jobs.keys() - recipe.inspectors,
            challenge=station.challenge,
            camera_delay_s=config.camera.delay_ms / 1000,
            memory=self._pairing.value,
        )
        self._alarms = SavedState(self._journal, "alarms", tuple[str, ...], (), field="latched")
        for alarm in self._alarms.value:
            self._line.latch(alarm)
        self._transit = Transit(self._journal, output)
        self._tower = open_tower(None if config.output.has_lamps else config.tower, None)
        station.service.on_stop(self._tower.close)
        self._frame_slots = threading.Semaphore(QUEUED_FRAMES)
        self._inspected: dict[int, Inspect] = {}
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
        return not self._inspected

    def interlocks(self) -> list[Interlock]:
        """The camera, the output's link and the pairing. The state machine faults each item that they affect."""
        return [Interlock(lambda job, item: self._line.status.fault_reason, withholds_pass=False)]

    def start(self) -> None:
        self._station.service.spawn("output", partial(self._output.serve, self._receive))
        self._station.service.spawn("camera", partial(self._source.serve, self._receive))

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
            inspector.require_sensor(simulated=not line.camera_is_real)
        if recipe.config.output.chooses_job and job != line.job:
            raise NeedsRestart("job: the PLC chooses the job while the line runs. Restart the station, or undo that.")
        if line.newest_open is not None:
            self._old_recipes.append((line.newest_open, old))
        line.configure(recipe.config.alarms, jobs, recipe.simulated_jobs, jobs.keys() - recipe.inspectors)
        if job != line.job:
            self._journal.event("job", self._take_job(job, recipe.config), "station file")
        elif jobs[job].exposure_us != old.config.all_jobs[job].exposure_us:
            self._source.expose(jobs[job].exposure_us)

    def _take_job(self, number: int, config: StationFile) -> str:
        self._line.take_job(number)
        return f"changed to job {config.job_label(number)}"

    def _withheld(self, item: int) -> str:
        """An item is held to the interlocks of the job that inspected it."""
        job = self._inspected[item].job if item in self._inspected else self._line.job
        return self._station.interlocks.withheld(job, item)

    def _alarm_cause(self) -> str:
        """Why a reset must be refused."""
        return self._line.alarm_cause or self._station.challenge.alarm_cause(self._line.job)

    def _recipe_of(self, item: int) -> LineRecipe:
        return next((recipe for last, recipe in self._old_recipes if item <= last), self._station.recipe)

    def _receive(self, event: events.Event) -> None:
        """On a device's thread. Frames are big, so they must not pile up while the loop hangs."""
        if isinstance(event, Frame):
            self._frame_slots.acquire()
        self._station.post(partial(self._handle, event))

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, Frame):
            self._frame_slots.release()
        if isinstance(event, events.Reset) and (cause := self._alarm_cause()):
            self._perform(Note("refused", f"reset: {cause}"))
            return
        self._station.challenge.watch(event)
        self._line.handle(event, self._station.clock())

    def _perform(self, action: Action) -> None:
        config = self._station.recipe.config
        match action:
            case Inspect():
                self._inspect(action)
            case Settle():
                self._settle(action)
            case Withdraw():
                self._station.publisher.withdraw(action.item, action.reason)
            case PairingState():
                self._pairing.save(action)
            case Fire():
                self._source.fire()
            case Expose():
                if job := config.all_jobs.get(action.job):
                    self._source.expose(job.exposure_us)
            case RecordGap():
                log.warning("%s", action.reason)
                self._journal.gap(action.items.start, action.items.stop - 1, action.reason, action.since)
            case Note():
                routine = action.kind in ("ready", "reset", "acknowledge", "job")
                log.log(logging.INFO if routine else logging.WARNING, "%s", action.text)
                wire = "PLC" if config.output.chooses_job else "wired input"
                self._journal.event(action.kind, action.text, wire if action.kind in OPERATOR_EVENTS else "")

    def _inspect(self, work: Inspect) -> None:
        self._inspected[work.item] = work
        inspector = self._recipe_of(work.item).inspectors.get(work.job)
        self._station.inspector_thread.submit(
            partial(inspect_image, inspector, self._station.drift, work.job, work.pixels, work.simulated),
            lambda inspection: self._handle(events.Inspected(work.item, inspection)),
            allowed_s=0,
        )

    def _settle(self, action: Settle) -> None:
        result = action.result
        self._output.act(action.tag, result.inspection.verdict, list(result.inspection.dimensions.values()))
        self._transit.settled(result.item, action.tag, result.inspection.verdict is Verdict.PASS)
        work = self._inspected.pop(result.item, None)
        self._station.publisher.record(
            self._recipe_of(result.item),
            action.job,
            result,
            action.tag,
            action.triggered,
            action.frame,
            action.sample,
            work.pixels if work else None,
            bool(work and work.simulated),
        )
        while self._old_recipes and self._old_recipes[0][0] <= result.item:
            self._old_recipes.popleft()
