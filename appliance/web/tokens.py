"""What a program on the box needs to reach a station's pages: their two secrets and their address."""

import fcntl
import hmac
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.journal.disk import Beside
from appliance.web.settings import WebSettings

# The two secrets of a station's pages.
#
# - The operator's token is made on first use and lives in one file, which other users cannot read. It is in no setting,
#   so it cannot reach the journal.
# - The viewer's token is derived from it, and changes nothing. It is what a scraper and a browser's cookie hold.

_SHAPE = re.compile(r"[A-Za-z0-9._~+/=-]{20,256}")


@dataclass(frozen=True, slots=True)
class Tokens:
    operator: str = field(repr=False)

    @property
    def viewer(self) -> str:
        return hmac.new(self.operator.encode(), b"linesift viewer", "sha256").hexdigest()

    def may_act(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self.operator.encode())

    def may_look(self, given: str) -> bool:
        return self.may_act(given) or hmac.compare_digest(given.encode(), self.viewer.encode())


def token_path(settings: WebSettings, journal: Path) -> Path:
    return settings.token_file or Beside.TOKEN.of(journal)


def provide_tokens(path: Path) -> Tokens:
    if not os.path.exists(path):
        write_private(path, secrets.token_urlsafe(32) + "\n")
    return read_tokens(path)


def read_tokens(path: Path) -> Tokens:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"{path}: is not a file. Correct web.token_file.")
        if mode & stat.S_IRWXO:
            raise InputError(f"{path}: every user can reach this token. Run 'chmod 600' on it, or delete it.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            token = file.read(1024).strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. It is made by the running station, for its user.") from None
    if not _SHAPE.fullmatch(token):
        raise InputError(
            f"{path}:1: is no token. Write 20 to 256 ASCII letters and digits as UTF-8, or delete it to have one made."
        )
    return Tokens(token)


def write_private(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose a folder that you may write.") from None


# Where a station's pages are, for programs on the box.
#
# The server holds a lock on the file. So one that a crash left behind is not believed, and no browser is sent, token in
# hand, to whatever has that port now.


@contextmanager
def announced(journal: Path, address: str) -> Iterator[None]:
    path = Beside.ADDRESS.of(journal)
    write_private(path, address + "\n")
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
        path.unlink(missing_ok=True)


def served_address(journal: Path) -> str | None:
    try:
        with Beside.ADDRESS.of(journal).open(encoding="utf-8") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Ask as the station's user, or with sudo.") from None
    return None
