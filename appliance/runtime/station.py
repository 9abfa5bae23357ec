"""The one loop that every kind of station runs.

- Devices, the inspector and commands each have a thread, and reach the loop only through `post`. The loop waits for
  none of them, so deadlines are kept and faults go out even while the inspector is stuck.
- `in_force` alone holds the settings in force. It is replaced only on the loop, between two steps.
- The watchdog is fed only while the loop turns and the inspector has not hung.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from appliance.inspector import NO_BUNDLE
from appliance.quality.challenge.interlock import Challenge
from appliance.quality.challenge.validation import validate_at_start
from appliance.quality.drift.interlock import Drift
from appliance.runtime.command_handler import CommandHandler
from appliance.runtime.deploy import require_bundles
from appliance.runtime.interlocks import Interlock, Interlocks
from appliance.runtime.kind import StationKind
from appliance.runtime.overrides import Overrides
from appliance.runtime.publisher import Publisher
from appliance.runtime.recipe import AnyInspector, InForce, Recipe
from appliance.runtime.service import Service
from appliance.runtime.settings import Config, Sections
from appliance.runtime.sidecars import Sidecars

HANG_S = 10
"""An inspection that is this far overdue has hung. The watchdog is no longer fed, so the station is restarted."""

T = TypeVar("T")
TURN_S = 0.02
STALLED = "the detector has stalled: the station must be restarted"


class InspectorThread:
    """`post` hands a call to the loop."""

    def __init__(self, clock: Callable[[], float], post: Callable[[Callable[[], object]], None]) -> None:
        self._clock = clock
        self._post = post
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue()
        self._hung_at = math.inf
        self._closing = False
        self._ended = threading.Event()

    @property
    def hung(self) -> bool:
        return self._clock() > self._hung_at

    @property
    def idle(self) -> bool:
        return not self._tasks.unfinished_tasks

    def submit(
        self,
        inspect: Callable[[], T],
        on_result: Callable[[T], object],
        allowed_s: float,
        clean_up: Callable[[T], object] = lambda _: None,
    ) -> None:
        """Never waits. `on_result` is called on the loop, and `clean_up` on this thread."""

        def task() -> None:
            self._hung_at = self._clock() + allowed_s + HANG_S
            result = inspect()
            self._hung_at = math.inf
            self._post(partial(on_result, result))
            clean_up(result)

        self._tasks.put(task)

    def serve(self) -> None:
        while not self._closing:
            self._tasks.get()()  # No variable holds the task, so an item's data is freed before the next wait.
            self._tasks.task_done()
        self._ended.set()

    def close(self, wait_s: float) -> None:
        """Waits for the inspection in hand, and drops the others."""
        if not self._closing:
            self._closing = True
            self._tasks.put(lambda: None)
            self._ended.wait(wait_s)


class Station(Generic[Config, AnyInspector]):
    """`read_file` loads a station file for a reload. `clock` gives monotonic seconds."""

    def __init__(
        self,
        kind: StationKind[Config, AnyInspector],
        file: Config,
        service: Service,
        read_file: Callable[[Path], Sections],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.kind = kind
        self.service = service
        self.journal = service.journal
        self.clock = clock
        # Not a SimpleQueue: its timed get can wait for ever if the timeout passes at the wrong moment.
        self._posted: queue.Queue[Callable[[], object]] = queue.Queue()
        kind.release_outputs(file)

        overrides = Overrides.load_at_start(file)
        config = overrides.over(file)
        require_bundles(config)
        if config.mqtt is not None:
            config.mqtt.check()
        self.journal.lot = overrides.lot_of(file)

        # These start before the models load, so that `status` and the page can say that the station is starting.
        self.challenge = Challenge(config, self.journal, clock)
        self.drift = Drift(config.drift, kind.drift_may_fault, self.journal)
        self.sidecars = Sidecars(kind.shows_every_image, kind.setup_page(service.path))
        service.at_last(self.sidecars.close)
        self.publisher = Publisher(self, config)
        self._commands = CommandHandler(self, read_file, overrides)
        self.sidecars.arrange(config, kind.image_sidecars(config))

        inspectors = kind.open_inspectors(config)
        recipe = Recipe(config, inspectors, kind.warm_up(config, inspectors))
        validate_at_start(config, inspectors, self.journal)
        self.drift.load(config.all_jobs, config.camera_names)
        self.in_force: InForce[Config, AnyInspector] = InForce(file, overrides, recipe)
        if not kind.has_numbered_jobs:
            self.journal.use(*recipe.model(0))

        self.inspector_thread = InspectorThread(clock, self.post)
        self.driver = kind.driver(self)
        self.interlocks = Interlocks(
            *self.driver.interlocks(),
            Interlock(lambda job, item: STALLED if self.inspector_thread.hung else None),
            Interlock(lambda job, item: self.journal.fault_reason(item)),
            Interlock(lambda job, item: self.challenge.fault_reason(job)),
            Interlock(lambda job, item: None if self.recipe.model(job)[0] else NO_BUNDLE, stops_intake=False),
            Interlock(lambda job, item: self.drift.fault_reason(job), stops_intake=False),
        )

    @property
    def recipe(self) -> Recipe[Config, AnyInspector]:
        return self.in_force.recipe

    def run(self) -> None:
        self.service.spawn("detector", self.inspector_thread.serve)
        self.driver.start()
        self._commands.accept()
        self.service.ready()
        while not self.service.stopping.is_set():
            self._turn()
        self.run_posted(0)
        self.driver.finish()
        self.service.make_safe()
        self.inspector_thread.close(1)

    def post(self, call: Callable[[], object]) -> None:
        """From any thread. The loop makes the call before its next step."""
        self._posted.put(call)

    def run_posted(self, wait_s: float) -> None:
        with suppress(queue.Empty):
            self._posted.get(timeout=wait_s)()
            while True:
                self._posted.get_nowait()()

    def _turn(self) -> None:
        self.run_posted(TURN_S)
        status = self.interlocks.status(self.driver.step(), self.driver.next_item)
        self.driver.show(status)
        self.publisher.publish(status)
        if not self.inspector_thread.hung:
            self.service.alive()
