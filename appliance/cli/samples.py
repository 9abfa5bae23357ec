"""The commands that commission a station with real parts: `setup`, `calibrate`, `record`, `replay` and `challenge`."""

import json
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from appliance.cli.options import bits_option, camera_option, json_option
from appliance.cli.run import send, signed, tell
from appliance.errors import InputError

_ANGLES = ("0", "90", "180", "270")


@click.command()
@click.argument("pictures", metavar="PICTURE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--diameter-mm",
    "diameters_mm",
    required=True,
    multiple=True,
    type=click.FloatRange(0.01, 200),
    help="The pin's diameter. Give one for each PICTURE.",
)
@click.option("--gamma", type=click.FloatRange(1, 3), help="The camera's. [default: what a backlit pin's edges show]")
@click.option(
    "--base",
    type=click.Choice(["bottom", "top", "left", "right"]),
    help="The side of the frame where a part's base is. [default: bottom, or left if the pins lie across]",
)
@click.option("--one-view", is_flag=True, help="There is no cage: all that shows is one pin.")
@click.option("--angles", default="0,90,180,270", help="Each strip's angle, from the left or the top.")
@click.option("--mirrored", default="90,270", help="The angles whose strips are mirror images, or 'none'.")
@bits_option
@json_option
def calibrate_command(
    pictures: tuple[Path, ...],
    diameters_mm: tuple[float, ...],
    gamma: float | None,
    base: str | None,
    one_view: bool,
    angles: str,
    mirrored: str,
    as_json: bool,
) -> None:
    """Find the scale, and a cage's four strips, in a PICTURE of a gauge pin, and print a station file's `views`.

    A second pin of another diameter also shows how far the light moves an edge.
    """
    order = angles.split(",")
    flipped = set(mirrored.split(",")) - {"none"}
    if sorted(order) != sorted(_ANGLES) or not flipped <= set(_ANGLES):
        raise click.UsageError("--angles takes each of 0,90,180,270 once, and --mirrored some of them or 'none'.")
    if len(diameters_mm) != len(pictures):
        raise click.UsageError("give one --diameter-mm for each PICTURE, in the same order.")
    import yaml

    from appliance.images import read_image
    from appliance.vision.frame_checks import Unusable
    from appliance.vision.gauging.calibration import Pin, calibrate, measure_pin

    pins: list[Pin] = []
    try:
        for picture, diameter_mm in zip(pictures, diameters_mm, strict=True):
            pins.append(measure_pin(read_image(picture), diameter_mm, base, pins[0].gamma if pins else gamma, one_view))
        found = calibrate(pins, tuple(map(int, order)), tuple(angle in flipped for angle in order))
    except Unusable as error:
        raise InputError(f"{picture}: {error}") from None
    for warning in found.warnings:
        click.echo(f"warning: {warning}", err=True)
    if gamma is None and pins[0].gamma != 1:
        cure = "Turn it off in the camera if you can. If it is off, give --gamma 1."
        click.echo(f"warning: the pin's edges show a gamma of {pins[0].gamma:g}. {cure}", err=True)
    views = found.views.model_dump(mode="json", exclude_unset=True)
    widths = pins[0].widths.round(2).tolist()
    if as_json:
        click.echo(json.dumps({**views, "pin_px": widths}))
    else:
        where = "the four views" if len(widths) > 1 else "the one view"
        click.echo(f"# The pin is {', '.join(map(str, widths))} pixels wide in {where}.")
        click.echo(yaml.safe_dump({"views": views}, sort_keys=False, default_flow_style=None, width=120), nl=False)


