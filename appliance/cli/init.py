"""`linesift init`."""

import click


@click.command()
@click.argument("kind", type=click.Choice(["line", "kiosk", "baggage", "rig"]))
@click.option("--model", help="For a line: the bundle to run. The subject and the views are set to fit it.")
@click.option("--output", type=click.Choice(["controller", "plc", "coils"]), help="For a line: what works the gate.")
def command(kind: str, model: str | None, output: str | None) -> None:
    """Print a commented station file, to save and edit: linesift init line > line.yaml

    KIND 'rig' prints a rig file for 'linesift import'.
    """
    if kind == "line":
        text = _line(model, output or "controller")
    elif model or output:
        raise click.UsageError("--model and --output go with 'line'. In any other file, edit 'model'.")
    elif kind == "rig":
        from appliance.sources.captures.template import TEMPLATE

        text = TEMPLATE
    else:
        from appliance.config.station import template

        text = template(kind)
    click.echo(text.strip())


def _line(model: str | None, output: str) -> str:
    from appliance.config.line import line_text

    if model is None:
        return line_text(output=output)
    from appliance.config.fitting import fitting_keys
    from appliance.detect.bundle import load_bundle, shipped_names

    bundle = load_bundle(model)
    return line_text(fitting_keys(bundle, model if model in shipped_names() else str(bundle.folder)), output)
