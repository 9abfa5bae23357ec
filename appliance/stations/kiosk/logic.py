"""The kiosk's states. Inputs and a time in, actions out; no I/O and no clock.

- The door is released in one state, OPEN, and the only way there is a `pass` for the very scan in hand. An operator's
  clear never releases it, so no button can let anybody through unscreened.
- Every crossing of the entry beam that could lead to the door is an item, and gets exactly one verdict. A rescan is a
  new item.
- Whatever casts doubt on who is in the booth, or on the scan, ends in HELD, which only an operator can leave.
- What was found stays on show until a clear or a clean rescan, through spoilt rescans and restarts.
- A held person can walk out and another in, so each crossing then is noted, and a rescan's record says so.
- The way back out is never locked, and exit release and gantry stop are hard-wired. They are only watched here, so no
  state can trap a person.
"""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Literal

from pydantic import Field

from appliance.messages import Held
from appliance.records import InspectionResult, Verdict
from appliance.settings import Settings

SHORTEST_CROSSING_S = 0.2
"""How long somebody who walks briskly breaks the entry beam."""


class TimingSettings(Settings):
    enter_s: float = Field(default=5.0, gt=0, le=120)
    beam_gap_s: float = Field(default=0.25, ge=0, le=2)
    pose_s: float = Field(default=1.0, ge=0, le=60)
    scan_s: float = Field(default=2.0, gt=0, le=600)
    verdict_s: float = Field(default=5.0, gt=0, le=3600)
    door_s: float = Field(default=10.0, gt=0, le=120)
    blind_s: float = Field(default=SHORTEST_CROSSING_S, gt=0, le=10)


class KioskState(StrEnum):
    READY = "ready"
    ENTERING = "entering"
    POSING = "posing"
    SCANNING = "scanning"
    OPEN = "open"
    HELD = "held"
    VACATING = "vacating"


class KioskEvent(Enum):
    """In order of precedence: of those that hold, the first that the state's row lists is taken."""

    HINDERED = auto()
    CROSSED_UNWATCHED = auto()
    CROSSED = auto()
    VACANT = auto()
    EMPTY = auto()
    STANDING = auto()
    CLEAR = auto()
    RESCAN = auto()
    TIMEOUT = auto()
    PASSED = auto()
    REFUSED = auto()


TAILGATING = "tailgating: the entry beam was crossed while somebody was in the booth"
LEFT = "the person left the mat"
BLIND = "the entry beam was not watched for longer than blind_s: its module was away, or the box stalled"
RESTARTED = "the station was restarted while this person was held"
MAX_HELD = 20

# state -> event -> next state, and the fault if this is one
TABLE: dict[KioskState, dict[KioskEvent, tuple[KioskState, str | None]]] = {
    KioskState.READY: {
        KioskEvent.CROSSED_UNWATCHED: (KioskState.HELD, "{fault_reason}"),
        KioskEvent.CROSSED: (KioskState.ENTERING, None),
        KioskEvent.STANDING: (
            KioskState.HELD,
            "somebody is on the mat who did not cross the entry beam: check the beam",
        ),
    },
    KioskState.ENTERING: {
        KioskEvent.HINDERED: (KioskState.HELD, "{fault_reason}"),
        KioskEvent.CROSSED: (KioskState.HELD, TAILGATING),
        KioskEvent.STANDING: (KioskState.POSING, None),
        KioskEvent.TIMEOUT: (KioskState.HELD, "empty booth: nobody came to stand on the mat, clear of the entry beam"),
    },
    KioskState.POSING: {
        KioskEvent.HINDERED: (KioskState.HELD, "{fault_reason}"),
        KioskEvent.CROSSED: (KioskState.HELD, TAILGATING),
        KioskEvent.VACANT: (KioskState.HELD, LEFT),
        KioskEvent.TIMEOUT: (KioskState.SCANNING, None),
    },
    KioskState.SCANNING: {
        KioskEvent.HINDERED: (KioskState.HELD, "{fault_reason}"),
        KioskEvent.CROSSED: (KioskState.HELD, TAILGATING),
        KioskEvent.VACANT: (KioskState.HELD, LEFT),
        KioskEvent.TIMEOUT: (
            KioskState.HELD,
            "no verdict in time: the scan is slower than scan_s, or the box is overloaded",
        ),
        KioskEvent.PASSED: (KioskState.OPEN, None),
        KioskEvent.REFUSED: (KioskState.HELD, None),
    },
    KioskState.OPEN: {
        KioskEvent.HINDERED: (KioskState.HELD, "{fault_reason}"),
        KioskEvent.CROSSED: (KioskState.HELD, TAILGATING),
        KioskEvent.VACANT: (KioskState.READY, None),
        KioskEvent.TIMEOUT: (KioskState.HELD, "the person passed, but stayed in the booth"),
    },
    KioskState.HELD: {KioskEvent.CLEAR: (KioskState.VACATING, None), KioskEvent.RESCAN: (KioskState.POSING, None)},
    KioskState.VACATING: {KioskEvent.EMPTY: (KioskState.READY, None), KioskEvent.RESCAN: (KioskState.POSING, None)},
}


