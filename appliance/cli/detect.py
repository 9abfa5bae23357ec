"""`linesift detect`."""

import json
import os
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.options import json_option, model_option, threads_option
from appliance.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from appliance.detect.detector import Sighting

BULK_FILES, BULK_BYTES = 500, 200 << 20
"""From either, each thread takes an image of its own. All are then done sooner, and each one later."""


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
    import cv2

    from appliance.detect.bundle import load_bundle
    from appliance.detect.detector import Detector
    from appliance.pictures import image_files, read_image
    from appliance.workers import in_order

    files = image_files(paths)
    at_once = min(threads, len(files)) if _is_bulk(files) else 1
    cv2.setNumThreads(threads // at_once)
    detector = Detector(load_bundle(model), threads // at_once)
    root = os.path.commonpath({os.path.abspath(file.parent) for file in files}) if save else ""

    def judge(file: Path) -> str | InputError:
        try:
            pixels = read_image(file)
        except InputError as error:
            return error
        start = time.perf_counter()
        (seen,) = detector.detect([pixels], min_score)
        ms = 1000 * (time.perf_counter() - start)
        if save:
            _save(save / os.path.relpath(file, root), pixels, seen)
        return _as_json(file, seen, ms) if as_json else _as_text(file, seen)

    unreadable = []
    with closing(in_order(judge, files, at_once)) as lines:
        for line in _counted(lines, len(files)):
            if isinstance(line, InputError):
                unreadable.append(str(line))
            else:
                click.echo(line)
    if unreadable:
        raise InputError("\n".join(unreadable))


def _is_bulk(files: list[Path]) -> bool:
    return len(files) >= BULK_FILES or sum(file.stat().st_size for file in files if os.path.isfile(file)) >= BULK_BYTES


def _counted(lines: Iterable[str | InputError], total: int) -> Iterable[str | InputError]:
    """On a terminal the lines are the progress, and a bar would garble them."""
    if total == 1 or sys.stdout.isatty():
        return lines
    from appliance.progress import progress

    return progress(lines, "judging", total=total)


def _save(stem: Path, pixels: "np.ndarray", seen: "Sighting") -> None:
    from appliance.pictures import draw_boxes, draw_heat, write_image

    write_image(Path(f"{stem}.boxes.png"), draw_boxes(pixels, seen.detections))
    if seen.heat is not None:
        write_image(Path(f"{stem}.heat.png"), draw_heat(pixels, seen.heat))


def _as_json(file: Path, seen: "Sighting", ms: float) -> str:
    found = [{"label": d.label, "score": d.score, "box": [round(edge, 2) for edge in d.box]} for d in seen.detections]
    line = {"image": str(file), "verdict": seen.verdict, "score": seen.score, "ms": round(ms, 3), "input": seen.input}
    return json.dumps(line | {"detections": found})


def _as_text(file: Path, seen: "Sighting") -> str:
    found = ", ".join(f"{d.label} {d.score:.2f} at {[round(edge) for edge in d.box]}" for d in seen.detections)
    return f"{seen.verdict:6}  {seen.score:.3f}  {click.format_filename(file)}  {found}".rstrip()
