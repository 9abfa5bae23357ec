"""The figures of a report. The journal is read once, a page at a time, so memory does not grow with the lot.

- Challenge samples are no product, and count nowhere.
- A dimension is counted for passes and rejects. A fault's picture may be another part's.
- Parts that were held to different limits, or are of different jobs, are never pooled.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice

import numpy as np

from appliance.errors import InputError
from appliance.journal.reader import PAGE, Event, Gap, JournalReader, Limits, Search, Setup
from appliance.journal.schema import DAY_MS, to_date, to_ms
from appliance.records import Verdict

VERDICTS = tuple(Verdict)
SCORE_BINS = 50
MIN_INTERVALS = 10
MAX_INTERVALS = 100
ITEMS_AN_INTERVAL = 50
"""With fewer, the yield of one interval is mostly chance."""
INTERVALS_S = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400)
MAX_SINGLE_VALUES = 300
"""Up to this many parts, a dimension's chart shows each."""
STEP_MM = 0.0001
"""The resolution of a dimension's histogram."""
D2 = 1.128
"""The mean range of two values from a normal distribution, in standard deviations."""
CHALLENGE_KINDS = ("challenge passed", "challenge failed", "challenge called off")
CHANGE_KINDS = ("model", "promote", "rollback", "reload", "settings", "job", "recommission")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_PLACE = {verdict.value: place for place, verdict in enumerate(VERDICTS)}


