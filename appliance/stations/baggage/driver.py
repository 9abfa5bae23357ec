"""Joins a baggage lane's watched folder and I/O module to its state machine.

The belt starts by itself only on a lane that is known to be clear: at the first start ever, or after a clean stop with
no alarm. Any other start holds it until an operator acknowledges, so an alarm outlives a restart.
"""

import logging
import math
import queue
import threading
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from appliance.errors import InputError
from appliance.io.module import IoModule
from appliance.io.tower import Signal, open_tower
from appliance.journal.audit import storable
from appliance.journal.reader import JournalReader
from appliance.journal.schema import to_ms
from appliance.messages import MAX_HELD, Command, Held, Notice, State, Status
from appliance.records import InspectionResult, Result, Verdict, severity
from appliance.runtime.interlocks import Interlock
from appliance.runtime.recipe import Recipe
from appliance.runtime.state import SavedState, held_items
from appliance.runtime.station import TURN_S, Station
from appliance.stations.baggage.folder import LOOK_LAG_S, MAX_FILES, Appeared, FolderMemory, FolderWatch, Picture, Share
from appliance.stations.baggage.inputs import Button
from appliance.stations.baggage.logic import BLIND, Bag, Lane
from appliance.stations.baggage.pairing import BEHIND, BagPairing
from appliance.stations.baggage.settings import StationFile
from appliance.stations.images import inspect_image
from appliance.vision.inspector import ImageInspector
from firmware_io.modbus import ModbusError

log = logging.getLogger(__name__)

QUEUED_PICTURES = 5
CROWDED_SHARE = 0.8
"""A warning shows once the folder holds this share of the files that it may hold."""
STARTING = "starting"
FOLDER_LAGS = "the folder is not being read. Its share hangs, or pictures come faster than they are judged."


@dataclass(frozen=True, slots=True)
class _FolderState:
    read_at: float
    fault_reason: str
    files: int = 0


@dataclass(frozen=True, slots=True)
class _Inspected:
    """`pixels` are those of the page that decided."""

    picture: Picture
    inspection: InspectionResult
    pixels: np.ndarray | None
    recipe: Recipe[StationFile, ImageInspector]


