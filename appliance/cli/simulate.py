"""The simulator's commands: `demo`, `hil`, `sim` and `stage`."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from appliance.cli.options import json_option
from appliance.errors import InputError

SHOWS = {
    "line": ("cartridges past a four-view cage", 20, 0.3),
    "kiosk": ("people through a mmWave booth", 3, 0.5),
}


@click.command()
@click.argument("kind", type=click.Choice(list(SHOWS)), required=False)
@click.option("--out", type=click.Path(path_type=Path), help="Where the pictures go. [default: a new temporary folder]")
@click.option("--seed", type=click.IntRange(0), default=0)
@json_option
def demo_command(kind: str | None, out: Path | None, seed: int, as_json: bool) -> None:
    """Run the line, the kiosk or both against the simulator, and print their scorecards."""
    from appliance.sim.running import run_scenario
    from appliance.sim.scenario import Scenario
    from appliance.sim.scorecard import describe, score

    out = out or Path(tempfile.mkdtemp(prefix="linesift-demo-"))
    names = [kind] if kind else list(SHOWS)
    cards = {}
    for name in reversed(names):  # The kiosk leaves a core idle for long enough to compile the line's kernels.
        what, items, share = SHOWS[name]
        click.echo(f"Running the {name}: {items} {what}.", err=True)
        with nullcontext() if name == names[0] else _compiling(names[0]):
            scenario = Scenario(name, items, seed=seed, defect_share=share, pictures=out / name, demo=True)
            cards[name] = score(run_scenario(scenario))
    for name in names:
        line = json.dumps({"station": name, **cards[name], "pictures": str(out / name)})
        click.echo(line if as_json else describe(cards[name], f"{name}: simulated {SHOWS[name][0]}") + "\n")
    click.echo(f"The pictures are in {out}", err=as_json)
    sys.exit(1 if any(card["escapes"] for card in cards.values()) else 0)


@contextmanager
def _compiling(kind: str) -> Iterator[None]:
    """Fills the kernel cache with what time is left over: `bench` runs the kernels of both a station and its plant."""
    quiet = subprocess.DEVNULL
    words = [sys.executable, "-P", "-m", "appliance", "bench", kind, "--threads=1"]
    with subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=quiet) as helper:
        try:
            os.setpriority(os.PRIO_PROCESS, helper.pid, 10)
            yield
        finally:
            helper.kill()


ITEMS = {"line": 200, "kiosk": 10, "baggage": 40}
_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("target", metavar="KIND|STATION.yaml")
@click.option("--items", type=click.IntRange(1, 1_000_000), help="[default: 200 parts, 10 people or 40 bags]")
@click.option("--rate", type=click.FloatRange(1, 6000), help="Items a minute. [default: what this machine holds]")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--faults", default="none", help="none, all, or NAME and NAME@ITEM between commas.")
@click.option(
    "--output", type=click.Choice(["controller", "plc", "coils"]), help="[default: the file's, or controller]"
)
@click.option("--defect-share", type=click.FloatRange(0, 1), help="[default: 0.1, or that of --frames]")
@click.option(
    "--max-bad-passed",
    type=click.FloatRange(0, 1),
    default=0.2,
    help="Fail if plainly more than this share of the bad items reach the good side.",
)
@click.option("--frames", type=_PATH, help="Play this labelled folder in place of rendered items.")
@click.option("--model", help="A bundle's name or folder. [default: the file's]")
@click.option("--real", is_flag=True, help="Work the file's own output device, and read it back through --bench.")
@click.option("--bench", type=_PATH, help="The second I/O module's wiring. [default: bench.yaml beside the file]")
@click.option("--attach", is_flag=True, help="Test the service that already runs this file.")
@click.option("--set", "plant_options", multiple=True, metavar="KEY=VALUE", help="One of the plant's own settings.")
@click.option("--trace", type=_PATH, help="Write each item's truth and times here, as JSON Lines.")
@click.option("--pictures", type=_PATH, help="Save a few annotated pictures in this folder.")
@click.option("--keep", type=_PATH, help="Keep the station's file, journal and log in this new folder.")
@click.option("--write", type=_PATH, help="Run nothing, and write a station file that --attach can play.")
@json_option
def hil_command(
    target: str,
    items: int | None,
    defect_share: float | None,
    max_bad_passed: float,
    real: bool,
    bench: Path | None,
    plant_options: tuple[str, ...],
    trace: Path | None,
    keep: Path | None,
    write: Path | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Start the simulated plant and a real station process, and score them.

    Exits 1 if too many bad items reach the good side, or if any item gets there without a pass of its own.
    """
    from appliance.sim.scenario import Scenario
    from appliance.stations import KINDS
    from appliance.stations.table import load_head

    station = None if target in KINDS else Path(target)
    if station is not None and not station.exists():
        raise InputError(f"{target}: is neither a station file nor one of {', '.join(KINDS)}. Check the name.")
    kind = target if station is None else load_head(station).kind
    if station is None and (real or rest["attach"]):
        raise InputError("--real and --attach work on your own station. Name its file in place of a kind.")
    if rest["attach"] and (rest["model"] or rest["output"]):
        raise InputError("--attach cannot change a running station. Leave out --model and --output.")
    if rest["attach"] and ("station-" in rest["faults"] or "all" in rest["faults"].split(",")):
        raise InputError("--attach never kills or pauses a running station. Name the other faults one by one.")
    if kind != "line" and (real or rest["output"] == "plc"):
        raise InputError(f"--real and --output plc are for a line. Leave them out for a {kind} station.")
    if any("=" not in plant_option for plant_option in plant_options):
        raise InputError("--set takes KEY=VALUE. Add the value.")
    if write is not None:
        from appliance.sim.running import write_station

        if station is not None:
            raise InputError("--write makes a new station file. Name a kind in place of a file.")
        write_station(kind, write, None, rest["output"], rest["rate"], rest["model"])
        click.echo(json.dumps({"station": str(write)}) if as_json else write)
        return
    if trace is not None:
        trace.write_text("")  # A bad path should fail before the run, not after it.

    from appliance.sim.running import run_scenario
    from appliance.sim.scorecard import describe, score, too_many_bad_passed, write_trace

    wiring = (bench or station.with_name("bench.yaml")) if real and station else None
    options = dict(plant_option.split("=", 1) for plant_option in plant_options)
    if defect_share is not None:
        rest |= {"defect_share": defect_share, "frames_defect_share": defect_share}
    outcome = run_scenario(
        Scenario(kind, items or ITEMS[kind], station=station, real=wiring, options=options, **rest), keep
    )
    if trace is not None:
        write_trace(trace, outcome)
    card = score(outcome)
    click.echo(json.dumps(card) if as_json else describe(card, f"{kind}, simulated plant"))
    if failed := too_many_bad_passed(card, max_bad_passed):
        passed = f"{card['bad_passed']} of {card['defective']} bad items reached the good side"
        click.echo(f"failed: {passed}, which is plainly over --max-bad-passed {max_bad_passed:g}.", err=True)
    sys.exit(1 if failed or card["escapes"] else 0)


