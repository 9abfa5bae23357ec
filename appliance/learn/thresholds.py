"""Choosing a bundle's thresholds from its scores of good and bad images, and saying what they do."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from appliance.errors import InputError
from appliance.learn.datasets.sample import Sample
from appliance.learn.report import amended_card, table
from appliance.learn.scoring import FLOOR, Curve, curve, interval_text, is_defective
from appliance.vision.detect.bundle import NO_BAD_PART, Bundle, Manifest
from appliance.vision.detect.detector import Prediction

# A picture of how good and bad parts score: a histogram for each side, and the threshold across both.

_WIDTH, _PANEL, _MARGIN, _BINS = 800, 170, 50, 50
_GOOD, _BAD, _INK = (150, 110, 30), (30, 100, 215), (40, 40, 40)


def score_chart(good: np.ndarray, bad: np.ndarray, threshold: float) -> np.ndarray:
    canvas = np.full((2 * _PANEL + 3 * _MARGIN, _WIDTH + 2 * _MARGIN, 3), 255, np.uint8)
    titles = (
        f"good parts: {(good >= threshold).sum()} of {len(good)} rejected",
        f"bad parts: {(bad < threshold).sum()} of {len(bad)} passed",
    )
    for row, (scores, colour, title) in enumerate(zip((good, bad), (_GOOD, _BAD), titles, strict=True), 1):
        base = row * (_PANEL + _MARGIN)
        counts, edges = np.histogram(scores, _BINS, (0, 1))
        for index in np.flatnonzero(counts):
            top = base - max(2, (_PANEL - 20) * counts[index] // counts.max())
            cv2.rectangle(canvas, (_x(edges[index]) + 1, top), (_x(edges[index + 1]) - 1, base), colour, cv2.FILLED)
        cv2.line(canvas, (_x(0), base), (_x(1), base), _INK)
        _write(canvas, title, _x(0), base - _PANEL, colour)
    for tick in np.linspace(0, 1, 11):
        _write(canvas, f"{tick:.1f}", _x(tick) - 12, base + 20, _INK)
    _write(canvas, "score", _x(0.5) - 20, base + 40, _INK)
    cv2.line(canvas, (_x(threshold), _MARGIN // 2 + 5), (_x(threshold), base), _INK, 2)
    _write(canvas, f"threshold {threshold:g}", min(_x(threshold) - 50, _WIDTH - 50), _MARGIN // 2, _INK)
    return canvas


def _x(score: float) -> int:
    return _MARGIN + round(score * _WIDTH)


def _write(canvas: np.ndarray, text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


# Choosing a bundle's thresholds from its scores of good and bad images, and saying what they do.

_LIMITS = (FLOOR, 0.99)
_STEP = 0.0001
THRESHOLD_HEADING = "Threshold"
"""A card's last section, which `set_threshold` replaces."""


def choose_thresholds(
    samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest, false_rejects: float | None
) -> dict[str, float]:
    """Classes that reject share the threshold that sorts the images best. Without good images, each has its best F1."""
    thresholds = {name: _best_f1(curve(name, samples, predictions)) for name in manifest.classes}
    defective = is_defective(samples, manifest)
    scores = np.array([seen.score for seen in predictions])
    if defective.any() and not defective.all():
        thresholds |= dict.fromkeys(manifest.rejecting, best_cut(scores[defective], scores[~defective], false_rejects))
    return {name: round(float(np.clip(value, *_LIMITS)), 4) for name, value in thresholds.items()}


def best_cut(defective: np.ndarray, good: np.ndarray, false_rejects: float | None) -> float:
    """The score with the least share missed plus share rejected, or the least missed within `false_rejects`.

    It lies midway between its neighbours, as far from both kinds of mistake as the images allow.
    """
    edges = np.unique([0, 1, *defective, *good])
    cuts = (edges[1:] + edges[:-1]) / 2
    missed = np.searchsorted(np.sort(defective), cuts) / len(defective)
    rejected = 1 - np.searchsorted(np.sort(good), cuts) / len(good)
    if false_rejects is None:
        return cuts[np.argmin(missed + rejected)]
    return cuts[np.lexsort((rejected, missed, rejected > false_rejects))[0]]


def _best_f1(ranked: Curve) -> float:
    if not ranked.hits[0].any():
        return FLOOR if ranked.objects else 0.25
    last = np.argmax(ranked.hits[0].cumsum() / (np.arange(1, len(ranked.scores) + 1) + ranked.objects))
    return (ranked.scores[last] + np.append(ranked.scores, 0)[last + 1]) / 2


def for_false_rejects(good: np.ndarray, share: float) -> float:
    """The lowest threshold that rejects at most this share of these scores."""
    if not len(good):
        raise InputError(
            "--false-rejects needs good parts, and the folder has none. Put some in a folder named 'good'."
        )
    passing = np.sort(good)[: len(good) - math.floor(share * len(good) + 1e-9)]
    if passing.max(initial=0) >= 1 - _STEP:
        raise InputError(f"{(good >= 1 - _STEP).sum()} of the good parts fail at any threshold. Allow a larger share.")
    return round(math.floor(passing.max(initial=0) / _STEP + 1) * _STEP, 4)


def for_missed(bad: np.ndarray, share: float) -> float:
    """The highest threshold that passes at most this share of these scores."""
    if not len(bad):
        raise InputError("--missed needs bad parts, and the folder has none. Put some in a folder named 'bad'.")
    lowest = np.sort(bad)[math.floor(share * len(bad) + 1e-9) :].min(initial=1)
    if lowest <= _STEP:
        raise InputError(f"{(bad <= _STEP).sum()} of the bad parts pass at any threshold. Allow a larger share.")
    return round(math.ceil(lowest / _STEP - 1) * _STEP, 4)


def trade_offs(good: np.ndarray, bad: np.ndarray, threshold: float) -> str:
    """A table of what some thresholds would do."""
    rows = [
        (
            f"{each:g}{' <' * (each == threshold)}",
            f"{(good >= each).sum()} of {len(good)}",
            f"{(bad < each).sum()} of {len(bad)}",
        )
        for each in sorted({threshold, *(np.arange(1, 10) / 10).tolist()})
    ]
    return table([("threshold", "good parts rejected", "bad parts passed"), *rows])


def rates(good: np.ndarray, bad: np.ndarray, threshold: float) -> str:
    mistakes = {"good parts rejected": good >= threshold, "bad parts passed": bad < threshold}
    counts = {name: (each.sum(), len(each)) for name, each in mistakes.items() if len(each)}
    return "\n".join(
        f"- {name}: {some} of {total} {interval_text(some, total)}" for name, (some, total) in counts.items()
    )


def set_threshold(bundle: Bundle, threshold: float, good: np.ndarray, bad: np.ndarray, data: str) -> None:
    """For every class that rejects. `good` and `bad` are the scores of the parts in the folder named `data`."""
    changes: dict[str, object] = {"thresholds": bundle.thresholds | dict.fromkeys(bundle.rejecting, threshold)}
    if bundle.untested and len(bad):
        changes["bad_parts"] = len(bad)
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update=changes))
    intro = f"`linesift threshold` set it to {threshold:g}, in place of any threshold above. On the parts in `{data}`:"
    parts = [intro, rates(good, bad, threshold), *[f"This bundle {NO_BAD_PART}."] * bundle.untested]
    bundle.save(amended_card(bundle, THRESHOLD_HEADING, "\n\n".join(parts)))