class BaggageDriver:
    job = 0

    def __init__(self, station: Station[StationFile, ImageInspector]) -> None:
        config = station.recipe.config
        self._station = station
        self._journal = station.journal
        self._clock = station.clock
        self._pairing = SavedState(self._journal, "pairing", BagPairing, BagPairing())
        self._lane = Lane(
            config.belt,
            None if config.inputs.bag is None else self._pairing.value,
            lambda item: station.interlocks.withheld(0, item),
            self._record,
            config.source.lost_after_s,
            config.overrun_s,
        )
        self._folder_memory = SavedState(self._journal, "folder", FolderMemory, FolderMemory())
        self._held = held_items(self._journal)
        self._held_before_start = self._held.value
        with JournalReader(self._journal.path) as reader:
            stopped_unclean = reader.last_event("ready", "lane clear") == "ready"
        if stopped_unclean or self._held_before_start:
            self._lane.ended_unclean(self._clock())
        outputs = [pin for _, pin in config.outputs if pin] + list(config.tower.pins if config.tower else ())
        self._module = IoModule(config.io, outputs, [pin for _, pin in config.inputs if pin])
        station.service.on_stop(self._module.close)
        self._tower = open_tower(config.tower, self._module)
        station.service.on_stop(self._tower.close)
        self._messages: queue.SimpleQueue[_FolderState | Appeared | _Inspected] = queue.SimpleQueue()
        self._deferred: deque[Appeared | _Inspected] = deque()
        self._picture_slots = threading.Semaphore(QUEUED_PICTURES)
        self._folder = _FolderState(0.0, STARTING)
        self._button = Button()
        self._announced = False
        self._read_error = ""
        self._write_error = ""
        self._in_hand: _Inspected | None = None

    @property
    def next_item(self) -> int:
        return self._lane.items + 1

    @property
    def idle(self) -> bool:
        return self._station.inspector_thread.idle

    @property
    def _config(self) -> StationFile:
        return self._station.recipe.config

    def interlocks(self) -> list[Interlock]:
        """With the module out of reach the belt may still be running, so the lane must go on counting its travel."""
        return [
            Interlock(lambda *_: self._read_error or self._write_error, withholds_pass=False, stops_intake=False),
            Interlock(lambda *_: self._folder_fault(), withholds_pass=False),
            Interlock(lambda *_: self._lane.unpaired, withholds_pass=False, stops_intake=False),
        ]

    def start(self) -> None:
        self._station.service.spawn("folder", self._watch_folder)

    def step(self) -> Status:
        lane = self._lane
        self._read_inputs()
        self._take_messages()
        now = self._clock()
        stopped = self._intake_stopped()
        running = lane.advance(now, stopped)
        self._module.set(self._config.outputs.belt, running, until=now + self._config.belt.deadline_s)
        if (reason := self._read_error or self._write_error or stopped) not in ("", STARTING):
            log.warning("the belt waits: %s", reason)
        if lane.alarm and not self._announced:
            self._announced = True
            self._journal.event("alarm", lane.alarm)
            log.warning("alarm: %s", lane.alarm)
        self._save_state()
        starting = self._folder.fault_reason == STARTING and not self._read_error
        state: State = "alarm" if lane.alarm else "starting" if starting else "ready"
        return Status(
            "baggage",
            state=state,
            reason=self._alarm_text(),
            buzzer=bool(lane.alarm),
            notices=self._notices(),
            deadline_ms=1000 * self._config.belt.deadline_s,
            item=self._shown_item(),
            shown=lane.held[-1].inspection if lane.held else None,
            held=self._held.value,
        )

    def show(self, status: Status) -> None:
        if self._config.outputs.alarm is not None:
            self._module.set(self._config.outputs.alarm, status.state == "alarm")
        working = Signal.BUSY if self._lane.busy else Signal.READY
        self._tower.show({"alarm": Signal.ALARM, "ready": working}.get(status.state, Signal.FAULT))
        if self._read_error:
            return
        try:
            self._module.write()
            self._write_error = ""
        except ModbusError as error:
            self._write_error = str(error)

    def finish(self) -> None:
        self._station.inspector_thread.close(2)
        self._station.run_posted(0)
        self._take_messages(finishing=True)
        self._lane.finish()
        self._save_state()
        if not self._lane.alarm and self._station.service.failure is None:
            self._journal.event("lane clear")

    def execute(self, command: Command) -> str:
        if command.verb == "reset":
            if not self._lane.in_doubt:
                raise InputError("no picture is missing, so there is nothing to reset.")
            return self._reset()
        if command.verb != "acknowledge":
            raise InputError(f"a baggage station takes no '{command.verb}'. Its own orders are acknowledge and reset.")
        if not self._announced:
            raise InputError("there is no alarm to acknowledge.")
        if command.item not in (None, self._shown_item()):
            raise InputError(f"the alarm is not for bag {command.item} any more. Look again.")
        return self._acknowledge()

    def activate(self, recipe: Recipe[StationFile, ImageInspector], job: int) -> None:
        """The lane has no setting that a reload can change."""

    def _acknowledge(self) -> str:
        bags = ", ".join(f"{bag.epoch}-{bag.item}" for bag in self._held_bags())
        self._announced = False
        self._held_before_start = ()
        self._lane.acknowledge()
        return "acknowledged, and the alarm is over" + (f". Released: bag {bags}" if bags else "")

    def _reset(self) -> str:
        self._lane.reset()
        return "the missing pictures are given up, and the next one counts as the next bag's"

    def _held_bags(self) -> tuple[Held, ...]:
        own = (Held(self._journal.epoch, bag.item, bag.inspection) for bag in self._lane.held if bag.inspection)
        return (*self._held_before_start[-MAX_HELD:], *own)

    def _save_state(self) -> None:
        self._pairing.save(self._lane.lasting_pairing())
        self._held.save(self._held_bags())

    def _alarm_text(self) -> str:
        """One acknowledgement ends every alarm and releases every held bag, so all are named."""
        lane = self._lane
        others = ", ".join(str(bag.item) for bag in lane.held if not lane.alarm.startswith(f"bag {bag.item}:"))
        first = lane.alarm + (f" (also held: bag {others})" if others else "")
        return "; ".join((first, *lane.further_alarms))

    def _shown_item(self) -> int:
        return self._lane.held[-1].item if self._lane.held else 0

    def _notices(self) -> tuple[Notice, ...]:
        notices = []
        if (files := self._folder.files) > CROWDED_SHARE * MAX_FILES:
            crowded = f"{self._config.source.folder} holds {files:,} files, and the belt stops past {MAX_FILES:,}"
            notices.append(Notice("folder", f"{crowded}. Move the old ones away."))
        if self._lane.in_doubt:
            notices.append(Notice("pairing", BEHIND))
        return tuple(notices)

    def _folder_fault(self) -> str:
        lags = self._clock() - self._folder.read_at > LOOK_LAG_S
        return self._folder.fault_reason or (FOLDER_LAGS if lags else "")

    def _intake_stopped(self) -> str:
        return self._station.interlocks.intake_stopped(0, self.next_item)

    def _watch_folder(self) -> None:
        """On the folder's thread."""
        config = self._config
        stopping = self._station.service.stopping
        with JournalReader(self._journal.path) as reader:
            pruned = _pruned_until(reader, config.belt.deadline_s)
            watch = FolderWatch(
                config.source,
                Share(config.source.folder),
                config.belt.deadline_s,
                lambda name, at: at < pruned or reader.has(storable(name), at),
                self._folder_memory.value,
            )
            while not stopping.wait(TURN_S):
                now = self._clock()
                fault_reason = ""
                try:
                    for found in watch.look(now):
                        if isinstance(found, Appeared):
                            self._messages.put(found)
                        else:
                            self._submit(found)
                    pruned = -math.inf  # A file that comes from now on is new, whatever its date.
                except InputError as error:
                    fault_reason = str(error)
                self._folder_memory.save(watch.memory)
                self._messages.put(_FolderState(now, fault_reason, watch.files))

    def _submit(self, picture: Picture) -> None:
        """Waits while too many pictures are queued."""
        self._picture_slots.acquire()
        self._station.inspector_thread.submit(
            partial(self._inspect, picture),
            self._messages.put,
            allowed_s=self._config.belt.deadline_s,
            clean_up=lambda _: self._picture_slots.release(),
        )

    def _inspect(self, picture: Picture) -> _Inspected:
        """Every page is inspected. Only the first is watched for drift, which compares like with like."""
        recipe = self._station.recipe
        if not picture.pages:
            return _Inspected(picture, InspectionResult.fault(picture.fault_reason), None, recipe)
        first, *others = picture.pages
        inspector = recipe.inspectors.get(0)
        inspections = [inspect_image(inspector, self._station.drift, 0, first)]
        if inspector:
            inspections += map(inspector.stored, others)
        page, inspection = max(enumerate(inspections), key=lambda each: severity(each[1]))
        if others and inspection.verdict is not Verdict.PASS:
            inspection = replace(inspection, reason=f"{inspection.reason or inspection.verdict} (page {page + 1})")
        return _Inspected(picture, inspection, picture.pages[page], recipe)

    def _read_inputs(self) -> None:
        inputs = self._config.inputs
        lane = self._lane
        asked = self._clock()
        try:
            self._module.read()
        except ModbusError as error:
            self._read_error = str(error)
            self._button.unread()
            lane.sensor_unread()
            return
        now = self._clock()
        self._read_error = ""
        match self._button.read(now, self._module.get(inputs.acknowledge)):
            case "acknowledge" if self._announced:
                self._journal.event("acknowledge", self._acknowledge(), "wired input")
                log.info("the alarm was acknowledged")
            case "reset" if lane.in_doubt:
                self._journal.event("reset", self._reset(), "wired input")
        if inputs.bag is not None:
            last_item = lane.items
            blind_since = lane.sensor_read(asked, now, self._module.get(inputs.bag), self._intake_stopped())
            if blind_since is not None:
                self._journal.gap(last_item + 1, last_item, BLIND, since=blind_since)

    def _take_messages(self, finishing: bool = False) -> None:
        """Call it after the bag sensor has been read, so that a picture never overtakes its bag."""
        while not self._messages.empty():
            if isinstance(message := self._messages.get(), _FolderState):
                self._folder = message
            else:
                self._deferred.append(message)
        while self._deferred and (finishing or self._lane.takes_pictures or isinstance(self._deferred[0], _Inspected)):
            match self._deferred.popleft():
                case Appeared(name, backlog, resumed):
                    self._lane.picture_appeared(name, self._clock(), backlog, resumed)
                case _Inspected(picture, inspection) as inspected:
                    self._in_hand = inspected
                    self._lane.inspected(picture.name, picture.stamp, picture.written, inspection, picture.repeated)
                    self._in_hand = None

    def _record(self, bag: Bag) -> None:
        assert bag.inspection is not None
        publisher = self._station.publisher
        inspected = self._in_hand
        if bag.recorded and publisher.withdraw(bag.item, bag.inspection.reason):
            return
        latency_ms = None if bag.written is None else 1000 * (self._clock() - bag.written)
        publisher.record(
            inspected.recipe if inspected else self._station.recipe,
            0,
            Result(bag.item, bag.inspection, latency_ms),
            bag.name and storable(bag.name),
            bag.came,
            bag.stamp,
            pixels=inspected.pixels if inspected else None,
            again=bag.recorded,
        )
        bag.recorded = True


def _pruned_until(reader: JournalReader, deadline_s: float) -> float:
    """Files older than this stamp have outlived their records. While any is left, it is by the files' own clock."""
    if not (pruned := reader.pruned()):
        return -math.inf
    if stamps := [record.frame for _, record in reader.records_after(pruned, 100) if record.frame is not None]:
        return min(stamps)
    dates = [to_ms(gap.until) for gap in reader.gaps() if gap.is_pruned and gap.until]
    return 1e6 * max(dates, default=-math.inf) + 1e9 * deadline_s
