"""Runs a detector that Ultralytics exported to ONNX, as its own predictor would.

Such a model takes RGB floats from 0 to 1, letterboxed about the centre. It gives a column a candidate, with centre,
size and a score a class; or, if it needs no suppression or has it built in, rows of corners, score and class. Not
every version's metadata says which, so the output's shape does. An output that is neither proves nothing.
"""

import ast
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from onnxruntime import InferenceSession

from appliance.errors import InputError
from appliance.vision.detect.decoders import MAX_CANDIDATES, MAX_DETECTIONS, Detections, suppress

_LETTERBOX = 114
_SAME_OBJECT = 0.7
_ROW = 6
_ROUNDING = 0.01
_LARGEST_FRACTION = 2.0


class WrongOutput(InputError):
    """How a model's output differs from a YOLO detector's."""


def stated(metadata: Mapping[str, str]) -> tuple[list[str], tuple[int, int]]:
    """The class names and the input's height and width. They are stored as Python literals, which run no code."""
    names, (height, width) = (ast.literal_eval(metadata[key]) for key in ("names", "imgsz"))
    return [str(names[kind]) for kind in range(len(names))], (int(height), int(width))


class UltralyticsDecoder:
    tiles = False

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        metadata = session.get_modelmeta().custom_metadata_map
        names, self._size = stated(metadata)
        self.classes = len(names)
        self._input = session.get_inputs()[0]
        self.channels = 1 if self._input.shape[1] == 1 else 3
        arguments = ast.literal_eval(metadata.get("args", "{}"))
        self._rows_stated = metadata.get("end2end") == "True" or bool(arguments.get("nms"))

    def __call__(self, prepared: Sequence[np.ndarray], thresholds: np.ndarray) -> list[Detections]:
        return [self._read(pixels, thresholds) for pixels in prepared]

    def candidates(
        self, pixels: np.ndarray, more_inputs: Mapping[str, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Corners [n, 4] in the picture's pixels, scores [n, classes], and whether they still need suppression."""
        extent = np.array(pixels.shape[1::-1])
        room = np.array(self._size[::-1])
        fitted = np.maximum(np.round(extent * (room / extent).min()), 1).astype(int)
        left, top = (room - fitted) // 2
        right, bottom = (room - fitted + 1) // 2
        boxed = cv2.copyMakeBorder(
            cv2.resize(pixels, fitted.tolist()), top, bottom, left, right, cv2.BORDER_CONSTANT, value=(_LETTERBOX,) * 3
        )
        blob = cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=pixels.shape[2] == 3)
        half = self._input.type == "tensor(float16)"
        inputs = {self._input.name: blob.astype(np.float16) if half else blob, **(more_inputs or {})}
        boxes, scores, raw = self._decode(self._session.run(None, inputs)[0].astype(np.float32))
        if scores.min(initial=0) < -_ROUNDING or scores.max(initial=0) > 1 + _ROUNDING:
            raise WrongOutput(
                f"the model's scores run from {scores.min():.3g} to {scores.max():.3g}, not 0 to 1. "
                "It is no YOLO detector, or INT8 has rounded them."
            )
        if 0 < np.abs(boxes).max(initial=0) < _LARGEST_FRACTION and len(boxes) > 1 and boxes.any(1).all():
            raise WrongOutput("the model's boxes are fractions of the picture, as RT-DETR's are, not pixels.")
        return (boxes - (left, top) * 2) * np.tile(extent / fitted, 2), scores, raw

    def _read(self, pixels: np.ndarray, thresholds: np.ndarray) -> Detections:
        boxes, scores, raw = self.candidates(pixels)
        rows, class_ids = np.nonzero((scores >= thresholds) & (scores > 0))
        best = np.argsort(-scores[rows, class_ids], kind="stable")[: MAX_CANDIDATES if raw else MAX_DETECTIONS]
        if raw:
            best = best[suppress(class_ids[best], scores[rows, class_ids][best], boxes[rows[best]], _SAME_OBJECT)]
        rows, class_ids = rows[best], class_ids[best]
        return Detections(scores.max(0, initial=0), class_ids, scores[rows, class_ids], boxes[rows], input=self._size)

    def _decode(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        columns = output.ndim == 3 and output.shape[1] == 4 + self.classes
        rows = output.ndim == 3 and output.shape[2] == _ROW
        if columns and not (rows and self._rows_stated):
            table = output[0]
            centres = table[:2].T
            offsets = table[2:4].T / 2
            return np.hstack([centres - offsets, centres + offsets]), table[4:].T, True
        if rows:
            table = output[0]
            members = table[:, 5:] == np.arange(self.classes)
            if members.any(1)[table[:, 4] > 0].all():
                return table[:, :4], table[:, 4:5] * members, False
        raise WrongOutput(
            f"the model's output of {list(output.shape)} is neither a column a candidate for {self.classes} classes, "
            "nor rows of corners, score and class. RT-DETR's is like that, and so are rows that INT8 has rounded."
        )
