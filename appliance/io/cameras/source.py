"""What a line needs of a camera."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Protocol, Self

from pydantic import Field

from appliance.io.events import SourceEvent
from appliance.settings import Settings


class FrameSource(Protocol):
    """`serve` runs on a thread of its own. The rest is called from the inspection loop, and never blocks.

    A frame's `id` is the camera's own count of exposures, which may wrap from 65535 to 1. `captured` is on the
    station's monotonic clock. The pixels belong to the receiver: the source never writes to them again.
    """

    has_identity: bool
    """False if ids and times are made up on arrival. `captured` is then the time of the `fire` that a frame answers,
    and `leeway` how much later it may have been taken. The line allows one item in flight."""

    def serve(self, report: Callable[[SourceEvent], None]) -> None:
        """Report the camera's state and its frames until `close`, reconnecting for ever."""

    def fire(self) -> None:
        """Take a picture now, for a trigger that is not wired to the camera."""

    def expose(self, exposure_us: float | None) -> None:
        """Use this from the next frame on, and after a reconnection. None leaves the camera's own."""

    def close(self) -> None: ...


class SourceSettings(Settings):
    """A line's `camera` section. Nothing but the subclass knows what its `type` means."""

    may_be_simulated: ClassVar[bool] = True
    """True if this type of camera can identify itself as simulated."""

    type: str
    delay_ms: float = Field(0, ge=-5000, le=5000, description="how long after its trigger a frame is stamped")
    distance_mm: float = Field(0, ge=0, description="from the photo-eye to a part's nose when its picture is taken")

    @property
    def trigger_delay_ms(self) -> float:
        """How long these settings make the camera wait after a trigger."""
        return 0

    @property
    def fired_by_software(self) -> bool:
        """True if the camera has no trigger wire, whatever the output's settings say."""
        return False

    @property
    def grey_because(self) -> str:
        """Why it is known to give no colour. Blank if it gives colour, or if only a frame can tell."""
        return ""

    def untriggered(self) -> Self:
        """These settings, for a camera that takes a picture at each `fire` even if it has a trigger wire."""
        return self

    def check(self, width: int | None, height: int | None) -> list[str]:
        """Lines for `linesift check`, given the frame size under `views`. Raises InputError if this box is unfit."""
        return []

    @abstractmethod
    def open(self) -> FrameSource: ...
