"""How well a detector did on labelled images. Average precision is COCO's: greedy matching, 101 recall points."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

from appliance.images import read_image
from appliance.learn.datasets.audit import digest, held_out_scores, sound, unseen
from appliance.learn.datasets.sample import Sample
from appliance.records import Detection, Verdict
from appliance.vision.detect.bundle import Manifest
from appliance.vision.detect.decoders import overlaps
from appliance.vision.detect.detector import Detector, Prediction

log = logging.getLogger(__name__)

# How far a share that was counted on few items may be from the true one.

Interval = tuple[float, float]


def share_interval(count: float, total: int) -> Interval:
    """The exact 95% interval of Clopper and Pearson."""
    low = betaincinv(count, total - count + 1, 0.025) if count else 0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1
    return float(low), float(high)


def interval_text(count: int, total: int) -> str:
    low, high = share_interval(count, total)
    return f"(95% interval: {low:.0%} to {high:.0%})"


# How well a detector did on labelled images.

FLOOR = 0.001
IOUS = np.linspace(0.5, 0.95, 10)
SMALL_AREA = 32 * 32
UNKNOWN = 1.0
"""The threshold of a class that the bundle lacks."""
_AT_70 = 4
_RESAMPLES = 500


@dataclass(frozen=True)
class Curve:
    """One class's detections, best first. `hits[i, d]` says whether detection d found an object at IOUS[i].

    `counts` is false where it is neither right nor wrong, being of a size that is not asked about.
    """

    scores: np.ndarray
    hits: np.ndarray
    counts: np.ndarray
    objects: int

    def average_precision(self) -> np.ndarray:
        """One for each of IOUS."""
        return self.precisions().mean(1)

    def precisions(self) -> np.ndarray:
        """The best precision at each of 101 recalls or beyond, for each of IOUS."""
        return np.array([_precisions(*row, self.objects) for row in zip(self.hits, self.counts, strict=True)])


@dataclass(frozen=True)
class ClassScores:
    """Precision and recall are at the class's threshold and IoU 0.5. A share is None if its denominator is zero."""

    objects: int
    threshold: float
    ap50: float | None
    ap70: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class Scores:
    """An image is defective if it is sorted as bad or has a label that rejects. Any rejecting detection catches it."""

    images: int
    defective: int
    map50: float | None
    map70: float | None
    map50_95: float | None
    map50_small: float | None
    auroc: float | None
    missed: float | None
    false_rejects: float | None
    classes: dict[str, ClassScores]

    @property
    def has_boxes(self) -> bool:
        """Some label is of a class that the bundle knows, so its boxes can be right."""
        return any(row.objects and row.threshold < UNKNOWN for row in self.classes.values())


def look(detector: Detector, samples: Iterable[Sample]) -> list[Prediction]:
    return [_predict(detector, read_image(sample.path)) for sample in samples]


def predict_unseen(detector: Detector, samples: Sequence[Sample]) -> tuple[list[Sample], list[Prediction], int]:
    """The samples that can be used, their predictions, and how many are left out because the bundle learnt from them.

    One that it was taught on counts with its score in cross-validation. Of several pages, the worst counts.
    """
    new, learnt = unseen(detector.bundle.folder, samples)
    held_out = held_out_scores(detector.bundle.folder)
    usable = []
    predictions = []
    recalled = 0
    for sample, pages in sound(new, "scoring", paged=True):
        usable.append(sample)
        if held_out and (score := held_out.get(digest(sample.path))) is not None:
            predictions.append(_recalled(detector.bundle.manifest, pages[0], score))
            recalled += 1
        else:
            seen = [_predict(detector, page) for page in pages]
            predictions.append(max(seen, key=lambda each: (each.verdict is not Verdict.PASS, each.score)))
    if recalled:
        log.info("%d of these images were taught, and count with their cross-validation scores", recalled)
    return usable, predictions, learnt


def _recalled(manifest: Manifest, pixels: np.ndarray, score: float) -> Prediction:
    label = manifest.rejecting[0]
    height, width = pixels.shape[:2]
    verdict = Verdict.REJECT if score >= manifest.thresholds[label] else Verdict.PASS
    return Prediction((Detection(label, score, (0, 0, width, height)),), score, verdict, (height, width))


def _predict(detector: Detector, pixels: np.ndarray) -> Prediction:
    """Down to the lowest score that matters to a curve or a threshold."""
    return replace(detector.detect([pixels], min(FLOOR, *detector.bundle.thresholds.values()))[0], heat=None)


def curve(name: str, samples: Sequence[Sample], predictions: Sequence[Prediction], largest: float = np.inf) -> Curve:
    """Of the objects whose area is at most `largest`."""
    none = np.zeros((len(IOUS), 0), bool)
    scores = []
    hits = [none]
    counts = [none]
    objects = 0
    for sample, prediction in zip(samples, predictions, strict=True):
        if sample.bad:  # nobody said where its defect is, so no box on it is right or wrong
            continue
        truth = np.array([box for label, box in sample.labels if label == name]).reshape(-1, 4)
        found = [detection for detection in prediction.detections if detection.label == name]
        boxes = np.array([detection.box for detection in found]).reshape(-1, 4)
        asked, fitting = ((each[:, 2:] - each[:, :2]).prod(1) <= largest for each in (truth, boxes))
        iou = overlaps(boxes, truth)
        scores += [detection.score for detection in found]
        hits.append(_match(iou[:, asked], np.ones((len(IOUS), len(found)), bool)))
        counts.append(hits[-1] | fitting & ~_match(iou[:, ~asked], ~hits[-1]))
        objects += int(asked.sum())
    order = np.argsort(-np.array(scores), kind="stable")
    return Curve(np.array(scores)[order], np.hstack(hits)[:, order], np.hstack(counts)[:, order], objects)