_SECONDS = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.option("--every", type=click.FloatRange(0.02, 600), default=0.25, metavar="SECONDS", help="Fire the camera.")
@click.option("--triggered", is_flag=True, help="Do not fire the camera: wait for its own trigger.")
@click.option("--job", metavar="NAME|NUMBER", help="Take this job's exposure and subject. [default: the file's]")
@json_option
def setup_command(station: Path, every: float, triggered: bool, job: str | None, as_json: bool) -> None:
    """Serve the set-up page with a line's camera alone, until Ctrl-C. A running line has that page already.

    The page shows the live picture, its exposure and its focus, and captures parts for 'linesift teach'. No output is
    touched, no bundle is needed, and nothing passes.
    """
    from appliance.stations.table import load_for_service, naming

    config = load_for_service(station)
    from appliance.stations.line.settings import StationFile
    from appliance.stations.line.setup.camera_only import CamerasAlone
    from appliance.web.tokens import read_tokens, token_path

    if not isinstance(config, StationFile):
        raise InputError(f"{station}: is a {config.kind} station, which has no camera. Give a line's station file.")
    if not config.web.enabled:
        raise InputError(f"{station}: web.enabled is false, so there is no page. Remove that line.")

    def announce(address: str) -> None:
        token = read_tokens(token_path(config.web, config.journal.path)).operator
        text = f"address:         {address}/setup\noperator token:  {token}\nCtrl-C ends the set-up."
        click.echo(json.dumps({"address": f"{address}/setup", "operator_token": token}) if as_json else text)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with naming(station), suppress(KeyboardInterrupt):
        CamerasAlone(station, config, config.job_number(job), None if triggered else every).serve(announce)


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new or empty folder.")
@click.option("--frames", type=click.IntRange(1, 1_000_000), default=100, help="Stop after this many, or on Ctrl-C.")
@click.option("--every", type=_SECONDS, metavar="SECONDS", help="Fire the camera, and ignore its trigger wire.")
@click.option("--wait", type=_SECONDS, default=60, metavar="SECONDS", help="Stop when no frame has come for this long.")
@click.option("--job", metavar="NAME|NUMBER", help="Take this job's exposure and bundle. [default: the file's]")
@camera_option
@click.option("--phantom", is_flag=True, help="Save one scan from a kiosk whose maintenance switch is on.")
@click.option(
    "--scans", type=click.IntRange(1, 10_000), help="With --phantom: save this many, each after Enter or --every."
)
@json_option
def record_command(
    station: Path,
    out: Path,
    frames: int,
    every: float | None,
    wait: float,
    job: str | None,
    camera: str,
    phantom: bool,
    scans: int | None,
    as_json: bool,
) -> None:
    """Save frames from a line's camera, and judge them if its bundle can. Stop the station first.

    No output is touched, and no bundle is needed.
    """
    from appliance.process.resources import forbid_core_dumps
    from appliance.stations.table import load_for_service, naming

    config = load_for_service(station)
    if phantom != (config.kind == "kiosk"):
        cure = "Leave out --phantom." if phantom else "A kiosk saves only scans of a phantom, with --phantom."
        raise InputError(f"{station}: is a {config.kind} station. {cure}")
    if phantom:
        from appliance.stations.kiosk import settings as kiosk
        from appliance.stations.kiosk.phantom import record_phantom

        assert isinstance(config, kiosk.StationFile)
        forbid_core_dumps()
        for number in range(1, (scans or 1) + 1):
            if number > 1:
                _await_phantom(number, every)
            with naming(station):
                files = [str(file) for file in record_phantom(config, out)]
            click.echo(json.dumps({"out": str(out), "files": files}) if as_json else "\n".join(files))
        return
    if scans:
        raise InputError("--scans goes with --phantom. For a line, give --frames.")
    from appliance.io.recording import write_index
    from appliance.runtime.overrides import in_force
    from appliance.stations.line.recorder import FrameWarnings, capture, inspect_takes
    from appliance.stations.line.settings import StationFile
    from appliance.stations.line.setup.measure import FrameMeter
    from appliance.vision.inspector import ImageInspector

    if not isinstance(config, StationFile):
        raise InputError(f"{station}: is a {config.kind} station, which has no camera. Give a line's station file.")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty, and two recordings must not mix. Give a new folder.")
    with naming(station):
        number = config.job_number(job)
        config = in_force(config).seen_by(camera)
        chosen = config.all_jobs[number]
        warnings = FrameWarnings(FrameMeter(chosen), out)
        source = (config.camera.untriggered() if every else config.camera).open()
        source.expose(chosen.exposure_us)
        takes = capture(source, out, frames, wait, every or (None if source.has_identity else 1), warnings.check)
    doubtful = warnings.counts()
    try:
        if chosen.model:
            inspector = ImageInspector(chosen, chosen.views, config.threads)
            inspector.require_sensor(all(take.simulated for take in takes))
            for take, inspection in inspect_takes(inspector, out, takes):
                take.verdict = inspection.verdict
                take.score = inspection.score
    except InputError as error:
        click.echo(f"The frames were not judged: {error}", err=True)
    write_index(out, (take.model_copy(update={"job": number}) for take in takes))
    saved = sum(take.file is not None for take in takes)
    summary = {"out": str(out), "frames": saved, "lost": len(takes) - saved, "judged": takes[0].verdict is not None}
    text = f"{saved} frames are in {out}, and {len(takes) - saved} were lost."
    click.echo(json.dumps(summary | {"warnings": doubtful}) if as_json else text)
    if doubtful:
        kinds = ", ".join(f"{count} {name}" for name, count in doubtful.items())
        click.echo(
            f"warning: {sum(doubtful.values())} of the {saved} frames are unfit to teach from: {kinds}. "
            f"'linesift setup {station}' shows the camera's live picture.",
            err=True,
        )


