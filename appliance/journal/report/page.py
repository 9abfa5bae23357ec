"""A report as one HTML file. It has no script and loads nothing, so it can be mailed, archived and printed."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import cv2

from appliance.errors import InputError
from appliance.images import draw_boxes, read_image
from appliance.journal.audit import storable
from appliance.journal.image_store import ImageStore, KeptImage
from appliance.journal.reader import Event, Gap
from appliance.journal.report import charts
from appliance.journal.report.charts import Html, tag
from appliance.journal.report.figures import VERDICTS, Dimension, Figures
from appliance.records import Detection, Verdict, of_camera

MAX_ROWS = 200
MAX_CAUSES = 12
MAX_SCORE_CHARTS = 8
PICTURED_CAUSES = 4
PICTURES_EACH = 2
PICTURE_SIDE = 640
FEW_PARTS = 50
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
@page { margin: 14mm; @bottom-right { content: counter(page) " / " counter(pages); font: 8pt sans-serif } }
html { font: 9.5pt/1.35 sans-serif; color: #111; background: #fff; print-color-adjust: exact }
body { max-width: 182mm; margin: 0 auto; overflow-wrap: anywhere }
@media screen { body { padding: 8mm } }
h1 { font-size: 17pt; margin: 0 0 2mm } h3 { font-size: 10pt; margin: 4mm 0 1mm }
h2 { font-size: 12pt; margin: 6mm 0 2mm; border-bottom: 1px solid #999 }
h2, h3 { break-after: avoid } p.note { break-before: avoid }
svg, tr, figure, .whole { break-inside: avoid }
p { margin: 1.5mm 0 } .note, figcaption { color: #444; font-size: 8.5pt } .warning { font-weight: bold }
table { border-collapse: collapse; width: 100%; margin: 1.5mm 0 }
th, td { text-align: left; vertical-align: top; padding: 0.6mm 3mm 0.6mm 0; border-bottom: 1px solid #ddd }
th, .number, .time { white-space: nowrap } .number { text-align: right } .totals td { font-size: 14pt }
.key { display: inline-block; width: 3mm; height: 3mm; margin: 0 1mm 0 4mm }
.pass { fill: #9ccfa6; background: #9ccfa6 } .reject { fill: #8f1414; background: #8f1414 }
.fault { fill: #d98a00; background: #d98a00 } .spread { fill: #a9bfd9 }
svg text { font-size: 9px } svg .title { font-size: 10px; font-weight: bold } svg .note { font-size: 8px }
polyline { fill: none } .grid { stroke: #ddd } .tick { stroke: #666 } .series { stroke: #111 }
.limit { stroke: #8f1414 } .control { stroke: #333; stroke-dasharray: 4 3 }
figure { display: inline-block; vertical-align: top; width: 48%; margin: 0 1.5% 3mm 0 }
img { width: 100%; max-height: 65mm; object-fit: contain; object-position: left }
"""
METHOD = (
    "Cp and Cpk use the scatter within: the mean moving range of consecutive parts, divided by 1.128. Pp and Ppk use "
    "the overall standard deviation, so they are lower if the process drifts. All four assume a normal distribution. "
    "LCL and UCL are three times the scatter within from the mean. Rejected parts are included, and faults are not. "
    "A value far outside the limits is drawn at the chart's edge."
)


