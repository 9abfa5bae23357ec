"""What a station kind gives to the runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol

from appliance.inspector import Pace
from appliance.messages import Command, Status
from appliance.process.supervisor import ProcessSpec
from appliance.runtime.interlocks import Interlock
from appliance.runtime.recipe import AnyInspector, Recipe
from appliance.runtime.settings import Config

if TYPE_CHECKING:
    from appliance.runtime.station import Station
    from appliance.web.server import OpenSetupPage


BUSY = 0.5
"""The share of its time for which a box may inspect. The rest is for records, kept images and catching up."""


@dataclass(frozen=True, slots=True)
class SustainedRate:
    """What a box holds for a whole shift. `seconds` is the work on one item, and `why` says what bounds the rate."""

    per_minute: float
    seconds: float | None
    why: str

    def on_belt(self, carried: float) -> "SustainedRate":
        why = f"this belt carries no more; {self.why}, which would allow {self.per_minute:.0f}"
        return SustainedRate(carried, self.seconds, why) if carried < self.per_minute else self


class Driver(Protocol[Config, AnyInspector]):
    """Joins a kind's devices to its state machine. Methods are called on the loop, and refuse with InputError."""

    @property
    def job(self) -> int: ...

    @property
    def next_item(self) -> int: ...

    @property
    def idle(self) -> bool:
        """No item is waiting for the inspector."""

    def interlocks(self) -> Sequence[Interlock]:
        """Those of its own devices and state machine."""

    def start(self) -> None:
        """Starts the devices' threads."""

    def step(self) -> Status:
        """Reads the inputs and advances the state machine. The state given is `starting`, `alarm` or `ready`."""

    def show(self, status: Status) -> None:
        """Writes the outputs. `status` is the published one, which includes the interlocks."""

    def finish(self) -> None:
        """Faults and records whatever is in flight."""

    def execute(self, command: Command) -> str:
        """Executes one of this kind's own commands, and says what was done."""

    def activate(self, recipe: Recipe[Config, AnyInspector], job: int) -> None:
        """Called just before this recipe replaces the station's. Items already triggered keep the old one."""


@dataclass(frozen=True, kw_only=True)
class StationKind(Generic[Config, AnyInspector]):
    """Its functions refuse with InputError."""

    open_inspectors: Callable[[Config], Mapping[int, AnyInspector]]
    """By job: loaded, and checked against the file."""
    open_for_samples: Callable[[Config, int], AnyInspector]
    """One job's, for stored samples. No sensor is involved, so a simulated bundle is allowed."""
    warm_up: Callable[[Config, Mapping[int, AnyInspector]], Mapping[int, float]]
    """At the start. Gives each job's seconds."""
    check_timing: Callable[
        [Config, Mapping[int, AnyInspector], Recipe[Config, AnyInspector] | None, Pace], Mapping[int, float]
    ]
    """Gives each job's seconds, measured beside the running recipe. Refuses inspectors that would be too slow."""
    check: Callable[[Config], list[str]]
    """Lines for `linesift check`."""
    sustained_rate: Callable[[Config, Mapping[int, AnyInspector], float, bool], SustainedRate]
    """For `linesift bench`. It is given the seconds of other work for each item, and whether the belt is the user's."""
    check_shadow: Callable[[Config], str]
    """Loads the shadow candidate, and gives its name."""
    driver: Callable[["Station[Config, AnyInspector]"], Driver[Config, AnyInspector]]
    release_outputs: Callable[[Config], None] = lambda _: None
    """Called first, because warming up takes seconds."""
    image_sidecars: Callable[[Config], dict[str, ProcessSpec]] = lambda _: {}
    """The processes that are given pixels. A kind that keeps no images has none."""
    setup_page: "Callable[[Path], OpenSetupPage | None]" = lambda _: None
    """Given the station file's path. What it gives is pickled, and called in the web server's process."""
    shows_every_image: bool = False
    has_numbered_jobs: bool = False
    drift_may_fault: bool = False
