"""Scores a run by where each item physically ended, against the plant's own truth."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from appliance.learn.scoring import share_interval
from appliance.records import Verdict


@dataclass(frozen=True, slots=True)
class GroundTruth:
    """`passed` means that it reached the good side. `verdict` is the item's own, or None if it had none.

    A challenge's `sample` is no product, and has escaped if it reached the good side with any verdict.
    """

    item: int
    defective: bool
    passed: bool
    verdict: Verdict | None
    accounted: bool = True
    latency_ms: float | None = None
    fault: str | None = None
    detail: Mapping[str, Any] = field(default_factory=dict)
    sample: bool = False

    @property
    def escaped(self) -> bool:
        return self.passed and (self.sample or self.verdict != Verdict.PASS)


@dataclass(frozen=True, slots=True)
class Outcome:
    """`extra` holds a plant's own counts, which follow the common ones."""

    truths: Sequence[GroundTruth]
    injected: Mapping[str, int]
    belt_seconds: float
    extra: Mapping[str, Any] = field(default_factory=dict)


def score(outcome: Outcome) -> dict[str, Any]:
    truths = [truth for truth in outcome.truths if not truth.sample]
    latencies = [truth.latency_ms for truth in truths if truth.latency_ms is not None]
    causes = Counter(
        cause for truth in truths if truth.verdict == Verdict.FAULT and (cause := truth.detail.get("reason"))
    )
    ranks = {"p50": 50, "p99": 99, "max": 100}
    return {
        "items": len(truths),
        "defective": sum(bool(truth.defective) for truth in truths),
        "passed": sum(bool(truth.passed) for truth in truths),
        "bad_passed": sum(bool(truth.defective and truth.passed) for truth in truths),
        "escapes": sum(bool(truth.escaped) for truth in outcome.truths),
        "missed": sum(bool(truth.defective) and truth.verdict == Verdict.PASS for truth in truths),
        "false_rejects": sum(not truth.defective and truth.verdict == Verdict.REJECT for truth in truths),
        "faults": sum(truth.verdict in (Verdict.FAULT, None) for truth in truths),
        **({"commonest_fault": causes.most_common(1)[0][0]} if causes else {}),
        "unaccounted": sum(not truth.accounted for truth in outcome.truths),
        "injected": dict(outcome.injected),
        "belt_seconds": round(float(outcome.belt_seconds), 3),
        "latency_ms": {
            name: round(float(np.percentile(latencies, rank)), 2) if latencies else None for name, rank in ranks.items()
        },
        **outcome.extra,
    }


def too_many_bad_passed(card: Mapping[str, Any], share: float) -> bool:
    """Whether the share of bad items on the good side is over `share` by more than chance explains."""
    return share_interval(card["bad_passed"], card["defective"])[0] > share


def describe(card: Mapping[str, Any], title: str) -> str:
    """The scorecard for a person to read."""
    good = card["items"] - card["defective"]
    latency = card["latency_ms"]
    rows = [
        ("bad passed", card["bad_passed"], f"of {card['defective']} bad items reached the good side"),
        ("items", card["items"], f"in {card['belt_seconds']:.1f} s, {card['defective']} of them bad"),
        ("passed", card["passed"], "reached the good side"),
        ("escapes", card["escapes"], "got there without a pass of their own"),
        ("missed", card["missed"], f"of {card['defective']} bad items were passed by the model"),
        ("false rejects", card["false_rejects"], f"of {good} good items were rejected by the model"),
        ("faults", card["faults"], "could not be proven either way"),
        ("unaccounted", card["unaccounted"], "have neither a record nor a gap record"),
    ]
    rows += [(name.replace("_", " "), card[name], "") for name in list(card)[list(card).index("latency_ms") + 1 :]]
    lines = [title, *(f"  {name:<14}{count!s:>6}  {meaning}".rstrip() for name, count, meaning in rows)]
    if latency["p50"] is not None:
        lines.append(f"  {'latency':<14}{latency['p50']:>6.0f}  ms; p99 {latency['p99']:.0f}, max {latency['max']:.0f}")
    if "commonest_fault" in card:
        lines.append(f"  the commonest fault: {card['commonest_fault']}")
    if card["injected"]:
        names = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in card["injected"].items())
        lines.append(f"  {'injected':<14}{sum(card['injected'].values()):>6}  {names}")
    return "\n".join(lines)


def write_trace(path: Path, outcome: Outcome) -> None:
    """A line of JSON for each item."""
    with path.open("w", encoding="utf-8") as file:
        for truth in outcome.truths:
            fields: dict[str, Any] = asdict(truth) | {"escaped": truth.escaped}
            detail = fields.pop("detail")
            file.write(json.dumps(fields | detail, default=_plain) + "\n")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
