"""Keeps a refused reload refused through a restart, which may come unasked, long after anybody has looked.

- At a refusal, the text that is in force is saved beside the station file, under the digest of the refused text. So its
  relative paths still hold, and any further edit of the file leaves the copy unused.
- A start that finds a copy runs it, says so, and reloads at once: the refusal's cause may have been put right since.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.settings import MAX_BYTES


class NeedsRestart(InputError):
    """A refusal of an edit that only a restart can take up, and which a restart must therefore meet."""


@contextmanager
def starting(station: Path) -> Iterator[Path]:
    """The file to start from."""
    if (source := _source(station)) == station:
        yield station
        return
    try:
        yield source
    except InputError as error:
        raise InputError(
            f"{error}\nThese are the settings from before an edit of {station} that a reload refused. "
            f"Correct that file, or delete {source} to start from it as it is."
        ) from None


class LastGoodSettings:
    def __init__(self, station: Path) -> None:
        self._station = station
        source = _source(station)
        self.started_from_copy = source != station
        self._in_force = _text(source)
        self._keep_only(source)

    @contextmanager
    def reloading(self) -> Iterator[None]:
        """Round the whole of a reload, which refuses with InputError."""
        text = _text(self._station)
        try:
            yield
        except NeedsRestart:
            self._keep_only(None)
            raise
        except InputError as error:
            if text != self._in_force:
                self._save(_copy(self._station, text), error)
            raise
        self._in_force = text
        self._keep_only(None)

    def _save(self, copy: Path, refusal: InputError) -> None:
        try:
            write_whole(copy, self._in_force)
        except OSError as error:
            raise InputError(
                f"{refusal}\nA restart will meet this file, as no copy of the old one can be saved: {error.strerror}."
            ) from None
        self._keep_only(copy)

    def _keep_only(self, copy: Path | None) -> None:
        stem = _stem(self._station)
        with suppress(OSError):
            for other in stem.parent.iterdir():
                if other.name.startswith(stem.name) and other != copy:
                    other.unlink()


def _source(station: Path) -> Path:
    return copy if os.path.isfile(copy := _copy(station, _text(station))) else station


def _text(path: Path) -> bytes:
    """Whoever loads the file says what is wrong with one that cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
    return b""


def _stem(station: Path) -> Path:
    folder, name = os.path.split(os.path.realpath(station))
    return Path(folder, f".{name}.before-")


def _copy(station: Path, refused: bytes) -> Path:
    return Path(f"{_stem(station)}{hashlib.sha256(refused).hexdigest()[:16]}")
