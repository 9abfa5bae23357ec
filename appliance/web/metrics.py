"""The station in Prometheus's text format. Users' words appear only as label values, which the library escapes."""

import time
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from shutil import disk_usage
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from appliance.messages import ItemResult, State
from appliance.records import Verdict, cause_classes
from appliance.web.status_cache import StatusCache

BUCKETS_S = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10)
TOPICS = ("drift", "challenge", "reload", "shadow")


class Metrics:
    def __init__(self, status_cache: StatusCache, journal: Path):
        self._status_cache = status_cache
        self._folder = journal.parent
        self._software = version("linesift")
        self._latency = Histogram(
            "linesift_latency_seconds",
            "From an item's capture to its verdict.",
            buckets=BUCKETS_S,
            registry=None,
        )
        self._classes = Counter("linesift_rejects", "Rejected items, by class.", ["class"], registry=None)
        self._items = {verdict.value: 0 for verdict in Verdict}
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def see(self, seen: ItemResult) -> None:
        if seen.result.latency_ms is not None:
            self._latency.observe(seen.result.latency_ms / 1000)
        if (inspection := seen.result.inspection).verdict is Verdict.REJECT:
            for label in cause_classes(inspection.reason, inspection.findings):
                self._classes.labels(label).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for family in (*self._latency.collect(), *self._classes.collect()):
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        status = self._status_cache.status(time.monotonic())
        facts = {key: str(status[key]) for key in ("kind", "name", "job", "lot", "model", "checksum")}
        info = GaugeMetricFamily("linesift_info", "What is running.", labels=[*facts, "version"])
        info.add_metric([*facts.values(), self._software], 1)
        yield info
        states = {state: status["state"] == state for state in (*get_args(State), "lost")}
        yield _gauge("state", "1 for the station's state, and 0 for the others.", "state", states)
        # A counter may not fall, so a withdrawn pass is taken off the passes that follow it.
        self._items = {verdict: max(count, status["counts"].get(verdict, 0)) for verdict, count in self._items.items()}
        yield _counter("items", "Items of product, by verdict.", "verdict", self._items)
        yield _counter("dropped", "News that a side process was too slow to take.", "companion", status["dropped"])
        warnings = dict.fromkeys(TOPICS, 0) | {notice.topic: 1 for notice in status["notices"] if notice.warning}
        yield _gauge("warning", "1 while the station shows a warning on this topic.", "topic", warnings)
        for name, value in status["gauges"].items():
            yield GaugeMetricFamily(f"linesift_{name}", f"The station's {name.replace('_', ' ')}.", value)
        for name, meaning, value in (
            ("epoch", "The journal's number for this start. It rises with each restart.", status["epoch"]),
            ("beat_age_seconds", "Since the inspection loop last turned.", status["beat_age_s"]),
            ("deadline_seconds", "The time that a verdict may take.", status["deadline_ms"] / 1000 or None),
            ("disk_free_bytes", "Free space beside the journal.", self._free()),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"linesift_{name}", meaning, value)

    def _free(self) -> int | None:
        try:
            return disk_usage(self._folder).free
        except OSError:
            return None


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, Any]) -> Metric:
    return _filled(GaugeMetricFamily(f"linesift_{name}", meaning, labels=[label]), values)


def _counter(name: str, meaning: str, label: str, values: Mapping[str, Any]) -> Metric:
    return _filled(CounterMetricFamily(f"linesift_{name}", meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, Any]) -> Metric:
    for key, value in values.items():
        family.add_metric([key], value)
    return family
