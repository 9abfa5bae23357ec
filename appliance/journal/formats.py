"""Rows as JSON, as CSV and as lines for a person, and times as a person writes them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from appliance.journal.image_store import KeptImage
from appliance.journal.schema import Event, Gap, Record, time_of

Row = Record | Gap | Event | KeptImage
RECORD_COLUMNS = (
    *("type", "time", "epoch", "item", "verdict", "reason", "classes", "score", "latency_ms", "lot", "tag", "frame"),
    *("job", "model", "checksum", "setup", "sample", "last_item", "utc", "job_name"),
)
EVENT_COLUMNS = ("time", "epoch", "kind", "actor", "text", "utc")
_TYPES = {Record: "item", Gap: "gap", Event: "event", KeptImage: "image"}
_AS_THEY_ARE = (str, int, type(None), dict)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# A spreadsheet set to another separator starts a cell after that one too, quoted or not.
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=["\s]{0,64}[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\s'])""")
_COUNT = re.compile("0|[1-9][0-9]{0,10}")
_CONVERTED = re.compile(
    rf"(?:(?=.*\d)(?:[\d\s.,:/%$()+-]|(?<=\d)e(?=[\d+-])|{_MONTH}|[ap]m)+|true|false|#\S+[!?A])",
    re.IGNORECASE,
)


def moment(text: str) -> datetime:
    """A time, local unless it has a zone and today's unless it has a date, or an age such as 8h. Raises ValueError."""
    text = re.sub(r"(^|[ T])(?=\d:\d\d)", r"\g<1>0", text.strip())
    try:
        if text.lower() == "now":
            return datetime.now(UTC)
        if re.match(r"\d\d:", text):
            text = f"{datetime.now():%F} {text}"
        if ago := re.fullmatch(r"(\d+)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ValueError("write a time such as 2027-03-01 06:00, 10:30 or now, or an age such as 8h.") from None


def plain(row: Row) -> dict[str, Any]:
    """JSON values. A challenge's sample has a `type` of its own, so that nobody who counts items counts it."""
    return {"type": _type(row), **_plain(row)}


def cell(text: str | None) -> str | None:
    """Text that a spreadsheet would run, or turn into another number or a date, gets an apostrophe in front."""
    return text if not text or _COUNT.fullmatch(text) else _guarded(text)


@lru_cache(maxsize=256)
def _guarded(text: str) -> str:
    text = _FORMULA.sub(r"\1'", text.replace("\0", "?"))
    return f"'{text}" if len(text) < 256 and _CONVERTED.fullmatch(text) else text


def csv_lines(
    rows: Iterable[Row],
    events: bool = False,
    semicolons: bool = False,
    samples: bool = False,
    dimensions: Sequence[str] = (),
) -> Iterator[str]:
    """To be written as UTF-8, which the first line's byte order mark tells Excel.

    A challenge's samples are left out unless asked for, because a spreadsheet's rows get counted. Each of
    `dimensions` gets a column.
    """
    line = csv.writer(SimpleNamespace(write=str), delimiter=";" if semicolons else ",").writerow  # gives what it writes
    point = "," if semicolons else "."
    yield "\ufeff" + line(EVENT_COLUMNS if events else [*RECORD_COLUMNS, *(cell(f"{name}_mm") for name in dimensions)])
    for row in rows:
        if samples or _type(row) != "challenge":
            yield line(_cells(row, point) + ([] if events else _dimension_cells(row, dimensions, point)))


def text_line(row: Row) -> str:
    words: list[str | None]
    if isinstance(row, Gap):
        ids = f"ids {row.first} to {row.last}" if row.first <= row.last else "items not counted"
        until = f"until {row.until.astimezone():%F %T}" if row.until else "still open"
        words = [f"{row.epoch}-{'':<7} gap   ", f"{ids}, {until}: {row.reason}"]
    elif isinstance(row, Event):
        words = [f"{row.epoch:<4} {row.kind:<12}", row.actor, row.text]
    else:
        words = [f"{row.epoch}-{row.item:<7} {row.verdict:<6}"]
        if isinstance(row, KeptImage):
            words += [str(row.frame), f"(reviewed: {row.review.verdict})" if row.review else None]
        else:
            words += [row.sample and f"(challenge: {row.sample})", row.tag and f"[{row.tag}]"]
            words.append(row.job_name and f"{row.job_name}:")
        words.append(row.reason or ", ".join(f"{finding.label} {finding.score:.2f}" for finding in row.findings))
        if isinstance(row, Record):
            words += [f"{name}={value:.4f}" for name, value in row.dimensions.items()]
    line = " ".join([f"{time_of(row).astimezone():%F %T.%f}"[:-3], *filter(None, words)]).rstrip()
    return "".join(letter if letter.isprintable() else "?" for letter in line)


def _type(row: Row) -> str:
    return "challenge" if isinstance(row, Record) and row.sample else _TYPES[type(row)]


def _plain(value: Any) -> Any:
    if isinstance(value, _AS_THEY_ARE):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else None  # JSON has no NaN or infinity.
    if isinstance(value, datetime):
        return value.isoformat("T", "milliseconds")
    if isinstance(value, Path):
        return str(value)
    if names := getattr(value, "__match_args__", None):  # the fields of a dataclass or a named tuple
        return {name: _plain(getattr(value, name)) for name in names}
    return [_plain(each) for each in value]


def _cells(row: Row, point: str) -> list[Any]:
    """In the order of the columns."""
    at = time_of(row)
    local, second = _second(int(at.timestamp()))
    utc = f"{second}.{at.microsecond // 1000:03}+00:00"
    if isinstance(row, Event):
        return [local, row.epoch, cell(row.kind), cell(row.actor), cell(row.text), utc]
    if isinstance(row, Gap):
        known = {"type": "gap", "time": local, "epoch": row.epoch, "item": row.first, "last_item": row.last, "utc": utc}
        return list(map((known | {"reason": cell(row.reason)}).get, RECORD_COLUMNS))
    assert isinstance(row, Record)
    return [
        _type(row),
        local,
        row.epoch,
        row.item,
        row.verdict,
        cell(row.reason),
        cell(" | ".join(dict.fromkeys([finding.label for finding in row.findings]))) if row.findings else None,
        None if row.score is None else f"{row.score:.6g}".replace(".", point),
        None if row.latency_ms is None else f"{row.latency_ms:.6g}".replace(".", point),
        cell(row.lot),
        cell(row.tag),
        None if row.frame is None else cell(str(row.frame)),  # A file's time has more digits than Excel keeps.
        *_of_setup(row.job, row.model, row.checksum, row.setup, row.sample),
        None,
        utc,
        cell(row.job_name),
    ]


def _dimension_cells(row: Row, names: Sequence[str], point: str) -> list[str | None]:
    measured = row.dimensions if isinstance(row, Record) else {}
    return [f"{measured[name]:.4f}".replace(".", point) if name in measured else None for name in names]


@lru_cache(maxsize=16)
def _of_setup(job: str | None, model: str, checksum: str, setup: int, sample: str | None) -> tuple[Any, ...]:
    return cell(job), cell(model), cell(checksum), setup, cell(sample)


@lru_cache(maxsize=1)
def _second(second: int) -> tuple[str, str]:
    """Local, and UTC."""
    return f"{datetime.fromtimestamp(second):%F %T}", f"{datetime.fromtimestamp(second, UTC):%FT%T}"
