"""Executes the commands that a running station is given.

- Each command has a thread, which does all that is slow. Only the last step is handed to the loop.
- A command that is not begun in time is refused. A refused command is never executed later.
- Every command but `status` is audited with its actor, whether it was done or refused.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from pydantic import TypeAdapter

from appliance.errors import InputError, without_errno
from appliance.messages import Command, Reply, Status
from appliance.runtime.commands import Listener
from appliance.runtime.deploy import audit, prepare, require_reloadable, tidy
from appliance.runtime.last_good import LastGoodSettings, NeedsRestart
from appliance.runtime.overrides import Overrides
from appliance.runtime.recipe import AnyInspector, InForce, Recipe
from appliance.runtime.service import reloading
from appliance.runtime.settings import Config, Sections

if TYPE_CHECKING:
    from appliance.runtime.station import Station

log = logging.getLogger(__name__)

LOOP_S = 5.0
"""How long a command may wait for the station to begin it."""
PACE_S = 5.0
PACE_ITEMS = 8
"""A line with no time to spare still allows a step after the lesser of these, so it can be given a faster bundle."""
MAX_LOT = 128
SIGHUP = "SIGHUP"
START = "start"
"""These two actors wait for their turn, since nobody would hear a refusal and try again."""
T = TypeVar("T")
_STATUS = TypeAdapter(Status)


class CommandHandler(Generic[Config, AnyInspector]):
    """It answers `status` at once, and refuses every other command until `accept`."""

    def __init__(
        self, station: "Station[Config, AnyInspector]", read_file: Callable[[Path], Sections], saved: Overrides
    ) -> None:
        self._station = station
        self._service = station.service
        self._journal = station.journal
        self._read_file = read_file
        self._saved = saved
        self._accepting = False
        self._busy = threading.Lock()
        self._saving = threading.Lock()
        self._last_good = LastGoodSettings(self._service.path)
        if self._last_good.started_from_copy:
            text = f"{self._service.path} was refused by a reload, so the settings from before that edit are in force"
            log.warning("%s", text)
            self._journal.event("refused", text, START)
            station.publisher.set_notice("reload", text)
        try:
            self._service.at_last(Listener(self._journal.path, self.execute).close)
        except OSError as error:
            text = f"no order can be given, as the journal's folder holds no socket: {error}"
            station.publisher.set_notice("orders", text)

    def accept(self) -> None:
        self._accepting = True
        self._service.spawn("hangups", self._reload_on_hangups)

    def execute(self, command: Command) -> Reply:
        if command.verb == "status":
            return Reply(True, _STATUS.dump_json(self._station.publisher.status).decode())
        try:
            reply = self._dispatch(command)
        except (InputError, OSError) as error:
            reply = Reply(False, without_errno(str(error)))
        except Exception as error:
            log.exception("the order to %s failed", command.verb)
            reply = Reply(False, f"internal error: {error!r}; see the log, and report it")
        audits_itself = reply.done and command.verb in ("challenge", "recommission")
        if not audits_itself:
            audit(self._journal, command, reply)
        outcome, level = ("done", logging.INFO) if reply.done else ("refused", logging.WARNING)
        log.log(level, "%s by %s, %s: %s", command.verb, command.actor or "nobody named", outcome, reply.text)
        return reply

    def _dispatch(self, command: Command) -> Reply:
        station = self._station
        if not self._accepting or self._service.stopping.is_set():
            raise InputError("the station is starting or stopping. Try again when it is ready.")
        if command.epoch not in (None, self._journal.epoch):
            raise InputError("the station has been restarted since this order was given. Look again.")
        if command.sent is not None and time.monotonic() - command.sent > LOOP_S:
            raise _too_late()
        match command.verb:
            case "reload" | "promote" | "rollback" | "challenge":
                if not self._busy.acquire(blocking=command.actor in (SIGHUP, START)):
                    raise InputError("a reload, promotion or challenge is under way. Try again when it has ended.")
                try:
                    if command.verb == "challenge":
                        return station.challenge.execute(command, station.driver.job, self._open_copies, self._pace)
                    return self._deploy(command)
                finally:
                    self._busy.release()
            case "recommission":
                job = station.driver.job if command.job is None else station.in_force.file.job_number(command.job)
                return Reply(True, station.drift.recommission(job, command.actor))
            case "lot":
                return Reply(True, self._on_loop(lambda: self._set_lot(command.value)) + self._save_overrides())
            case "job":
                return Reply(True, self._on_loop(lambda: self._set_job(command)) + self._save_overrides())
        return Reply(True, self._on_loop(lambda: station.driver.execute(command)))

    def _on_loop(self, step: Callable[[], T]) -> T:
        outcome: Future[T] = Future()
        deadline = time.monotonic() + LOOP_S

        def run() -> None:
            if not outcome.set_running_or_notify_cancel():
                return
            try:
                if time.monotonic() > deadline:  # The whole process was frozen, so nothing could cancel the step.
                    raise _too_late()
                outcome.set_result(step())
            except InputError as error:
                outcome.set_exception(error)

        self._station.post(run)
        with suppress(TimeoutError):
            return outcome.result(LOOP_S)
        if outcome.cancel():
            raise _too_late()
        return outcome.result()

    def _set_lot(self, name: str) -> str:
        lot = name.strip()
        in_force = self._station.in_force
        if name and not lot:
            raise InputError("a lot's name cannot be only spaces.")
        if len(lot) > MAX_LOT or not lot.isprintable():
            raise InputError(f"a lot's name is one line of up to {MAX_LOT} characters.")
        self._journal.lot = lot
        self._station.in_force = replace(in_force, overrides=in_force.overrides.with_lot(in_force.file, lot))
        return f"the lot is now '{lot}'" if lot else "there is now no lot"

    def _set_job(self, command: Command) -> str:
        station = self._station
        in_force = self._station.in_force
        self._refuse_in_a_challenge()
        text = station.driver.execute(command)
        station.in_force = replace(in_force, overrides=in_force.overrides.with_job(in_force.file, station.driver.job))
        return text

    def _open_copies(self) -> Mapping[int, AnyInspector]:
        """For a challenge. The live inspectors are busy, and only one thread may use them."""
        live = self._station.recipe
        copy = Recipe(live.config, self._station.kind.open_inspectors(live.config), {})
        if str(copy) != str(live):
            raise InputError("a bundle has changed on disk since it was loaded. Reload first.")
        return copy.inspectors

    def _deploy(self, command: Command) -> Reply:
        """A reload, promotion or rollback."""
        station = self._station
        path = self._service.path
        file = station.in_force.file
        try:
            with ExitStack() as stack:
                if command.verb == "reload":
                    stack.enter_context(reloading())
                self._refuse_in_a_challenge()
                if command.verb == "reload":
                    stack.enter_context(self._last_good.reloading())
                    file = require_reloadable(path, file, self._read_file(path))
                overrides = station.in_force.overrides
                change = prepare(station.kind, command, file, overrides, self._journal, station.recipe, self._pace)
                config = change.recipe.config
                station.drift.load(config.all_jobs, config.camera_names)
                self._on_loop(lambda: self._activate(change, command.actor))
                unsaved = self._save_overrides()
                self._journal.retain(config.journal)
                station.sidecars.arrange(config, station.kind.image_sidecars(config))
        except (InputError, OSError) as error:
            station.publisher.set_notice("reload", f"{command.verb} refused, and nothing has changed: {error}")
            raise
        finally:
            tidy(station.in_force.file, station.in_force.overrides)
        station.publisher.set_notice("reload", "")
        return Reply(True, f"in force: {change.recipe}{unsaved}")

    def _activate(self, change: InForce[Config, AnyInspector], actor: str) -> None:
        """On the loop. A lot or a job may have been set since the change was prepared, and is kept."""
        station = self._station
        old = self._station.in_force
        file = change.file
        job = station.driver.job if file.first_job == old.file.first_job else file.first_job
        if job not in file.all_jobs:
            raise NeedsRestart(f"job {job} is running, and the file no longer has it. Change to another job first.")
        station.driver.activate(change.recipe, job)
        change.recipe.follow(old.recipe)
        overrides = old.overrides.model_copy(update={"promotions": change.overrides.promotions}).still_valid(file)
        station.in_force = replace(change, overrides=overrides)
        station.challenge.configure(change.recipe.config)
        station.drift.configure(file.drift)
        self._journal.lot = overrides.lot_of(file)
        self._journal.configure(change.recipe.settings_json, actor)

    def _refuse_in_a_challenge(self) -> None:
        if self._station.challenge.running:
            raise InputError("a challenge is under way. Finish it first.")

    def _pace(self) -> None:
        slowest = max(self._station.recipe.seconds.values(), default=PACE_S)
        until = time.monotonic() + min(PACE_S, PACE_ITEMS * slowest)
        while not self._station.driver.idle and time.monotonic() < until:
            time.sleep(0.003)
        if self._service.stopping.is_set():
            raise InputError("the station is stopping.")

    def _save_overrides(self) -> str:
        """Gives a warning to add to the reply, if they cannot be saved."""
        with self._saving:
            in_force = self._station.in_force
            try:
                if in_force.overrides != self._saved:
                    in_force.overrides.save(in_force.file)
                    self._saved = in_force.overrides
            except OSError as error:
                return f". A restart would undo it, as it cannot be saved: {error}"
        return ""

    def _reload_on_hangups(self) -> None:
        if self._last_good.started_from_copy:
            self.execute(Command(verb="reload", actor=START))
        while self._service.hangup.wait():
            self._service.hangup.clear()
            self.execute(Command(verb="reload", actor=SIGHUP))


def _too_late() -> InputError:
    return InputError(f"the inspection loop has not turned for {LOOP_S:g} s. Restart the station.")