@dataclass(frozen=True, slots=True)
class Intervals:
    """Equal spans of time that cover the report. They start at round local times."""

    start_ms: int
    width_ms: int
    count: int

    @classmethod
    def covering(cls, first: datetime, last: datetime, items: int) -> "Intervals":
        least_ms = (to_ms(last) - to_ms(first)) / min(max(items / ITEMS_AN_INTERVAL, MIN_INTERVALS), MAX_INTERVALS)
        widths = (1000 * seconds for seconds in INTERVALS_S if 1000 * seconds >= least_ms)
        width = next(widths, DAY_MS * math.ceil(least_ms / DAY_MS))
        zone_ms = (first.astimezone().utcoffset() or timedelta()) // timedelta(milliseconds=1)
        start = to_ms(first) - (to_ms(first) + zone_ms) % min(width, DAY_MS)
        return cls(start, width, (to_ms(last) - start) // width + 1)

    def start_of(self, interval: int) -> datetime:
        return to_date(self.start_ms + interval * self.width_ms)


@dataclass(frozen=True, slots=True)
class Capability:
    """Cp and Cpk, or Pp and Ppk. `spread` needs both limits, and both need some scatter."""

    spread: float | None
    centred: float | None

    @classmethod
    def of(cls, limits: Limits, mean: float, sigma: float | None) -> "Capability":
        if not sigma:
            return cls(None, None)
        low, high = limits
        margins = [] if low is None else [mean - low]
        margins += [] if high is None else [high - mean]
        spread = sum(margins) / (6 * sigma) if len(margins) == 2 else None
        return cls(spread, min(margins) / (3 * sigma) if margins else None)


class Dimension:
    """One dimension's values, which `add` takes in the order of the parts."""

    def __init__(self, job: str, name: str, limits: Limits, intervals: int) -> None:
        self.job = job
        self.name = name
        self.limits = limits
        self.count = 0
        self.mean = 0.0
        self.below = 0
        self.above = 0
        self.first_values: list[float] = []
        self.histogram: Counter[int] = Counter()
        """By value, in steps of STEP_MM."""
        self.counts = np.zeros(intervals, np.int64)
        self.sums = np.zeros(intervals)
        self.least = np.full(intervals, np.inf)
        self.greatest = np.full(intervals, -np.inf)
        self._squares = 0.0
        self._ranges = 0.0
        self._last: float | None = None

    def add(self, values: np.ndarray, intervals: np.ndarray) -> None:
        # Squares are summed about each batch's own mean, since the scatter is tiny beside the value.
        shifted = values - values[0]
        batch_mean = float(values[0] + shifted.mean())
        step = batch_mean - self.mean
        share = len(values) / (self.count + len(values))
        self._squares += float(shifted.var()) * len(values) + step**2 * self.count * share
        self.mean += step * share
        self.count += len(values)
        self._ranges += float(np.abs(np.diff(values, prepend=values[0] if self._last is None else self._last)).sum())
        self._last = float(values[-1])
        low, high = self.limits
        self.below += 0 if low is None else int((values < low).sum())
        self.above += 0 if high is None else int((values > high).sum())
        self.first_values += values[: MAX_SINGLE_VALUES - len(self.first_values)].tolist()
        steps, times = np.unique(np.rint(values / STEP_MM).astype(np.int64), return_counts=True)
        self.histogram.update(dict(zip(steps.tolist(), times.tolist(), strict=True)))
        self.counts += np.bincount(intervals, minlength=len(self.counts))
        self.sums += np.bincount(intervals, values, len(self.sums))
        np.minimum.at(self.least, intervals, values)
        np.maximum.at(self.greatest, intervals, values)

    @property
    def sigma_overall(self) -> float | None:
        """The sample standard deviation."""
        return math.sqrt(self._squares / (self.count - 1)) if self.count > 1 else None

    @property
    def sigma_within(self) -> float | None:
        """From the mean moving range of consecutive parts, which a slow drift does not raise."""
        return self._ranges / (self.count - 1) / D2 if self.count > 1 else None

    @property
    def control_limits(self) -> tuple[float, float] | None:
        """Those of an individuals chart."""
        sigma = self.sigma_within
        return None if sigma is None else (self.mean - 3 * sigma, self.mean + 3 * sigma)

    @property
    def capability(self) -> Capability:
        return Capability.of(self.limits, self.mean, self.sigma_within)

    @property
    def performance(self) -> Capability:
        return Capability.of(self.limits, self.mean, self.sigma_overall)


@dataclass(slots=True)
class ModelUse:
    """What one bundle did in one job. `scores` is a histogram from 0 to 1 for each verdict."""

    model: str
    checksum: str
    job: str
    first: datetime
    last: datetime
    counts: np.ndarray = field(default_factory=lambda: np.zeros(len(VERDICTS), np.int64))
    scores: np.ndarray = field(default_factory=lambda: np.zeros((len(VERDICTS), SCORE_BINS), np.int64))


class Figures:
    """`search` gives a lot, a time or both. `counts` is by interval and verdict."""

    def __init__(self, reader: JournalReader, search: Search) -> None:
        self.asked = search
        self.kind = reader.kind()
        self.station = reader.station()
        first = next(reader.records(search), None)
        last = next(reader.records(search, last=1), None)
        if first is None or last is None:
            raise InputError(
                f"{reader.path}: has no item of that lot and time. 'linesift journal' shows what it has recorded."
            )
        self.first = first.at
        self.last = last.at
        # A running station adds records while they are read, and every section must count the same ones.
        self.search = replace(search, since=first.at, until=to_date(to_ms(last.at) + 1))
        self.intervals = Intervals.covering(first.at, last.at, sum(reader.counts(self.search).values()))
        self.counts = np.zeros((self.intervals.count, len(VERDICTS)), np.int64)
        self.models: dict[tuple[str, str, str], ModelUse] = {}
        self.dimensions: dict[tuple[str, str, Limits], Dimension] = {}
        self._setups: dict[int, tuple[Setup, dict[str, Limits]]] = {}
        rows = reader.measurements(self.search)
        while page := list(islice(rows, PAGE)):
            self._add(reader, *zip(*page, strict=True))
        self.causes = reader.causes(self.search)
        self.fault_reasons = _pooled(reader.fault_reasons(self.search))
        self.gaps: list[Gap] = reader.gaps(search)
        period = Search(search.since, search.until) if search.lot is None else replace(self.search, lot=None)
        self.challenges = list(reader.events(period, kinds=CHALLENGE_KINDS))
        earlier = reader.events(Search(until=period.since), last=1, kinds=CHALLENGE_KINDS) if period.since else ()
        self.challenge_before: Event | None = next(iter(earlier), None)
        later = reader.events(Search(since=period.until), kinds=CHALLENGE_KINDS) if period.until else ()
        self.challenge_after: Event | None = next(iter(later), None)
        self.changes = list(reader.events(period, kinds=CHANGE_KINDS))
        self.made = datetime.now(UTC)

    @property
    def totals(self) -> dict[Verdict, int]:
        return dict(zip(VERDICTS, self.counts.sum(0).tolist(), strict=True))

    @property
    def items(self) -> int:
        return int(self.counts.sum())

    @property
    def passed_share(self) -> float | None:
        """The yield. Faults count against it."""
        return self.totals[Verdict.PASS] / self.items if self.items else None

    def summary(self) -> dict[str, object]:
        """As JSON values."""
        return {
            "items": self.items,
            **{verdict.value: count for verdict, count in self.totals.items()},
            "yield": self.passed_share,
            "gaps": len(self.gaps),
            "causes": dict(self.causes.most_common()),
            "dimensions": [_summary(dimension) for dimension in self.dimensions.values()],
        }

    def _add(
        self,
        reader: JournalReader,
        times: Sequence[int],
        verdict_names: Sequence[str],
        given_scores: Sequence[float | None],
        setup_ids: Sequence[int],
        texts: Sequence[str | None],
    ) -> None:
        at = np.array(times)
        intervals = (at - self.intervals.start_ms) // self.intervals.width_ms
        verdicts = np.array([_PLACE[name] for name in verdict_names])
        scores = np.array(given_scores, float)
        setups = np.array(setup_ids)
        np.add.at(self.counts, (intervals, verdicts), 1)
        measured = json.loads(f"[{','.join(text or '{}' for text in texts)}]")
        parts_of: dict[tuple[str, str, Limits], np.ndarray] = {}
        for number in dict.fromkeys(setup_ids):
            if number not in self._setups:
                self._setups[number] = (reader.setup(number), reader.limits(number))
            setup, limits = self._setups[number]
            its = setups == number
            self._add_model(setup, at[its], verdicts[its], scores[its])
            for name, tolerance in limits.items():
                key = (_job(setup), name, tolerance)
                parts_of[key] = parts_of.get(key, False) | its
        for key, its in parts_of.items():
            values = np.array([each.get(key[1]) for each in measured], float)
            counted = its & np.isfinite(values) & (verdicts != _PLACE[Verdict.FAULT])
            if counted.any():
                dimension = self.dimensions.get(key) or Dimension(*key, self.intervals.count)
                self.dimensions[key] = dimension
                dimension.add(values[counted], intervals[counted])

    def _add_model(self, setup: Setup, at: np.ndarray, verdicts: np.ndarray, scores: np.ndarray) -> None:
        key = (setup.model, setup.checksum, _job(setup))
        use = self.models.setdefault(key, ModelUse(*key, to_date(at[0]), to_date(at[0])))
        use.last = to_date(at[-1])
        use.counts += np.bincount(verdicts, minlength=len(VERDICTS))
        scored = np.isfinite(scores)
        bins = np.clip(scores[scored] * SCORE_BINS, 0, SCORE_BINS - 1).astype(int)
        np.add.at(use.scores, (verdicts[scored], bins), 1)


def _job(setup: Setup) -> str:
    """Blank for a station without numbered jobs."""
    return " ".join(filter(None, ("" if setup.job == "0" else setup.job, setup.job_name)))


def _pooled(reasons: Counter[str]) -> Counter[str]:
    """Reasons that differ only in their numbers are one cause."""
    alike: dict[str, list[str]] = {}
    for reason in reasons:
        alike.setdefault(_NUMBER.sub("#", reason), []).append(reason)
    return Counter(
        {pattern if same[1:] else same[0]: sum(reasons[each] for each in same) for pattern, same in alike.items()}
    )


def _summary(dimension: Dimension) -> dict[str, object]:
    return {
        "job": dimension.job,
        "name": dimension.name,
        **dimension.limits._asdict(),
        "count": dimension.count,
        "below": dimension.below,
        "above": dimension.above,
        "mean_mm": dimension.mean,
        "sigma_within_mm": dimension.sigma_within,
        "sigma_overall_mm": dimension.sigma_overall,
        "cp": dimension.capability.spread,
        "cpk": dimension.capability.centred,
        "pp": dimension.performance.spread,
        "ppk": dimension.performance.centred,
    }
