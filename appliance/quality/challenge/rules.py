"""The challenge test's rules: when it is due, and how known samples sent past its sensor are marked. No I/O.

- A fault is never the expected verdict: a station that cannot look has not shown that it sees.
- From the start of a run until its end, every item is a sample and none is passed on. Only an operator ends a run, so
  one part too many cannot slip into the good bin as product.
- A part has reached the reject bin if the good-lane sensor did not stop the belt for it, and an operator counted it
  there. The sensor alone would not do: a dead one is silent too.
- Shifts follow the wall clock, which is the one date that decides anything. A clock that is set back voids a pass.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from appliance.io import events
from appliance.records import InspectionResult, Verdict
from appliance.settings import LocalPath, Settings

Kind = Literal["good", "bad"]
EXPECTED: dict[Kind, Verdict] = {"good": Verdict.PASS, "bad": Verdict.REJECT}
MAX_PARTS = 100
STRAY_SAMPLE = "unlisted"

CHALLENGE_TEXT = """
# challenge:            # known samples, which must get the expected verdicts before a model may change
#   samples: golden     # a folder with good/ and bad/; `linesift challenge add` fills it
#   parts: {master: good, dent-1: bad}  # real parts or phantoms, in the order in which they are sent
#   shifts: ["06:00", "14:00", "22:00"] # from each of these local times, nothing passes until a challenge has
"""


def _clock_time(value: object) -> str:
    if not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", text := str(value)):
        raise ValueError(f'{value!r} is no time of day. Write it as "06:00".')
    return text.zfill(5)


def _both_kinds(parts: dict[str, Kind]) -> dict[str, Kind]:
    if parts and set(parts.values()) != set(EXPECTED):
        raise ValueError("parts of one kind prove nothing. List at least one good and one bad.")
    return parts


PartName = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=64)]


@dataclass(frozen=True)
class Procedure:
    """How a kind of station takes real samples: parts on its belt, or `phantoms` scanned while it is out of service."""

    phantoms: bool = False
    travel_s: float = 0.0
    """From a part's trigger until it has passed the good-lane sensor."""
    scan_s: float = 0.0
    """From the start of a phantom's scan to its verdict."""
    unsafe_because: str = ""
    """Why this station cannot take real samples, and the cure."""
    further_cameras: tuple[str, ...] = ()
    """Each has its own stored samples, in folders of its name."""


class SampleSet(Settings):
    samples: LocalPath
    parts: Annotated[dict[PartName, Kind], AfterValidator(_both_kinds)] = Field({}, max_length=MAX_PARTS)

    @property
    def name(self) -> str:
        return self.samples.name


class ChallengeSettings(SampleSet):
    """The keys at the top are job 0's set."""

    jobs: dict[Annotated[int, Field(ge=1)], SampleSet] = Field({}, max_length=64)
    shifts: tuple[Annotated[str, BeforeValidator(_clock_time)], ...] = Field((), max_length=48)

    @property
    def sets(self) -> dict[int, SampleSet]:
        return {0: self, **self.jobs}

    def require_fit(self, jobs: Collection[int], procedure: Procedure) -> None:
        """For a station file's validator."""
        if unknown := sorted(set(self.sets) - set(jobs)):
            raise ValueError(
                f"challenge.jobs names job {unknown[0]}, which this file lacks. Remove it, or add the job."
            )
        if bare := sorted(set(jobs) - set(self.sets)):
            raise ValueError(f"job {bare[0]} has no challenge set. Give it one under challenge.jobs.")
        if procedure.unsafe_because and any(chosen.parts for chosen in self.sets.values()):
            raise ValueError(f"challenge.parts: {procedure.unsafe_because}, or remove 'parts'.")

    def shift_start(self, date: datetime) -> datetime | None:
        """When the present shift began. Both are local times without a zone, as a wall clock shows them."""
        days = (date.date(), date.date() - timedelta(1))
        starts = (datetime.combine(day, time.fromisoformat(start)) for day in days for start in self.shifts)
        return max((start for start in starts if start <= date), default=None)


class Standing(Settings):
    """One job's record. A `failure` stands until a whole challenge has passed."""

    passed: datetime | None = None
    failure: str = ""

    def due(self, settings: ChallengeSettings, date: datetime) -> str:
        """Why nothing may pass at this `date`, which has a zone."""
        if self.failure:
            return f"the challenge test failed ({self.failure}): put that right, and press Challenge on the status page"
        began = settings.shift_start(date.replace(tzinfo=None))
        if began is None or (self.passed and began.astimezone() <= self.passed <= date + timedelta(minutes=1)):
            return ""
        return f"the challenge test for the shift from {began:%H:%M} is due: press Challenge on the status page"


def mistake(name: str, kind: Kind, inspection: InspectionResult) -> str:
    """What is wrong with this result of a known sample, if anything."""
    if inspection.verdict is EXPECTED[kind]:
        return ""
    return f"{name} is {kind}, and got {inspection.verdict}" + (f" ({inspection.reason})" if inspection.reason else "")


@dataclass(slots=True)
class Run:
    """Real samples going past the sensor. `clear_s` is the least time from a trigger to beyond the good-lane sensor."""

    job: int
    chosen: SampleSet
    began: float
    clear_s: float = 0.0
    ended: float = math.inf
    seen: int = 0
    mistakes: list[str] = field(default_factory=list)
    _last: float = -math.inf

    @property
    def open(self) -> bool:
        return self.ended == math.inf

    @property
    def awaited(self) -> tuple[str, Kind] | None:
        return next(iter(list(self.chosen.parts.items())[self.seen :]), None)

    def covers(self, triggered: float) -> bool:
        return self.began <= triggered <= self.ended

    def take(self, triggered: float, inspection: InspectionResult) -> tuple[str, InspectionResult]:
        """The sample's name, and the result to act on, which is never a pass."""
        name, kind = self.awaited or (STRAY_SAMPLE, None)
        self.seen = self.seen + 1
        self._last = triggered
        self.fail(mistake(name, kind, inspection) if kind else f"more than {len(self.chosen.parts)} samples came")
        if inspection.verdict is Verdict.PASS:
            inspection = replace(inspection, verdict=Verdict.REJECT, reason="judged good, and kept back as a sample")
        return f"{self.chosen.name}/{name}", inspection

    def watch(self, event: events.Event) -> None:
        """A stop before the first part is the one for which the challenge was started."""
        match event:
            case events.OutputState() if self.seen:
                self.fail(event.stopped or event.fault_reason)
            case events.Missed() if self.seen or event.count:
                self.fail(event.reason)
            case events.JobChange() if event.number != self.job:
                self.fail("the job was changed")

    def on_belt(self, now: float) -> bool:
        """The last part cannot have passed the good-lane sensor yet."""
        return now < self._last + self.clear_s

    def end(self, now: float, in_bin: int | None) -> None:
        """`in_bin` is the operator's count, where there is a bin."""
        listed = len(self.chosen.parts)
        if self.seen < listed:
            self.fail(f"{self.seen} of {listed} samples were seen")
        if in_bin not in (None, listed):
            self.fail(f"{in_bin} parts were counted in the reject bin, and {listed} are listed")
        self.ended = now

    def fail(self, reason: str) -> None:
        if reason and self.open and reason not in self.mistakes and len(self.mistakes) <= MAX_PARTS:
            self.mistakes.append(reason)
