"""A second stage at a cage frame's doubtful spots, by a second network and at the camera's full resolution.

The detector sees the surface at half resolution, where dust is hard to tell from a small stain and a faint dent is
lost. So what it is unsure of, and the frame's strongest candidates, are judged again from their close-ups.

Invariants:
- A detection that the detector is certain of is kept, and so is one that is too large for a close-up.
- A spot that gets no second stage is held to the threshold itself.
- A frame has at most MOST_SPOTS + CANDIDATES close-ups, which bounds the time that it can take.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from appliance.errors import InputError
from appliance.records import Detection
from appliance.vision.cage.candidates import SIDE, close_ups, find_candidates, senses, stretches
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import SECOND_STAGE, Bundle
from appliance.vision.detect.decoders import INPUT, sigmoid
from appliance.vision.detect.detector import Detector, open_session

DOUBTFUL, CERTAIN = 0.4, 1.25
"""Shares of a class's threshold."""
MOST_SPOTS, CANDIDATES = 8, 24
OUTPUTS = ("logits", "boxes")
"""A logit for each class against none; and a box's centre, and the logarithms of its sides, in BOX_UNIT."""
BOX_UNIT = 8
"""Pixels of a close-up."""
TEMPERATURE = 4
"""Spreads the scores as widely as the detector's, so that a change of threshold means as much to both."""


Spot = tuple[int, Detection]
"""A view's number, and a detection in it."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """Which spots a second stage takes. `side` is what it sees of one, and `can_tell` is given the stronger spots."""

    least_share: float
    most_spots: int
    side: int
    can_tell: Callable[[Spot, Sequence[Spot]], bool] = lambda spot, stronger: True


@dataclass(frozen=True, slots=True)
class FirstStage:
    """`kept` holds the final detections, by view.

    `places` are rows of view, x and y: of each of `doubtful`, then of candidates.
    """

    kept: list[list[Detection]]
    doubtful: list[Detection]
    places: np.ndarray
    score: float

    @property
    def scores(self) -> np.ndarray:
        """The detector's score for each place."""
        return np.pad([found.score for found in self.doubtful], (0, len(self.places) - len(self.doubtful)))


def sort_by_doubt(
    detector: Detector, views: Sequence[np.ndarray], doubt: Doubt
) -> tuple[list[list[Detection]], list[Spot], float]:
    """Each view's final detections, the spots that need a second stage, and the detector's highest score."""
    bundle = detector.bundle
    predictions = detector.detect(views, doubt.least_share * min(bundle.thresholds.values()))
    ranked = [(view, found) for view, prediction in enumerate(predictions) for found in prediction.detections]
    ranked.sort(key=lambda spot: -spot[1].score)
    kept: list[list[Detection]] = [[] for _ in views]
    doubtful: list[Spot] = []
    for rank, (view, found) in enumerate(ranked):
        share = found.score / bundle.thresholds[found.label]
        x0, y0, x1, y1 = found.box
        certain = share >= (1 if max(x1 - x0, y1 - y0) > doubt.side else CERTAIN)
        unsure = found.label in bundle.rejecting and share >= doubt.least_share and not certain
        if unsure and len(doubtful) < doubt.most_spots and doubt.can_tell((view, found), ranked[:rank]):
            doubtful.append((view, found))
        elif share >= 1:
            kept[view].append(found)
    return kept, doubtful, max(prediction.score for prediction in predictions)


def run_first_stage(detector: Detector, surface: Surface, most_spots: int = MOST_SPOTS) -> FirstStage:
    kept, doubtful, score = sort_by_doubt(detector, list(surface.views), Doubt(DOUBTFUL, most_spots, SIDE))
    rejecting = detector.bundle.rejecting
    explained = [(view, *found.box) for view, seen in enumerate(kept) for found in seen if found.label in rejecting]
    spots = [(view, *np.reshape(found.box, (2, 2)).mean(0)) for view, found in doubtful]
    candidates = find_candidates(surface, CANDIDATES, np.reshape(explained, (-1, 5)))
    places = np.vstack([np.reshape(spots, (-1, 3)), candidates])
    return FirstStage(kept, [found for _, found in doubtful], places, score)


def box_scales(surface: Surface, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The view's pixels to a unit of the network's boxes, [place, xy]: for their centres, and for their sides."""
    scales = BOX_UNIT * stretches(surface, places)
    return scales * np.column_stack([senses(surface, places), np.ones(len(places))]), scales


def strengths(logits: np.ndarray) -> np.ndarray:
    """The temperature-scaled logit of there being an object of any class."""
    return np.logaddexp.reduce(logits, 1) / TEMPERATURE


class SecondStage:
    def __init__(self, bundle: Bundle) -> None:
        assert bundle.close_look and bundle.manifest.close_look
        self._file = bundle.folder / SECOND_STAGE
        self._bias = bundle.manifest.close_look.lift
        try:
            self._session = open_session(bundle.close_look, threads=1)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"{self._file}: cannot be loaded ({error}). Run 'linesift refine' again.") from None
        if self._session.get_outputs()[0].shape[1] != len(bundle.classes):
            raise InputError(f"{bundle.folder}: 'classes' is not the list that it was refined with. Restore it.")

    def __call__(self, detector: Detector, surface: Surface) -> tuple[list[list[Detection]], float]:
        """Each view's detections, and the first stage's highest score."""
        first = run_first_stage(detector, surface)
        bundle = detector.bundle
        logits, coded = (each[..., 0, 0] for each in self._run(close_ups(surface, first.places, first.scores)))
        scores = sigmoid(strengths(logits) + self._bias)
        found = [list(each) for each in first.kept]
        shifts, sides = box_scales(surface, first.places)
        centres = first.places[:, 1:] + coded[:, :2] * shifts
        halves = np.exp(coded[:, 2:].clip(-3, 3)) * sides / 2
        boxes = np.hstack([centres - halves, centres + halves]).clip(0, surface.views.shape[:0:-1] * 2)
        for place in np.flatnonzero(scores >= min(bundle.thresholds.values())):
            label = bundle.classes[logits[place].argmax()]
            if scores[place] >= bundle.thresholds[label]:
                box = first.doubtful[place].box if place < len(first.doubtful) else tuple(boxes[place].tolist())
                found[int(first.places[place, 0])].append(Detection(label, float(scores[place]), box))
        return found, first.score

    def _run(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        outputs = self._session.run(OUTPUTS, {INPUT: pixels})
        if not all(np.isfinite(each).all() for each in outputs):
            raise InputError(f"{self._file}: gives no numbers. Run 'linesift refine' again.")
        return outputs
