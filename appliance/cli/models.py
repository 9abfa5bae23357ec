"""The commands that try a bundle and deploy it: `eval`, `detect`, `shadow`, `promote` and `rollback`."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import bits_option, json_option, model_option, threads_option
from appliance.cli.run import signed, tell
from appliance.errors import InputError

if TYPE_CHECKING:
    from appliance.quality.shadow.store import ShadowReport
    from appliance.vision.detect.batch import FilePrediction


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@model_option
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML report.  [default: eval-BUNDLE.html, or none with --json]",
)
@bits_option
@threads_option
@json_option
def eval_command(data: Path, model: str, report: Path | None, threads: int, as_json: bool) -> None:
    """Score a bundle on DATA, a VOC, YOLO or COCO folder, or one with good/ and bad/ in it.

    Only its validation split is scored, if it has one. Images that the bundle learnt from are left out, or count with
    the scores that they had in cross-validation.
    """
    from appliance.files import replacing
    from appliance.learn.datasets.folder import read_held_out
    from appliance.learn.report import describe, report_page
    from appliance.learn.scoring import predict_unseen, score
    from appliance.vision.detect.bundle import load_bundle
    from appliance.vision.detect.detector import Detector

    bundle = load_bundle(model)
    samples, predictions, learnt = predict_unseen(Detector(bundle, threads), read_held_out(data, with_faulty=True))
    scores = score(samples, predictions, bundle.manifest)
    click.echo(json.dumps({**asdict(scores), "learnt": learnt}) if as_json else describe(scores))
    if report or (not as_json and os.access(".", os.W_OK)):
        report = report or Path(f"eval-{bundle.name}.html")
        with replacing(report) as file:
            file.write(report_page(bundle, samples, predictions, scores).encode("utf-8", "replace"))
        click.echo(f"\nThe report is {report}", err=True)


@click.command()
@click.argument("paths", metavar="FILE_OR_DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@model_option
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="List detections from this score up. Verdicts keep to the bundle's thresholds.",
)
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Folder for boxes and heat maps.")
@bits_option
@threads_option
@json_option
def detect_command(
    paths: tuple[Path, ...], model: str, min_score: float | None, save: Path | None, threads: int, as_json: bool
) -> None:
    """Run a bundle on images. Exits 0 whatever the verdicts, and 2 once the rest are done if a file was unreadable."""
    from appliance.images import image_files
    from appliance.vision.detect.batch import survey
    from appliance.vision.detect.bundle import load_bundle

    files = image_files(paths)
    root = os.path.commonpath({os.path.abspath(file.parent) for file in files}) if save else ""

    def report(look: "FilePrediction") -> str:
        if save:
            page = f".page-{look.page}" if look.page else ""
            _save(save / (os.path.relpath(look.file, root) + page), look)
        return _as_json(look) if as_json else _as_text(look)

    unreadable = []
    with closing(survey(load_bundle(model), files, threads, min_score, report)) as lines:
        for line in _counted(lines, len(files)):
            if isinstance(line, InputError):
                unreadable.append(str(line))
            else:
                click.echo(line)
    if unreadable:
        raise InputError("\n".join(unreadable))


def _counted(lines: Iterable[str | InputError], total: int) -> Iterable[str | InputError]:
    """On a terminal the lines are the progress, and a bar would garble them."""
    if total == 1 or sys.stdout.isatty():
        return lines
    from appliance.progress import progress

    return progress(lines, "judging", total=total)


def _save(stem: Path, look: "FilePrediction") -> None:
    from appliance.images import draw_boxes, draw_heat, write_image

    write_image(Path(f"{stem}.boxes.png"), draw_boxes(look.pixels, look.seen.detections))
    if look.seen.heat is not None:
        write_image(Path(f"{stem}.heat.png"), draw_heat(look.pixels, look.seen.heat))


def _as_json(look: "FilePrediction") -> str:
    file, page, _, seen, ms = look
    found = [{"label": d.label, "score": d.score, "box": [round(edge, 2) for edge in d.box]} for d in seen.detections]
    line = {"image": str(file), "verdict": seen.verdict, "score": seen.score, "ms": round(ms, 3), "input": seen.input}
    return json.dumps(line | ({"page": page} if page else {}) | {"detections": found})


def _as_text(look: "FilePrediction") -> str:
    file, page, _, seen, _ = look
    name = click.format_filename(file) + (f" page {page}" if page else "")
    found = ", ".join(f"{d.label} {d.score:.2f} at {[round(edge) for edge in d.box]}" for d in seen.detections)
    return f"{seen.verdict:6}  {seen.score:.3f}  {name}  {found}".rstrip()


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.option("--last", type=click.IntRange(0, 10_000), default=20, help="List this many disagreements.")
@click.option("--all", "every", is_flag=True, help="Report on earlier candidates and live bundles too.")
@json_option
def shadow_command(station: Path, last: int, every: bool, as_json: bool) -> None:
    """Show where the candidate in a STATION file's `shadow` section disagrees with the live bundle."""
    from appliance.quality.shadow.store import pairings, report
    from appliance.stations.table import journal_of

    journal = journal_of(station)
    if not (known := pairings(journal)):
        raise InputError(
            f"{station}: no candidate has seen an item yet. It needs 'shadow: {{model: BUNDLE}}', a start or a reload, "
            "and some idle CPU; 'linesift status' shows any trouble."
        )
    for pairing in known if every else known[-1:]:
        if found := report(journal, pairing, last):
            click.echo(json.dumps(asdict(found), default=str) if as_json else _describe(found))


