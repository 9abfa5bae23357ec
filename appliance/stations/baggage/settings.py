"""The station file of a baggage station."""

from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.io.module import ModuleSettings, Pin, require_distinct, require_watchdog
from appliance.io.tower import TowerSettings
from appliance.runtime.settings import COMMON_TEXT, Sections
from appliance.settings import Settings
from appliance.stations.baggage.folder import FolderSettings
from appliance.stations.baggage.logic import BeltTimes
from appliance.vision.jobs import Job
from appliance.vision.settings import WholeViews


class Outputs(Settings):
    belt: Pin
    alarm: Pin | None = None


class Inputs(Settings):
    acknowledge: Pin
    bag: Pin | None = None


class XrayViews(WholeViews):
    sensor: Literal["xray"] = "xray"


class StationFile(Sections, Job):
    FIXED = (*Sections.FIXED, "source", "belt", "io", "outputs", "inputs", "without_bag_sensor", "tower")

    kind: Literal["baggage"]
    source: FolderSettings
    views: XrayViews = Field(default_factory=XrayViews.model_construct)
    belt: BeltTimes
    io: ModuleSettings
    outputs: Outputs
    inputs: Inputs
    without_bag_sensor: bool = False
    tower: TowerSettings | None = None

    @property
    def overrun_s(self) -> float:
        """How long the belt can run when it should not. A network may deliver one more request after it timed out."""
        return (self.io.release_s or 0) * (1 if self.io.host is None else 2)

    @property
    def all_jobs(self) -> dict[int, Job]:
        return {0: self}

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.outline is not None or self.dimensions or self.exposure_us is not None:
            raise ValueError("'outline', 'dimensions' and 'exposure_us' are for a line. Remove them.")
        if self.inputs.bag is None and not self.without_bag_sensor:
            raise ValueError(
                "with no bag sensor, a bag whose picture is late or missing goes through unseen. Wire a photo-eye at "
                "the beam and name it as inputs.bag, or accept that with 'without_bag_sensor: true'."
            )
        require_watchdog(self.io, "the belt", self.outputs.belt)
        require_distinct(**dict(self.outputs), **(self.tower.lamps if self.tower and self.tower.pins else {}))
        require_distinct(**dict(self.inputs))
        if (needed := self.belt.deadline_s + (self.io.release_s or 0)) >= self.belt.exit_s:
            raise ValueError(
                f"after a crash the belt could run {needed:g} s with an unproven bag, which leaves after "
                f"{self.belt.exit_s:g} s. Lower belt.deadline_s or the module's watchdog time, or lengthen the exit."
            )
        if self.overrun_s >= self.belt.exit_s:
            raise ValueError(
                f"a write that the network delivers late could run the belt for {self.overrun_s:g} s, and a bag leaves "
                f"after {self.belt.exit_s:g} s. Lower the module's watchdog time, or lengthen the exit."
            )
        return self


TEMPLATE = (
    """\
# A baggage station: it judges each picture that an X-ray machine writes, and stops the belt for all but a pass.
kind: baggage
model: models/baggage   # a bundle's folder. None ships for X-ray: make one with `linesift train`
subject: baggage        # the bundle's card must agree

source:
  folder: incoming      # where the machine writes one image file a bag; nothing in it is changed
  settle_ms: 200        # a file is read once it has not changed for this long

belt:                   # in seconds of belt travel from the bag sensor
  deadline_s: 4         # a bag that is not proven by then stops the belt
  exit_s: 8             # a passenger can take the bag
  shortest_bag_s: 0.5   # the shortest bag blocks the sensor this long

io:                     # a Modbus I/O module
  preset: generic       # or waveshare-relay, advantech-adam, moxa-iologik, moxa-iothinx
  host: 127.0.0.1       # its address. For Modbus RTU give device and baud instead
  port: 5020
  watchdog_ms: 1000     # what its communication watchdog is set to, with every safe value off

outputs:                # channels count from 0
  belt: 0               # on lets the belt run
  alarm: 1              # on until acknowledged
inputs:                 # {channel: 0, invert: true} for a contact that opens
  acknowledge: 0
  bag: 1                # a photo-eye at the beam. It ties each file to its bag

tower: {type: coils, red: 2, amber: 3, green: 4, buzzer: 5}
"""
    + COMMON_TEXT
)
