"""The challenge test on a running station: its commands, and what the inspection loop asks of it.

- The loop's calls never wait for a disk or an inspector. `execute` does both, and is called off the loop.
- A run of real samples is on disk as a failure before its first part is accepted. So after a crash in mid-run
  nothing passes, and a good sample that is still on its way cannot be taken for product.
- A record of past challenges that cannot be read counts as a failure.
"""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime

from appliance.errors import InputError
from appliance.inspector import Inspector, Pace
from appliance.io import events
from appliance.journal.disk import Beside
from appliance.journal.writer import Journal
from appliance.messages import Command, Notice, Reply, Report
from appliance.quality.challenge.rules import Run, Standing
from appliance.quality.challenge.validation import NO_SET, Challenged, StateFile, audit, listed, try_set
from appliance.records import InspectionResult, Verdict

REPORT_S = 0.5
"""For a stop at the good-lane sensor to be heard of."""
SCAN_SPARE_S = 5.0
UNFINISHED = Standing(failure="it was not finished")
OVERRUN = "more parts came than the challenge lists: stop the feeder, and end the challenge with the bin's count"
SWITCH_OFF = "the maintenance switch is off: see that nobody is in the booth, and turn it on"


class Challenge:
    def __init__(self, config: Challenged, journal: Journal, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._journal = journal
        self._clock = clock
        self._state_file = StateFile(Beside.CHALLENGE.of(journal.path), dict[int, Standing])
        remembered = self._state_file.read()
        self._unknown = Standing(failure=f"{self._state_file.path} is damaged") if remembered is None else Standing()
        self._standings = remembered or {}
        self._lock = threading.RLock()
        self._executing = threading.Lock()
        self._run: Run | None = None
        self._before = Standing()
        self._alarmed = ""
        self._maintenance = False
        self._asked: Future[InspectionResult] | None = None
        self._scanning: Future[InspectionResult] | None = None

    def configure(self, config: Challenged) -> None:
        self._config = config

    @property
    def running(self) -> bool:
        return self._run is not None and self._run.open

    @property
    def _phantoms(self) -> bool:
        return self._config.challenge_procedure.phantoms

    def fault_reason(self, job: int) -> str:
        """Why the station is out of service. A line stays in service while samples go down it."""
        with self._lock:
            if self.running:
                return "a challenge test is under way" if self._phantoms else ""
            return self._due(job)

    def alarm_cause(self, job: int) -> str:
        """Why a belt must stay stopped: product would only fill the reject bin."""
        run = self._run
        overrun = run is not None and run.open and run.seen > len(run.chosen.parts)
        return OVERRUN if overrun else self.fault_reason(job)

    def new_alarm(self, job: int) -> str:
        """Gives each cause once."""
        before = self._alarmed
        self._alarmed = self.alarm_cause(job)
        return self._alarmed if self._alarmed != before else ""

    def report(self, job: int) -> Report:
        if self._config.challenge is None:
            return Report()
        run = self._run
        due = self._due(job)
        if run is not None and run.open:
            notices = [Notice("challenge", self._next_step(run), warning=False)]
            warning = listed(run.mistakes)
        else:
            notices = []
            warning = due
        if warning:
            notices.append(Notice("challenge", warning))
        return Report(tuple(notices), {"challenge_open": float(self.running), "challenge_owed": float(bool(due))})

    def take(self, job: int, triggered: float, inspection: InspectionResult) -> tuple[str, InspectionResult]:
        """For every item, before it is acted on: its name if it is a sample, and the result to act on."""
        with self._lock:
            sample = ""
            run = self._run
            if run is not None and run.covers(triggered):
                if not self._phantoms:
                    return run.take(triggered, inspection)
                sample = f"{run.chosen.name}/setting up" if self._maintenance else ""
            due = self._due(job) if inspection.verdict is Verdict.PASS else ""
            return sample, InspectionResult.fault(due) if due else inspection

    def watch(self, event: events.Event) -> None:
        with self._lock:
            if self._run is not None:
                self._run.watch(event)

    def wants_scan(self, maintenance: bool) -> bool:
        """A kiosk asks at every turn. When told to, it scans the booth and hands the result to `scanned`."""
        with self._lock:
            self._maintenance = maintenance
            asked = self._asked
            self._asked = None
            if not maintenance:
                self.scanned(InspectionResult.fault(SWITCH_OFF))
            if asked is not None:
                self._scanning = asked
            return asked is not None

    def scanned(self, inspection: InspectionResult) -> None:
        with self._lock:
            scanning = self._scanning
            self._scanning = None
        if scanning is not None:
            scanning.set_result(inspection)

    def execute(
        self,
        command: Command,
        job: int,
        open_inspectors: Callable[[], Mapping[int, Inspector]],
        pace: Pace = lambda: None,
    ) -> Reply:
        """The value is empty or `stored` to start, `scan` for a phantom, or the count in the reject bin."""
        value = command.value.strip()
        run = self._run
        if self._config.challenge is None:
            return Reply(False, f"{NO_SET}. Add one, and reload.")
        if not self._executing.acquire(blocking=False):
            return Reply(False, "another challenge order is being carried out. Wait for its answer.")
        try:
            if value in ("", "stored"):
                if run is not None and run.open:
                    return Reply(False, f"a challenge test is under way: {self._next_step(run)}.")
                return self._start(job, open_inspectors().get(job), pace, value == "stored", command.actor)
            is_count = value.isdecimal() and len(value) < 10
            if not is_count and not (value == "scan" and self._phantoms):
                return Reply(False, "a challenge takes no value, 'stored', a count, or at a kiosk 'scan'.")
            if run is None or not run.open:
                return Reply(False, "no challenge test is under way. Start one first.")
            return self._scan(run, command.actor) if value == "scan" else self._confirm(run, int(value), command.actor)
        except InputError as error:
            return Reply(False, str(error))
        finally:
            self._executing.release()

    def _start(self, job: int, inspector: Inspector | None, pace: Pace, stored_only: bool, actor: str) -> Reply:
        assert self._config.challenge is not None
        chosen = self._config.challenge.sets[job]
        if inspector is None or not inspector.name:
            return Reply(False, "there is no live bundle to challenge. Try one with 'linesift challenge check'.")
        reply = try_set(self._config, chosen, inspector, pace)
        if not reply.done or not chosen.parts:
            return self._conclude(job, reply, actor)
        if stored_only:
            return audit(self._journal, reply, actor)
        self._before = self._standing(job)
        self._state_file.write(self._standings | {job: UNFINISHED})
        clear_s = self._config.challenge_procedure.travel_s + REPORT_S
        with self._lock:
            self._run = run = Run(job, chosen, self._clock(), clear_s)
            self._standings[job] = UNFINISHED
        self._journal.event("challenge started", reply.text, actor)
        return Reply(True, f"{reply.text}. Now {self._next_step(run)}.")

    def _scan(self, run: Run, actor: str) -> Reply:
        if not self._maintenance:
            return Reply(False, f"{SWITCH_OFF}.")
        self._asked = asked = Future[InspectionResult]()
        try:
            inspection = asked.result(self._config.challenge_procedure.scan_s + SCAN_SPARE_S)
        except TimeoutError:
            self._asked = None
            inspection = InspectionResult.fault("no verdict in time")
        with self._lock:
            name, _ = run.take(-math.inf, inspection)
        text = f"{name}: {inspection.verdict}" + (f" ({inspection.reason})" if inspection.reason else "")
        self._journal.event("challenge sample", text, actor)
        if run.awaited and not run.mistakes:
            return Reply(True, f"{text}, as expected. Now {self._next_step(run)}.")
        return self._end(run, None, actor)

    def _confirm(self, run: Run, in_bin: int, actor: str) -> Reply:
        with self._lock:
            if called_off := not (run.seen or in_bin or run.mistakes):
                run.ended = self._clock()
                self._standings[run.job] = self._before
            elif run.on_belt(self._clock()) and not run.mistakes:
                return Reply(False, "the last part has not had time to pass the good-lane sensor. Count again.")
        if not called_off:
            return self._end(run, None if self._phantoms else in_bin, actor)
        self._state_file.write(self._standings)
        self._journal.event("challenge called off", "no sample had come", actor)
        return Reply(True, "the challenge test was called off.")

    def _end(self, run: Run, in_bin: int | None, actor: str) -> Reply:
        with self._lock:
            run.end(self._clock(), in_bin)
            proven = "phantoms" if in_bin is None else "parts were counted in the reject bin, and"
            text = listed(run.mistakes) or f"all {run.seen} {proven} got the expected verdicts"
            reply = Reply(not run.mistakes, f"set '{run.chosen.name}': {text}")
            self._mark(run.job, reply)
        return self._conclude(run.job, reply, actor)

    def _conclude(self, job: int, reply: Reply, actor: str) -> Reply:
        self._mark(job, reply)
        told = audit(self._journal, reply, actor)
        self._state_file.write(self._standings)
        return told

    def _mark(self, job: int, reply: Reply) -> None:
        self._standings[job] = Standing(passed=datetime.now(UTC)) if reply.done else Standing(failure=reply.text)

    def _standing(self, job: int) -> Standing:
        return self._standings.get(job, self._unknown)

    def _due(self, job: int) -> str:
        settings = self._config.challenge
        return "" if settings is None else self._standing(job).due(settings, datetime.now().astimezone())

    def _next_step(self, run: Run) -> str:
        waiting = ", ".join(f"{name} ({kind})" for name, kind in list(run.chosen.parts.items())[run.seen :])
        if self._phantoms:
            return f"turn the maintenance switch on, and scan in turn: {waiting}"
        count = "count the samples in the reject bin, and confirm that number"
        return f"send in this order: {waiting}; then {count}" if waiting else count
