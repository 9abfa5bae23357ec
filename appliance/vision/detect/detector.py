"""Runs a bundle with ONNX Runtime."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import pairwise, product

import numpy as np
import onnxruntime

from appliance.errors import InputError
from appliance.records import Detection, Verdict
from appliance.vision.detect.bundle import MODEL, Arch, Bundle
from appliance.vision.detect.decoders import Detections, OutputDecoder, suppress
from appliance.vision.detect.preprocess import MULTIPLE, padded

# A large picture is judged in overlapping tiles, so memory stays bounded and no defect is shrunk away.
#
# Each tile answers for the boxes that touch its core, so what its core sees is never dropped. The cores cover the
# picture once, and MARGIN more is shown round each, so an object near a seam is seen whole from both sides and merged.

CORE = 2048
MARGIN = 6 * MULTIPLE


def too_large(prepared: np.ndarray) -> bool:
    return prepared.shape[0] * prepared.shape[1] > (CORE + MARGIN) ** 2


def read_in_tiles(decoder: OutputDecoder, prepared: np.ndarray, thresholds: np.ndarray) -> Detections:
    peaks = []
    parts = []
    for (y0, y1), (x0, x1) in product(*map(_cores, prepared.shape[:2])):
        top, left = max(y0 - MARGIN, 0), max(x0 - MARGIN, 0)
        (found,) = decoder([prepared[top : y1 + MARGIN, left : x1 + MARGIN]], thresholds)
        boxes = found.boxes + np.array([left, top] * 2)
        own = ((boxes[:, 2:] + MULTIPLE >= (x0, y0)) & (boxes[:, :2] - MULTIPLE <= (x1, y1))).all(1)
        peak = np.minimum(
            found.peaks, np.nextafter(thresholds, 0)
        )  # a detection in the margin belongs to the neighbouring tile
        np.maximum.at(peak, found.class_ids[own], found.scores[own])
        peaks.append(peak)
        parts.append((found.class_ids[own], found.scores[own], boxes[own]))
    class_ids, scores, boxes = map(np.concatenate, zip(*parts, strict=True))
    kept = suppress(class_ids, scores, boxes)
    return Detections(np.max(peaks, 0), class_ids[kept], scores[kept], boxes[kept])


def _cores(side: int) -> Iterator[tuple[int, int]]:
    step = padded(-(-side // -(-side // CORE)))
    return pairwise([*range(0, side, step), side])


# Runs a bundle with ONNX Runtime.

_DECODERS = {
    "yolo": ("decoders", "OneStageDecoder"),
    "heatmap": ("heatmap", "HeatmapDecoder"),
    "frcnn": ("two_stage", "TwoStageDecoder"),
    "hyper": ("two_stage", "TwoStageDecoder"),
    "mcrpn": ("two_stage", "TwoStageDecoder"),
    "taught": ("taught", "TaughtDecoder"),
    "ultralytics": ("ultralytics", "UltralyticsDecoder"),
}
_ROUNDING = 1e-6  # a decoder may compare in float32, or as logits


@dataclass(frozen=True, slots=True)
class Prediction:
    """What the detector made of one image.

    `score` is the highest of any class that rejects, before any threshold, and `verdict` is what the bundle's own
    thresholds make of the image. `input` is the height and width that the network saw. `heat`, where the
    architecture makes one, is a coarse map of scores that spans the image. `fault` is the reason for that verdict.
    """

    detections: tuple[Detection, ...]
    score: float
    verdict: Verdict
    input: tuple[int, int]
    heat: np.ndarray | None = field(default=None, compare=False)
    fault: str = ""


def open_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # A worker that spins while its partner has lost its core only keeps that core from the frames coming in.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _decoder(arch: Arch, session: onnxruntime.InferenceSession) -> OutputDecoder:
    module, name = _DECODERS[arch]
    return getattr(import_module(f"appliance.vision.detect.{module}"), name)(session)


class Detector:
    def __init__(self, bundle: Bundle, threads: int = 2) -> None:
        self.bundle = bundle
        try:
            self._decoder = _decoder(bundle.manifest.arch, open_session(bundle.model, threads))
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"{bundle.folder / MODEL}: cannot be loaded ({error}). Train the bundle again.") from None
        if self._decoder.classes != len(bundle.classes):
            raise InputError(f"{bundle.folder}: 'classes' is not the list that it was trained with. Restore the list.")
        self._thresholds = np.array([bundle.thresholds[name] for name in bundle.classes])
        self._rejecting = np.isin(bundle.classes, bundle.rejecting)

    def detect(self, images: Sequence[np.ndarray], min_score: float | None = None) -> list[Prediction]:
        """One prediction for each image.

        Detections are those over `min_score`, or without it over the bundle's thresholds.
        """
        wanted = self._thresholds if min_score is None else np.full_like(self._thresholds, min_score)
        prepared = [self.bundle.manifest.preprocess(image) for image in images]
        batches = defaultdict(list)
        found = {}
        for index, pixels in enumerate(prepared):
            if self._decoder.tiles and too_large(pixels):
                found[index] = read_in_tiles(self._decoder, pixels, np.minimum(wanted, self._thresholds))
            else:
                batches[padded(pixels.shape[0]), padded(pixels.shape[1])].append(index)
        for members in batches.values():
            found.update(zip(members, self._decoder([prepared[index] for index in members], wanted), strict=True))
        return [self._prediction(found[index], wanted, image, prepared[index]) for index, image in enumerate(images)]

    def _prediction(self, found: Detections, wanted: np.ndarray, image: np.ndarray, prepared: np.ndarray) -> Prediction:
        if not np.isfinite(found.peaks).all():
            raise InputError(f"{self.bundle.folder / MODEL}: gives no numbers. Train the bundle again.")
        extent = np.array(image.shape[1::-1] * 2)
        boxes = np.clip(found.boxes * extent / (prepared.shape[1::-1] * 2), 0, extent)
        detections = tuple(
            Detection(self.bundle.classes[kind], score, tuple(box))
            for kind, score, box in zip(found.class_ids, found.scores.tolist(), boxes.tolist(), strict=True)
            if score >= wanted[kind] - _ROUNDING
        )
        rejects = (found.peaks >= self._thresholds) & self._rejecting
        # Stations act on the list, which is capped. A class that was crowded out must still be on it: the stronger
        # objects may be harmless, or a rule may accept them.
        unplaced = tuple(
            Detection(self.bundle.classes[kind], float(found.peaks[kind]), (0, 0, image.shape[1], image.shape[0]))
            for kind in np.flatnonzero(rejects & (found.peaks >= wanted))
            if not found.fault and kind not in found.class_ids
        )
        return Prediction(
            detections + unplaced,
            float(found.peaks[self._rejecting].max()),
            Verdict.FAULT if found.fault else Verdict.REJECT if rejects.any() else Verdict.PASS,
            found.input or (padded(prepared.shape[0]), padded(prepared.shape[1])),
            found.heat,
            found.fault,
        )