@dataclass(frozen=True)
class BoothLevels:
    """Levels. `beam` is true while the entry beam is broken."""

    beam: bool = False
    mat: bool = False
    clear: bool = False
    rescan: bool = False


@dataclass(frozen=True)
class StartScan:
    item: int


@dataclass(frozen=True)
class AbortScan:
    item: int


@dataclass(frozen=True)
class Decided:
    item: int
    triggered: float
    inspection: InspectionResult


@dataclass(frozen=True)
class Noted:
    """For the audit trail."""

    kind: str
    text: str


Action = StartScan | AbortScan | Decided | Noted


class BeamWatch:
    """Whether the inputs are read often enough that nobody can have crossed the beam unseen."""

    def __init__(self, started: float) -> None:
        self.read_at = started
        self._first = True

    def read(self, asked: float, now: float, inputs: BoothLevels, blind_s: float) -> float | None:
        """A reading that was made between `asked` and `now`. If somebody may have gone unseen, gives since when."""
        before = self.read_at
        self.read_at = asked
        found_in_beam = self._first and inputs.beam
        self._first = False
        return before if found_in_beam or now - before > blind_s else None


class Kiosk:
    """`shown` is what the operator is asked to look at while the state is HELD.

    `held` are the items that did not pass since the last clear or pass, and may begin with the last run's.
    `crossings` are those of the entry beam since the person was held.
    """

    def __init__(self, timing: TimingSettings, epoch: int = 0, held: tuple[Held, ...] = ()) -> None:
        self.state = KioskState.HELD if held else KioskState.READY
        self.item = 0
        self.held = held
        self.crossings = 0
        self.shown = self._with_findings(InspectionResult.fault(RESTARTED)) if held else None
        self._epoch = epoch
        self._doubt = ""
        self.retime(timing)
        self._since = self._triggered = 0.0
        self._undecided = self._in_beam = False
        self._beam_seen = float("-inf")
        self._before = BoothLevels(clear=True, rescan=True)  # so that a button stuck on is no press
        self._inspection: InspectionResult | None = None

    def retime(self, timing: TimingSettings) -> None:
        self._timing = timing
        self._limits = {
            KioskState.ENTERING: timing.enter_s,
            KioskState.POSING: timing.pose_s,
            KioskState.SCANNING: timing.scan_s + timing.verdict_s,
            KioskState.OPEN: timing.door_s,
        }

    @property
    def rejects(self) -> tuple[Held, ...]:
        return tuple(held for held in self.held if held.judgement.verdict is Verdict.REJECT)

    @property
    def _last(self) -> str:
        return f"item {self.item}" if self.item else "the restart"

    def describe(self, button: KioskEvent) -> str:
        """For the audit trail, before the button takes effect."""
        after = f"after {self._last}"
        if button is KioskEvent.CLEAR:
            return f"cleared by the operator, {after}"
        return f"rescan started by the operator, {after}" + (f": {self._swap()}" if self.crossings else "")

    def press(self, button: Literal[KioskEvent.CLEAR, KioskEvent.RESCAN], now: float) -> str | None:
        """A button on a screen, which does what the wired one does. Gives the reason if it does nothing."""
        if button not in TABLE[self.state]:
            return f"nobody is held: the kiosk is {self.state}"
        if button is KioskEvent.RESCAN and (not self._before.mat or self._in_beam):
            return "nobody stands on the mat, clear of the entry beam"
        self._follow(button, now, None)
        return None

    def offer(self, item: int, inspection: InspectionResult) -> None:
        """A scan's result. It takes effect in the next step, and only if that step's inputs cast no doubt on it."""
        if self.state is KioskState.SCANNING and item == self.item:
            self._inspection = inspection

    def step(self, now: float, inputs: BoothLevels, fault_reason: str | None = None) -> list[Action]:
        """`fault_reason` is why the station cannot screen anybody just now."""
        holding = self._events(now, inputs, fault_reason)
        event = next((event for event in KioskEvent if holding[event] and event in TABLE[self.state]), None)
        noted = self._count_crossing() if holding[KioskEvent.CROSSED] else []
        return noted if event is None else noted + self._follow(event, now, fault_reason)

    def stop(self, now: float) -> list[Action]:
        """The station is going down: whoever is being screened gets a fault."""
        return self.step(now, self._before, "the station was stopped") if self._undecided else []

    def _follow(self, event: KioskEvent, now: float, fault_reason: str | None) -> list[Action]:
        state, fault = TABLE[self.state][event]
        inspection = InspectionResult.fault(fault.format(fault_reason=fault_reason)) if fault else self._inspection
        actions: list[Action] = []
        if self.state is KioskState.SCANNING and event is not KioskEvent.PASSED:
            actions.append(AbortScan(self.item))
        if event in (KioskEvent.CLEAR, KioskEvent.RESCAN):
            actions.append(Noted(event.name.lower(), self.describe(event)))
        if self.state is KioskState.READY or event is KioskEvent.RESCAN:
            self._doubt = self._swap() if self.crossings else ""
            self._begin(now)
        if event is KioskEvent.PASSED and inspection is not None and self._doubt:
            inspection = replace(inspection, reason=self._doubt)
        if inspection is not None:
            actions += self._decide(inspection, now, second_person=event is KioskEvent.CROSSED)
        if state is KioskState.SCANNING:
            actions.append(StartScan(self.item))
        self.state = state
        self._since = now
        self._inspection = None
        if event in (KioskEvent.CLEAR, KioskEvent.PASSED):
            self.held = ()
        if state is not KioskState.VACATING:
            self.crossings = 0
        self.shown = self._with_findings(inspection) if inspection and state is KioskState.HELD else None
        return actions

    def _count_crossing(self) -> list[Action]:
        """After a clear the person is expected to leave, so that crossing needs no note."""
        if self.state in (KioskState.HELD, KioskState.VACATING):
            self.crossings += 1
        if self.state is not KioskState.HELD:
            return []
        return [Noted("crossing", f"somebody went in or out of the held booth, after {self._last}")]

    def _swap(self) -> str:
        times = "once" if self.crossings == 1 else f"{self.crossings} times"
        return f"this may be another person, as the entry beam was crossed {times} since {self._last}"

    def _with_findings(self, inspection: InspectionResult) -> InspectionResult:
        """A fault does not undo what an earlier scan found."""
        if inspection.verdict is Verdict.REJECT or not self.rejects:
            return inspection
        found = self.rejects[-1].judgement
        return replace(found, reason=f"{found.reason}; then {inspection.reason}")

    def _hold(self, decided: Decided) -> None:
        """Past MAX_HELD the oldest fault goes, or else the oldest reject."""
        held = [*self.held, Held(self._epoch, decided.item, decided.inspection)]
        if len(held) > MAX_HELD:
            held.remove(min(held[:-1], key=lambda each: each.judgement.verdict is Verdict.REJECT))
        self.held = tuple(held)

    def _events(self, now: float, inputs: BoothLevels, fault_reason: str | None) -> dict[KioskEvent, bool]:
        # Legs and arms break a beam several times, so a crossing lasts until the beam has been seen whole for a while.
        # A gap is timed up to the reading that ends it, so that one of `beam_gap_s` always parts two people.
        crossed = inputs.beam and not self._before.beam and now - self._beam_seen >= self._timing.beam_gap_s
        if inputs.beam:
            self._beam_seen = now
        self._in_beam = inputs.beam or now - self._beam_seen < self._timing.beam_gap_s
        before = self._before
        self._before = inputs
        standing = inputs.mat and not self._in_beam
        verdict = self._inspection.verdict if self._inspection else None
        return {
            KioskEvent.HINDERED: fault_reason is not None,
            KioskEvent.CROSSED_UNWATCHED: crossed and fault_reason is not None,
            KioskEvent.CROSSED: crossed,
            KioskEvent.VACANT: not inputs.mat,
            KioskEvent.EMPTY: not inputs.mat and not self._in_beam,
            KioskEvent.STANDING: standing,
            KioskEvent.CLEAR: inputs.clear and not before.clear,
            KioskEvent.RESCAN: inputs.rescan and not before.rescan and standing,
            KioskEvent.TIMEOUT: now - self._since >= self._limits.get(self.state, float("inf")),
            KioskEvent.PASSED: verdict is Verdict.PASS,
            KioskEvent.REFUSED: verdict in (Verdict.REJECT, Verdict.FAULT),
        }

    def _begin(self, now: float) -> None:
        self.item = self.item + 1
        self._triggered = now
        self._undecided = True

    def _decide(self, inspection: InspectionResult, now: float, second_person: bool) -> list[Action]:
        actions: list[Action] = [
            Decided(self.item, self._triggered, inspection)
            if self._undecided
            else Noted("door", f"locked again after item {self.item}: {inspection.reason}")
        ]
        if second_person:
            self._begin(now)
            actions.append(Decided(self.item, now, inspection))
        self._undecided = False
        for action in actions:
            if isinstance(action, Decided) and inspection.verdict is not Verdict.PASS:
                self._hold(action)
        return actions
