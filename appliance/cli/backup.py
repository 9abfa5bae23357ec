"""`linesift backup` and `restore`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.options import json_option

if TYPE_CHECKING:
    from appliance.backup.station import Outcome


@click.command()
@click.argument("station", type=click.Path(dir_okay=False, path_type=Path), metavar="STATION.yaml")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The backup's file.")
@click.option("--records", is_flag=True, help="Include the journal's records, the audit trail and the kept images.")
@json_option
def backup_command(station: Path, out: Path, records: bool, as_json: bool) -> None:
    """Write a station to one file: settings, bundles, calibration, samples, overrides and secrets.

    The station may be running.
    """
    from appliance.backup.station import back_up

    outcome = back_up(station, out, records)
    _show(outcome, f"{out}: {out.stat().st_size / 2**20:,.1f} MB. It holds the station's secrets", as_json)


@click.command()
@click.argument("backup", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
def restore_command(backup: Path, folder: Path, as_json: bool) -> None:
    """Unpack a backup into a new or empty folder, as a station that is ready to run."""
    from appliance.backup.station import restore

    outcome = restore(backup, folder)
    _show(outcome, f"restored. Stop the old station, and run 'linesift check {outcome.file}'", as_json)


def _show(outcome: "Outcome", text: str, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({"file": str(outcome.file), "notes": outcome.notes}))
    else:
        click.echo("\n".join([*(f"note: {note}" for note in outcome.notes), f"{text}."]))
