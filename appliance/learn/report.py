"""Reports of a bundle's scores: as text, on its card, and as an HTML page."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import compress

import cv2
import numpy as np

from appliance.images import draw_boxes, read_pages
from appliance.learn.datasets.sample import LEAST_PARTS, Sample, listing, read_text
from appliance.learn.scoring import (
    UNKNOWN,
    Interval,
    Scores,
    curve,
    interval_text,
    is_defective,
    resampled,
    score,
    share_interval,
)
from appliance.records import Detection
from appliance.vision.detect.bundle import CARD, Bundle, Manifest
from appliance.vision.detect.decoders import overlaps
from appliance.vision.detect.detector import Prediction

# Scores as text that reads the same in a terminal and on a Markdown card.


def figure(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def class_rows(scores: Scores) -> list[tuple[object, ...]]:
    rows = [
        (name, row.objects, *map(figure, (row.threshold, row.ap50, row.ap70, row.precision, row.recall)))
        for name, row in scores.classes.items()
    ]
    return [("class", "objects", "threshold", "AP50", "AP70", "precision", "recall"), *rows]


def _share(share: float | None, total: int, kind: str) -> str:
    if share is None:
        return f"unknown, as there is no {kind} image"
    return f"{share:.1%} of {total} {kind} images {interval_text(round(share * total), total)}"


def summary(scores: Scores) -> list[str]:
    images = [
        f"missed: {_share(scores.missed, scores.defective, 'defective')}",
        f"rejected: {_share(scores.false_rejects, scores.images - scores.defective, 'good')}",
        f"AUROC of the score between them: {figure(scores.auroc)}",
    ]
    if not scores.has_boxes:
        known = listing([name for name, row in scores.classes.items() if row.threshold < UNKNOWN])
        return [*images, f"boxes are not scored, as no label names one of the bundle's classes: {known}"]
    return [
        f"mAP50 {figure(scores.map50)}, mAP70 {figure(scores.map70)}, mAP50-95 {figure(scores.map50_95)}",
        f"mAP50 of small objects, up to 32 x 32 pixels: {figure(scores.map50_small)}",
        *images,
    ]


def describe(scores: Scores) -> str:
    lines = "\n".join(f"- {line}" for line in summary(scores))
    return f"{table(class_rows(scores))}\n\n{lines}" if scores.has_boxes else lines


TOO_FEW = "too few images to say"


def proof(test: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest) -> tuple[str, bool]:
    """A card's scores on images that chose nothing, each with its 95% interval, and whether there were enough."""
    defective = is_defective(test, manifest).astype(bool)
    boxed, bad, good = (
        len({sample.part for sample in compress(test, chosen)})
        for chosen in ([bool(sample.labels) for sample in test], defective, ~defective)
    )
    if boxed < LEAST_PARTS:
        return (
            f"There are too few held-out images for a score that can be trusted. That takes {LEAST_PARTS} parts with "
            f"boxes in a `test` split, or {2 * LEAST_PARTS} in `val`. Label more, and score it with `linesift eval`."
        ), False
    scores = score(test, predictions, manifest)
    map50, area = resampled(test, predictions, manifest)
    lines = [
        f"mAP50 {figure(scores.map50)} {_between(map50, '.2f')}",
        f"mAP70 {figure(scores.map70)}, mAP50-95 {figure(scores.map50_95)}",
        f"missed: {share_of_parts(scores.missed, scores.defective, bad, 'defective')}",
        f"rejected: {share_of_parts(scores.false_rejects, scores.images - scores.defective, good, 'good')}",
        "AUROC of the score between them: "
        + (f"{figure(scores.auroc)} {_between(area, '.3f')}" if min(bad, good) >= LEAST_PARTS else TOO_FEW),
    ]
    intro = (
        f"On {len(test)} test images of {len({sample.part for sample in test})} parts. `train` chose neither the "
        "recipe, the checkpoint nor a threshold on them."
    )
    return "\n\n".join([intro, table(class_rows(scores)), "\n".join(f"- {line}" for line in lines)]), True