def auroc(defective: np.ndarray, good: np.ndarray) -> float | None:
    """The chance that a defective image scores above a good one. A tie counts half."""
    if not len(defective) or not len(good):
        return None
    below = sum(np.searchsorted(np.sort(good), defective, side) for side in ("left", "right"))
    return float(np.mean(below) / 2 / len(good))


def is_defective(samples: Sequence[Sample], manifest: Manifest) -> np.ndarray:
    """A label that the bundle does not know counts as a defect: nobody declared it harmless."""
    harmless = set(manifest.classes) - set(manifest.rejecting)
    return np.array([each.bad or any(name not in harmless for name, _ in each.labels) for each in samples])


def score(samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest) -> Scores:
    classes = {}
    averages = []
    small = []
    for name in dict.fromkeys([*manifest.classes, *(name for sample in samples for name, _ in sample.labels)]):
        ranked = curve(name, samples, predictions)
        threshold = manifest.thresholds.get(name, UNKNOWN)
        hits = ranked.hits[0, ranked.scores >= threshold]
        ap50 = None
        ap70 = None
        if (little := curve(name, samples, predictions, SMALL_AREA)).objects:
            small.append(little.average_precision()[0])
        if ranked.objects:
            averages.append(ranked.average_precision())
            ap50, ap70 = averages[-1][[0, _AT_70]].tolist()
        recall = float(hits.sum() / ranked.objects) if ranked.objects else None
        classes[name] = ClassScores(ranked.objects, threshold, ap50, ap70, _mean(hits), recall)
    defective = is_defective(samples, manifest)
    limits = {name: manifest.thresholds[name] for name in manifest.rejecting}
    rejected = np.array([any(d.score >= limits.get(d.label, np.inf) for d in seen.detections) for seen in predictions])
    rejected |= [seen.verdict is Verdict.FAULT for seen in predictions]
    highest = np.array([seen.score for seen in predictions])
    table = np.reshape(averages, (-1, len(IOUS)))
    return Scores(
        images=len(samples),
        defective=int(defective.sum()),
        map50=_mean(table[:, 0]),
        map70=_mean(table[:, _AT_70]),
        map50_95=_mean(table),
        map50_small=_mean(np.array(small)),
        auroc=auroc(highest[defective], highest[~defective]),
        missed=_mean(~rejected[defective]),
        false_rejects=_mean(rejected[~defective]),
        classes=classes,
    )


def resampled(
    samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest
) -> tuple[Interval | None, Interval | None]:
    """95% intervals of mAP50 and of AUROC. Parts are drawn with replacement, each with all of its images."""
    parts, part_of = np.unique([sample.part for sample in samples], return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(parts), np.full(len(parts), 1 / len(parts)), _RESAMPLES)
    copies = draws[:, part_of]
    names = sorted({name for sample in samples for name, _ in sample.labels})
    averages = np.reshape([_resampled_ap50(name, samples, predictions, copies) for name in names], (-1, _RESAMPLES))
    means = [_mean(column[~np.isnan(column)]) for column in averages.T]
    defective = is_defective(samples, manifest)
    highest = np.array([seen.score for seen in predictions])
    areas = [auroc(*(highest[side].repeat(row[side]) for side in (defective, ~defective))) for row in copies]
    return _middle(means), _middle(areas)


def _resampled_ap50(
    name: str, samples: Sequence[Sample], predictions: Sequence[Prediction], copies: np.ndarray
) -> list[float]:
    """For each row of `copies`, which says how often each image counts. NaN where the class has no object."""
    curves = [curve(name, [sample], [seen]) for sample, seen in zip(samples, predictions, strict=True)]
    scores = np.concatenate([each.scores for each in curves])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([each.hits[0] for each in curves])[order]
    images = np.repeat(np.arange(len(curves)), [len(each.scores) for each in curves])[order]
    return [
        _precisions(hits * row[images], row[images], objects).mean() if objects else np.nan
        for row, objects in zip(copies, copies @ [each.objects for each in curves], strict=True)
    ]


def _middle(values: Sequence[float | None]) -> Interval | None:
    known = [value for value in values if value is not None]
    return (float(np.quantile(known, 0.025)), float(np.quantile(known, 0.975))) if known else None


def _precisions(hits: np.ndarray, counts: np.ndarray, objects: int) -> np.ndarray:
    """The best precision at each of 101 recalls or beyond. The arrays have an entry a detection, best first."""
    found = hits.cumsum()
    precision = np.append(found / np.maximum(counts.cumsum(), 1), 0)
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return best[np.searchsorted(found / objects, np.linspace(0, 1, 101))]


def _match(iou: np.ndarray, seeking: np.ndarray) -> np.ndarray:
    hits = np.zeros((len(IOUS), len(iou)), bool)
    free = np.ones((len(IOUS), iou.shape[1]), bool)
    for detection in np.flatnonzero((iou >= IOUS[0]).any(1)):
        offers = iou[detection] * free
        hit = hits[:, detection] = (offers.max(1) >= IOUS) & seeking[:, detection]
        free[hit, offers.argmax(1)[hit]] = False
    return hits


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None
