"""Options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from appliance.vision.detect.bundle import Origin

CORES = len(os.sched_getaffinity(0))

camera_option = click.option(
    "--camera", metavar="NAME", default="main", help="One of a line's further cameras. [default: the first, 'main']"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines and nothing else.")
model_option = click.option("--model", required=True, help="A shipped bundle's name, or a bundle's folder.")
threads_option = click.option("--threads", type=click.IntRange(1, 256), default=min(CORES, 8), help="Cores to use.")
harmless_option = click.option(
    "--harmless", multiple=True, metavar="LABEL", help="A class that is reported but does not reject."
)
_ORIGIN: dict[str, dict[str, Any]] = {
    "sensor": {"type": click.Choice(["cage", "mmwave", "camera", "xray"]), "help": "What took the images."},
    "subject": {"help": "What the images show. A station must name the same."},
    "mm_per_px": {"type": click.FloatRange(0, min_open=True), "help": "The images' scale."},
    "terms": {"help": "Credit and terms of the data, for the card."},
}


def given(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def _set_bits(context: click.Context, _: click.Parameter, bits: int | None) -> None:
    context.meta["bits"] = bits  # For the recipe on a card.
    if bits is not None:
        from appliance.image_formats.pixels import assume_bits

        assume_bits(bits)
        context.call_on_close(lambda: assume_bits(None))


bits_option = click.option(
    "--bits",
    type=click.IntRange(8, 16),
    callback=_set_bits,
    expose_value=False,
    help="The camera's depth, for 16-bit image files that do not state it.",
)


def origin_options(command: Callable) -> Callable:
    for key, details in reversed(_ORIGIN.items()):
        command = click.option(f"--{key.replace('_', '-')}", **details)(command)
    return command


def take_origin(options: dict[str, Any], data: Path | None) -> "Origin":
    """Takes `origin_options` out of `options`. They override the folder's own origin.yaml."""
    from appliance.learn.datasets.folder import read_origin
    from appliance.vision.detect.bundle import Origin

    stated = {key: value for key in _ORIGIN if (value := options.pop(key)) is not None}
    return (read_origin(data) if data else Origin()).model_copy(update=stated)
