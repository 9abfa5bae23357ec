"""A station's recent figures, from its results. No I/O; time is an argument.

- Everything is a window of bounded size, so a year's running costs no more than an hour's.
- A new lot or job starts the figures afresh: a yield over two products would describe neither.
"""

from collections import Counter, deque
from math import ceil
from typing import Any

from appliance.decide.live import Seen
from appliance.records import Finding, Verdict

RATE_S = 60.0
LATENCIES = 1000
PLACES = 500
MINUTES = 30
COLUMNS, ROWS = 24, 12
MAX_CLASSES = 64
OTHER = "(other)"


class Tally:
    def __init__(self) -> None:
        self.frame_size: tuple[int, int] | None = None
        """Width and height of the pictures that boxes lie in, once one has been seen."""
        self._times: deque[float] = deque(maxlen=10_000)
        self._first = float("inf")
        self._minutes: dict[int, Counter[str]] = {}
        self._map: dict[str, Any] | None = None
        self._begin(None)

    def add(self, seen: Seen) -> None:
        if (seen.lot, seen.job) != self._run:
            self._begin((seen.lot, seen.job))
        judgement, now = seen.result.judgement, seen.at
        self._times.append(now)
        self._first = min(self._first, now)
        self._minutes.setdefault(int(now // 60), Counter())[judgement.verdict] += 1
        self._minutes = {minute: counts for minute, counts in self._minutes.items() if minute > now // 60 - MINUTES}
        self._verdicts[judgement.verdict] += 1
        if seen.result.latency_ms is not None:
            self._latencies.append(seen.result.latency_ms)
        if judgement.verdict is Verdict.REJECT:
            for label in classes_of(seen):
                self._classes[label if label in self._classes or len(self._classes) < MAX_CLASSES else OTHER] += 1
            self._places.extend(judgement.findings)
            self._map = None

    def figures(self, now: float) -> dict[str, Any]:
        items, minute = self._verdicts.total(), int(now // 60)
        self._map = self._map or self._draw_map()
        return {
            "rate_per_min": self._rate(now),
            "yield": self._verdicts[Verdict.PASS] / items if items else None,
            "run": _by_verdict(self._verdicts),
            "latency_ms": self._latency(),
            "classes": dict(self._classes.most_common()),
            "minutes": [_by_verdict(self._minutes.get(minute - ago, Counter())) for ago in reversed(range(MINUTES))],
            "map": self._map,
        }

    def _begin(self, run: tuple[str, int] | None) -> None:
        self._run = run
        self._verdicts: Counter[str] = Counter()
        self._classes: Counter[str] = Counter()
        self._latencies: deque[float] = deque(maxlen=LATENCIES)
        self._places: deque[Finding] = deque(maxlen=PLACES)
        self._map = None

    def _rate(self, now: float) -> float:
        """In the first minute the window opens at the first item, which is then not counted."""
        while self._times and self._times[0] <= now - RATE_S:
            self._times.popleft()
        window = min(RATE_S, now - self._first)
        return round(60 * (len(self._times) - (window < RATE_S)) / max(window, 1), 1) if self._times else 0.0

    def _latency(self) -> dict[str, float] | None:
        ordered, shares = sorted(self._latencies), {"p50": 0.5, "p99": 0.99, "max": 1.0}
        if not ordered:
            return None
        return {name: round(ordered[ceil(share * len(ordered)) - 1], 1) for name, share in shares.items()}

    def _draw_map(self) -> dict[str, Any] | None:
        """Cells are [column, row, findings], with row 0 at the top: of the unrolled part, or else of the picture."""
        placed = [(f.angle_deg, f.height_mm) for f in self._places if None not in (f.angle_deg, f.height_mm)]
        boxes = [finding.box for finding in self._places if finding.box]
        points: list[Any]
        if placed:
            unit, width, height = "mm", 360, max(5, 5 * ceil(max(up or 0 for _, up in placed) / 5))
            points = [(angle, height - (up or 0)) for angle, up in placed]
        elif boxes and self.frame_size:
            unit, (width, height) = "px", self.frame_size
            points = [((x0 + x1) / 2, (y0 + y1) / 2) for x0, y0, x1, y1 in boxes]
        else:
            return None
        cells = Counter((_cell(x / width, COLUMNS), _cell(y / height, ROWS)) for x, y in points)
        grid = {"columns": COLUMNS, "rows": ROWS, "cells": [[*cell, count] for cell, count in sorted(cells.items())]}
        return {"unit": unit, "width": width, "height": height, **grid}


def classes_of(seen: Seen) -> set[str]:
    """What a reject counts under. One that no finding explains, such as a part of the wrong shape, is OTHER."""
    return {finding.label for finding in seen.result.judgement.findings} or {OTHER}


def _by_verdict(counts: Counter[str]) -> dict[str, int]:
    return {verdict.value: counts[verdict] for verdict in Verdict}


def _cell(share: float, cells: int) -> int:
    return min(max(int(share * cells), 0), cells - 1)
