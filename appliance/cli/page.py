"""`linesift page`."""

import html
import json
from pathlib import Path

import click

from appliance.cli.options import json_option
from appliance.errors import InputError


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="STATION.yaml")
@click.option("--screen", type=click.Choice(["operator", "person", "journal", "review", "audit"]), help="Which page.")
@click.option("--launcher", type=click.Path(path_type=Path), help="Write a private HTML file that signs a browser in.")
@json_option
def command(file: Path, screen: str | None, launcher: Path | None, as_json: bool) -> None:
    """Print the address and the tokens of a running station's pages."""
    from urllib.parse import quote

    from appliance.config.station import load_head
    from appliance.web.tokens import address_path, read_tokens, token_path, write_private

    config = load_head(file)
    try:
        address = f"{address_path(config.journal.path).read_text(encoding='utf-8').strip()}/{screen or ''}"
    except OSError as error:
        raise InputError(
            f"{error.filename}: {error.strerror}. Start the station with web.enabled, and ask as its user."
        ) from None
    tokens = read_tokens(token_path(config.web, config.journal.path))
    if launcher is not None:
        target = f"{address}#token={quote(tokens.viewer if screen == 'person' else tokens.operator, safe='')}"
        write_private(launcher, f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(target)}">\n')
    elif as_json:
        click.echo(json.dumps({"address": address, "operator_token": tokens.operator, "viewer_token": tokens.viewer}))
    else:
        click.echo(f"address:         {address}\noperator token:  {tokens.operator}\nviewer token:    {tokens.viewer}")
