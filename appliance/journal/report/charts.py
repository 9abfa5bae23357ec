"""A report's charts, as SVG. They can be read in black and white: every line is labelled, and fills differ in tone."""

import math
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from appliance.journal.report.figures import SCORE_BINS, STEP_MM, VERDICTS, Dimension, Intervals, ModelUse
from appliance.records import Verdict

WIDTH = 700
"""Of the printed page, in the units of a chart."""
HEIGHT = 170
LEFT, RIGHT, TOP, BOTTOM = 58, 40, 20, 22
HISTOGRAM_BINS = 50
Ticks = Iterable[tuple[float, str]]


class Html(str):
    """Markup. `tag` escapes any other text."""

    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` is written as class, and `_` in other names as `-`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    inner = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{written}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


class Chart:
    """Draws in the units of the data. What lies beyond the axes is drawn at their edge."""

    def __init__(self, title: str, x: tuple[float, float], y: tuple[float, float], width: int = WIDTH) -> None:
        self._title = title
        self._x_range = x
        self._y_range = y
        self._width = width
        self._marks = [tag("text", title, x=LEFT, y=11, class_="title")]

    def axes(self, x: Ticks, y: Ticks) -> None:
        for value, text in y:
            self.line([(self._x_range[0], value), (self._x_range[1], value)], "grid")
            self._marks.append(tag("text", text, x=LEFT - 5, y=self._y(value) + 3, text_anchor="end"))
        for value, text in x:
            self._marks.append(tag("path", d=f"M{self._x(value)} {HEIGHT - BOTTOM}v4", class_="tick"))
            self._marks.append(tag("text", text, x=self._x(value), y=HEIGHT - 7, text_anchor="middle"))

    def bar(self, x: tuple[float, float], y: tuple[float, float], style: str) -> None:
        """Never too thin to see."""
        width = round(0.9 * (self._x(x[1]) - self._x(x[0])), 1)
        height = max(round(self._y(y[0]) - self._y(y[1]), 1), 0.8)
        top = round(self._y(y[0]) - height, 1)
        self._marks.append(tag("rect", x=self._x(x[0]), y=top, width=width, height=height, class_=style))

    def line(self, points: Iterable[tuple[float, float]], style: str) -> None:
        self._marks.append(
            tag("polyline", points=" ".join(f"{self._x(x)},{self._y(y)}" for x, y in points), class_=style)
        )

    def series(self, points: Sequence[tuple[float, float]]) -> None:
        """Dots, joined where their x are neighbours."""
        for before, point in zip([None, *points], points, strict=False):
            if before and point[0] - before[0] < 1.5:
                self.line([before, point], "series")
            self._marks.append(tag("circle", cx=self._x(point[0]), cy=self._y(point[1]), r=1.5))

    def level(self, y: float, text: str, style: str) -> None:
        self.line([(self._x_range[0], y), (self._x_range[1], y)], style)
        left = self._width - RIGHT + (3 if style == "limit" else 21)
        self._marks.append(tag("text", text, x=left, y=self._y(y) + 3, class_="note"))

    def svg(self) -> Html:
        size = {"viewBox": f"0 0 {self._width} {HEIGHT}", "width": f"{100 * self._width / WIDTH:.1f}%"}
        return tag("svg", *self._marks, role="img", aria_label=self._title, **size)

    def _x(self, value: float) -> float:
        return round(float(np.interp(value, self._x_range, (LEFT, self._width - RIGHT))), 1)

    def _y(self, value: float) -> float:
        return round(float(np.interp(value, self._y_range, (HEIGHT - BOTTOM, TOP))), 1)


def count_chart(counts: np.ndarray, intervals: Intervals) -> Html:
    top = max(int(counts.sum(1).max()), 4)
    chart = Chart(f"Items in each {_duration(intervals.width_ms)}", (0, intervals.count), (0, top))
    chart.axes(_times(intervals, 6), _numbers(0, top))
    for interval, row in enumerate(counts.tolist()):
        below = 0
        for verdict, count in zip(VERDICTS, row, strict=True):
            if count:
                chart.bar((interval, interval + 1), (below, below + count), verdict)
            below += count
    return chart.svg()


def yield_chart(counts: np.ndarray, intervals: Intervals) -> Html:
    passed = VERDICTS.index(Verdict.PASS)
    points = [
        (interval + 0.5, 100 * row[passed] / sum(row)) for interval, row in enumerate(counts.tolist()) if any(row)
    ]
    least = min([99, *(math.floor(share) for _, share in points)])
    chart = Chart("Yield, %", (0, intervals.count), (least, 100))
    chart.axes(_times(intervals, 6), _numbers(least, 100))
    chart.series(points)
    return chart.svg()


def pareto_chart(counts: Sequence[int]) -> Html:
    """The bars are numbered like the rows of the table below it."""
    total = max(sum(counts), 1)
    chart = Chart("Share of all causes, %, and its running sum", (0, len(counts)), (0, 100))
    chart.axes(((place + 0.45, str(place + 1)) for place in range(len(counts))), _numbers(0, 100))
    for place, count in enumerate(counts):
        chart.bar((place, place + 1), (0, 100 * count / total), "spread")
    chart.series([(place + 0.45, 100 * share / total) for place, share in enumerate(np.cumsum(counts).tolist())])
    return chart.svg()


def score_chart(use: ModelUse, title: str) -> Html:
    """On a logarithmic axis, since the few scores near the threshold matter most."""
    decades = max(math.ceil(math.log10(max(use.scores.max(), 1))), 1)
    chart = Chart(title, (0, 1), (-0.3, decades))
    chart.axes(_numbers(0, 1), ((power, f"{10**power:,}") for power in range(decades + 1)))
    for half, verdict in enumerate((Verdict.PASS, Verdict.REJECT)):
        for place, count in enumerate(use.scores[VERDICTS.index(verdict)].tolist()):
            if count:
                left = (place + half / 2) / SCORE_BINS
                chart.bar((left, left + 0.5 / SCORE_BINS), (-0.3, math.log10(count)), verdict)
    return chart.svg()


def run_chart(dimension: Dimension, intervals: Intervals) -> Html:
    """Each part if there are few, or else each interval's mean and range."""
    low, high = _shown_range(dimension)
    width = WIDTH * 2 // 3
    if dimension.count == len(dimension.first_values):
        chart = Chart("Each part, mm", (0, dimension.count + 1), (low, high), width)
        chart.axes(_numbers(0, max(dimension.count, 4)) if dimension.count > 3 else (), _numbers(low, high))
        chart.series(list(enumerate(dimension.first_values, 1)))
    else:
        title = f"Mean and range in each {_duration(intervals.width_ms)}, mm"
        chart = Chart(title, (0, intervals.count), (low, high), width)
        chart.axes(_times(intervals, 4), _numbers(low, high))
        filled = np.flatnonzero(dimension.counts).tolist()
        for each in filled:
            chart.bar((each, each + 1), (dimension.least[each], dimension.greatest[each]), "spread")
        chart.series([(each + 0.5, dimension.sums[each] / dimension.counts[each]) for each in filled])
    for value, text in zip(dimension.control_limits or (), ("LCL", "UCL"), strict=False):
        chart.level(value, text, "control")
    _draw_limits(chart, dimension)
    return chart.svg()


def histogram_chart(dimension: Dimension) -> Html:
    """On its side, so that it shares the run chart's axis."""
    low, high = _shown_range(dimension)
    steps = math.ceil((high - low) / HISTOGRAM_BINS / STEP_MM)
    first = math.floor(low / STEP_MM)
    bins = np.zeros(HISTOGRAM_BINS + 1, np.int64)
    for value, count in dimension.histogram.items():
        bins[min(max((value - first) // steps, 0), HISTOGRAM_BINS)] += count
    top = max(int(bins.max()), 2)
    chart = Chart("Parts", (0, top), (low, high), WIDTH // 3 - 2)
    chart.axes(_numbers(0, top, 2), _numbers(low, high))
    for place, count in enumerate(bins.tolist()):
        if count:
            start = (first + place * steps - 0.5) * STEP_MM
            chart.bar((0, max(count, top / 100) / 0.9), (start, start + steps * STEP_MM), "spread")
    _draw_limits(chart, dimension)
    return chart.svg()


def _draw_limits(chart: Chart, dimension: Dimension) -> None:
    for value, text in zip(dimension.limits, ("min", "max"), strict=True):
        if value is not None:
            chart.level(value, text, "limit")


def _shown_range(dimension: Dimension) -> tuple[float, float]:
    """The limits and the values, but no outlier so far out that the rest would be a flat line."""
    marks = [dimension.mean, *(dimension.control_limits or ())]
    marks += [limit for limit in dimension.limits if limit is not None]
    span = max(max(marks) - min(marks), 10 * STEP_MM)
    low = min(*marks, max(float(dimension.least.min()), min(marks) - span))
    high = max(*marks, min(float(dimension.greatest.max()), max(marks) + span))
    return low - 0.05 * span, high + 0.05 * span


def _numbers(low: float, high: float, most: int = 5) -> list[tuple[float, str]]:
    """Round ticks."""
    decade = math.floor(math.log10((high - low) / most))
    step = next(size * 10.0**decade for size in (1, 2, 5, 10) if (high - low) / (size * 10.0**decade) <= most)
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    places = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(place * step, f"{place * step:,.{decimals}f}") for place in places]


def _times(intervals: Intervals, most: int) -> list[tuple[float, str]]:
    first = intervals.start_of(0).astimezone()
    last = intervals.start_of(intervals.count - 1).astimezone()
    if intervals.width_ms >= 86_400_000:
        form = "%Y-%m-%d"
    elif intervals.width_ms < 60_000:
        form = "%H:%M:%S"
    else:
        form = "%H:%M" if first.date() == last.date() else "%m-%d %H:%M"
    every = next(each for each in (1, 2, 4, 6, 12, 24, 48) if intervals.count / each <= most + 1)
    return [(each, intervals.start_of(each).astimezone().strftime(form)) for each in range(0, intervals.count, every)]


def _duration(ms: int) -> str:
    units = ((86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second"))
    size, name = next(unit for unit in units if ms % unit[0] == 0)
    return name if ms == size else f"{ms // size} {name}s"
