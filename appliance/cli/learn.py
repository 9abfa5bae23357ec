"""The commands that make a bundle: `teach`, `threshold`, `train`, `refine` and `wrap`."""

import json
import math
import os
import shlex
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import (
    bits_option,
    camera_option,
    given,
    harmless_option,
    json_option,
    model_option,
    origin_options,
    take_origin,
    threads_option,
)
from appliance.errors import InputError

if TYPE_CHECKING:
    from appliance.vision.settings import CageViews, WholeViews


@click.command()
@click.argument("data", metavar="DATA", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The bundle's folder.")
@click.option(
    "--station", type=click.Path(path_type=Path), help="Take the views, region, scale and subject from this file."
)
@click.option(
    "--job", help="The job of --station, by name or number, whose views and subject to take.  [default: the file's]"
)
@click.option(
    "--false-rejects",
    type=click.FloatRange(0.0001, 0.5),
    help="The share of good parts that may be rejected.  "
    "[default: 0.05; 0.04 with bad parts; 0.02 in the cage, and 0.01 on polished metal]",
)
@camera_option
@click.option("--patches", type=click.IntRange(16, 4096), default=440, help="Detail in a whole picture.")
@origin_options
@bits_option
@threads_option
@json_option
def teach_command(
    data: Path,
    out: Path,
    station: Path | None,
    job: str | None,
    camera: str,
    false_rejects: float | None,
    patches: int,
    threads: int,
    as_json: bool,
    **rest: Any,
) -> None:
    """Learn what good looks like from DATA, and write an INT8 bundle that rejects whatever differs.

    DATA is a recording, or a folder of cage frames, of cage views or of any other pictures. It holds good parts, or has
    the folders good/ and bad/. Exits 1 if what it learns would pass plain defects.
    """
    if (rest["sensor"] or rest["mm_per_px"]) if station else job is not None or camera != "main":
        raise click.UsageError("--job and --camera go with --station, and --sensor and --mm-per-px without it.")
    if false_rejects and math.isnan(false_rejects):
        raise click.UsageError("--false-rejects takes a share, such as 0.01.")
    from appliance.process.resources import budget_threads

    budget_threads(threads)
    from appliance.learn.datasets.audit import learnt_list
    from appliance.learn.report import facts_table
    from appliance.learn.teach.fit import Blind, card, facts, outcome, station_keys, summary, teach
    from appliance.learn.teach.training_set import read_training_set
    from appliance.settings import load_yaml
    from appliance.vision.detect.bundle import MANIFEST, Manifest

    if (out / MANIFEST).exists() and load_yaml(out / MANIFEST, Manifest).arch != "taught":
        raise InputError(f"{out}: holds a trained bundle, which would be lost. Give another folder.")
    stated = take_origin(rest, None).model_dump(exclude_unset=True)
    views, named = _of_station(station, job, camera) if station else (None, {})
    parts = read_training_set(data, views, named | stated, patches)
    out.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work, not after it
    try:
        fit = teach(parts, out, false_rejects, threads)
    except Blind as error:
        click.echo(f"failed: {error}", err=True)
        sys.exit(1)
    scores = fit.good | fit.bad
    held_out = {example.files[0]: score for example, score in scores.items() if len(example.files) == 1}
    learnt = learnt_list([file for example in scores for file in example.files], held_out=held_out)
    given = {"out": out.absolute().name, "station": station and station.name, "job": job, **stated, "terms": None}
    given |= {"camera": None if camera == "main" else camera}
    given |= {"false_rejects": false_rejects, "patches": parts.framing and patches}
    words = [word for key, value in given.items() if value for word in (f"--{key.replace('_', '-')}", str(value))]
    fit.bundle.save(learnt | card(fit, shlex.join(["linesift", "teach", data.absolute().name, *words])))
    for warning in fit.warnings:
        click.echo(f"warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(summary(fit)))
    else:
        keys = station_keys(fit, str(out))
        kiosk = fit.bundle.origin.sensor == "mmwave"
        start = shlex.join(["linesift", "init", *(["kiosk"] if kiosk else ["line", "--model", str(out)])])
        click.echo(f"{facts_table(fit.bundle, facts(fit))}\n\n{outcome(fit)}\n")
        click.echo(f"The bundle is in {out}. A station file runs it with:\n\n{keys}\n")
        click.echo(f"To start a new file: {start} > station.yaml")


def _of_station(station: Path, job: str | None, camera: str) -> tuple["CageViews | WholeViews", dict[str, str]]:
    from appliance.stations.table import load_station, naming
    from appliance.vision.jobs import Job

    config = load_station(station)
    with naming(station):
        chosen = config.seen_by(camera).numbered(job)
    if not isinstance(chosen, Job):
        raise InputError(f"{station}: is a {config.kind} station, with no views to teach by. Leave out --station.")
    return chosen.views, {"subject": chosen.subject}


_SHARE = click.FloatRange(0, 1)


@click.command()
@click.argument("model", metavar="BUNDLE")
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--value", type=click.FloatRange(0, 1, min_open=True, max_open=True), help="Set this threshold.")
@click.option("--false-rejects", type=_SHARE, help="Set the lowest that rejects at most this share of good parts.")
@click.option("--missed", type=_SHARE, help="Set the highest that passes at most this share of bad parts.")
@click.option(
    "--picture",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The chart of scores.  [default: threshold-BUNDLE.png, or none with --json]",
)
@bits_option
@threads_option
@json_option
def threshold_command(
    model: str,
    data: Path,
    value: float | None,
    false_rejects: float | None,
    missed: float | None,
    picture: Path | None,
    threads: int,
    as_json: bool,
) -> None:
    """Show how the good and bad parts in DATA score, and set BUNDLE's threshold.

    With no option that sets it, the bundle is not changed.
    """
    wishes = [wish for wish in (value, false_rejects, missed) if wish is not None]
    if len(wishes) > 1 or any(map(math.isnan, wishes)):
        raise click.UsageError("Give one number, with one of --value, --false-rejects and --missed.")
    import numpy as np

    from appliance.images import write_image
    from appliance.learn import thresholds
    from appliance.learn.datasets.folder import read_held_out
    from appliance.learn.scoring import is_defective, predict_unseen
    from appliance.learn.thresholds import score_chart
    from appliance.vision.detect.bundle import SHIPPED, load_bundle
    from appliance.vision.detect.detector import Detector

    bundle = load_bundle(model)
    if wishes and bundle.folder.parent == SHIPPED:
        raise InputError(f"{model}: ships with linesift. Copy {bundle.folder}, and set the threshold of the copy.")
    if wishes and bundle.close_look:
        raise InputError(
            f"{model}: has a second-stage classifier. Set its threshold with 'linesift refine --false-rejects'."
        )
    samples, predictions, _ = predict_unseen(Detector(bundle, threads), read_held_out(data, with_faulty=True))
    scores = np.array([seen.score for seen in predictions])
    defective = is_defective(samples, bundle.manifest)
    good = scores[~defective]
    bad = scores[defective]
    if false_rejects is not None:
        value = thresholds.for_false_rejects(good, false_rejects)
    elif missed is not None:
        value = thresholds.for_missed(bad, missed)
    if value is not None:
        thresholds.set_threshold(bundle, value, good, bad, data.absolute().name)
    threshold = value or min(bundle.thresholds[name] for name in bundle.rejecting)
    if as_json:
        counts = {"rejected": int((good >= threshold).sum()), "missed": int((bad < threshold).sum())}
        sides = {"good": good.tolist(), "bad": bad.tolist()}
        click.echo(json.dumps({"threshold": threshold, "changed": bool(wishes), **counts, **sides}))
    else:
        click.echo(thresholds.trade_offs(good, bad, threshold))
        click.echo(
            f"\nThe threshold is {'now ' * bool(wishes)}{threshold:g}.\n{thresholds.rates(good, bad, threshold)}"
        )
    if picture or (not as_json and os.access(".", os.W_OK)):
        picture = picture or Path(f"threshold-{bundle.name}.png")
        write_image(picture, score_chart(good, bad, threshold))
        click.echo(f"\nThe chart is {picture}", err=True)


# What the commands that train share.


def require_torch() -> None:
    if not all(map(find_spec, ("torch", "torchvision", "timm"))):
        raise InputError(
            "training needs torch and timm. Run \"pip install '.[train]'\" in linesift's folder, or name its wheel in "
            "place of the dot. On a box that 'linesift install' set up, run that again with --extra train."
        )


def recipe(context: click.Context) -> str:
    """The command as given, with folders cut to their names, since the card travels to other machines."""
    words = ["linesift", str(context.info_name)]
    for option in context.command.params:
        name = str(option.name)
        if given(context, name) and name != "terms":
            value = context.params[name] if option.expose_value else context.meta[name]
            for each in value if isinstance(value, tuple) else [value]:
                if isinstance(each, bool):
                    words += option.opts if each else option.secondary_opts
                else:
                    word = Path(each).absolute().name if isinstance(each, Path) or name == "model" else str(each)
                    words += [*option.opts, word] if isinstance(option, click.Option) else [word]
    return shlex.join(words)


_NETS = ("tiny", "small", "medium", "mobilenet", "resnet18", "resnet50", "vgg16")
_TWO_STAGE = ("frcnn", "hyper", "mcrpn")
_ARCHS = ("yolo", "heatmap", *_TWO_STAGE)
_ONLY_FOR = {
    "mirrors": ("yolo",),
    "schedule": _TWO_STAGE,
    "anchors": _TWO_STAGE,
    "branches": ("mcrpn",),
    "modules": ("mcrpn",),
}
_BRANCHES = ("4,8,16", "4,8", "4,16", "8,16", "4", "8", "16")
_FLIPS = ("h,v,t", "h,v", "h", "v", "none")
_MIRRORS = ("h,v", "h", "v", "none")
_PATH = click.Path(path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The bundle's folder.")
@click.option("--arch", type=click.Choice(_ARCHS), default="yolo", help="The kind of detector.")
@click.option("--minutes", type=_POSITIVE, help="Time for the whole run, export included.  [default: up to 20]")
@click.option("--steps", type=click.IntRange(1), help="End after this many steps, if that comes before --minutes.")
@click.option("--patience", type=click.IntRange(0), default=1000, help="Steps without gain that end a run. 0: never.")
@click.option("--max-ms", type=_POSITIVE, help="The longest that a frame may take on this machine, with --threads.")
@click.option("--batch", type=click.IntRange(2, 1024), help="Crops a step.")
@click.option("--net", type=click.Choice(_NETS), help="The backbone.")
@click.option("--pretrained/--from-scratch", default=True, help="Whether an ImageNet backbone's weights are fetched.")
@click.option("--weights", type=_PATH, help="Take those weights from this file or folder, and download nothing.")
@click.option("--size", type=click.IntRange(32, 8192), help="Resize every image to this longer side.")
@click.option("--scale", type=click.FloatRange(0, 4, min_open=True), help="Resize every image by this factor.")
@click.option("--crop", type=click.IntRange(64, 2048), help="Side of the training crops, after resizing.")
@click.option("--level/--no-level", default=None, help="Give every image the same mean and contrast first.")
@click.option("--flips", type=click.Choice(_FLIPS), help="Mirrorings to train on; t adds quarter turns.")
@click.option("--jitter", type=_SHARE, help="How far zoom and brightness vary.  [default: 0.25; 0 for the cage]")
@click.option("--mosaic", type=_SHARE, default=0.0, help="Share of crops that are pieced together from two images.")
@click.option("--overlay", type=_SHARE, help="Share of crops that are two images multiplied.  [default: 0.25 for xray]")
@click.option("--mirrors", type=click.Choice(_MIRRORS), help="Judge these mirror images too (yolo): slower.")
@click.option("--schedule", type=click.Choice(["joint", "alternating"]), default="joint", help="How two stages train.")
@click.option("--anchors", type=click.Choice(["fitted", "paper"]), default="fitted", help="A two-stage net's anchors.")
@click.option("--branches", type=click.Choice(_BRANCHES), default="4,8,16", help="The strides that mcrpn proposes at.")
@click.option("--modules/--no-modules", default=True, help="Whether mcrpn has its dilated convolution modules.")
@harmless_option
@click.option("--false-rejects", type=click.FloatRange(0, 1), help="Most share of good images that may be rejected.")
@click.option("--from", "start", type=click.Path(path_type=Path), help="Start from this bundle's weights.")
@origin_options
@click.option("--seed", type=click.IntRange(0), default=0)
@bits_option
@threads_option
@click.pass_context
def train_command(context: click.Context, /, **options: Any) -> None:
    """Train a detector on DATA, a VOC, YOLO or COCO folder, and export it as an INT8 bundle.

    What is not given is chosen from the data, the minutes and this machine, and printed. An interrupted run carries on
    when the same command is given again.
    """
    started = time.monotonic()
    if options["size"] and options["scale"]:
        raise click.UsageError("Give --size or --scale, not both.")
    for name, archs in _ONLY_FOR.items():
        if options["arch"] not in archs and given(context, name):
            raise click.UsageError(f"--{name} is only for --arch {', '.join(archs)}. Leave it out.")
    if options["weights"] and (options["start"] or not options["pretrained"] or options["net"] in _NETS[:3]):
        raise click.UsageError("--weights is for an ImageNet backbone, without --from and --from-scratch.")
    require_torch()
    from appliance.learn.train.build import build_bundle
    from appliance.learn.train.plan import TrainingPlan

    origin = take_origin(options, options["data"])
    options["branches"] = tuple(map(int, options["branches"].split(",")))
    plan = TrainingPlan(**options)
    scores = build_bundle(plan, origin, recipe(context), started)
    click.echo(f"{scores}\n\nThe bundle is in {plan.out}")


@click.command()
@click.argument("data", type=_PATH, required=False)
@model_option
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The bundle's folder.")
@click.option("--frames", type=_PATH, help="The recording that DATA's views were cut from.")
@click.option("--station", type=_PATH, help="The station file that they were cut with.")
@click.option("--simulate", type=click.IntRange(10, 20_000), metavar="N", help="Train on N simulated parts instead.")
@click.option("--from", "start", type=_PATH, help="Start from this bundle's second stage, which needs fewer frames.")
@click.option("--steps", type=click.IntRange(1), default=6000, help="Steps of training.")
@click.option("--false-rejects", type=click.FloatRange(0, 1), help="Most share of good frames that may be rejected.")
@click.option("--seed", type=click.IntRange(0), default=0)
@threads_option
@click.pass_context
def refine_command(
    context: click.Context,
    /,
    data: Path | None,
    model: str,
    out: Path,
    frames: Path | None,
    station: Path | None,
    simulate: int | None,
    start: Path | None,
    **options: Any,
) -> None:
    """Add a second-stage classifier to a cage bundle. It judges uncertain spots at the camera's full resolution.

    DATA is the labelled folder of views that the bundle was trained on.
    """
    if {bool(data), bool(frames), bool(station)} != {not simulate}:
        raise click.UsageError("Give DATA, --frames and --station, or else --simulate.")
    require_torch()
    from appliance.learn.train.refine import recorded, refine, simulated
    from appliance.vision.detect.bundle import load_bundle

    bundle = load_bundle(model)
    if bundle.manifest.arch == "taught":
        raise InputError(f"{model}: was taught, and has no classes to look closely at. Give a bundle from 'train'.")
    if data and frames and station:
        supply = recorded(bundle, data, frames, station)
    else:
        assert simulate
        supply = simulated(simulate, options["seed"])
    scores = refine(bundle, supply, out, recipe(context), load_bundle(start) if start else None, **options)
    click.echo(f"{scores}\n\nThe bundle is in {out}")


@click.command()
@click.argument("file", metavar="MODEL.onnx", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The bundle's folder.")
@click.option("--data", type=click.Path(path_type=Path), help="A labelled folder to choose the thresholds on.")
@harmless_option
@origin_options
@bits_option
@threads_option
def wrap_command(
    file: Path, out: Path, data: Path | None, harmless: tuple[str, ...], threads: int, **options: Any
) -> None:
    """Make a bundle of a YOLO detector that Ultralytics exported to ONNX."""
    from appliance.learn.report import describe
    from appliance.learn.wrap import DEFAULT_THRESHOLD, wrap

    scores = wrap(file, out, take_origin(options, data), harmless, data, threads)
    untried = f"Every threshold is {DEFAULT_THRESHOLD}. Give --data to choose them on labelled images."
    click.echo(f"{describe(scores) if scores else untried}\n\nThe bundle is in {out}")