def share_of_parts(share: float | None, images: int, parts: int, kind: str, unit: str = "images") -> str:
    """The images of one part fail together, so the interval is as wide as for one image a part."""
    if share is None or parts < LEAST_PARTS:
        return f"too few {kind} parts to say ({parts})"
    return f"{share:.1%} of {images} {kind} {unit} {_between(share_interval(share * parts, parts), '.1%')}"


def _between(interval: Interval | None, form: str) -> str:
    return f"(95% interval: {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""


# The text of a bundle's card: what it was made from, how, and how well it did. `Bundle.save` writes it.

Facts = Sequence[tuple[str, object]]


def facts_table(bundle: Bundle, facts: Facts) -> str:
    return table([("fact", "value"), *bundle.origin.facts(), *facts])


def new_card(bundle: Bundle, facts: Facts, sections: Mapping[str, str]) -> dict[str, bytes]:
    """As a file for `Bundle.save`. `sections` gives the text under each heading."""
    parts = [f"# {bundle.name}"]
    if bundle.origin.simulated:
        verb = "Taught" if bundle.manifest.arch == "taught" else "Trained"
        parts.append(f"{verb} on simulated data: it cannot judge real items.")
    parts.append(facts_table(bundle, facts))
    parts += [f"## {heading}\n\n{text}" for heading, text in sections.items()]
    return _as_file(parts)


def amended_card(bundle: Bundle, heading: str, text: str) -> dict[str, bytes]:
    """The bundle's card with this section last. An older one of that heading goes, with all that followed it."""
    card = bundle.folder / CARD
    old = read_text(card) if card.exists() else f"# {bundle.name}"
    before, _, _ = old.partition(f"## {heading}\n")
    return _as_file([before.rstrip(), f"## {heading}", text])


def _as_file(parts: Sequence[str]) -> dict[str, bytes]:
    return {CARD: ("\n\n".join(parts) + "\n").encode("utf-8", "replace")}


# What a detector took for what, and the images on which it was most wrong.

Pair = tuple[str | None, str | None]
"""A label and what it was taken for. None is the background."""


@dataclass(frozen=True)
class Mistake:
    sample: Sample
    detections: tuple[Detection, ...]
    what: str
    gravity: tuple[int, float]


def over_threshold(prediction: Prediction, manifest: Manifest) -> tuple[Detection, ...]:
    return tuple(found for found in prediction.detections if found.score >= manifest.thresholds[found.label])


def pair_up(sample: Sample, detections: Sequence[Detection]) -> list[Pair]:
    """Each detection, best first, takes the free label that it overlaps most by IoU 0.5, its own class first."""
    if sample.bad:
        return []
    iou = overlaps(*(np.reshape([each.box for each in side], (-1, 4)) for side in (detections, sample.labels)))
    free = dict(enumerate(sample.labels))
    pairs = []
    for row, found in zip(iou, detections, strict=True):
        offers = [(label.name == found.label, row[index], index) for index, label in free.items() if row[index] >= 0.5]
        pairs.append((free.pop(max(offers)[2]).name if offers else None, found.label))
    return [*pairs, *((label.name, None) for label in free.values())]


def confusion(samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest) -> Counter[Pair]:
    each = (pair_up(sample, over_threshold(seen, manifest)) for sample, seen in zip(samples, predictions, strict=True))
    return Counter(pair for pairs in each for pair in pairs)


