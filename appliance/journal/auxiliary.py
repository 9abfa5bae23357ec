"""The journal's second database, which any process may write. Nothing in it can delay or stop a station."""

import fcntl
import os
import sqlite3
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from appliance.errors import InputError
from appliance.journal import schema
from appliance.journal.audit import masked
from appliance.journal.disk import Beside
from appliance.journal.schema import to_ms

BUSY_S = 20.0
"""How long to wait for other writers, which run at low priority."""


class AuxiliaryDatabase:
    """For one thread at a time. Without `create`, a database that does not exist reads as an empty one."""

    def __init__(self, journal: Path, create: bool = False):
        self.folder = Beside.ANNEX.of(journal)
        self._path = self.folder / schema.AUXILIARY_FILE
        try:
            if create or (self._path.exists() and os.access(self.folder, os.W_OK)):
                self.db = self._open(journal)
            elif self._path.exists():
                self.db = schema.read_only(self._path)
                if schema.version_of(self.db, self._path, schema.AUXILIARY) == 1:
                    self.db.executescript(schema.AUXILIARY_STAND_INS)
            else:
                self.db = sqlite3.connect(":memory:", check_same_thread=False)
                schema.upgrade(self.db, self._path, schema.AUXILIARY)
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.db.close()
        if isinstance(error, sqlite3.Error):
            raise self._unusable(error) from None

    def event(self, kind: str, text: str = "", actor: str = "", epoch: int = 0) -> None:
        """A line of the audit trail. It commits the transaction in hand, so an action and its audit are atomic."""
        fields = (epoch, to_ms(datetime.now(UTC)), kind, masked(text), masked(actor))
        with self.db:
            self.db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", fields)

    def _open(self, journal: Path) -> sqlite3.Connection:
        self.folder.mkdir(exist_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Several processes start together, and only one may lay out the file.
            db = sqlite3.connect(self._path, timeout=BUSY_S, check_same_thread=False)
            schema.upgrade(db, self._path, schema.AUXILIARY)
            if os.geteuid() == 0 and journal.exists():  # What an administrator creates, the station must still write.
                for made in (self.folder, *self.folder.glob(f"{schema.AUXILIARY_FILE}*")):
                    os.lchown(made, journal.stat().st_uid, journal.stat().st_gid)
        finally:
            os.close(folder)
        return db

    def _unusable(self, error: Exception) -> InputError:
        return InputError(f"{self._path}: {error}. Check its permissions and the free space; move it aside if damaged.")