def _describe(report: "ShadowReport") -> str:
    live = f"{report.live} ({report.live_checksum[:12]})" if report.live else "no live bundle"
    lines = [
        f"{report.candidate} ({report.checksum[:12]}) beside {live}, job {report.job}, since {report.since}",
        f"{report.items} items: {report.judged} judged, {report.not_judged} not judged (no picture, or no time for "
        f"it), {report.disagreements} {'disagreements' if report.live else 'that the candidate would not pass'}",
        "",
        f"{'candidate:':>14}" + "".join(f"{verdict:>9}" for verdict in report.pairs),
        *(f"  live {live:<7}" + "".join(f"{count:>9}" for count in row.values()) for live, row in report.pairs.items()),
        "",
    ]
    for each in report.latest:
        lines.append(f"item {each.epoch}-{each.item}: live {_words(each.live)}; candidate {_words(each.shadow)}")
        lines += [f"  {each.picture}"] if each.picture else []
    return "\n".join(lines)


def _words(inspection: dict[str, Any]) -> str:
    score = "" if inspection["score"] is None else f" {inspection['score']:.2f}"
    return inspection["verdict"] + score + (f" ({inspection['reason']})" if inspection["reason"] else "")


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.argument("bundle", required=False)
@click.option("--job", metavar="NAME|NUMBER", help="The job that it is for. The default is the shadow's, or 0.")
@click.option("--camera", metavar="NAME", help="The camera that it is for. The default is the shadow's, or the first.")
@json_option
def promote_command(station: Path, bundle: str | None, job: str | None, camera: str | None, as_json: bool) -> None:
    """Make BUNDLE, or the shadow candidate, the live one, if it passes the checks and the challenge.

    The station may be running or stopped, and its file is not changed. Exits 1 if the bundle is refused.
    """
    from appliance.stations.table import kind_of, load_for_service

    file = load_for_service(station)
    from appliance.runtime.deploy import deploy_from_cli

    command = signed(verb="promote", value=bundle or "", job=job, camera=camera)
    tell(deploy_from_cli(kind_of(file), command, file), as_json)


@click.command()
@click.argument("station", type=click.Path(path_type=Path))
@click.option("--job", metavar="NAME|NUMBER", help="Undo this job's last promotion, and not the last of all.")
@json_option
def rollback_command(station: Path, job: str | None, as_json: bool) -> None:
    """Go back to the bundle from before the last promotion, if it passes the checks and the challenge.

    The station may be running or stopped. Exits 1 if that is refused.
    """
    from appliance.stations.table import kind_of, load_for_service

    file = load_for_service(station)
    from appliance.runtime.deploy import deploy_from_cli

    tell(deploy_from_cli(kind_of(file), signed(verb="rollback", job=job), file), as_json)