def mistakes(
    samples: Sequence[Sample], predictions: Sequence[Prediction], defective: np.ndarray, manifest: Manifest
) -> list[list[Mistake]]:
    """Defective images that passed, good ones that were rejected, and those with wrong boxes: each worst first."""
    missed = []
    rejected = []
    wrong = []
    for sample, seen, bad in zip(samples, predictions, defective, strict=True):
        shown = over_threshold(seen, manifest)
        errors = sum(truth != taken for truth, taken in pair_up(sample, shown))
        rejects = any(found.label in manifest.rejecting for found in shown)
        if bad and not rejects:
            missed.append(Mistake(sample, shown, f"passed with score {seen.score:.2f}", (0, -seen.score)))
        elif rejects and not bad:
            rejected.append(Mistake(sample, shown, f"rejected with score {seen.score:.2f}", (0, seen.score)))
        elif errors and manifest.arch != "taught":
            wrong.append(Mistake(sample, shown, f"{errors} wrong or missing", (errors, seen.score)))
    return [sorted(kind, key=lambda each: each.gravity, reverse=True) for kind in (missed, rejected, wrong)]


# `eval`'s report: one HTML file with no script and no outside asset. Every name in it is escaped.

_PICTURES, _PICTURE_SIDE, _POINTS = 12, 480, 400
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#8c564b", "#888", "#6a3d9a")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #1c2128 }
table { border-collapse: collapse } td, th { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
td:first-child, th:first-child { text-align: left }
.row { display: flex; flex-wrap: wrap; gap: 1rem } figure { margin: 0; width: 21rem; overflow-wrap: anywhere }
section { width: 32rem } img { max-width: 100%; max-height: 21rem } svg text { font-size: 12px }
"""


def report_page(bundle: Bundle, samples: Sequence[Sample], predictions: Sequence[Prediction], scores: Scores) -> str:
    defective = is_defective(samples, bundle.manifest)
    headings = ("Defective images that passed", "Good images that were rejected", "Other images with wrong boxes")
    parts = [
        f"<!doctype html><html lang=en><meta charset=utf-8><title>{escape(bundle.name)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(bundle.name)} on {len(samples)} images</h1>",
        "<p>This bundle was trained on simulated data.</p>" * bundle.origin.simulated,
        f"<ul>{''.join(f'<li>{escape(line)}' for line in summary(scores))}</ul>",
        f"<section><h2>Misses against false rejects</h2>{_trade(bundle, predictions, defective)}</section>",
        *(_boxes(bundle, samples, predictions, scores) if scores.has_boxes else ()),
        *map(_gallery, headings, mistakes(samples, predictions, defective, bundle.manifest)),
    ]
    return "\n".join(parts)


def _boxes(bundle: Bundle, samples: Sequence[Sample], predictions: Sequence[Prediction], scores: Scores) -> list[str]:
    return [
        f"<h2>Classes</h2>{_table(class_rows(scores))}",
        f"<section><h2>Precision against recall, at IoU 0.5</h2>{_curves(scores, samples, predictions)}</section>",
        f"<h2>Confusion matrix</h2>{_matrix(confusion(samples, predictions, bundle.manifest), list(scores.classes))}",
    ]


def _table(rows: Sequence[Sequence[object]]) -> str:
    tags = ["th", *["td"] * (len(rows) - 1)]
    lines = ("".join(f"<{tag}>{escape(str(cell))}" for cell in row) for tag, row in zip(tags, rows, strict=True))
    return f"<table>{''.join(f'<tr>{line}' for line in lines)}</table>"


def _curves(scores: Scores, samples: Sequence[Sample], predictions: Sequence[Prediction]) -> str:
    lines = {}
    for name in (name for name, row in scores.classes.items() if row.objects):
        lines[name] = np.column_stack([np.linspace(0, 1, 101), curve(name, samples, predictions).precisions()[0]])
    return _chart(lines, "recall", "precision")


def _trade(bundle: Bundle, predictions: Sequence[Prediction], defective: np.ndarray) -> str:
    scores = np.array([seen.score for seen in predictions])
    cuts = np.linspace(0, 1, _POINTS + 1)
    bad = scores[defective]
    good = scores[~defective]
    lines = {}
    rows = [["threshold"]]
    shares = {"defective images missed": bad[:, None] < cuts, "good images rejected": good[:, None] >= cuts}
    rows[0] += [f"{cut:.1f}" for cut in cuts[_POINTS // 10 : -1 : _POINTS // 10]]
    for name, wrong in (pair for pair in shares.items() if len(pair[1])):
        lines[name] = np.column_stack([cuts, wrong.mean(0)])
        rows.append(
            [name.split()[-1], *(f"{share:.1%}" for share in wrong.mean(0)[_POINTS // 10 : -1 : _POINTS // 10])]
        )
    lowest = min(bundle.thresholds[name] for name in bundle.rejecting)
    lines[f"the bundle's threshold, {lowest:.2f}"] = np.array([[lowest, 0], [lowest, 1]])
    return _chart(lines, "threshold", "share") + _table(list(zip(*rows, strict=True)))


def _chart(lines: Mapping[str, np.ndarray], across: str, up: str) -> str:
    """Lines within the unit square."""
    marks = []
    legend = []
    for share in np.linspace(0, 1, 6):
        x, y = 50 + 440 * share, 310 - 300 * share
        marks.append(f'<path d="M{x:.0f} 10V310M50 {y:.0f}H490" stroke="#ddd"/>')
        marks.append(f'<text x="{x - 9:.0f}" y="326">{share:.1f}</text><text x="26" y="{y + 4:.0f}">{share:.1f}</text>')
    for number, (name, points) in enumerate(lines.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        path = " ".join(f"{50 + 440 * x:.1f},{310 - 300 * y:.1f}" for x, y in points)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        legend.append(f'<b style="color:{colour}">&#9632;</b>&nbsp;{escape(name)}')
    titles = f'<text x="250" y="344">{across}</text><text transform="translate(12 185) rotate(-90)">{up}</text>'
    return f'<svg viewBox="0 0 510 350">{"".join(marks)}{titles}</svg><p>{" &nbsp; ".join(legend)}</p>'


def _matrix(counts: Counter[Pair], classes: Sequence[str]) -> str:
    names: list[str | None] = [*classes, None]
    rows = [[truth or "nothing", *(counts[truth, taken] or "" for taken in names)] for truth in names]
    return "<p>Rows are labels, and columns what they were taken for at the bundle's thresholds.</p>" + _table(
        [["", *(name or "nothing" for name in names)], *rows]
    )


def _gallery(heading: str, found: Sequence[Mistake]) -> str:
    figures = (
        f'<figure><img alt="" src="data:image/jpeg;base64,{_picture(each)}">'
        f"<figcaption>{escape(each.sample.path.name)}: {each.what}</figcaption></figure>"
        for each in found[:_PICTURES]
    )
    key = "<p>The worst first. Labels are outlined in black and white, and detections in colour.</p>" * bool(found)
    return f"<h2>{heading}: {len(found)}</h2>{key}<div class=row>{''.join(figures)}</div>"


def _picture(mistake: Mistake) -> str:
    pixels = next(read_pages(mistake.sample.path))
    zoom = _PICTURE_SIDE / max(pixels.shape)
    size = [max(1, round(side * zoom)) for side in pixels.shape[1::-1]]
    shown = [Detection(d.label, d.score, tuple(zoom * np.array(d.box))) for d in mistake.detections]
    canvas = draw_boxes(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), shown)
    for name, box in mistake.sample.labels:
        x0, y0, x1, y1 = (round(zoom * edge) for edge in box)
        for level, width in ((0, 3), (255, 1)):
            cv2.rectangle(canvas, (x0 - 3, y0 - 3), (x1 + 3, y1 + 3), (level,) * 3, width)
        cv2.putText(canvas, name, (x0, min(y1 + 16, size[1] - 3)), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1)
    return base64.b64encode(cv2.imencode(".jpg", canvas)[1]).decode()
