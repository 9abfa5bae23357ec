"""The commands that run a station and talk to it: `run`, `order`, `status`, `page` and `safe`."""

import getpass
import html
import json
import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from appliance.cli.options import json_option
from appliance.errors import InputError

if TYPE_CHECKING:
    from appliance.messages import Command, Reply


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
def run_command(station: Path) -> None:
    """Run a station until SIGTERM or Ctrl-C, which leave its outputs safe. SIGHUP reloads its file."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until the station listens for it, it must not be fatal.
    from appliance.process.logs import refusal_as_error
    from appliance.process.resources import forbid_core_dumps
    from appliance.runtime.last_good import starting
    from appliance.stations.table import load_for_service, naming, run_station

    forbid_core_dumps()
    with refusal_as_error(), starting(station) as source:
        config = load_for_service(source)
        from appliance.runtime.service import serve
        from appliance.stations.outputs import remembered

        with naming(source), remembered(station, config):
            sys.exit(serve(config, run_station, station.absolute()))


VERBS = ("acknowledge", "reset", "clear", "rescan", "lot", "job", "reload", "challenge", "recommission")


def _item(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, int]:
    """The order's fields."""
    if text is None:
        return {}
    if not (found := re.fullmatch(r"(?:(?P<epoch>\d{1,18})-)?(?P<item>\d{1,18})", text)):
        raise click.BadParameter("write the epoch and the item as 'linesift status' shows them, such as 3-1042.")
    return {name: int(number) for name, number in found.groupdict().items() if number}


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.argument("verb", type=click.Choice(VERBS))
@click.argument("value", required=False)
@click.option("--item", callback=_item, metavar="[EPOCH-]ITEM", help="Refuse unless this is still the one on show.")
@click.option("--job", metavar="NAME|NUMBER", help="The job to recommission, if not the one in force.")
@json_option
def order_command(
    station: Path, verb: str, value: str | None, item: dict[str, int], job: str | None, as_json: bool
) -> None:
    """Give a running station an order, and wait for the outcome. Exits 1 if it is refused.

    \b
    acknowledge   silence a line's alarm, or end a baggage alarm
    reset         clear a line's alarms, or a baggage station's count of missing pictures
    clear         end a kiosk's alarm; the door stays locked
    rescan        scan the person who is held again
    lot NAME      stamp later records with this lot ("" for none)
    job JOB       change a line's job, by name or number
    reload        take up the station file and its bundles again
    challenge     run the challenge test; see `linesift challenge`
    recommission  take what the station sees next as free of drift
    """
    if (value is None) == (verb in ("lot", "job")) and verb != "challenge":
        raise InputError(f"'{verb}' takes {'no value. Remove it' if value is not None else 'a value. Add it'}.")
    tell(send(station, signed(verb=verb, value=value or "", job=job, **item)), as_json)


def signed(**fields: Any) -> "Command":
    """An order in the name of whoever runs this."""
    from pydantic import ValidationError

    from appliance.messages import Command

    try:
        actor = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        actor = f"user {os.getuid()}"
    try:
        return Command(actor=actor[:128], **fields)
    except ValidationError as error:
        raise InputError(f"that value cannot be sent: {error.errors()[0]['msg']}. Give short, plain text.") from None


def send(station: Path, order: "Command") -> "Reply":
    from appliance.runtime.commands import Client, NotRunning
    from appliance.stations.table import journal_of

    try:
        journal = journal_of(station)
    except InputError:
        from appliance.stations.outputs import noted_journal

        if noted := noted_journal(station):  # A slip of the editor must not cut a running station off.
            with suppress(NotRunning):
                return Client(noted).send(order)
        raise
    try:
        return Client(journal).send(order)
    except NotRunning:
        raise InputError(f"{station}: no station is running on {journal}. Start it with 'linesift run'.") from None


def tell(answer: "Reply", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"done": answer.done, "text": answer.text}))
    else:
        click.echo(f"{'done' if answer.done else 'refused'}: {answer.text}", err=not answer.done)
    if not answer.done:
        raise click.exceptions.Exit(1)


