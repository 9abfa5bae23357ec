"""The `linesift` command. A subcommand's module is imported when it is called, and a library only inside it."""

import logging
from importlib import import_module
from typing import Any

import click

from appliance.cli.endings import exit_statuses, own_process

GROUPS = {
    "Run": {
        "run": "Run a station.",
        "status": "Show what a running station is doing.",
        "order": "Give a running station an order, such as reload or acknowledge.",
        "page": "Print the address and token of a station's status page.",
        "journal": "Show what a station recorded.",
        "report": "Write a printable report of a lot or a shift.",
        "safe": "Make the outputs of a stopped or killed station safe.",
    },
    "Commission": {
        "init": "Print a commented station file.",
        "check": "Validate a station file, its model and its timing budget.",
        "install": "Install the stations as systemd services.",
        "io": "Read a station's inputs and pulse its outputs, out of service.",
        "setup": "Show a line's live picture in a browser, and capture parts.",
        "calibrate": "Find the cage's strips and scale from a picture of a gauge pin.",
        "record": "Save frames from a line's camera.",
        "replay": "Judge recorded frames again.",
        "challenge": "Prove with known samples that a station still sees.",
        "backup": "Write a station to one file, to move it to a spare box.",
        "restore": "Unpack a backup as a station.",
        "bench": "Time this box on the reference jobs.",
    },
    "Models": {
        "teach": "Learn a part from pictures of good ones, and of any bad ones.",
        "threshold": "Show how good and bad parts score, and set a bundle's threshold.",
        "train": "Train a detector and export it as an INT8 bundle.",
        "refine": "Add a full-resolution second-stage classifier to a cage bundle.",
        "wrap": "Make a bundle of a detector that Ultralytics exported.",
        "eval": "Score a bundle on a labelled folder.",
        "detect": "Run a bundle on images.",
        "shadow": "Show where a candidate bundle disagrees with the live one.",
        "promote": "Make a candidate bundle the live one.",
        "rollback": "Undo the last promotion.",
    },
    "Radar": {
        "image": "Form an image from a mmWave scan.",
        "import": "Turn raw radar captures into a scan file.",
        "channels": "Calibrate a mmWave array, and check it for drift.",
        "adapter": "Serve a kiosk from live DCA1000 cards.",
    },
    "Simulate": {
        "demo": "Run the stations against the simulator and print a scorecard.",
        "hil": "Score a real station process against the simulated plant.",
        "sim": "Write labelled data sets from the simulator.",
        "stage": "Put a simulated part or phantom before a station's sensor while a command runs.",
    },
}
COMMANDS = [name for group in GROUPS.values() for name in group]
_MODULES = {
    "run": ["run", "order", "status", "page", "safe"],
    "commission": ["init", "check", "install", "io", "bench"],
    "samples": ["setup", "calibrate", "record", "replay", "challenge"],
    "learn": ["teach", "threshold", "train", "refine", "wrap"],
    "models": ["eval", "detect", "shadow", "promote", "rollback"],
    "radar": ["image", "import", "channels", "adapter"],
    "simulate": ["demo", "hil", "sim", "stage"],
    "journal": ["journal", "report"],
    "backup": ["backup", "restore"],
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in _MODULES.items():
            if cmd_name in names:
                return getattr(import_module(f"{__name__}.{module}"), f"{cmd_name}_command")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        with exit_statuses():
            return super().invoke(ctx)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with own_process():
            return super().__call__(*args, **kwargs)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="linesift", prog_name="linesift")
def main() -> None:
    """Inline inspection: nothing passes unless it was proven good."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("appliance").setLevel(logging.INFO)
