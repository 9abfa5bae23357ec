"""The one way to give a running station a command: a line of JSON each way, on a Unix socket beside its journal.

Only the station's own user, and root, can open it. They could write to the journal anyway, so the actor that a command
names is believed.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from appliance.journal.disk import Beside
from appliance.messages import Command, Executor, Reply

MAX_COMMAND_BYTES = 1 << 15
MAX_CLIENTS = 16
TALK_S = 5.0
PATIENCE_S = 600.0
"""For a reply. A reload runs the whole challenge, in the line's spare time."""
_REPLY = TypeAdapter(Reply)


class NotRunning(Exception):
    """No station listens beside this journal."""


@dataclass(frozen=True)
class Client:
    journal: Path

    def __call__(self, command: Command) -> Reply:
        try:
            return self.send(command)
        except NotRunning:
            return Reply(False, "the station is not running")

    def send(self, command: Command) -> Reply:
        """Asks for the status first, so that a frozen station is never sent a command that it could execute later."""
        if command.verb == "status":
            return self._exchange(command)
        probe = self._exchange(Command(verb="status"))
        return self._exchange(command.model_copy(update={"sent": time.monotonic()})) if probe.done else probe

    def _exchange(self, command: Command) -> Reply:
        try:
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(TALK_S if command.verb == "status" else PATIENCE_S)
                with _address(self.journal) as address:
                    link.connect(address)
                link.sendall(command.model_dump_json().encode() + b"\n")
                with link.makefile("rb") as replies:
                    return _REPLY.validate_json(replies.readline())
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotRunning from None
        except PermissionError:
            return Reply(
                False, f"{Beside.ORDERS.of(self.journal)} is the station's own. Run this as its user, or with sudo"
            )
        except (OSError, ValidationError):
            return Reply(False, "the station gave no answer: it has stopped, or hangs. Its journal says what it did")


class Listener:
    """The caller holds the journal's lock, so a socket that is already there is a dead station's."""

    def __init__(self, journal: Path, execute: Executor) -> None:
        self._path = Beside.ORDERS.of(journal)
        self._execute = execute
        self._room = threading.BoundedSemaphore(MAX_CLIENTS)
        self._path.unlink(missing_ok=True)
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            with _address(journal) as address:
                self._socket.bind(address)
            self._path.chmod(0o600)
            self._socket.listen()
        except OSError:
            self._socket.close()
            raise
        threading.Thread(target=self._accept, name="orders", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)
            self._path.unlink()

    def _accept(self) -> None:
        with suppress(OSError):
            while self._room.acquire():
                threading.Thread(target=self._talk, args=self._socket.accept()[:1], name="order", daemon=True).start()

    def _talk(self, link: socket.socket) -> None:
        with suppress(OSError), link, link.makefile("rb") as lines:
            link.settimeout(TALK_S)
            link.sendall(_REPLY.dump_json(self._reply(lines.readline(MAX_COMMAND_BYTES))) + b"\n")
        self._room.release()

    def _reply(self, line: bytes) -> Reply:
        try:
            command = Command.model_validate_json(line)
        except ValidationError as error:
            return Reply(False, f"that is no order: {error.errors()[0]['msg']}")
        return self._execute(command)


@contextmanager
def _address(journal: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes, and a journal's folder may be deeper than that."""
    folder = os.open(journal.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{Beside.ORDERS.of(journal).name}"
    finally:
        os.close(folder)