def report_page(figures: Figures, journal: Path) -> bytes:
    """As UTF-8."""
    lot = figures.asked.lot
    title = "Inspection report" + ("" if lot is None else f": lot {storable(lot)}")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", Html(STYLE)),
    )
    body = tag(
        "body",
        tag("h1", title),
        *_overview(figures),
        *_causes(figures),
        *_scores(figures),
        *_dimensions(figures),
        *_challenges(figures),
        *_models(figures),
        *_gaps(figures.gaps),
        *([] if figures.kind == "kiosk" else _pictures(figures, journal)),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode(errors="backslashreplace")


def _overview(figures: Figures) -> list[Html]:
    station = f"{figures.kind.capitalize()} station {figures.station}".strip()
    asked = [
        f"{word} {_time(at)}" for word, at in (("from", figures.asked.since), ("until", figures.asked.until)) if at
    ]
    totals = [figures.items, *figures.totals.values(), _percent(figures.passed_share)]
    gaps = f"Gaps in the record: {len(figures.gaps):,}. Items in a gap are in none of these figures."
    return [
        tag("p", f"{station}. First item {_time(figures.first)}, last item {_time(figures.last)}."),
        tag(
            "p",
            f"Asked for {' '.join(asked)}. " if asked else "",
            f"Times are local, UTC{figures.first.astimezone():%z} at the first item. ",
            f"Written {_time(figures.made)} by linesift {version('linesift')}.",
            class_="note",
        ),
        _table(("items", *VERDICTS, "yield"), [totals], "totals"),
        tag("p", gaps if figures.gaps else "", class_="warning"),
        tag("h2", "Counts and yield over time"),
        charts.count_chart(figures.counts, figures.intervals),
        _key(VERDICTS),
        charts.yield_chart(figures.counts, figures.intervals),
        _note("Yield is passes over all items, faults included. Challenge samples are not counted."),
    ]


def _causes(figures: Figures) -> list[Html]:
    causes = [(name, Verdict.REJECT, count) for name, count in figures.causes.items()]
    causes += [(reason, Verdict.FAULT, count) for reason, count in figures.fault_reasons.items()]
    causes.sort(key=lambda cause: (-cause[2], cause[0]))
    heading = tag("h2", "Causes of rejects and faults")
    if not causes:
        return [heading, tag("p", "Every item passed.")]
    shown: list[tuple[str, str, int]] = list(causes[:MAX_CAUSES])
    if rest := causes[MAX_CAUSES:]:
        shown.append((f"{len(rest):,} more causes", "", sum(count for *_, count in rest)))
    rows = [
        (place, name, verdict, count, _percent(count / max(figures.items, 1)))
        for place, (name, verdict, count) in enumerate(shown, 1)
    ]
    return [
        heading,
        charts.pareto_chart([count for *_, count in shown]),
        _table(("", "cause", "verdict", "items", "of all items"), rows),
        _note("An item with several causes counts under each."),
    ]


def _scores(figures: Figures) -> list[Html]:
    scored = sorted((use for use in figures.models.values() if use.scores.any()), key=lambda use: -use.counts.sum())
    if not scored:
        return []
    drawn = [
        charts.score_chart(use, f"{use.model} ({use.checksum[:12]})" + (f", job {use.job}" if use.job else ""))
        for use in scored[:MAX_SCORE_CHARTS]
    ]
    note = "Items by their highest score, on a logarithmic scale."
    if len(scored) > len(drawn):
        note += f" Only the {len(drawn)} models that judged most are shown."
    return [tag("h2", "Scores"), *drawn, _key((Verdict.PASS, Verdict.REJECT)), _note(note)]


def _dimensions(figures: Figures) -> list[Html]:
    if not figures.dimensions:
        return []
    sections = [_dimension(dimension, figures) for dimension in figures.dimensions.values()]
    return [tag("h2", "Dimensions"), *sections, _note(METHOD)]


def _dimension(dimension: Dimension, figures: Figures) -> Html:
    low, high = dimension.limits
    limits = [f"{word} {limit:g} mm" for word, limit in (("min", low), ("max", high)) if limit is not None]
    title = ", ".join([dimension.name, *([f"job {dimension.job}"] if dimension.job else []), *limits])
    cells = {
        "parts": dimension.count,
        "below": dimension.below,
        "above": dimension.above,
        "least": _decimal(dimension.least.min(), 4),
        "mean": _decimal(dimension.mean, 4),
        "greatest": _decimal(dimension.greatest.max(), 4),
        "σ within": _decimal(dimension.sigma_within, 5),  # noqa: RUF001
        "σ overall": _decimal(dimension.sigma_overall, 5),  # noqa: RUF001
        "Cp": _decimal(dimension.capability.spread, 2),
        "Cpk": _decimal(dimension.capability.centred, 2),
        "Pp": _decimal(dimension.performance.spread, 2),
        "Ppk": _decimal(dimension.performance.centred, 2),
    }
    return tag(
        "div",
        tag("h3", title),
        _table(cells, [list(cells.values())]),
        _note(f"With fewer than {FEW_PARTS} parts these indices are rough." if dimension.count < FEW_PARTS else ""),
        charts.run_chart(dimension, figures.intervals),
        charts.histogram_chart(dimension),
        class_="whole",
    )


def _challenges(figures: Figures) -> list[Html]:
    """Those on either side are shown too, since a test that fails after a lot casts doubt on it."""
    sides = (("last one before", figures.challenge_before), ("first one after", figures.challenge_after))
    return [
        tag("h2", "Challenge tests"),
        *_events(figures.challenges, "There was no challenge test in this time."),
        *(
            tag("p", f"The {which}, at {_time(event.at)}: {event.kind}. {event.text}")
            for which, event in sides
            if event
        ),
    ]


def _models(figures: Figures) -> list[Html]:
    rows = [
        (use.model, use.checksum[:12], use.job, use.first, use.last, *use.counts.tolist())
        for use in figures.models.values()
    ]
    return [
        tag("h2", "Models and changes"),
        *_limited(("model", "checksum", "job", "first item", "last item", *VERDICTS), rows),
        *_events(figures.changes, "No model, job or setting changed in this time."),
    ]


def _events(events: Sequence[Event], if_none: str) -> list[Html]:
    rows = [(event.at, event.kind, event.text, event.actor) for event in events]
    return _limited(("time", "event", "text", "by"), rows) if rows else [tag("p", if_none)]


def _gaps(gaps: Sequence[Gap]) -> list[Html]:
    rows = [(gap.since, gap.until or "now", _ids(gap), gap.reason) for gap in gaps]
    found = _limited(("from", "until", "ids", "reason"), rows) if rows else [tag("p", "The record has no gap.")]
    return [tag("h2", "Gaps"), *found]


def _ids(gap: Gap) -> str:
    return f"{gap.epoch}-{gap.first} to {gap.epoch}-{gap.last}" if gap.first <= gap.last else "not counted"


def _pictures(figures: Figures, journal: Path) -> list[Html]:
    """The latest of each of the commonest causes, of any reject, of the faults and of the passes."""
    rejects = replace(figures.search, verdict=Verdict.REJECT)
    searches = [replace(rejects, label=name) for name, _ in figures.causes.most_common(PICTURED_CAUSES)]
    searches += [rejects, *(replace(figures.search, verdict=verdict) for verdict in (Verdict.FAULT, Verdict.PASS))]
    with ImageStore(journal) as store:
        chosen = {kept.frame: kept for search in searches for kept in store.search(search, last=PICTURES_EACH)}
    shown = list(filter(None, map(_picture, chosen.values())))
    return [tag("h2", "Sample pictures"), *(shown or [tag("p", "No picture of these items is kept.")])]


def _picture(kept: KeptImage) -> Html | None:
    """None if it has been pruned meanwhile."""
    try:
        pixels = read_image(kept.frame)
    except InputError:
        return None
    scale = min(1.0, PICTURE_SIDE / max(pixels.shape[:2]))
    size = [max(1, round(scale * side)) for side in pixels.shape[1::-1]]
    boxes = [
        Detection(found.label, found.score, (scale * box[0], scale * box[1], scale * box[2], scale * box[3]))
        for found in kept.findings
        if (box := found.box)
    ]
    drawn = draw_boxes(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), boxes)
    jpeg = cv2.imencode(".jpg", drawn, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    item = of_camera(kept.camera, f"{kept.epoch}-{kept.item}")
    caption = f"{item}, {_time(kept.at)}: {kept.verdict}. {kept.reason}"
    if kept.review:
        caption += f" (reviewed as {kept.review.verdict})"
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return tag("figure", tag("img", src=source, alt=f"item {kept.epoch}-{kept.item}"), tag("figcaption", caption))


def _limited(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> list[Html]:
    more = f"And {len(rows) - MAX_ROWS:,} more, which 'linesift journal' lists."
    return [_table(heads, rows[:MAX_ROWS]), *([tag("p", more, class_="warning")] if rows[MAX_ROWS:] else [])]


def _table(heads: Iterable[str], rows: Sequence[Sequence[object]], style: str = "") -> Html:
    """A heading is aligned like the first cell below it."""
    first = rows[0] if rows else ()
    styles = ["number" if isinstance(value, int | _Number) else "" for value in first]
    head = tag("tr", *(tag("th", text, class_=its) for text, its in zip(heads, styles, strict=False)))
    body = [tag("tr", *map(_cell, row)) for row in rows]
    return tag("table", tag("thead", head), tag("tbody", *body), class_=style)


class _Number(str):
    """A number that is formatted already."""

    __slots__ = ()


def _cell(value: object) -> Html:
    if isinstance(value, datetime):
        return tag("td", _time(value), class_="time")
    if isinstance(value, int | _Number):
        return tag("td", f"{value:,}" if isinstance(value, int) else value, class_="number")
    return tag("td", value)


def _decimal(value: float | None, places: int) -> _Number:
    return _Number("-" if value is None else f"{value:.{places}f}")


def _percent(share: float | None) -> _Number:
    """Never rounded to all or nothing."""
    if share is None:
        return _Number("-")
    places = next((places for places in range(2, 8) if 0 < round(100 * share, places) < 100), 0)
    return _Number(f"{100 * share:.{places}f}%")


def _key(verdicts: Iterable[Verdict]) -> Html:
    return tag("p", *(tag("span", tag("i", class_=f"key {each}"), each) for each in verdicts), class_="note")


def _note(text: str) -> Html:
    return tag("p", text, class_="note")


def _time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"
