"""What became of each part, from the plant's ground truth. The station's word counts only where the truth bears it out.

A pass is a part's own only if its own whole picture had been sent by every camera, and the journal, where it has
the item, names those very frames.
"""

import bisect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from appliance.records import Verdict
from appliance.sim.line.belt import BeltPart, End
from appliance.sim.scorecard import GroundTruth
from appliance.stations.line.outputs.actuator import MAY_HAVE_PASSED

SAME_TRIGGER_S = 2.0
"""How far a record's time may lie from the trigger whose id it has, if another part had that id too."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A journal record, with its trigger time on the plant's clock."""

    at: float
    tag: int | None
    frame: int | None
    verdict: Verdict
    reason: str
    latency_ms: float | None
    sample: bool = False
    job: int = 0
    frames: Mapping[str, int] | None = None
    """Of the further cameras."""


def ground_truths(
    parts: Sequence[BeltPart],
    defective: Callable[[int], bool],
    entries: Sequence[Entry],
    in_gap: Callable[[float], bool],
    period_s: float,
    further_cameras: Sequence[str] = (),
) -> list[GroundTruth]:
    """`period_s` is the least time between parts, by which the records of a device without ids are matched.

    A challenge's samples have negative numbers. A record accounts for one only if it is marked as a sample.
    """
    entries = sorted(entries, key=lambda entry: entry.at)
    times = [entry.at for entry in entries]
    uses = Counter(tag for part in parts for tag in part.tags)
    by_tag = {entry.tag: entry for entry in reversed(entries) if entry.tag is not None and uses[entry.tag] == 1}
    found = []
    for part in parts:
        entry = None
        covered = True
        if (at := part.triggered) is not None:
            near = entries[bisect.bisect(times, at - SAME_TRIGGER_S) : bisect.bisect(times, at + SAME_TRIGGER_S)]
            entry = _entry_for(part, at, near, period_s) or (by_tag.get(part.tags[0]) if part.tags else None)
            covered = in_gap(at) if entry is None else entry.sample == (part.number < 0)
        verdict = _own_verdict(part, entry, further_cameras)
        found.append(_ground_truth(part, defective(part.number), verdict, entry, covered))
    return found


def _entry_for(part: BeltPart, at: float, near: Sequence[Entry], period_s: float) -> Entry | None:
    if part.tags:
        matches = [entry for entry in near if entry.tag == part.tags[0]]
    else:
        matches = [entry for entry in near if entry.frame in part.frames or -0.7 < (entry.at - at) / period_s < 0.3]
    return min(matches, key=lambda entry: abs(entry.at - at), default=None)


def _own_verdict(part: BeltPart, entry: Entry | None, further_cameras: Sequence[str]) -> Verdict | None:
    verdict = entry.verdict if entry else part.verdict
    if entry and entry.reason.startswith("withdrawn") and entry.reason.endswith(MAY_HAVE_PASSED):
        verdict = Verdict.PASS  # The record says that it had a pass, and that either bin may have it.
    if verdict is None and not part.tags and part.gate_commanded:
        verdict = Verdict.PASS  # An open gate is the only verdict on such a wire, and a crash took the record.
    if verdict is not Verdict.PASS:
        return verdict
    if part.end is not End.GOOD_BIN:
        return Verdict.FAULT
    if entry is None:
        return verdict if part.frames and all(map(part.frames_of, further_cameras)) else None
    further = entry.frames or {}
    own = entry.frame in part.frames and all(further.get(name) in part.frames_of(name) for name in further_cameras)
    return verdict if own else None


def _ground_truth(
    part: BeltPart, defective: bool, verdict: Verdict | None, entry: Entry | None, accounted: bool
) -> GroundTruth:
    firsts = [min(frames.values()) for frames in (part.frames, *part.further_frames.values()) if frames]
    sent = max(firsts, default=None)
    latency_ms = entry.latency_ms if entry and not part.tags else None
    if sent is not None and part.verdict_seen is not None and part.verdict_seen >= sent:
        latency_ms = 1000 * (part.verdict_seen - sent)
    detail = {
        "ids": part.tags,
        "triggered": part.triggered,
        "frame_sent": sent,
        "verdict_seen": part.verdict_seen,
        "ended": part.ended,
        "end": part.end,
        "reason": entry.reason if entry else None,
        "job": entry.job if entry else None,
    }
    return GroundTruth(
        part.number,
        defective,
        part.end is End.GOOD_BIN,
        verdict,
        accounted,
        latency_ms,
        part.fault,
        detail,
        part.number < 0,
    )
