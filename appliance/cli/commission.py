"""The commands that set up a box: `init`, `check`, `install`, `io` and `bench`."""

import json
import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import given, json_option, threads_option
from appliance.errors import InputError
from appliance.stations import KINDS

if TYPE_CHECKING:
    from appliance.runtime.kind import SustainedRate
    from appliance.runtime.settings import Sections


@click.command()
@click.argument("kind", type=click.Choice([*KINDS, "rig"]))
@click.option("--model", help="For a line: the bundle to run. The subject and the views are set to fit it.")
@click.option("--output", type=click.Choice(["controller", "plc", "coils"]), help="For a line: what works the gate.")
def init_command(kind: str, model: str | None, output: str | None) -> None:
    """Print a commented station file, to save and edit: linesift init line > line.yaml

    KIND 'rig' prints a rig file for 'linesift import'.
    """
    if kind == "line":
        text = _line(model, output or "controller")
    elif model or output:
        raise click.UsageError("--model and --output go with 'line'. In any other file, edit 'model'.")
    elif kind == "rig":
        from appliance.imaging.captures.rig import TEMPLATE

        text = TEMPLATE
    else:
        from appliance.stations.table import template

        text = template(kind)
    click.echo(text.strip())


def _line(model: str | None, output: str) -> str:
    from appliance.stations.line.settings import line_text

    if model is None:
        return line_text(output=output)
    from appliance.vision.detect.bundle import load_bundle, shipped_names
    from appliance.vision.fitting import fitting_keys

    bundle = load_bundle(model)
    if bundle.origin.sensor == "mmwave":
        raise InputError(f"{bundle.folder}: is a kiosk's bundle. Use 'linesift init kiosk', and name it as 'model'.")
    return line_text(fitting_keys(bundle, model if model in shipped_names() else _from_the_file(Path(model))), output)


def _from_the_file(bundle: Path) -> str:
    """The bundle's path as the station file must give it. Where that file is unknown, it is taken to lie here."""
    saved_as = Path(os.path.realpath("/proc/self/fd/1"))
    home = saved_as.parent if saved_as.is_file() and sys.stdout is sys.__stdout__ else Path.cwd()
    whole = bundle.resolve()
    if whole.is_relative_to(home) or not bundle.is_absolute():
        path = os.path.relpath(whole, home)
        return path if "/" in path else f"./{path}"
    return str(bundle)


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@json_option
def check_command(station: Path, as_json: bool) -> None:
    """Validate a station file, its model and its timing budget. No hardware is touched."""
    from appliance.stations.table import load_for_service, naming

    file = load_for_service(station)
    from appliance.journal.disk import check_room
    from appliance.runtime.deploy import check_sections
    from appliance.runtime.overrides import Overrides
    from appliance.stations.table import kind_of

    with naming(station):
        overrides = Overrides.load(file)
        config = overrides.over(file)
        shared = check_sections(kind_of(config), config)
        notes = [*overrides.describe(), *kind_of(config).check(config), *shared, check_room(config.journal)]
    if as_json:
        click.echo(json.dumps({"station": str(station), "kind": config.kind, "ok": True, "notes": notes}))
    else:
        click.echo("\n".join([*notes, f"{station}: ok"]))


_PATH = click.Path(path_type=Path)
NEXT = """
Installed. Restart any station that is running: systemctl try-restart 'linesift@*'
To add one, as root:
  mkdir /var/lib/linesift/NAME
  cd /var/lib/linesift/NAME
  linesift init line > station.yaml    # or kiosk, or baggage; then edit it
  linesift check station.yaml
  systemctl enable --now linesift@NAME"""


