"""What a line's camera and output tell it, and what it tells them. Times are on the station's monotonic clock."""

from dataclasses import dataclass

from appliance.records import Frame, InspectionResult

MAX_MISSED = 100_000


@dataclass(frozen=True, slots=True)
class Trigger:
    """A part reached the camera, some time between `earliest` and `latest`.

    `tag` is the output's own id for it, and is handed back with the verdict. `fire` asks the station to fire the
    camera, where no wire did. A `fault_reason` is the reason why this part must fault whatever its picture shows. Both
    times are `slip` too late if the output's link has become slower. A `stale` one may be an old message, which
    fired no camera just now. It has a fault reason too. One that is not `stamped` is timed by its arrival.
    """

    tag: int
    earliest: float
    latest: float
    fire: bool = False
    fault_reason: str = ""
    slip: float = 0.0
    stale: bool = False
    stamped: bool = True
    queued: bool = False
    """It may have been waiting in the output since before the station was listening."""


@dataclass(frozen=True, slots=True)
class Reached:
    """The part with this tag came to a camera further down the belt. The times are as in a `Trigger`."""

    tag: int
    distance_mm: float
    earliest: float
    latest: float
    slip: float = 0.0


@dataclass(frozen=True, slots=True)
class Missed:
    """From `since` until now, triggers went unheard: `count` of them, or None if nobody counted.

    A count of 0 is a device's word that none did, which holds only if it has not been restarted meanwhile.
    A spell that was `unwatched` may have ended with a part, so it is no gap in the feed.
    """

    count: int | None
    since: float
    reason: str
    unwatched: bool = False

    @classmethod
    def between(cls, heard: int | None, reached: int, since: float, reason: str) -> "Missed":
        """A device's count went from `heard` to `reached` unheard. One that falls or leaps has been restarted."""
        if heard is None:
            return cls(None, since, "parts were triggered before the station was listening: it has just been started")
        return cls(reached - heard if 0 < reached - heard <= MAX_MISSED else None, since, reason)


@dataclass(frozen=True, slots=True)
class Spoiled:
    """The output will not let this part through, whatever its verdict."""

    tag: int
    reason: str


@dataclass(frozen=True, slots=True)
class OutputState:
    """The output's state, sent when it changes.

    `fault_reason` is why it cannot act, `stopped` why it holds the belt.
    """

    fault_reason: str = ""
    stopped: str = ""
    bin_full: bool = False


@dataclass(frozen=True, slots=True)
class Acknowledge:
    """An operator has seen the alarms. It silences the buzzer and starts nothing."""


@dataclass(frozen=True, slots=True)
class Reset:
    """An operator has cleared the lane and wants the line to run."""


@dataclass(frozen=True, slots=True)
class JobChange:
    number: int


@dataclass(frozen=True, slots=True)
class CameraState:
    """The source's state, sent before its first frame and whenever it changes.

    `fault_reason` is empty while it works.
    """

    fault_reason: str = ""
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class BadFrame:
    """An exposure that the camera counted, and whose pixels did not arrive whole."""

    id: int
    captured: float
    reason: str
    leeway: float = 0.0
    slip: float = 0.0


@dataclass(frozen=True, slots=True)
class Inspected:
    item: int
    inspection: InspectionResult


@dataclass(frozen=True, slots=True)
class LineStatus:
    """The station's state.

    `fault_reason` says why it cannot pass parts. Any of its latched `alarms` stops the belt. `stopped` repeats the
    output's own reason for holding the belt.
    """

    job: int = 0
    fault_reason: str = "starting"
    alarms: tuple[str, ...] = ()
    stopped: str = ""
    buzzer: bool = False
    refused_job: int | None = None

    @property
    def run(self) -> bool:
        return not self.alarms

    @property
    def ready(self) -> bool:
        return self.run and not self.fault_reason and not self.stopped


OutputEvent = Trigger | Reached | Missed | Spoiled | OutputState | Acknowledge | Reset | JobChange
SourceEvent = Frame | BadFrame | CameraState
Event = OutputEvent | SourceEvent | Inspected
