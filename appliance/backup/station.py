"""What a backup holds of a station, and how it becomes a station again.

- A backup is the station's folder as it should be on the other box. Whatever the station file names outside its folder
  is moved inside, and that path is changed in the file. So a restore writes to one folder and nowhere else.
- Files are found by the types of the keys, `LocalPath` and `ModelName`. A new key that names a file needs nothing here.
- Only what the station names or keeps beside its journal is taken, never the rest of its folder.
- The station goes on running. Its databases are copied in one read each, which does not hold their writers up.
"""

import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from appliance.backup import archive
from appliance.errors import InputError
from appliance.files import sync
from appliance.images import SUFFIXES, files_under
from appliance.imaging.scan import Scan, load_scan, save_scan
from appliance.journal import audit, schema, snapshot
from appliance.journal.disk import Beside
from appliance.journal.reader import JournalReader
from appliance.runtime.last_good import starting
from appliance.runtime.overrides import Overrides
from appliance.runtime.settings import Sections
from appliance.settings import NamedPath
from appliance.stations.table import load_station
from appliance.vision.detect.bundle import MANIFEST, SHIPPED, load_bundle, shipped_names

OF_THE_BOX = ("device", "folder")
"""Keys that name a device or another machine's share. They stay as they are, and nothing is copied."""
MADE_AT_START = ("token_file",)
BESIDE = (Beside.CHOICES, Beside.BUNDLES, Beside.CHALLENGE, Beside.TOKEN)
"""In the order of copying: a promotion names a bundle that is stored already."""
OUTSIDE = "outside"
_SCALAR = re.compile(r"(?P<anchor>(?:[&!]\S*\s+)*).*?(?P<space>\s*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Outcome:
    file: Path
    notes: list[str]


class _Layout:
    """Where each path that the station file names goes in the backup."""

    def __init__(self, station: Path) -> None:
        named: list[NamedPath] = []
        self.config = load_station(station, named)
        self.shipped = sorted({str(each.typed) for each in named if _is_shipped(each)})
        self.named = [each for each in named if each.key not in OF_THE_BOX and not _is_shipped(each)]
        folder = station.resolve().parent
        free = (name for number in itertools.count(1) if not (folder / (name := f"{OUTSIDE}/{number}")).exists())
        self.places: dict[Path, PurePosixPath] = {}
        for path in dict.fromkeys(each.placed for each in self.named):
            if path.is_relative_to(folder) and ".." not in path.relative_to(folder).parts:
                self.places[path] = PurePosixPath(path.relative_to(folder))
            else:
                self.places[path] = PurePosixPath(next(free), Path(os.path.abspath(path)).name)
        self.journal = self.places[self.config.journal.path]

    @property
    def moved(self) -> dict[tuple[str, Path], PurePosixPath]:
        """The new value for each key and path that would lead nowhere on the other box."""
        places = {(each.key, each.typed): self.places[each.placed] for each in self.named}
        return {(key, typed): place for (key, typed), place in places.items() if typed != place}

    def beside(self, which: Beside) -> PurePosixPath:
        return PurePosixPath(which.of(Path(self.journal)))


def back_up(station: Path, out: Path, records: bool) -> Outcome:
    with starting(station) as source:
        layout = _Layout(source)
    config = layout.config
    journal = config.journal.path
    overrides = Overrides.load(config)
    files = dict(_files(layout, source, out))
    if out.resolve() in {path.resolve() for path in (station, journal, *files.values())}:
        raise InputError(f"{out}: is one of the station's own files. Name another with --out.")
    manifest = archive.Manifest(
        software=version("linesift"),
        made=datetime.now(UTC),
        station_file=station.name,
        records=records,
        shipped=layout.shipped,
    )
    _require_bundles(layout, overrides)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    size = sum(file.stat().st_size for file in files.values()) + (snapshot.bytes_needed(journal) if records else 0)
    archive.require_room(out.resolve().parent, size)
    with (
        archive.writing(out, manifest) as writer,
        tempfile.TemporaryDirectory(".tmp", ".", out.resolve().parent) as work,
    ):
        writer.add_bytes(PurePosixPath(station.name), _with_paths(source, layout.moved), station.stat().st_mode)
        writer.add_bytes(layout.beside(Beside.CHOICES), overrides.model_dump_json(indent=2).encode(), 0o644)
        for each in layout.named:
            if each.key == "positions":
                copy = _without_echo(each.placed, Path(work, "positions.npz"))
                writer.add_file(layout.places[each.placed], copy, each.placed.stat().st_mode)
        for name, file in files.items():
            writer.add_file(name, file)
        mode = journal.stat().st_mode if journal.exists() else 0o640
        snapshot.copy_journal(journal, Path(work, "journal"), records)
        writer.add_file(layout.journal, Path(work, "journal"), mode)
        annex = Beside.ANNEX.of(journal)
        if records and (annex / schema.AUXILIARY_FILE).exists():
            place = layout.beside(Beside.ANNEX)
            snapshot.copy_images(
                journal, Path(work, "annex"), lambda file: writer.add_file(place / file.relative_to(annex), file)
            )
            writer.add_file(place / schema.AUXILIARY_FILE, Path(work, "annex"), mode)
    notes = [f"{typed} is {place} in the backup" for (_, typed), place in layout.moved.items()]
    if source != station:
        notes.append(f"a reload refused the last edit of {station}, so the backup has the settings from before it")
    elif changes := _not_in_force(overrides.over(config)):
        notes.append(f"the backup has edits of {station} that the running station has not loaded: {changes}")
    return Outcome(out, notes)


def restore(backup: Path, folder: Path) -> Outcome:
    """The station is unpacked and checked in a hidden folder, and moved into place only if all is well."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty, and a restore overwrites nothing. Name a new folder.")
    folder = folder.resolve()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    with archive.reading(backup) as reader:
        archive.require_room(nearest, reader.size)
        name = reader.manifest.station_file
        with tempfile.TemporaryDirectory(".tmp", ".restore-", nearest) as work:
            reader.extract(Path(work))
            try:
                notes = _settle(Path(work, name), reader.manifest)
            except InputError as error:
                raise reader.refusal(str(error).replace(f"{work}/", "").rstrip(".")) from None
            if os.geteuid() == 0 and nearest == folder:  # The folder was made for the station's user.
                for made in Path(work).rglob("*"):
                    os.chown(made, folder.stat().st_uid, folder.stat().st_gid)
            folder.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            # The station file goes last, so a power cut leaves no station that would start with a part missing.
            for entry in sorted(Path(work).iterdir(), key=lambda entry: entry.name == name):
                entry.rename(folder / entry.name)
    sync(folder)
    named: list[NamedPath] = []
    load_station(folder / name, named)
    absent = dict.fromkeys(each.placed for each in named if each.key in OF_THE_BOX and not each.placed.exists())
    return Outcome(
        folder / name, notes + [f"the station needs {path}, which this box does not have" for path in absent]
    )


def _is_shipped(named: NamedPath) -> bool:
    return named.bundle and str(named.typed) in shipped_names() and not named.placed.is_dir()


def _files(layout: _Layout, station: Path, out: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    """Each file's name in the backup, and its place on this box."""
    journal = layout.config.journal.path
    sources = {layout.places[each.placed]: each.placed for each in layout.named if each.placed != journal}
    for each in layout.named:
        if each.placed != journal and each.key not in MADE_AT_START and not each.placed.exists():
            raise InputError(f"{each.placed}: does not exist, and '{each.key}' in {station} names it. Correct that.")
    sources |= {PurePosixPath(name): SHIPPED / name for name in layout.shipped}
    sources |= {layout.beside(which): which.of(journal) for which in BESIDE}
    no_pictures = SUFFIXES if layout.config.kind == "kiosk" else ()
    for place, source in sources.items():
        if source.is_file():
            yield place, source
        for file in filter(Path.is_file, _inside(source) if source.is_dir() else ()):
            # A named folder may be the station's own, with its live journal and older backups.
            shared = file.parent == journal.parent and file.name.startswith(journal.name)
            if not shared and file.resolve() != out.resolve() and file.suffix.lower() not in no_pictures:
                yield place / file.relative_to(source), file


def _inside(folder: Path) -> list[Path]:
    """Of a bundle's folder only the top level, since a training run leaves much more below it."""
    if (folder / MANIFEST).exists():
        return sorted(folder.iterdir())
    unreadable: list[OSError] = []
    list(os.walk(folder, onerror=unreadable.append))
    if unreadable:
        raise unreadable[0]
    return files_under(folder)


def _without_echo(scan_file: Path, copy: Path) -> Path:
    """A kiosk takes only the positions from this scan, whose echo could be of anything."""
    scan = load_scan(scan_file)
    save_scan(copy, Scan(np.zeros_like(scan.echo), scan.aperture))
    return copy


def _require_bundles(layout: _Layout, overrides: Overrides) -> None:
    """Each must match its checksum."""
    for each in layout.named:
        if each.bundle:
            load_bundle(each.placed)
    for promotion in overrides.promotions:
        load_bundle(layout.config.journal.path.parent / promotion.folder)


def _with_paths(station: Path, moved: dict[tuple[str, Path], PurePosixPath]) -> bytes:
    """The station file with these values replaced, and all else as it was, comments too."""
    data = station.read_bytes()
    encoding = str(yaml.reader.Reader(data).encoding)
    text = data.decode(encoding)
    edits = {
        (node.start_mark.index, node.end_mark.index): moved[key, Path(node.value)]
        for key, node in _scalars(yaml.compose(text, yaml.SafeLoader), "")
        if (key, Path(node.value)) in moved
    }
    for (start, end), place in sorted(edits.items(), reverse=True):
        old = _SCALAR.fullmatch(text[start:end])
        assert old is not None
        quoted = json.dumps(f"./{place}", ensure_ascii=False)
        text = f"{text[:start]}{old['anchor']}{quoted}{old['space']}{text[end:]}"
    return text.encode(encoding)


def _scalars(node: yaml.Node | None, key: str) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each value, with the key that it stands under."""
    if isinstance(node, yaml.ScalarNode):
        yield key, node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _scalars(item, key)
    elif node is not None:
        for name, value in node.value:
            yield from _scalars(value, str(name.value))


def _not_in_force(config: Sections) -> str:
    """How these settings differ from those of the station, if it is running."""
    if not config.journal.path.exists():
        return ""
    with JournalReader(config.journal.path) as reader:
        running = reader.memo("settings", "") if reader.in_use() else None
    settings = audit.without_secrets(json.loads(config.model_dump_json()))
    return "; ".join(audit.changes(running.data, settings)) if running else ""


def _settle(station: Path, manifest: archive.Manifest) -> list[str]:
    """Checks an unpacked station, and fits it to this box."""
    folder = station.parent
    notes = []
    for name in manifest.shipped:  # A folder of that name beside the station file takes a shipped bundle's place.
        if name in shipped_names() and load_bundle(folder / name).checksum == load_bundle(name).checksum:
            shutil.rmtree(folder / name)
        else:
            notes.append(f"this release ships another '{name}', so the station uses the backup's copy in its folder")
    layout = _Layout(station)
    if outside := [typed for (_, typed) in layout.moved]:
        raise InputError(f"its station file names {outside[0]}, which is outside its folder")
    config = layout.config
    snapshot.require_sound(config.journal.path)
    saved = Overrides.read(config)
    overrides = Overrides(lot=saved.lot, job=saved.job)
    for each in saved.promotions:  # Each notes the path that it overrides, which may have changed.
        if not archive.is_plain_name(each.folder):
            raise InputError(f"a promotion names {each.folder}, which is outside its folder")
        stored = config.journal.path.parent / each.folder
        overrides = overrides.promoted(config, each.job, each.key, stored, each.camera)
    overrides.save(config)
    _require_bundles(layout, overrides)
    if manifest.software != version("linesift"):
        notes.append(f"the backup is from linesift {manifest.software}, and this is {version('linesift')}")
    return notes
