"""`linesift journal` and `report`."""

import json
import re
import sys
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import json_option
from appliance.cli.run import signed
from appliance.errors import InputError

if TYPE_CHECKING:
    from appliance.journal.formats import Row
    from appliance.journal.reader import JournalReader, Search

SHOWN = 50
_AT_ONCE = 1000
_FOLDER = click.Path(file_okay=False, path_type=Path)
_NUMBER = r"\s*(-?\d{1,9}(?:\.\d+)?)\s*"


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    from appliance.journal.formats import moment

    try:
        return moment(text) if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _id(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,18})-(\d{1,18})", text)):
        raise click.BadParameter("write the epoch and the item, such as 3-1042.")
    return int(found[1]), int(found[2])


def _boxes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[Any] | None:
    found = [re.fullmatch("(.+):" + ",".join([_NUMBER] * 4), text) for text in texts]
    if not all(found):
        raise click.BadParameter("write a class and two corners in the frame's pixels, such as dent:410,220,452,260.")
    return [(box[1], tuple(map(float, box.groups()[1:]))) for box in found if box] or None


_file_argument = click.argument("file", type=click.Path(path_type=Path), metavar="STATION.yaml|JOURNAL.db")
_since_option = click.option(
    "--since", callback=_moment, help="A time, such as 10:30 or 2027-03-01T06:00, or an age: 90s, 8h, 2d."
)
_until_option = click.option("--until", callback=_moment, help="The same.")


@click.command()
@_file_argument
@click.option("--lot", help="Only this lot.")
@_since_option
@_until_option
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html", help="The HTML file.")
@json_option
def report_command(
    file: Path, lot: str | None, since: datetime | None, until: datetime | None, out: Path, as_json: bool
) -> None:
    """Write a printable report of a lot, of a shift, or of the whole journal. The station may be running."""
    from appliance.files import replacing
    from appliance.journal.reader import JournalReader, Search
    from appliance.journal.report.figures import Figures
    from appliance.journal.report.page import report_page

    path = _journal(file)
    if out.resolve() in (file.resolve(), path.resolve()):
        raise InputError(f"{out}: is the station's own file. Name an HTML file with --out.")
    with JournalReader(path) as reader:
        figures = Figures(reader, Search(since, until, lot=lot or None))
    page = report_page(figures, path)
    with replacing(out) as opened:
        opened.write(page)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in figures.totals.items())
    click.echo(json.dumps({"file": str(out), **figures.summary()}) if as_json else f"{out}: {counts}")