@click.command()
@click.option("--dry-run", is_flag=True, help="Show each step and each file's text, and change nothing.")
@click.option("--root", type=_PATH, default="/", help="Install under this folder, such as a mounted image.")
@click.option("--from", "source", type=_PATH, help="linesift's folder or wheel. [default: where this one came from]")
@click.option("--wheels", type=_PATH, help="Install offline, from this folder of wheels alone.")
@click.option("--extra", "extras", multiple=True, type=click.Choice(["mqtt", "train"]), help="Also install this extra.")
@click.option("--python", help="The services' Python. [default: this one, or the system's if this is in a home folder]")
@click.option("--no-venv", is_flag=True, help="Make no environment: `linesift` is on the system's PATH already.")
@json_option
def install_command(
    dry_run: bool,
    root: Path,
    source: Path | None,
    wheels: Path | None,
    extras: tuple[str, ...],
    python: str | None,
    no_venv: bool,
    as_json: bool,
) -> None:
    """Install the systemd units, udev rules, kernel limit, users and a virtual environment. Run it again to upgrade."""
    from appliance.install import ENVIRONMENT, RUNNING, WriteFile, environment, find_package, plan

    root = root.resolve()
    if no_venv and (source or wheels or extras or python):
        raise InputError("--from, --wheels, --extra and --python are for the environment. Leave out them or --no-venv.")
    package = RUNNING if no_venv else find_package(source, wheels)
    steps = plan(root, package, [] if no_venv else environment(root / ENVIRONMENT, python, package, wheels, extras))
    if not dry_run and root == Path("/") and os.geteuid():
        raise InputError("installing needs root. Run it with sudo, or see what it would do with --dry-run.")
    before = os.umask(0o022)  # The services' users must be able to read it all.
    click.get_current_context().call_on_close(lambda: os.umask(before))
    for step in steps:
        text = step.text if dry_run and isinstance(step, WriteFile) else ""
        if as_json:
            click.echo(json.dumps({"step": str(step), **({"text": text} if text else {})}))
        else:
            click.echo("\n    | ".join([str(step), *text.splitlines()]))
        if not dry_run:
            step.do()
    click.echo("\nNothing was changed." if dry_run else NEXT, err=True)


SIGNALS = ("ready", "busy", "pass", "alarm", "held", "fault")


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.option("--pulse", metavar="OUTPUT", help="Turn this output on for --seconds. The machine will move.")
@click.option("--tower", type=click.Choice(SIGNALS), help="Show this on a tower that has a link of its own.")
@click.option("--watchdog", metavar="OUTPUT", help="Turn this on, fall silent, and see that the module drops it.")
@click.option("--wired-to", metavar="INPUT", help="With --watchdog: time the drop through a wire to this input.")
@click.option("--seconds", type=click.FloatRange(0, 600), help="How long to go on. [default: one look; 0.5 to pulse]")
@json_option
def io_command(
    station: Path,
    pulse: str | None,
    tower: str | None,
    watchdog: str | None,
    wired_to: str | None,
    seconds: float | None,
    as_json: bool,
) -> None:
    """Read a station's inputs and pulse its outputs, while it is out of service."""
    from appliance.io.terminals import WATCH_POLL_S, ModuleTerminals
    from appliance.io.tower import Signal, open_tower
    from appliance.stations.outputs import out_of_service
    from appliance.stations.table import load_station, naming

    def say(report: dict[str, Any], text: str) -> None:
        click.echo(json.dumps(report) if as_json else text)

    if wired_to is not None and not watchdog:
        raise InputError("--wired-to times the output that --watchdog names. Give that too.")
    config: Any = load_station(station)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with naming(station), out_of_service(config) as (terminals, journal):
        for name in filter(None, (pulse, watchdog)):
            if name not in terminals.outputs:
                raise InputError(f"there is no output '{name}'. Choose one of: {', '.join(terminals.outputs)}.")
            journal.event("io", f"'{name}' was turned on by hand", f"uid {os.getuid()}")
        if tower and (config.tower is None or config.tower.pins):
            raise InputError("--tower is for a patlite or lcus tower. Test lamps on the module with --pulse.")
        if watchdog:
            if not isinstance(terminals, ModuleTerminals):
                raise InputError("--watchdog tests a Modbus I/O module, and this station has none. Leave it out.")
            if wired_to is not None:
                result = terminals.measure_drop_out(watchdog, wired_to)
                journal.event("io", f"'{watchdog}': {result}", f"uid {os.getuid()}")
                say({"output": watchdog, **asdict(result)}, f"{watchdog}: {result}")
                sys.exit(1 if result.fault else 0)
            safe = terminals.lets_go(watchdog)
            verdict = "dropped it by itself" if safe else "HELD IT ON. Set its watchdog, with every safe value off"
            say({"output": watchdog, "released": safe}, f"{watchdog}: the module {verdict}")
            sys.exit(0 if safe else 1)
        with closing(open_tower(config.tower if tower else None, None)) as lamps:
            lamps.show(Signal[(tower or "off").upper()])
            began = time.monotonic()
            shown = None
            seconds = (0.5 if pulse or tower else 0) if seconds is None else seconds
            while shown is None or time.monotonic() - began < seconds:
                if (inputs := terminals.exchange(pulse)) != shown:
                    shown = inputs
                    at = round(time.monotonic() - began, 3)
                    levels = "  ".join(f"{name} {'ON' if on else 'off'}" for name, on in inputs.items())
                    say({"seconds": at, "inputs": inputs}, f"{at:7.3f} s  {levels}")
                time.sleep(WATCH_POLL_S)


_FRAMES = 9


