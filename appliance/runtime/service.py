"""The shell around any station.

- However a station ends (a signal, a refusal, a crash in any thread), its `on_stop` callbacks run, once each.
- A station that does not return soon after being told to stop is ended all the same, outputs first.
- Only a kill leaves no time for that. There the devices' own watchdogs and the journal's reserved ids take over.
"""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.errors import InputError
from appliance.journal.writer import Journal
from appliance.process.logs import logging_to_stderr
from appliance.process.resources import return_free_memory
from appliance.runtime.overrides import in_force
from appliance.runtime.settings import Sections

log = logging.getLogger(__name__)

GRACE_S = 5.0
PULSE_S = 0.5
TRIM_S = 60.0
"""The next item has to fault its working memory in again, so this is rare."""
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Service:
    """`config` is what the station starts from, and `path` the file that a reload reads."""

    def __init__(self, config: Sections, path: Path):
        self.path = path
        self.journal = Journal(config.journal, config.name, config.kind, in_force(config).model_dump_json())
        self.stopping = threading.Event()
        self.hangup = threading.Event()
        self.failure: BaseException | None = None
        self.was_ready = False
        self._name = config.name or config.kind
        self._safeguards: list[Callable[[], object]] = []
        self._endings: list[Callable[[], object]] = []
        self._pulsed = 0.0

    def spawn(self, name: str, target: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        return thread

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Something that makes an output safe. The last one given runs first."""
        self._safeguards.append(callback)

    def at_last(self, callback: Callable[[], object]) -> None:
        """Something to end once the outputs are safe and the journal is closed. The last one given runs first."""
        self._endings.append(callback)

    def ready(self) -> None:
        """Kernels and model are warm, and outputs are safe."""
        gc.freeze()  # Or a full collection would walk every imported module in the middle of an item.
        self.was_ready = True
        self.journal.event("ready")
        log.info("%s is ready, in epoch %d of %s", self._name, self.journal.epoch, self.journal.path)
        notify("READY=1")

    def alive(self) -> None:
        """The inspection loop has turned."""
        if (now := time.monotonic()) - self._pulsed >= PULSE_S:
            self._pulsed = now
            notify("WATCHDOG=1")

    def fail(self, where: str, error: BaseException) -> None:
        if not isinstance(error, InputError):
            log.critical("%s crashed, so the station stops", where, exc_info=error)
        self.failure = self.failure or error
        self.stopping.set()

    def make_safe(self) -> None:
        while self._safeguards:
            try:
                self._safeguards.pop()()
            except Exception as error:
                self.fail("making an output safe", error)

    def end(self) -> None:
        self.journal.event("stop", str(self.failure or ""))
        self.journal.close(clean=self.failure is None or not self.was_ready)
        while self._endings:
            self._endings.pop()()


def serve(config: Sections, run: Callable[[Sections, Service], None], path: Path) -> int:
    """Runs a station on the main thread. Gives the exit status, or raises the InputError that stopped it."""
    with logging_to_stderr():
        service = Service(config, path)
        returned = threading.Event()

        def on_crash(crash: threading.ExceptHookArgs) -> None:
            service.fail(f"the {threading.current_thread().name} thread", crash.exc_value or crash.exc_type())

        _hear_signals(service)
        threading.excepthook = on_crash
        service.spawn("guard", lambda: _end_if_hung(service, returned))
        service.spawn("memory", lambda: _trim_memory(service))
        service.journal.event("start")
        try:
            run(config, service)
        except Exception as error:
            service.fail("the inspection loop", error)
        finally:
            service.stopping.set()
            notify("STOPPING=1")
            service.make_safe()
            returned.set()
            service.end()
        if isinstance(service.failure, InputError):
            raise service.failure
        log.info("stopped")
        return int(service.failure is not None)


def _hear_signals(service: Service) -> None:
    """A thread of its own takes the signals. They are blocked on the main thread and on all that it starts.

    Python handlers run on the main thread, and only between its steps. Worse, CPython's SimpleQueue.get waits for ever
    if its timeout passes while a signal interrupts it. A child process inherits the block, and must lift it.
    """
    heard, told = os.pipe2(os.O_CLOEXEC)
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)

    def listen() -> None:
        while os.read(heard, 1)[0] == signal.SIGHUP:
            service.hangup.set()
        service.stopping.set()

    service.spawn("signals", listen)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


def _trim_memory(service: Service) -> None:
    while not service.stopping.wait(TRIM_S):
        return_free_memory()


def _end_if_hung(service: Service, returned: threading.Event) -> None:
    """A station that is still compiling its kernels is slow to stop. Nothing is wrong, and nothing is in flight."""
    service.stopping.wait()
    if returned.wait(GRACE_S / 10) or ((service.was_ready or service.failure) and returned.wait(GRACE_S)):
        return
    if hung := service.was_ready:
        where = "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0]))
        log.critical(
            "the inspection loop did not stop within %.0f s, so the process ends. It is at:\n%s", GRACE_S, where
        )
    service.spawn("safeguards", service.make_safe).join(GRACE_S)
    service.journal.close(clean=not hung)
    os._exit(int(hung or service.failure is not None))


@contextmanager
def reloading() -> Iterator[None]:
    """The station is ready afterwards whatever the outcome, since a refusal leaves the old settings in service."""
    notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        yield
    finally:
        notify("READY=1")


def notify(state: str) -> None:
    """systemd's sd_notify: a datagram to whoever started us, if they asked for one."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
