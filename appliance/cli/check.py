"""`linesift check`."""

import json
from pathlib import Path

import click

from appliance.cli.options import json_option


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@json_option
def command(station: Path, as_json: bool) -> None:
    """Validate a station file, its model and its timing budget. No hardware is touched."""
    from appliance.config.station import naming
    from appliance.station.process import load_for_service

    file = load_for_service(station)
    from appliance.journal.store import check_room
    from appliance.station.changes import check_sections
    from appliance.station.choices import Choices
    from appliance.station.crew import kind_of

    with naming(station):
        choices = Choices.load(file)
        config = choices.over(file)
        shared = check_sections(config)
        notes = [*choices.describe(), *kind_of(config).check(config), *shared, check_room(config.journal)]
    if as_json:
        click.echo(json.dumps({"station": str(station), "kind": config.kind, "ok": True, "notes": notes}))
    else:
        click.echo("\n".join([*notes, f"{station}: ok"]))
