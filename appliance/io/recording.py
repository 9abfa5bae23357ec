"""A recording is a folder: `frames/` with one lossless file a frame, and an index with a JSON line for each.

The index is written line by line, after the frame's file, so a recording that was cut short is still whole.
"""

import codecs
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError, field_validator

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.images import image_files
from appliance.records import Verdict

INDEX = "recording.jsonl"
FRAMES = "frames"
AREA = "area.yaml"
"""In a folder of captures: the `region` and `mask` that were drawn on the set-up page."""
MAX_INDEX_BYTES = 256 << 20


class Take(BaseModel):
    """One exposure. It has a `file`, or the `flaw` for which it has none. `verdict` and `score` are as first judged."""

    file: str | None = None
    flaw: str = ""
    id: int | None = None
    seconds: float | None = None
    simulated: bool | None = None
    job: int | None = None
    verdict: Verdict | None = None
    score: float | None = None
    warning: str = ""

    @field_validator("file")
    @classmethod
    def _inside(cls, file: str | None) -> str | None:
        if file and (PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts):
            raise ValueError("must lie inside the recording")
        return file

    def line(self) -> str:
        return self.model_dump_json(exclude_defaults=True) + "\n"


def view_name(file: str, view: int) -> str:
    """The name, without its extension, of a view that is cut from a take's frame."""
    return f"{'-'.join(PurePosixPath(file).with_suffix('').parts).removeprefix(FRAMES + '-')}-{view}"


def read_recording(folder: Path) -> list[Take]:
    """A folder of pictures with no index is a recording too, of which nothing but the pixels is known."""
    index = folder / INDEX
    if not folder.is_dir():
        raise InputError(f"{folder}: is no folder. Give one that 'linesift record' wrote, or a folder of frames.")
    if not index.exists():
        return [Take(file=file.relative_to(folder).as_posix()) for file in image_files([folder])]
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise InputError(f"{index}: over {MAX_INDEX_BYTES >> 20} MiB. Split the recording.")
    takes = []
    for number, line in enumerate(index.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            takes += [Take.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            slip = error.errors()[0]
            what = " ".join([*map(str, slip["loc"]), slip["msg"]])
            raise InputError(f"{index}:{number}: {what}. Restore that line or delete it, and save as UTF-8.") from None
    if not takes:
        raise InputError(f"{index}: lists no frame. Record again.")
    return takes


def write_index(folder: Path, takes: Iterable[Take]) -> None:
    write_whole(folder / INDEX, "".join(take.line() for take in takes).encode(), 0o644)
