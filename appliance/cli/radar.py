"""The radar commands: `image`, `import`, `channels` and `adapter`."""

import json
import math
import shlex
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import json_option, threads_option
from appliance.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from appliance.imaging import Grid, Reconstructor, Scan
    from appliance.imaging.grid import Span

_FILE = click.Path(dir_okay=False, path_type=Path)
_SLOW_TERMS = 5e9
"""Positions times voxels: some seconds of the exact sum."""
_WINDOWS = ("none", "even", "beam", "hamming", "hann")


class _Axis(click.ParamType):
    name = "A:B:N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> "Span":
        try:
            start, stop, size = value.split(":")
            return float(start), float(stop), int(size)
        except ValueError:
            self.fail(f"'{value}' is not START:STOP:POINTS. Write it in metres, such as 0.3:0.6:32.", param, ctx)


@click.command()
@click.argument("path", metavar="SCAN.npz", type=click.Path(path_type=Path))
@click.option("--x", type=_Axis(), help="Height, as linspace(A, B, N) in metres.  [default: the aperture's]")
@click.option("--y", type=_Axis(), help="Across.  [default: the aperture's]")
@click.option("--z", type=_Axis(), help="Range.  [default: where the object is]")
@click.option("--method", type=click.Choice(["auto", "exact"]), default="auto", help="auto: the fastest that focuses.")
@click.option("--window", type=click.Choice(_WINDOWS), default="none", help="Echo weights.")
@click.option("--beam", type=click.FloatRange(1, 90), help="Degrees of look along x for auto to keep, to each side.")
@click.option("--calibration", type=_FILE, help="Correct the channels with this file first.")
@click.option("--empty", type=_FILE, help="Subtract this scan, taken with no object.")
@click.option("--keep-background", is_flag=True, help="Leave in a static background, even where it dominates.")
@click.option("--volume", "volume_path", type=_FILE, help="Save the complex volume (.npy).")
@click.option("--out", type=_FILE, help="Save the picture.  [default: SCAN.png here, unless --volume or --json]")
@click.option("--view", "angles", type=click.FloatRange(-360, 360), multiple=True, help="Look from this angle about x.")
@click.option("--range-db", type=click.FloatRange(1, 120), default=30, help="From the picture's white to its black.")
@click.option("--raw", is_flag=True, help="No median, smoothing or sharpening in the picture.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="Report the best time of this many runs.")
@threads_option
@json_option
def image_command(
    path: Path,
    x: "Span | None",
    y: "Span | None",
    z: "Span | None",
    method: str,
    window: str,
    beam: float | None,
    calibration: Path | None,
    empty: Path | None,
    keep_background: bool,
    volume_path: Path | None,
    out: Path | None,
    angles: tuple[float, ...],
    range_db: float,
    raw: bool,
    repeat: int,
    threads: int,
    as_json: bool,
) -> None:
    """Form an image from a mmWave scan."""
    import numpy as np

    from appliance.files import replacing
    from appliance.images import require_format
    from appliance.imaging import plan

    if out:
        require_format(out)
    scan = _load(path, calibration)
    empty_scan = _load(empty, calibration) if empty else None
    is_plain = method == "exact" and window == "none"
    try:
        started = time.perf_counter()
        scan, grid, notes = _prepare(scan, empty_scan, (x, y, z), is_plain, keep_background)
        search_seconds = time.perf_counter() - started
        started = time.perf_counter()
        reconstructor = plan(scan.aperture, grid, method, window, threads, beam)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    plan_seconds = time.perf_counter() - started
    volume, projection, seconds = _form(reconstructor, scan.echo, grid, repeat)
    if not np.isfinite(projection).all():
        raise InputError(f"{path}: 'echo' is so large that its sum overflows. Scale it down.")
    if not z:  # Finding the object depends on the echo, so it counts as forming and not as planning.
        seconds += search_seconds

    if volume_path:
        with replacing(volume_path) as file:
            np.save(file, volume)
    if out or not (volume_path or as_json):
        out = out or Path(f"{path.stem}.png")
        _draw(out, volume, projection, grid, angles, range_db, raw)
    axes = dict(zip("xyz", grid.axes, strict=True))
    if as_json:
        line = {"method": reconstructor.method, "seconds": seconds, "plan_seconds": plan_seconds}
        line |= {"search_seconds": search_seconds, "notes": notes}
        click.echo(
            json.dumps(line | {"geometry": reconstructor.geometry, "reason": reconstructor.reason, "grid": axes})
        )
        return
    for note in notes:
        click.echo(f"scan     {note}")
    click.echo(f"method   {reconstructor.method} ({reconstructor.reason})")
    click.echo("grid     " + " ".join(f"--{name}={a:.5g}:{b:.5g}:{n}" for name, (a, b, n) in axes.items()))
    click.echo(f"time     {seconds:.3f} s, and {plan_seconds:.3f} s to plan")
    for written in filter(None, (volume_path, out)):
        click.echo(f"wrote    {click.format_filename(written)}")


def _load(path: Path, calibration: Path | None) -> "Scan":
    from appliance.imaging import Scan, load_scan
    from appliance.imaging.calibration import load_calibration

    if path.suffix.lower() in (".bin", ".mat", ".npy"):
        raise InputError(f"{path}: is a raw capture. Make a scan file of it first: see 'linesift import --help'.")
    scan = load_scan(path)
    if not scan.echo.any():
        raise InputError(f"{path}: 'echo' is all zeros. Record the scan again.")
    return Scan(load_calibration(calibration, scan.aperture).apply(scan.echo), scan.aperture) if calibration else scan


def _prepare(
    scan: "Scan", empty: "Scan | None", axes: "tuple[Span | None, ...]", is_plain: bool, keep_background: bool
) -> tuple["Scan", "Grid", list[str]]:
    """The scan to form, its grid, and what was changed in it. The plain sum takes the echo as it is given."""
    from appliance.imaging import Grid, clean
    from appliance.imaging.correction import find_correction, subtract_empty
    from appliance.imaging.scene import fit_grid
    from appliance.imaging.survey import Survey

    x, y, z = axes
    if not is_plain:
        cleaned = clean(scan, empty, keep_background, keep_ranges=z is not None)
        return cleaned.scan, fit_grid(cleaned.survey, x, y, z), cleaned.notes
    scan, notes = (subtract_empty(scan, empty), ["the empty scan was subtracted"]) if empty else (scan, [])
    if x and y and z:
        return scan, Grid(x, y, z), notes
    survey = Survey(scan)
    if z is None and (correction := find_correction(survey)):
        raise InputError(f"{correction.cause}. The plain sum corrects nothing: leave out --method, or give --z.")
    return scan, fit_grid(survey, x, y, z), notes


def _form(
    reconstructor: "Reconstructor", echo: "np.ndarray", grid: "Grid", repeat: int
) -> tuple["np.ndarray", "np.ndarray", float]:
    """The volume, its projection, and the best run's seconds."""
    from appliance.imaging import project
    from appliance.progress import progress

    def in_parts() -> "np.ndarray":
        sums = reconstructor.start()
        for rows in progress(reconstructor.runs, "summing", "part", leave=False):
            reconstructor.add(sums, echo, rows)
        return reconstructor.finish(sums)

    if slow := reconstructor.method == "exact" and math.prod(echo.shape[:2] + grid.shape) > _SLOW_TERMS:
        click.echo(f"this is the exact sum, which is slow, because {reconstructor.reason}", err=True)
    times = []
    for _ in progress(range(repeat), "forming", "run", leave=False, disable=repeat == 1):
        start = time.perf_counter()
        volume = in_parts() if slow else reconstructor.form(echo)
        projection = project(volume)
        times.append(time.perf_counter() - start)
    return volume, projection, min(times)


def _draw(
    out: Path,
    volume: "np.ndarray",
    projection: "np.ndarray",
    grid: "Grid",
    angles: tuple[float, ...],
    range_db: float,
    raw: bool,
) -> None:
    from appliance.images import write_image
    from appliance.imaging import Axis, views
    from appliance.imaging.projection import chart

    if angles:
        half = (grid.y.stop - grid.y.start) / 2
        titles = [f"from {angle:g} degrees" for angle in angles]
        across = Axis(-half, half, grid.y.size)
        pixels = chart(views(volume, grid, angles), titles, grid.x, across, range_db, not raw, "across")
    elif grid.z.size > 1 and 1 in grid.shape[:2]:
        name, along = ("y", grid.y) if grid.x.size == 1 else ("x", grid.x)
        title = f"x {1000 * grid.x.start:.0f} mm" if name == "y" else f"y {1000 * grid.y.start:.0f} mm"
        section = abs(volume).reshape(along.size, -1).T
        pixels = chart([section], [title], grid.z, along, range_db, not raw, name, "z")
    else:
        depths = dict.fromkeys(f"{1000 * end:.0f}" for end in grid.z.bounds)
        pixels = chart([projection], [f"z {' to '.join(depths)} mm"], grid.x, grid.y, range_db, not raw)
    write_image(out, pixels)


@click.command("import")
@click.argument("paths", metavar="CAPTURE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--rig", "rig_path", type=_FILE, help="What recorded the capture. `linesift init rig` prints one.")
@click.option("--out", type=_FILE, help="The scan file to write. [default: the capture's name, in this folder]")
@click.option("--empty", type=click.Path(path_type=Path), multiple=True, help="A capture with no object, to subtract.")
@threads_option
@json_option
def import_command(
    paths: tuple[Path, ...],
    rig_path: Path | None,
    out: Path | None,
    empty: tuple[Path, ...],
    threads: int,
    as_json: bool,
) -> None:
    """Turn raw ADC captures into a scan file, for `linesift image`.

    Give one file, several, or their folder. They are taken in the order of the numbers in their names.
    """
    if rig_path is None:
        raise InputError(
            "a raw capture does not say what recorded it. "
            "Run 'linesift init rig > rig.yaml', put in your own numbers, and give --rig rig.yaml."
        )
    out = out or Path(f"{paths[0].resolve().stem}.npz")
    inputs = {path.resolve() for path in (*paths, *empty, rig_path)}
    if out.suffix.lower() in (".png", ".bin", ".mat", ".npy") or out.resolve() in inputs:
        raise InputError(f"{out}: --out is the scan file, from which 'linesift image' draws a picture. Name an .npz.")

    import numpy as np

    from appliance.imaging import save_scan
    from appliance.imaging.captures.importer import import_capture
    from appliance.imaging.captures.rig import USUAL_OFFSETS_M, load_rig

    rig = load_rig(rig_path)
    found = import_capture(paths, rig, threads, empty)
    save_scan(out, found.scan)
    is_usual = USUAL_OFFSETS_M[0] < found.range_offset_m < USUAL_OFFSETS_M[1]
    if rig.file.range_offset_m == "auto" and not rig.file.frequencies and not is_usual:
        click.echo(
            f"warning: ranges read {found.range_offset_m:+.2f} m long, and a TI board's read about +0.08. Unless "
            f"cables explain that, check the pitches, 'samples' and the slope in {rig_path}.",
            err=True,
        )
    shape = found.scan.echo.shape
    gains_db = 20 * np.log10(np.abs(found.gains))
    phases_deg = np.angle(found.gains, True)
    if as_json:
        names = "conjugate", "range_offset_m", "depth_m", "lost_chirps", "max_range_m", "lanes"
        line = {name: getattr(found, name) for name in names}
        click.echo(json.dumps({"shape": shape} | line | {"gain_db": list(gains_db), "phase_deg": list(phases_deg)}))
        return
    how = {True: "found by focusing", False: "as the rig file says"}
    click.echo(f"conjugate: {str(found.conjugate).lower()}  # {how[rig.file.conjugate == 'auto']}")
    click.echo(f"range_offset_m: {found.range_offset_m:.4f}  # {how[rig.file.range_offset_m == 'auto']}")
    if found.lanes:
        click.echo(f"lanes: {list(found.lanes)}  # the others hold zeros")
    if found.max_range_m is not None:
        click.echo(f"echoes were kept up to {found.max_range_m:.2f} m. For more, set 'max_range_m' in the rig file")
    if found.depth_m is not None:
        click.echo(f"the object is sharpest at z = {found.depth_m:.3f} m")
    if (found.gains != 1).any():
        pairs = (f"{gain:+.1f} dB {phase:+.0f} deg" for gain, phase in zip(gains_db, phases_deg, strict=True))
        click.echo(f"antenna pairs balanced from {', '.join(pairs)}")
    if found.lost_chirps:
        click.echo(f"{found.lost_chirps} chirps had gaps from lost packets, and were left out")
    click.echo(f"wrote {click.format_filename(out)}: {shape[0]} rows, {shape[1]} channels, {shape[2]} frequencies")
    click.echo(f"for a picture: linesift image {shlex.quote(click.format_filename(out))}")


@click.group()
def channels_command() -> None:
    """Calibrate a mmWave array's channels, and check them for drift."""


@channels_command.command()
@click.option("--plate", type=_FILE, required=True, help="Scan of a flat metal plate, parallel to the array.")
@click.option("--empty", type=_FILE, required=True, help="Scan of the empty booth.")
@click.option("--distance", type=click.FloatRange(0.01, 100), help="Metres to the plate. Fixes the range offset too.")
@click.option("--out", type=_FILE, required=True, help="The calibration file to write (.npz).")
@json_option
def calibrate(plate: Path, empty: Path, distance: float | None, out: Path, as_json: bool) -> None:
    """Measure each channel's gain, phase, delay and crosstalk."""
    import numpy as np

    from appliance.imaging import calibration, load_scan

    scans = load_scan(plate), load_scan(empty)
    try:
        result = calibration.calibrate(*scans, distance)
    except InputError as error:
        raise InputError(f"{plate} and {empty}: {error}") from None
    result.save(out)
    alive = result.gain != 0
    gain_db = np.std(20 * np.log10(np.abs(result.gain[alive])))
    phase_deg = np.std(np.angle(result.gain[alive], True))
    delay_ps = 1e12 * np.std(result.delay_s[alive])
    warning = result.fault(result.crosstalk, len(scans[1].echo))
    if as_json:
        spread = {"gain_db": float(gain_db), "phase_deg": float(phase_deg), "delay_ps": float(delay_ps)}
        click.echo(json.dumps({"channels": len(alive), "dead": result.dead, "warning": warning} | spread))
        return
    click.echo(f"{len(alive)} channels spread by {gain_db:.1f} dB, {phase_deg:.0f} degrees and {delay_ps:.0f} ps (rms)")
    click.echo(f"dead: {', '.join(map(str, result.dead)) or 'none'}")
    if warning:
        click.echo(f"warning: {warning}, so drift cannot be seen")
    click.echo(f"wrote {click.format_filename(out)}")


@channels_command.command()
@click.argument("path", metavar="CALIBRATION.npz", type=_FILE)
@click.argument("scan_path", metavar="SCAN.npz", type=_FILE)
@click.option("--max-days", type=click.FloatRange(0), default=30, help="The greatest age that is still fresh.")
@json_option
def check(path: Path, scan_path: Path, max_days: float, as_json: bool) -> None:
    """Check a calibration against any later scan. Exits 1 if it is stale or the channels have drifted."""
    from appliance.imaging import load_scan
    from appliance.imaging.calibration import load_calibration

    scan = load_scan(scan_path)
    held = load_calibration(path, scan.aperture)
    fault = held.stale(datetime.now(UTC), max_days) or held.fault(scan.echo.mean(0), len(scan.echo))
    text = f"{fault}. Calibrate again." if fault else "the calibration holds"
    click.echo(json.dumps({"holds": not fault, "reason": fault}) if as_json else text)
    if fault:
        click.get_current_context().exit(1)


@click.command()
@click.argument("path", metavar="ADAPTER.yaml", type=click.Path(path_type=Path))
def adapter_command(path: Path) -> None:
    """Serve a kiosk from the live streams of DCA1000 cards, until it is stopped."""
    from appliance.process.resources import forbid_core_dumps
    from appliance.settings import load_yaml
    from appliance.stations.kiosk.adapter import Adapter, AdapterFile

    forbid_core_dumps()
    with Adapter(load_yaml(path, AdapterFile)) as adapter:
        click.echo("waiting for the kiosk on {}:{}".format(*adapter.listener.getsockname()), err=True)
        for warning in adapter.warnings():
            click.echo(f"warning: {warning}", err=True)
        while True:
            adapter.serve_one()
