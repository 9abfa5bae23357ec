"""Where a station's pages are, for programs on the box.

The server holds a lock on the file. So one that a crash left behind is not believed, and no browser is sent, token in
hand, to whatever has that port now.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from appliance.errors import InputError
from appliance.journal.places import Beside
from appliance.web.tokens import write_private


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
