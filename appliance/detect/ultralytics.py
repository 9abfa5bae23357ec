"""Runs a detector that Ultralytics exported to ONNX, as its own predictor would.

Such a model takes RGB floats from 0 to 1, letterboxed about the centre. It gives a column a candidate, with centre,
size and a score a class; or, if it needs no suppression or has it built in, rows of corners, score and class.
"""

import ast
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from onnxruntime import InferenceSession

from appliance.detect.decode import MAX_CANDIDATES, MAX_DETECTIONS, suppress
from appliance.detect.reader import Found

_LETTERBOX = 114
_SAME_OBJECT = 0.7


def stated(metadata: Mapping[str, str]) -> tuple[list[str], tuple[int, int]]:
    """The class names and the input's height and width. They stand there as Python literals, which run no code."""
    names, (height, width) = (ast.literal_eval(metadata[key]) for key in ("names", "imgsz"))
    return [str(names[kind]) for kind in range(len(names))], (int(height), int(width))


class UltralyticsReader:
    tiles = False

    def __init__(self, session: InferenceSession) -> None:
        self._session, metadata = session, session.get_modelmeta().custom_metadata_map
        names, self._size = stated(metadata)
        self.classes = len(names)
        self._rows = metadata.get("end2end") == "True" or bool(ast.literal_eval(metadata.get("args", "{}")).get("nms"))
        (self._input,) = session.get_inputs()

    def __call__(self, prepared: Sequence[np.ndarray], floors: np.ndarray) -> list[Found]:
        return [self._read(pixels, floors) for pixels in prepared]

    def _read(self, pixels: np.ndarray, floors: np.ndarray) -> Found:
        extent, room = np.array(pixels.shape[1::-1]), np.array(self._size[::-1])
        fitted = np.maximum(np.round(extent * (room / extent).min()), 1).astype(int)
        (left, top), (right, bottom) = (room - fitted) // 2, (room - fitted + 1) // 2
        boxed = cv2.copyMakeBorder(
            cv2.resize(pixels, fitted.tolist()), top, bottom, left, right, cv2.BORDER_CONSTANT, value=(_LETTERBOX,) * 3
        )
        blob = cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=pixels.shape[2] == 3)
        half = self._input.type == "tensor(float16)"
        table = self._session.run(None, {self._input.name: blob.astype(np.float16) if half else blob})[0][0]
        boxes, scores = self._candidates(table.astype(np.float32))
        rows, kinds = np.nonzero((scores >= floors) & (scores > 0))
        best = np.argsort(-scores[rows, kinds], kind="stable")[: MAX_DETECTIONS if self._rows else MAX_CANDIDATES]
        if not self._rows:
            best = best[suppress(kinds[best], scores[rows, kinds][best], boxes[rows[best]], _SAME_OBJECT)]
        rows, kinds = rows[best], kinds[best]
        placed = (boxes[rows] - (left, top) * 2) * np.tile(extent / fitted, 2)
        return Found(scores.max(0, initial=0), kinds, scores[rows, kinds], placed, input=self._size)

    def _candidates(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Corners [n, 4] and scores [n, classes]."""
        if self._rows:
            return table[:, :4], table[:, 4:5] * (table[:, 5:6] == np.arange(self.classes))
        centres, reaches = table[:2].T, table[2:4].T / 2
        return np.hstack([centres - reaches, centres + reaches]), table[4 : 4 + self.classes].T