def _await_phantom(number: int, every: float | None) -> None:
    if every:
        time.sleep(every)
    else:
        click.prompt(f"Set up scan {number}, leave the booth and press Enter", "", show_default=False, err=True)


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.argument("recording", type=click.Path(path_type=Path))
@click.option("--job", metavar="NAME|NUMBER", help="Judge as this job. [default: the one recorded]")
@camera_option
@click.option("--model", help="Try this bundle in place of the job's.")
@click.option(
    "--cut-views",
    type=click.Path(file_okay=False, path_type=Path),
    help="Judge nothing, and write the cage's views to this folder, for labelling.",
)
@bits_option
@json_option
def replay_command(
    station: Path,
    recording: Path,
    job: str | None,
    camera: str,
    model: str | None,
    cut_views: Path | None,
    as_json: bool,
) -> None:
    """Judge a RECORDING, or any folder of frames, as a line would. Exits 1 if a recorded verdict has changed."""
    from appliance.stations.table import load_for_service, naming

    config = load_for_service(station)
    from appliance.io.recording import read_recording
    from appliance.runtime.overrides import in_force, with_bundle
    from appliance.stations.line.recorder import Inspect, gauge_alone, inspect_takes, save_views
    from appliance.vision.fitting import views_of
    from appliance.vision.inspector import ImageInspector
    from appliance.vision.jobs import InspectionSettings
    from appliance.vision.settings import CageViews

    if not isinstance(config, InspectionSettings):
        raise InputError(f"{station}: is a {config.kind} station, which has no camera. Give a line's station file.")
    takes = read_recording(recording)
    with naming(station):
        config = in_force(config).seen_by(camera)
        number = config.job_number(takes[0].job if job is None else job)
        chosen = config.all_jobs[number]
    if cut_views:
        views = views_of(with_bundle(chosen, model) if model else chosen, chosen.views)
        if not isinstance(views, CageViews):
            raise InputError(f"{station}: has one view a frame, so there is nothing to cut. Label the frames.")
        count = save_views(views, chosen.subject, recording, takes, cut_views)
        summary = {"out": str(cut_views), "frames": count}
        click.echo(json.dumps(summary) if as_json else f"The views of {count} frames are in {cut_views}")
        return
    with naming(station):
        inspector: Inspect
        if model or chosen.model:
            inspector = ImageInspector(with_bundle(chosen, model) if model else chosen, chosen.views, config.threads)
        elif chosen.dimensions:
            inspector = gauge_alone(chosen)
        else:
            raise InputError("has no live bundle. Give --model BUNDLE.")
    counts: Counter[str] = Counter()
    for take, inspection in inspect_takes(inspector, recording, takes):
        changed = take.verdict not in (None, inspection.verdict)
        counts.update([inspection.verdict, *["changed"] * changed])
        if as_json:
            click.echo(json.dumps({"frame": take.file, "id": take.id, **asdict(inspection), "recorded": take.verdict}))
        else:
            words = (
                take.file or f"id {take.id}",
                inspection.verdict,
                inspection.reason,
                *(f"{name}={value:.4f}" for name, value in inspection.dimensions.items()),
                changed and f"(was {take.verdict})",
            )
            click.echo("  ".join(word for word in words if word))
    click.echo(", ".join(f"{counts[name]} {name}" for name in ("pass", "reject", "fault", "changed")), err=as_json)
    if counts["changed"]:
        raise SystemExit(1)


