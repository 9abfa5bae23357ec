"""What a running station tells those beside it, and the commands that it takes. Times are on the monotonic clock,
which all processes of a box share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import numpy as np
from pydantic import Field

from appliance.records import MAIN_CAMERA, InspectionResult, Result
from appliance.settings import Settings

MAX_HELD = 100
"""Of the items that one run of a station holds for its operator."""

State = Literal["starting", "ready", "fault", "alarm"]
"""Only `ready` passes items. A `fault` clears with its cause; an `alarm` waits for an operator."""

Verb = Literal[
    "status",
    "clear",
    "rescan",
    "acknowledge",
    "reset",
    "lot",
    "job",
    "reload",
    "challenge",
    "recommission",
    "promote",
    "rollback",
]


def job_label(number: int | str, name: str | None) -> str:
    """How a job is shown to a person."""
    return f"{number} ({name})" if name else str(number)


@dataclass(frozen=True, slots=True)
class Notice:
    """A line under the state, for as long as it is sent. `topic` is drift, challenge, shadow, reload and the like."""

    topic: str
    text: str
    warning: bool = True


@dataclass(frozen=True, slots=True)
class Held:
    """An item that did not pass, and that no operator has dealt with yet. It may be of an earlier epoch."""

    epoch: int
    item: int
    judgement: InspectionResult  # A key of `status --json` and of the saved state.


@dataclass(frozen=True, slots=True)
class Status:
    """A station at `beat`, when its inspection loop last turned. An old beat means a hung or lost station.

    `step` is a kiosk's state, and `shown` the result on `item` that an operator is asked to look at. `counts` are
    of product since the start, by verdict. `gauges` are keyed by metric name, such as `drift_brightness`. `dropped`
    counts what each sidecar was too slow to take. `crossings` are of a kiosk's entry beam, since it last scanned,
    and `unseen` the parts of a body that its scanner does not wholly cover.
    `stopped` is why a line's output holds the belt, which only a reset at the line ends.
    """

    kind: str
    name: str = ""
    epoch: int = 0
    beat: float = 0.0
    state: State = "starting"
    reason: str = ""
    notices: tuple[Notice, ...] = ()
    buzzer: bool = False
    job: int = 0
    jobs: tuple[int, ...] = (0,)
    cameras: tuple[str, ...] = ()
    job_name: str = ""
    job_names: dict[int, str] = field(default_factory=dict)
    lot: str = ""
    model: str = ""
    checksum: str = ""
    deadline_ms: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    step: str = ""
    item: int = 0
    shown: InspectionResult | None = None
    held: tuple[Held, ...] = ()
    crossings: int = 0
    unseen: tuple[str, ...] = ()
    stopped: str = ""
    gauges: dict[str, float] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ItemResult:
    """One item's result. A `sample` of a challenge is not product. A kiosk's never has `pixels`."""

    epoch: int
    result: Result
    at: float
    job: int = 0
    lot: str = ""
    model: str = ""
    checksum: str = ""
    sample: str = ""
    again: bool = field(default=False, kw_only=True)
    """The item has been counted. This brings its late picture, or a changed verdict."""
    simulated: bool = False
    pixels: np.ndarray | None = None
    cameras: Mapping[str, "ItemResult"] = field(default_factory=dict)
    """On a line with several cameras: each one's own result, bundle and pixels."""

    @property
    def by_camera(self) -> Mapping[str, "ItemResult"]:
        return self.cameras or {MAIN_CAMERA: self}

    @property
    def pixel_bytes(self) -> int:
        return sum(each.pixels.nbytes for each in self.by_camera.values() if each.pixels is not None)

    def without_pixels(self) -> "ItemResult":
        cameras = {name: each.without_pixels() for name, each in self.cameras.items()}
        return replace(self, pixels=None, cameras=cameras)


@dataclass(frozen=True, slots=True)
class Report:
    """What a sidecar adds to the station's status. With `picture_every_s` the page asks for passed items' pixels."""

    notices: tuple[Notice, ...] = ()
    gauges: dict[str, float] = field(default_factory=dict)
    picture_every_s: float | None = None


class Command(Settings):
    """With `item`, a clear, rescan or acknowledge is refused unless that is still the item on show.

    Items count from 1 at each start, so with `epoch` any command is refused once the station has been restarted.
    """

    verb: Verb
    value: str = Field(default="", max_length=4096)
    actor: str = Field(default="", max_length=128)
    epoch: int | None = None
    item: int | None = None
    job: int | str | None = None
    """Its number or its name."""
    camera: str | None = Field(default=None, max_length=64)
    sent: float | None = None
    """Stamped by the client, so that a station which was frozen refuses a command that has waited too long."""


@dataclass(frozen=True, slots=True)
class Reply:
    done: bool
    text: str


class Executor(Protocol):
    def __call__(self, command: Command, /) -> Reply:
        """Waits for the outcome, which for a reload takes seconds. Any thread may call it, and it never raises."""


class Sidecar(Protocol):
    """Work beside a station, in a process of its own. It starts what threads it needs when it is made.

    It may also have `report() -> Report`, which is asked after each status.
    """

    def take(self, message: Status | ItemResult, /) -> None:
        """While this is slow, messages are dropped."""

    def close(self) -> None: ...
