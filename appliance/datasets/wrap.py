"""A bundle round somebody else's model, with thresholds from a labelled folder where there is one."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from appliance.datasets.folder import read_held_out
from appliance.datasets.report import describe, table
from appliance.datasets.scoring import Scores, look_at_sound, score
from appliance.datasets.thresholds import choose_thresholds
from appliance.detect.bundle import CARD, MAX_MODEL_BYTES, Bundle, Manifest, Origin
from appliance.detect.detector import Detector, open_session
from appliance.detect.preprocess import Preprocess
from appliance.detect.ultralytics import stated
from appliance.errors import InputError

DEFAULT_THRESHOLD = 0.25
_EXPORT = "Export it with: yolo export model=best.pt format=onnx"


def wrap(
    file: Path, out: Path, origin: Origin, harmless: Collection[str], data: Path | None, threads: int
) -> Scores | None:
    model, metadata, channels = _open(file)
    classes, size = stated(metadata)
    if len(set(classes)) < len(classes) or not set(harmless) < set(classes):
        raise InputError(f"{file}: its classes are {', '.join(classes)}. They must differ, and --harmless name some.")
    manifest = Manifest(
        arch="ultralytics",
        sha256=hashlib.sha256(model).hexdigest(),
        origin=origin,
        preprocess=Preprocess(channels=1 if channels == 1 else 3),
        classes=tuple(classes),
        rejecting=tuple(name for name in classes if name not in harmless),
        thresholds=dict.fromkeys(classes, DEFAULT_THRESHOLD),
    )
    bundle, scores = Bundle(out.absolute(), manifest, model), None
    detector = Detector(bundle, threads)
    try:
        detector.detect([np.zeros(size, np.uint8)])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{file}: does not run on one image ({error}). {_EXPORT} batch=1") from None
    if data:
        samples, sightings = look_at_sound(detector, read_held_out(data, flawed=True))
        manifest = manifest.model_copy(update={"thresholds": choose_thresholds(samples, sightings, manifest, None)})
        scores = score(samples, sightings, manifest)
    replace(bundle, manifest=manifest).save()
    facts = [*origin.facts(), ("model", f"{file.name}, as exported"), ("its licence", metadata.get("license", "-"))]
    proof = f"On the images that chose the thresholds.\n\n{describe(scores)}" if scores else "Not measured."
    (out / CARD).write_text(
        f"# {bundle.name}\n\n{table([('fact', 'value'), *facts])}\n\n## Scores\n\n{proof}\n", "utf-8"
    )
    return scores


def _open(file: Path) -> tuple[bytes, dict[str, str], int]:
    if file.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file}: over {MAX_MODEL_BYTES >> 20} MiB. Export a smaller model.")
    model = file.read_bytes()
    try:
        session = open_session(model, 1)
    except Exception:
        raise InputError(f"{file}: is not an ONNX model that stands in one file. {_EXPORT}") from None
    metadata = session.get_modelmeta().custom_metadata_map
    try:
        stated(metadata)
    except (LookupError, ValueError, TypeError, SyntaxError):
        raise InputError(f"{file}: lacks the class names and size that Ultralytics writes. {_EXPORT}") from None
    if metadata.get("task") != "detect" or "RTDETR" in metadata.get("description", "").upper().replace("-", ""):
        raise InputError(f"{file}: is not a YOLO model for the task 'detect'. Export one that is.")
    return model, metadata, session.get_inputs()[0].shape[1]
