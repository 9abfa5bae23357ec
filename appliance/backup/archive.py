"""A backup's file: a ZIP archive of regular files and a manifest, whose comment is the SHA-256 of all before it.

- The digest finds damage anywhere in the file. It is no signature, so an archive is not trusted for having one.
- Nothing is written outside the folder that is given, and no link, device or set-user-id file is ever made.
- Files keep their permissions. Folders are their owner's alone, since a folder may have been what kept a secret.
"""

import hashlib
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from pydantic import ConfigDict, ValidationError

from appliance.errors import InputError
from appliance.files import replacing, sync
from appliance.settings import MAX_BYTES, Settings

FORMAT = 1
MANIFEST = "linesift-backup.json"
FOLDER = "station"
"""Holds every other file, so that no name can clash with the manifest's."""
MARK = b"linesift backup sha256 "
DIGEST_CHARACTERS = 64
MAX_FILES = 2_000_000
SPARE_BYTES = 64 << 20
"""Left free on a disk, since a running station may share it."""
BLOCK_BYTES = 4096
CHUNK_BYTES = 1 << 20
COMPRESSED = (".png", ".jpg", ".jpeg", ".npz")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError)


class _Format(Settings):
    model_config = ConfigDict(extra="ignore")
    format: int = FORMAT


class Manifest(_Format):
    """`shipped` names the bundles that the station took from its release. The backup has a copy of each."""

    software: str
    made: datetime
    station_file: str
    records: bool
    shipped: list[str]


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names: set[PurePosixPath] = set()

    def add_file(self, name: PurePosixPath, source: Path, mode: int | None = None) -> None:
        """Follows a link. A name that was added before is passed over."""
        if name not in self.names:
            with source.open("rb") as file, self._entry(name, mode or os.fstat(file.fileno()).st_mode) as entry:
                shutil.copyfileobj(file, entry, CHUNK_BYTES)

    def add_bytes(self, name: PurePosixPath, data: bytes, mode: int) -> None:
        with self._entry(name, mode) as entry:
            entry.write(data)

    @contextmanager
    def _entry(self, name: PurePosixPath, mode: int) -> Iterator[BinaryIO]:
        if not is_plain_name(str(name)):
            raise InputError(f"{name}: has a name that a backup cannot hold. Rename it, in printable UTF-8.")
        if len(self.names) >= MAX_FILES:
            raise InputError(f"a backup holds up to {MAX_FILES:,} files. Leave out --records.")
        self.names.add(name)
        info = zipfile.ZipInfo(f"{FOLDER}/{name}", datetime.now().timetuple()[:6])
        info.date_time = max(info.date_time, (1980, 1, 1, 0, 0, 0))  # ZIP's first day, for a box with no clock.
        info.external_attr = (stat.S_IFREG | mode & 0o777) << 16
        info.compress_type = zipfile.ZIP_STORED if name.suffix.lower() in COMPRESSED else zipfile.ZIP_DEFLATED
        with self._archive.open(info, "w", force_zip64=True) as entry:
            yield entry  # type: ignore[misc]


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Writer]:
    """The file holds secrets, so only its owner can read it. It takes its name only once it is whole and on disk."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is no ordinary file. Name a file for the backup.")
    with replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = MARK + b"0" * DIGEST_CHARACTERS
            archive.writestr(zipfile.ZipInfo(MANIFEST), manifest.model_dump_json(indent=2))
            yield Writer(archive)
        file.flush()
        with open(file.name, "rb") as written:
            digest = _digest(written)
        file.seek(-DIGEST_CHARACTERS, os.SEEK_END)
        file.write(digest)
        file.flush()
        os.fsync(file.fileno())
    sync(path.resolve().parent)


class Reader:
    """Refuses a damaged archive, and one that holds anything but regular files with plain names."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._archive = archive
        self.manifest = self._read_manifest()
        self._entries = [info for info in archive.infolist() if info.filename != MANIFEST]
        if len(self._entries) > MAX_FILES:
            raise self.refusal(f"it has over {MAX_FILES:,} files")
        names = {PurePosixPath(info.filename) for info in self._entries}
        if len(names) < len(self._entries) or any(parent in names for name in names for parent in name.parents):
            raise self.refusal("two of its files have one name")
        for info in self._entries:
            folder, _, name = info.orig_filename.partition("/")
            if folder != FOLDER or not is_plain_name(name) or not stat.S_ISREG(info.external_attr >> 16):
                raise self.refusal(f"{info.orig_filename[:200]!r} is no ordinary file in the station's folder")
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self.refusal("it is compressed by an unknown method")
        if PurePosixPath(FOLDER, self.manifest.station_file) not in names or "/" in self.manifest.station_file:
            raise self.refusal("it has no station file")

    @property
    def size(self) -> int:
        """On a disk. No file gives more bytes than it declares."""
        return sum(info.file_size + BLOCK_BYTES for info in self._entries)

    def extract(self, folder: Path) -> None:
        """Into an empty folder. Everything is on the disk when it returns."""
        folders = {folder}
        for info in self._entries:
            target = folder / PurePosixPath(info.filename).relative_to(FOLDER)
            for parent in reversed([parent for parent in target.parents if parent.is_relative_to(folder)]):
                if parent not in folders:
                    parent.mkdir(0o700)
                    folders.add(parent)
            with self._archive.open(info) as entry, target.open("xb") as file:
                os.fchmod(file.fileno(), info.external_attr >> 16 & 0o777)
                shutil.copyfileobj(entry, file, CHUNK_BYTES)
                file.flush()
                os.fsync(file.fileno())
        for each in folders:
            sync(each)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self._path}: {reason}. Nothing was restored. Use a file that 'linesift backup' wrote.")

    def _read_manifest(self) -> Manifest:
        info = next((info for info in reversed(self._archive.infolist()) if info.filename == MANIFEST), None)
        plain = info and info.compress_type == zipfile.ZIP_STORED and info.file_size <= MAX_BYTES
        text = self._archive.read(MANIFEST) if plain else b""
        try:
            if (written := _Format.model_validate_json(text).format) > FORMAT:
                raise InputError(f"{self._path}: has format {written}, from a later release. Upgrade linesift.")
            return Manifest.model_validate_json(text)
        except ValidationError:
            raise self.refusal("it has no valid manifest") from None


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name one that 'linesift backup' wrote.")
    damaged = f"{path}: is damaged or cut short, or is no backup. Nothing was restored. Copy it again."
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(MARK) - DIGEST_CHARACTERS))
        ending = file.read()
        if not ending.startswith(MARK) or ending != MARK + _digest(file):
            raise InputError(damaged)
        try:
            with zipfile.ZipFile(file) as archive:
                yield Reader(path, archive)
        except _DAMAGE:
            raise InputError(damaged) from None


def is_plain_name(name: str) -> bool:
    """It is relative, and stays below the folder that it starts from."""
    return name.isprintable() and all(part not in ("", ".", "..") for part in name.split("/"))


def require_room(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size + SPARE_BYTES:
        raise InputError(f"{folder}: has {free >> 20:,} MB free, and {size + SPARE_BYTES >> 20:,} MB are needed.")


def _digest(file: BinaryIO) -> bytes:
    """Of all but the place where the digest itself stands."""
    left = file.seek(0, os.SEEK_END) - DIGEST_CHARACTERS
    file.seek(0)
    digest = hashlib.sha256()
    while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
        digest.update(chunk)
        left -= len(chunk)
    return digest.hexdigest().encode()
