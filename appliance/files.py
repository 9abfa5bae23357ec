"""Files and folders that are never left half written."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from appliance.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """For a command's output, which takes its name only once it is complete. A device or a pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".new-{os.urandom(8).hex()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[None]:
    """For a set of files that is of use only whole. After an error or Ctrl-C, the folder is as it was found."""
    existed = path.exists()
    if existed and any(path.iterdir()):
        raise InputError(f"{path}: is not empty, and old files must not mix with these. Name a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for entry in path.iterdir() if existed else [path]:
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry)
        raise


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """For state that must outlast a power cut. Readers see the old content or the new, never more open than `mode`."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-", delete=False) as file:
        try:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
            os.replace(file.name, path)
        except OSError:
            os.unlink(file.name)
            raise
    sync(path.parent)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