_PATH = click.Path(path_type=Path)
_station = click.argument("station", type=_PATH)


@click.group()
def challenge_command() -> None:
    """Prove with known good and bad samples that a station still sees."""


@challenge_command.command()
@click.argument("folder", metavar="SET", type=click.Path(file_okay=False, path_type=Path))
@click.argument("kind", type=click.Choice(["good", "bad"]))
@click.argument("sources", nargs=-1, required=True, type=_PATH)
@camera_option
@bits_option
@json_option
def add(folder: Path, kind: Any, sources: tuple[Path, ...], camera: str, as_json: bool) -> None:
    """Copy recordings, frames or phantom scans into the folder SET, as good or as bad samples."""
    from appliance.quality.challenge.sample_sets import add_samples

    files = [str(file) for file in add_samples(folder, kind, sources, camera)]
    click.echo(json.dumps({"files": files}) if as_json else f"{len(files)} new files are in {folder / kind}")


@challenge_command.command()
@_station
@click.option("--model", help="Try this bundle. [default: the live one]")
@click.option("--samples", type=_PATH, help="The set's folder. [default: the file's]")
@click.option("--job", metavar="NAME|NUMBER", help="[default: the file's]")
@camera_option
@json_option
def check(station: Path, model: str | None, samples: Path | None, job: str | None, camera: str, as_json: bool) -> None:
    """Judge a stored set offline, as a model change would. Exits 1 if a sample gets the wrong verdict."""
    from appliance.stations.table import load_for_service, naming

    file = load_for_service(station)
    from appliance.quality.challenge.validation import inspect_set, samples_of
    from appliance.runtime.overrides import in_force, with_candidate
    from appliance.stations.table import kind_of

    config = in_force(file)
    with naming(station):
        number = config.job_number(job)
        if samples is None and config.challenge is not None:
            samples = config.challenge.sets[number].samples
        if samples is None:
            raise InputError("has no 'challenge' section. Add one, or give --samples FOLDER.")
    stored = samples_of(config, samples)
    mistakes = 0
    with naming(station):
        if model:
            config = with_candidate(config, number, model, camera)
        if not all(config.seen_by(each).numbered(number).model for each in config.camera_names):
            raise InputError("has no live bundle. Give --model BUNDLE.")
        judge = kind_of(config).open_for_samples(config, number)
    for sample, inspection, wrong in inspect_set(judge, stored):
        mistakes += bool(wrong)
        line = {"sample": sample.name, "kind": sample.kind, "as_expected": not wrong, **asdict(inspection)}
        words = f"{'WRONG' if wrong else 'ok':<7}{inspection.verdict:<8}{sample.name}  {inspection.reason}"
        click.echo(json.dumps(line) if as_json else words.rstrip())
    word = "failed" if mistakes else "passed"
    click.echo(f"{judge.name} {word}: {len(stored) - mistakes} of {len(stored)} samples as expected", err=as_json)
    sys.exit(bool(mistakes))


@challenge_command.command()
@_station
@click.option("--stored", is_flag=True, help="Judge the stored samples, and ask for no real ones.")
@json_option
def start(station: Path, stored: bool, as_json: bool) -> None:
    """Challenge the running station: with its stored samples now, and then with any real ones that it lists."""
    _order(station, "stored" if stored else "", as_json)


@challenge_command.command()
@_station
@click.option("--in-bin", required=True, type=click.IntRange(0, 10**6), help="Samples counted in the reject bin.")
@json_option
def confirm(station: Path, in_bin: int, as_json: bool) -> None:
    """End a challenge with real parts. Before any has come, a count of 0 calls it off."""
    _order(station, str(in_bin), as_json)


@challenge_command.command()
@_station
@json_option
def scan(station: Path, as_json: bool) -> None:
    """Scan the next phantom of a kiosk's challenge. The maintenance switch must be on."""
    _order(station, "scan", as_json)


def _order(station: Path, value: str, as_json: bool) -> None:
    tell(send(station, signed(verb="challenge", value=value)), as_json)