@click.group()
def sim_command() -> None:
    """Use the simulator without a station."""


@sim_command.command()
@click.argument("kind", type=click.Choice(["line", "kiosk"]))
@click.option("--items", type=click.IntRange(1, 1_000_000), default=200, help="How many cartridges or people.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new or empty folder.")
@click.option("--shape", help="case, pistol, revolver, round or spitzer. [default: case]")
@click.option("--finish", help="brass, copper, nickel, steel, polished or mirror, or several. [default: brass,copper]")
@click.option("--lamps", help="For polished or mirror: bars, glare, dome, ring or oblique. [default: bars]")
@click.option("--background", help="dark or backlight. [default: dark]")
@click.option("--defects", help="dent, stain, scratch or crack, or several between commas. [default: dent,stain]")
@click.option(
    "--defect-share", type=click.FloatRange(0, 1), help="Write one unsplit folder of parts as on a line. 0: all good."
)
@click.option("--whole-frames", is_flag=True, help="Write the camera's frames, not four views a part.")
@click.option("--heads", is_flag=True, help="Write the cases' heads, seen end-on, with their primers' defects.")
@click.option("--any-polish", is_flag=True, help="Write training views of polished parts in many random set-ups.")
def dataset(
    kind: str,
    items: int,
    seed: int,
    out: Path,
    defect_share: float | None,
    whole_frames: bool,
    heads: bool,
    any_polish: bool,
    **product: str | None,
) -> None:
    """Write a labelled VOC folder, split by item into train and val. The options from --shape on are a line's."""
    from appliance.files import new_folder

    chosen = {key: value for key, value in product.items() if value is not None}
    if any_polish and (kind == "kiosk" or chosen or whole_frames or heads or defect_share is not None):
        raise InputError("--any-polish is for a line, with only --items, --seed and --out. Leave out the rest.")
    if kind == "kiosk" and (chosen or whole_frames or heads or defect_share is not None):
        raise InputError("a kiosk's data set takes only --items, --seed and --out. Leave out the other options.")
    if heads and chosen.keys() - {"shape", "finish"}:
        raise InputError("--lamps, --background and --defects are for the cage. Leave them out with --heads.")
    with new_folder(out):
        if kind == "line":
            from appliance.sim.cartridges.catalogue import Product
            from appliance.sim.cartridges.dataset import write_dataset, write_heads
            from appliance.sim.cartridges.synthetic import write_polished_views

            if any_polish:
                write_polished_views(out, items, seed)
            elif heads:
                write_heads(out, items, seed, Product.named(chosen), defect_share)
            else:
                write_dataset(out, items, seed, Product.named(chosen), defect_share, whole_frames)
        else:
            from appliance.sim.people import dataset as people

            people.write_dataset(out, items, seed)
    click.echo(f"The data set is in {out}")


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.argument("show", type=click.Choice(["good", "bad", "pin", "mixed", "plate", "empty"]), metavar="WHAT")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed gives other parts or phantoms.")
@click.option(
    "--set", "plant_options", multiple=True, metavar="KEY=VALUE", help="A line's shape, finish, lamps and so on."
)
@click.option("--raw", is_flag=True, help="A kiosk's panels need calibrating. Implied by the file's `calibration`.")
@click.option("--label", type=click.Path(path_type=Path), help="Label the phantom pictures that appear in this folder.")
def stage_command(
    station: Path,
    show: str,
    words: tuple[str, ...],
    seed: int,
    plant_options: tuple[str, ...],
    raw: bool,
    label: Path | None,
) -> None:
    """Stand in for a station's sensor while COMMAND, usually `linesift record`, runs. Exits as COMMAND does.

    WHAT a line sees is an 8 mm gauge `pin`, `good` parts, or `bad` ones with a plain defect. A kiosk sees a `plate`,
    the `empty` booth, or phantoms: `good` with nothing hidden, `bad` with a threat a side, or `mixed` with up to three.
    """
    from appliance.stations.table import load_station, naming

    config: Any = load_station(station)
    with ExitStack() as stack, naming(station):
        if config.kind == "line":
            from appliance.sim.cartridges.catalogue import Product
            from appliance.sim.stage.cage import SHOWS, staged_cage

            if show not in SHOWS or raw or label:
                raise InputError(f"a line is shown one of {', '.join(SHOWS)}, with neither --raw nor --label.")
            product = Product.named(dict(plant_option.partition("=")[::2] for plant_option in plant_options))
            stack.enter_context(staged_cage(config, show, product, seed))
        elif config.kind == "kiosk":
            from appliance.sim.stage import booth

            if show not in booth.SHOWS or plant_options:
                raise InputError(f"a kiosk is shown one of {', '.join(booth.SHOWS)}, with no --set.")
            stack.enter_context(booth.staged_booth(config, show, raw or config.calibration is not None, seed, label))
        else:
            raise InputError("a baggage station reads a folder. Copy pictures into it.")
        with subprocess.Popen(words) as command:
            with suppress(KeyboardInterrupt):  # The command gets Ctrl-C too, and may need time to end.
                command.wait()
            if status := command.wait():
                sys.exit(status)
