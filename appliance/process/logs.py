"""Logging to standard error that neither floods nor makes its caller wait. Under journald, lines carry priorities."""

import logging
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import QueueHandler

from appliance.errors import InputError

QUIET_S, LONGEST_QUIET_S = 30.0, 900.0
MAX_KINDS = 512
BURST, LINE_S = 100, 10.0
"""Messages that all differ, by a file's name for instance, get this many lines at once and then one in LINE_S."""
QUEUED_LINES = 1000
DRAIN_S = 2.0
PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


@dataclass(slots=True)
class _Kind:
    until: float
    quiet_s: float
    left_out: int = 0


class Fold(logging.Filter):
    """Lets a message through once in QUIET_S, and then says how many were left out. Numbers do not tell two apart.

    The quiet doubles for as long as a warning keeps coming. Why the station stops is never left out.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic):
        super().__init__()
        self._clock = clock
        self._lock = threading.Lock()
        self._seen: dict[str, _Kind] = {}
        self._spent_until = 0.0
        self._over_budget = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno == logging.CRITICAL:
            return True
        message, now = record.getMessage(), self._clock()
        with self._lock:
            if len(self._seen) >= MAX_KINDS:
                self._seen.clear()
            kind = self._seen.setdefault(re.sub(r"\d+", "", message), _Kind(now, QUIET_S))
            if now < kind.until:
                kind.left_out += 1
                return False
            if self._spent_until - now > (BURST - 1) * LINE_S:
                self._over_budget += 1
                return False
            self._spent_until = max(self._spent_until, now) + LINE_S
            lasting = kind.left_out and now < kind.until + kind.quiet_s and record.levelno != logging.INFO
            kind.quiet_s = min(2 * kind.quiet_s, LONGEST_QUIET_S) if lasting else QUIET_S
            message += f" (and {kind.left_out} more like it)" if kind.left_out else ""
            message += f" ({self._over_budget} other messages were left out)" if self._over_budget else ""
            kind.until = now + kind.quiet_s
            kind.left_out = 0
            self._over_budget = 0
        record.msg = message
        record.args = None
        return True


class _ForJournald(logging.Formatter):
    """journald stamps each line itself, and takes its priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = PRIORITIES.get(record.levelno, 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


class _Lossy(QueueHandler):
    """A reader that has stalled costs lines, and neither time nor memory."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self.queue.put_nowait(record)


def _to_journald() -> bool:
    """The variable is inherited, so it counts only if it names the very stream that we write to."""
    with suppress(OSError, ValueError):
        stream = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    writer = logging.StreamHandler(sys.stderr)
    writer.setFormatter(
        _ForJournald() if _to_journald() else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    lines: queue.Queue[logging.LogRecord | None] = queue.Queue(QUEUED_LINES)
    handler = _Lossy(lines)
    handler.addFilter(Fold())

    def write() -> None:
        while (record := lines.get()) is not None:
            writer.emit(record)

    root = logging.getLogger()
    writing = threading.Thread(target=write, name="log", daemon=True)
    before = root.handlers
    root.handlers = [handler]
    logging.getLogger("appliance").setLevel(logging.INFO)
    writing.start()
    try:
        yield
    finally:
        root.handlers = before
        with suppress(queue.Full):
            lines.put(None, timeout=DRAIN_S)
        writing.join(DRAIN_S)


@contextmanager
def refusal_as_error() -> Iterator[None]:
    """journald would take a command's plain message for information, and hide it from whoever looks for trouble."""
    try:
        yield
    except InputError as error:
        if not _to_journald():
            raise
        with logging_to_stderr():
            logging.getLogger(__name__).critical("%s", error)
        sys.exit(2)