HUNG_S = 2.0


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@json_option
def status_command(station: Path, as_json: bool) -> None:
    """Show what a running station is doing."""
    from appliance.messages import job_label

    answer = send(station, signed(verb="status"))
    if not answer.done:
        raise InputError(f"{station}: {answer.text}.")
    live = json.loads(answer.text)
    live["age_s"] = age = round(time.monotonic() - live.pop("beat"), 3)
    if age > HUNG_S and live["state"] != "starting":
        live |= {"state": "fault", "reason": f"the inspection loop has not turned for {age:.0f} s"}
    if as_json:
        click.echo(json.dumps(live))
        return
    rows = [
        ("state", ": ".join(filter(None, (live["state"], live["reason"])))),
        ("booth", live["step"]),
        ("held", ", ".join(f"item {held['epoch']}-{held['item']}" for held in live.get("held", ()))),
        ("order", f"--item {live['epoch']}-{live['item']}" if live["shown"] or live.get("held") else ""),
        ("model", f"{live['model']} {live['checksum'][:12]}".strip()),
        ("job", job_label(live["job"], live.get("job_name")) if len(live["jobs"]) > 1 or live.get("job_name") else ""),
        ("lot", live["lot"]),
        ("items", ", ".join(f"{count} {verdict}" for verdict, count in live["counts"].items())),
        *((notice["topic"], notice["text"]) for notice in live["notices"]),
        ("dropped", ", ".join(f"{count} for {name}" for name, count in live["dropped"].items() if count)),
    ]
    click.echo("\n".join(f"{name:10}{text}" for name, text in rows if text))


WAIT_S = 30


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="STATION.yaml")
@click.option("--screen", help="Which page: operator, person, review, setup, journal or audit.")
@click.option("--launcher", type=click.Path(path_type=Path), help="Write a private HTML file that signs a browser in.")
@click.option("--look-only", is_flag=True, help="Give the launcher the viewer's token, as the person's screen has.")
@json_option
def page_command(file: Path, screen: str | None, launcher: Path | None, look_only: bool, as_json: bool) -> None:
    """Print the address and the tokens of a running station's pages."""
    from appliance.stations.table import load_head
    from appliance.web.pages import screens_of
    from appliance.web.tokens import read_tokens, token_path, write_private

    config = load_head(file)
    if not config.web.enabled:
        raise InputError(f"{file}: web.enabled is false, so there is no page. Remove that line, and reload.")
    if (path := f"/{screen or ''}") not in screens_of(config.kind):
        screens = ", ".join(known[1:] for known in screens_of(config.kind) if known != "/")
        raise InputError(f"--screen {screen}: a {config.kind} has no such page. Give one of {screens}, or none.")
    address = _address(file, config.journal.path) + path
    tokens = read_tokens(token_path(config.web, config.journal.path))
    if launcher is not None:
        token = tokens.viewer if look_only or screen == "person" else tokens.operator
        target = html.escape(f"{address}#token={quote(token, safe='')}")
        write_private(launcher, f'<!doctype html><meta http-equiv="refresh" content="0; url={target}">\n')
    elif as_json:
        click.echo(json.dumps({"address": address, "operator_token": tokens.operator, "viewer_token": tokens.viewer}))
    else:
        click.echo(f"address:         {address}\noperator token:  {tokens.operator}\nviewer token:    {tokens.viewer}")


def _address(file: Path, journal: Path) -> str:
    """A station can be ready before its server is, which starts at low priority."""
    from appliance.journal.reader import JournalReader
    from appliance.web.tokens import served_address

    deadline = time.monotonic() + WAIT_S
    while (address := served_address(journal)) is None:
        with JournalReader(journal) as reader:
            if not reader.in_use():
                raise InputError(f"{file}: this station is not running. Start it first.")
        if time.monotonic() > deadline:
            raise InputError(f"{file}: this station serves no page. 'linesift status' and its log say why.")
        time.sleep(0.2)
    return address


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@json_option
def safe_command(station: Path, as_json: bool) -> None:
    """Make the outputs of a stopped or killed station safe. Exits 1 if a device could not be reached.

    It uses the wiring that the station last ran with, so it works after STATION was changed or broken.
    """
    from appliance.stations.outputs import make_safe

    fault_reasons = make_safe(station)
    if as_json:
        click.echo(json.dumps({"safe": not any(fault_reasons.values()), "devices": fault_reasons}))
    else:
        lines = [
            f"{name} was NOT made safe: {why}" if why else f"{name} is safe" for name, why in fault_reasons.items()
        ]
        click.echo("\n".join(lines) or "the outputs are the PLC's, and it drops them when the station is gone")
    sys.exit(int(any(fault_reasons.values())))