@click.command()
@click.argument("target", metavar="[KIND|STATION.yaml]", required=False)
@click.option("--model", help="Time the station with this bundle, by its name or folder.")
@threads_option
@json_option
@click.pass_context
def bench_command(context: click.Context, target: str | None, model: str | None, threads: int, as_json: bool) -> None:
    """Say what rate this box holds, as `linesift hil --rate` takes it. Run it while the box is otherwise idle.

    With no KIND, file or bundle, it does so for the line and the kiosk, and also times the reference jobs beside N: a
    textbook SciPy migration of the flat panel. A station keeps its own number of threads unless --threads is given.
    """
    from appliance.stations.table import naming

    changes = {"threads": threads} if given(context, "threads") else {}
    n = None if target or model else _reference_jobs(threads, as_json)
    for each in [target] if n is None else ["line", "kiosk"]:
        if each is None or each in KINDS:
            config = _usual_station(each, model).model_copy(update=changes)
            held = _held(config, own=False)
        else:
            with naming(Path(each)):
                config = _own_station(Path(each), model).model_copy(update=changes)
                held = _held(config, own=True)
        if as_json:
            took = held.seconds
            times = {"seconds": took and round(took, 4), "n": took and n and round(took / n, 3)}
            rate = {"per_minute": int(held.per_minute), "station": config.kind, "why": held.why}
            click.echo(json.dumps({"job": f"{config.kind} station", **times, **rate}))
        else:
            items = KINDS[config.kind].items
            click.echo(f"{config.kind}: this box holds {int(held.per_minute)} {items} a minute ({held.why})")
    if n is not None and not as_json:
        click.echo("baggage: no X-ray bundle ships, so name yours with --model")


def _reference_jobs(threads: int, as_json: bool) -> float:
    """Prints them, and gives N."""
    from appliance.learn.report import table
    from appliance.progress import progress
    from appliance.stations.bench import JOBS, time_jobs

    times = list(progress(time_jobs(threads), "timing", "job", total=JOBS, leave=False))
    rows = [(job, round(seconds, 4), round(seconds / times[0][1], 3), int(60 / seconds)) for job, seconds in times]
    if as_json:
        for row in rows:
            click.echo(json.dumps(dict(zip(("job", "seconds", "n", "per_minute"), row, strict=True))))
    else:
        click.echo(table([("job", "seconds", "in N"), *(row[:3] for row in rows)]) + "\n")
    return times[0][1]


def _usual_station(kind: str | None, model: str | None) -> "Sections":
    """The one that `linesift hil KIND --model MODEL` runs."""
    import tempfile

    import yaml

    from appliance.sim.baggage.plant import short_lane
    from appliance.sim.line.wiring import suit_bundle
    from appliance.stations.table import load_station, template
    from appliance.vision.detect.bundle import load_bundle

    if model is None and kind == "baggage":
        raise InputError("no X-ray bundle ships with linesift. Name yours with --model, or name your station file.")
    bundle = None if model is None else load_bundle(model)
    made_for = next((name for name, row in KINDS.items() if bundle and bundle.origin.sensor in row.sensors), None)
    if kind and made_for and (kind == "kiosk") != (made_for == "kiosk"):
        raise InputError(f"{model}: is a bundle for a {made_for} station. Leave out '{kind}'.")
    settings = yaml.safe_load(template(kind or made_for or "line"))
    if bundle:
        settings["model"] = str(bundle.folder)
        if settings["kind"] == "line":
            suit_bundle(settings, bundle)
        elif settings["kind"] == "baggage":
            settings |= short_lane(bundle, None)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "station.yaml")).write_text(yaml.safe_dump(settings), "utf-8")
        return load_station(file)


def _own_station(file: Path, model: str | None) -> "Sections":
    """As it would run now, after any promotion."""
    from appliance.runtime.overrides import Overrides
    from appliance.sim.rig import model_name
    from appliance.stations.table import load_for_service

    if not file.exists():
        raise InputError(f"is neither a station file nor one of {', '.join(KINDS)}. Check the name.")
    written = load_for_service(file)
    return Overrides.load(written).over(written).model_copy(update={"model": model_name(model)} if model else {})


def _held(config: "Sections", own: bool) -> "SustainedRate":
    from appliance.stations.bench import sustained_rate

    return sustained_rate(config, _rendering_seconds() if config.kind == "line" else 0, own)


def _rendering_seconds() -> float:
    """What `hil`'s plant takes of the same box for each part. In service, that room is for viewers and shadows."""
    import statistics
    import timeit

    from appliance.sim.line.scene import RenderedScene

    scene = RenderedScene(seed=0, defect_share=0.3, misfit_share=0)
    numbers = iter(range(1, _FRAMES + 1))
    return statistics.median(timeit.repeat(lambda: scene.picture(next(numbers)), number=1, repeat=_FRAMES))
