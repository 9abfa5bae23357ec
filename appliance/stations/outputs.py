"""Works a station's outputs from outside: to test them, or to make them safe once its process has gone.

- A running station keeps a note of its wiring beside its file. An edit since then may have broken the file or named
  other terminals, and the outputs that may still be on are those in the note.
- The station holds a lock on the note, which ends with the process however that ends. So nothing here fights it.
- The outputs are left as a clean stop leaves them, and no other terminal is written. That withholds permits only: a
  kiosk's way back out is not the station's to lock.
- It imports nothing heavy, since it stands between a crash and the restart.
"""

import fcntl
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from appliance.errors import InputError
from appliance.io.terminals import Terminals
from appliance.io.tower import darken
from appliance.stations.table import journal_of, load_wiring, wiring_type

if TYPE_CHECKING:
    from appliance.journal.writer import Journal
    from appliance.runtime.settings import Sections

log = logging.getLogger(__name__)


@contextmanager
def out_of_service(config: "Sections") -> Iterator[tuple[Terminals, "Journal"]]:
    """Takes the wires over for a test, holding the journal so that the station cannot run. Outputs end up off."""
    from appliance.journal.writer import Journal

    wiring = wiring_type(config.kind).model_validate(config.model_dump(mode="json"))
    with (
        closing(Journal(config.journal, config.name, config.kind, config.model_dump_json())) as journal,
        closing(wiring.terminals()) as terminals,
    ):
        yield terminals, journal


@contextmanager
def remembered(station: Path, config: "Sections") -> Iterator[None]:
    """For as long as a station runs. One that cannot keep the note runs all the same: devices have watchdogs."""
    with ExitStack() as stack:
        try:
            note = stack.enter_context(open(_note_of(station), "ab", buffering=0, opener=_no_link))
            if _take(note):
                note.truncate(0)
                keys = {"kind", "journal", *wiring_type(config.kind).model_fields}
                _write_or_empty(note, config.model_dump(mode="json", include=keys))
        except OSError as error:
            log.warning("%s: %s, so `linesift safe` will need the station file", _note_of(station), error.strerror)
        yield


def make_safe(station: Path) -> dict[str, str]:
    """Tries every device, and gives "" or what went wrong for each. The note stays until all are safe."""
    path = _note_of(station)
    if not path.is_file():
        return _release(station)
    with open(path, "r+b", opener=_no_link) as note:
        if not _take(note):
            raise InputError(f"{station}: the station is running, and its outputs are its own. Stop it first.")
        fault_reasons = _release(path if note.read(1) else station)
        if not any(fault_reasons.values()):
            note.truncate(0)
    return fault_reasons


def noted_journal(station: Path) -> Path | None:
    """The journal of the station that last ran this file, whatever has become of the file since."""
    with suppress(InputError):
        return journal_of(_note_of(station))
    return None


def _release(path: Path) -> dict[str, str]:
    wiring = load_wiring(path)
    devices = wiring.safeguards()
    if (tower := wiring.tower) is not None and not tower.pins:
        devices["the tower"] = lambda: darken(tower)
    return {name: release() for name, release in devices.items()}


def _note_of(station: Path) -> Path:
    path = station.resolve()
    return path.parent / f".{path.name}.wiring"


def _no_link(path: str, flags: int) -> int:
    """Root may run this in a folder that the service's user can write."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o644)


def _write_or_empty(note: BinaryIO, sections: dict[str, Any]) -> None:
    """On a full disk, half a note would be worse than none."""
    text = json.dumps(sections, ensure_ascii=False).encode()
    if note.write(text) < len(text):
        note.truncate(0)


def _take(note: BinaryIO) -> bool:
    try:
        fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