@click.command()
@_file_argument
@_since_option
@_until_option
@click.option("--verdict", type=click.Choice(["pass", "reject", "fault"]))
@click.option("--class", "label", help="Only items with a finding of this class.")
@click.option("--lot")
@click.option("--tag", help="The outside's id: a controller's count, a PLC's item id, a file's name.")
@click.option("--epoch", type=click.IntRange(1, 2**62), help="Only this boot.")
@click.option("--samples", is_flag=True, help="Only the parts of challenge tests, which are no product.")
@click.option("--job", help="Of kept images, only those of the job with this name or number.")
@click.option("--camera", help="Of kept images, this camera's. [default: all, or for an export the first]")
@click.option(
    "--last", type=click.IntRange(1, 10**6), help=f"Only the newest N. [default: {SHOWN} as text with no --lot]"
)
@click.option("--summary", is_flag=True, help="Count by verdict.")
@click.option("--classes", is_flag=True, help="Count by class.")
@click.option("--events", is_flag=True, help="Show the audit trail.")
@click.option("--images", is_flag=True, help="List the kept images and their reviews.")
@click.option("--setup", type=click.IntRange(1, 2**62), help="Print the settings behind records with this setup.")
@click.option("--review", callback=_id, metavar="EPOCH-ITEM", help="Confirm or correct an item with a kept image.")
@click.option("--as", "truth", type=click.Choice(["pass", "reject"]), help="What the reviewed item really is.")
@click.option("--box", "boxes", multiple=True, callback=_boxes, metavar="CLASS:X0,Y0,X1,Y1", help="A defect on it.")
@click.option("--export", type=_FOLDER, help="Write the reviewed images to this new folder, labelled for training.")
@click.option("--export-frames", type=_FOLDER, help="Write the kept frames to this new folder, as a recording.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@click.option("--semicolons", is_flag=True, help="With --csv: semicolons and decimal commas, as in much of Europe.")
@json_option
def journal_command(file: Path, last: int | None, as_json: bool, as_csv: bool, **given: Any) -> None:
    """Show what a station recorded, oldest first. It may be running."""
    from dataclasses import fields

    from appliance.journal.reader import JournalReader, Search

    search = Search(**{field.name: given.pop(field.name) for field in fields(Search)})
    task = _task(given, as_json, as_csv, search)
    path = _journal(file)
    with JournalReader(path) as reader:
        if task in ("images", "review", "export", "export_frames") and reader.kind() == "kiosk":
            raise InputError(f"{file}: is a kiosk's, which keeps no image. Train it on scans of a phantom.")
        job = None if given["job"] is None else reader.job_number(given["job"])
        if task == "setup":
            click.echo(json.dumps(reader.settings(given["setup"]), indent=None if as_json else 2))
        elif task == "summary":
            counts = reader.counts(search)
            _say({"items": sum(counts.values()), **counts, "gaps": len(reader.gaps(search))}, as_json)
        elif task == "classes":
            _say(reader.classes(search), as_json)
        elif task in ("export", "export_frames"):
            _say(_export(path, search, job, last, given[task], task == "export", given["camera"] or "main"), as_json)
        elif task == "review":
            _show(_review(path, given["review"], given["truth"], given["boxes"], given["camera"]), as_json)
        elif as_csv:
            rows = _rows(reader, task, search, None, last)
            _show_csv(rows, task == "events", search, given["semicolons"], reader.dimension_names())
        else:
            most = last or (None if as_json or search.lot else SHOWN)
            _show(_rows(reader, task, search, job, most, given["camera"]), as_json)


def _journal(file: Path) -> Path:
    if file.suffix.lower() not in (".yaml", ".yml"):
        return file
    from appliance.stations.table import journal_of

    return journal_of(file)


def _task(given: dict[str, Any], as_json: bool, as_csv: bool, search: "Search") -> str:
    tasks = ("summary", "classes", "events", "images", "setup", "review", "export", "export_frames")
    task, *others = [name for name in tasks if given[name]] or ["records"]
    of_images = task in ("images", "export", "export_frames")
    for wrong, cure in (
        (others, f"give only one of --{', --'.join([task, *others]).replace('_', '-')}."),
        (as_csv and (as_json or task not in ("records", "events")), "--csv goes with records or --events alone."),
        (given["semicolons"] and not as_csv, "--semicolons goes with --csv."),
        (task == "review" and not given["truth"], "--review needs --as pass or --as reject."),
        (task != "review" and (given["truth"] or given["boxes"]), "--as and --box go with --review."),
        (given["job"] is not None and not of_images, "--job goes with --images, --export or --export-frames."),
        (given["camera"] and not (of_images or task == "review"), "--camera goes with kept images or --review."),
        (of_images and (search.tag or search.samples), "kept images have no --tag, and none is of --samples."),
    ):
        if wrong:
            raise click.UsageError(cure)
    return task


def _rows(
    reader: "JournalReader", task: str, search: "Search", job: int | None, last: int | None, camera: str | None = None
) -> "Iterable[Row]":
    from appliance.journal.image_store import ImageStore

    if task == "events":
        return reader.events(search, last)
    if task == "images":
        with ImageStore(reader.path) as store:
            return store.search(search, last=last, job=job, camera=camera)
    return reader.accounts(search, last)


def _review(path: Path, which: tuple[int, int], truth: str, boxes: Any, camera: str | None) -> "list[Row]":
    from appliance.journal.image_store import ImageStore
    from appliance.learn.exports import why_left_out

    with ImageStore(path) as store:
        before = store.get(*which, camera)
        store.review(*which, truth, boxes, signed(verb="status").actor, camera)
        kept = store.get(*which, camera)
    if before and before.review:
        click.echo(f"note: this replaces the review as {before.review.verdict} by {before.review.actor}.", err=True)
    if kept and (reason := why_left_out(kept)):
        click.echo(f"note: --export will leave this item out: {reason}.", err=True)
    return [kept] if kept else []


def _export(
    path: Path, search: "Search", job: int | None, last: int | None, out: Path, labelled: bool, camera: str
) -> dict[str, int]:
    from appliance.files import new_folder
    from appliance.journal.image_store import ImageStore
    from appliance.learn.exports import write_frames, write_labelled

    with ImageStore(path) as store:
        images = store.search(search, reviewed=labelled or None, last=last, job=job, camera=camera)
    if search.verdict and not labelled:  # A pass that proved bad must not be taught as good.
        images = [kept for kept in images if not kept.review or kept.review.verdict == search.verdict]
    if not images:
        cure = "Review some on the status page or with --review" if labelled else "Check journal.images"
        raise InputError(f"{path}: has no such {'reviewed' if labelled else 'kept'} image. {cure}, or search wider.")
    with new_folder(out):
        return (write_labelled if labelled else write_frames)(images, out)


def _say(counts: dict[str, int], as_json: bool) -> None:
    words = ", ".join(f"{n:,} {name.replace('left_out', 'left out')}" for name, n in counts.items())
    click.echo(json.dumps(counts) if as_json else words or "none")


def _show(rows: "Iterable[Row]", as_json: bool) -> None:
    from appliance.journal.formats import plain, text_line

    _write(f"{json.dumps(plain(row)) if as_json else text_line(row)}\n" for row in rows)


def _show_csv(rows: "Iterable[Row]", events: bool, search: "Search", semicolons: bool, dimensions: list[str]) -> None:
    from appliance.journal.formats import csv_lines

    _write(csv_lines(rows, events, semicolons, search.samples, dimensions))


def _write(lines: Iterable[str]) -> None:
    """As UTF-8. On a terminal the lines are the progress."""
    from appliance.progress import progress

    lines = iter(lines)
    with progress(None, "writing", "row", disable=sys.stdout.isatty()) as bar:
        while some := list(islice(lines, _AT_ONCE)):
            sys.stdout.buffer.write("".join(some).encode(errors="backslashreplace"))
            bar.update(len(some))
