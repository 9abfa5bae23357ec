"""`linesift detect`."""

import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.options import json_option, model_option, threads_option
from appliance.errors import InputError

if TYPE_CHECKING:
    from appliance.detect.detector import Sighting


@click.command()
@click.argument("paths", metavar="FILE_OR_DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@model_option
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="List detections from this score up. Verdicts keep to the bundle's thresholds.",
)
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Folder for boxes and heat maps.")
@threads_option
@json_option
def command(
    paths: tuple[Path, ...], model: str, min_score: float | None, save: Path | None, threads: int, as_json: bool
) -> None:
    """Run a bundle on images. Exits 0 whatever the verdicts, and 2 once the rest are done if a file was unreadable."""
    from appliance.detect.bundle import load_bundle
    from appliance.detect.detector import Detector
    from appliance.pictures import draw_boxes, draw_heat, image_files, read_image, write_image

    files = image_files(paths)
    detector = Detector(load_bundle(model), threads)
    root = os.path.commonpath([file.resolve().parent for file in files])
    unreadable = []
    for file in files:
        try:
            pixels = read_image(file)
        except InputError as error:
            unreadable.append(str(error))
            continue
        start = time.perf_counter()
        (seen,) = detector.detect([pixels], min_score)
        ms = 1000 * (time.perf_counter() - start)
        click.echo(_as_json(file, seen, ms) if as_json else _as_text(file, seen))
        if save:
            stem = save / file.resolve().relative_to(root)
            write_image(Path(f"{stem}.boxes.png"), draw_boxes(pixels, seen.detections))
            if seen.heat is not None:
                write_image(Path(f"{stem}.heat.png"), draw_heat(pixels, seen.heat))
    if unreadable:
        raise InputError("\n".join(unreadable))


def _as_json(file: Path, seen: "Sighting", ms: float) -> str:
    found = [{"label": d.label, "score": d.score, "box": [round(edge, 2) for edge in d.box]} for d in seen.detections]
    line = {"image": str(file), "verdict": seen.verdict, "score": seen.score, "ms": round(ms, 3), "input": seen.input}
    return json.dumps(line | {"detections": found})


def _as_text(file: Path, seen: "Sighting") -> str:
    found = ", ".join(f"{d.label} {d.score:.2f} at {[round(edge) for edge in d.box]}" for d in seen.detections)
    return f"{seen.verdict:6}  {seen.score:.3f}  {click.format_filename(file)}  {found}".rstrip()
