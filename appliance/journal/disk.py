"""The journal's place on the disk: the files beside it, whether it is usable, who holds it, and if it is gone."""

import fcntl
import os
import shutil
import time
from contextlib import suppress
from enum import Enum
from pathlib import Path

from appliance.errors import InputError
from appliance.journal.settings import JournalSettings

LOCK_WAIT_S = 2.0


class Beside(Enum):
    """Everything that a station keeps beside its journal. The names are on users' disks, so they never change."""

    RESERVE = "reserve"
    """Holds disk space back. The station that writes the journal holds a lock on it."""
    EPOCH = "epoch"
    """The last epoch used. The journal notes when it was written, and so a start can tell that either was copied."""
    ANNEX = "annex"
    SHADOW = "shadow"
    BUNDLES = "bundles"
    CHOICES = "state.json"
    CHALLENGE = "challenge.json"
    PROVEN = "proven.json"
    ORDERS = "orders"
    ADDRESS = "web"
    TOKEN = "token"

    def of(self, journal: Path) -> Path:
        return journal.with_name(f"{journal.name}-{self.value}")


def check_room(settings: JournalSettings) -> str:
    """Says where the journal will be, or refuses. Nothing is created."""
    path = settings.path
    folder = nearest_folder(path.resolve())
    existing = [each for each in (path, path.resolve().parent) if each.exists()]
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        raise InputError(f"{path}: its disk is read-only. Mount it for writing, or change journal.path.")
    if not all(os.access(each, os.W_OK) for each in existing):
        raise InputError(f"{path}: is read-only to this user. Run this as the station's user, or change journal.path.")
    reserve = reserve_file(path)
    reserved = reserve.stat().st_size if reserve.exists() else 0
    free_mb = (shutil.disk_usage(folder).free + reserved) >> 20
    if free_mb <= settings.reserve_mb:
        raise InputError(f"{path}: only {free_mb} MB are free. Free some space, or lower journal.reserve_mb.")
    return f"journal: {path}, with {free_mb:,} MB free"


def nearest_folder(journal: Path) -> Path:
    """The nearest folder above the journal that exists. Refuses a path that cannot be a file."""
    folder = next(parent for parent in journal.absolute().parents if parent.exists())
    if journal.is_dir() or not folder.is_dir():
        raise InputError(f"{journal}: cannot be a file. Set journal.path to a file's name, such as journal.db.")
    return folder


def reserve_file(journal: Path) -> Path:
    """Beside the real file, so that it is on the same disk and every symlink to the journal leads to one lock."""
    return Beside.RESERVE.of(journal.resolve())


def lock(journal: Path) -> int:
    """Opens and locks the reserve file. A reader holds the lock for an instant, so it is worth a short wait."""
    reserve = os.open(reserve_file(journal), os.O_RDWR | os.O_CREAT, 0o644)
    deadline = time.monotonic() + LOCK_WAIT_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(reserve, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return reserve
        time.sleep(0.05)
    os.close(reserve)
    raise InputError(f"{journal}: a running station writes this journal. Stop it, or give each its own journal.path.")


def is_locked(journal: Path) -> bool:
    try:
        with reserve_file(journal).open("rb") as reserve:
            fcntl.flock(reserve, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def inodes(journal: Path) -> tuple[int | None, ...]:
    """Of the database and its write-ahead log. A change means that one was deleted, moved or replaced."""
    files = (journal, Path(f"{journal.resolve()}-wal"))
    return tuple(file.stat().st_ino if file.exists() else None for file in files)
