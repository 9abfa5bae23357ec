"""A line's station file."""

from textwrap import indent
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from appliance.io.cameras.aravis import AravisSettings
from appliance.io.cameras.frame_socket import SocketSettings
from appliance.io.cameras.opencv import OpenCvSettings
from appliance.io.tower import TowerSettings
from appliance.quality.challenge.rules import Procedure
from appliance.runtime.settings import COMMON_TEXT, Sections
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.logic import AlarmSettings
from appliance.stations.line.wiring import OutputSettings
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

CameraSettings = Annotated[SocketSettings | AravisSettings | OpenCvSettings, Field(discriminator="type")]


class StationFile(InspectionSettings, Sections):
    FIXED = (*Sections.FIXED, "camera", "belt", "output", "tower")

    kind: Literal["line"]
    camera: CameraSettings
    belt: BeltSettings
    output: OutputSettings
    alarms: AlarmSettings = AlarmSettings()
    tower: TowerSettings | None = None

    @property
    def challenge_procedure(self) -> Procedure:
        belt = self.belt
        if belt.lane_mm is None:
            cure = "Fit a good-lane sensor and set belt.lane_mm"
            return Procedure(unsafe_because=f"a stuck gate would put them in the good bin. {cure}")
        return Procedure(travel_s=(belt.lane_mm + belt.part_mm) / belt.speed_mm_s)

    @model_validator(mode="after")
    def _frames_come_in_time(self) -> Self:
        """A picture that is taken, or still being taken, most of a period after its trigger is of another part."""
        waits_ms = self.camera.trigger_delay_ms
        stated_ms = self.camera.delay_ms
        exposure_ms = max(job.exposure_us or 0 for job in self.all_jobs.values()) / 1000
        window_ms = 1000 * self.belt.window_s
        if waits_ms >= window_ms:
            raise ValueError(
                f"the camera waits {waits_ms:.0f} ms after each trigger, and its picture must be taken within "
                f"{window_ms:.0f} ms. Remove TriggerDelay and move the photo-eye instead, or raise belt.pitch_mm."
            )
        if waits_ms + exposure_ms >= window_ms + max(stated_ms, 0):
            raise ValueError(
                f"an exposure ends {waits_ms + exposure_ms:.0f} ms after its trigger, and a frame must come within "
                f"{window_ms:.0f} ms. Shorten exposure_us, raise belt.pitch_mm, or state that time as camera.delay_ms."
            )
        return self

    @model_validator(mode="after")
    def _output_is_safe(self) -> Self:
        if self.belt.lane_mm is None and not self.belt.without_lane_sensor:
            raise ValueError(
                "with no good-lane sensor, a stuck gate lets every part through unnoticed. Fit one beyond the gate and "
                "give its distance as belt.lane_mm, or accept that with 'without_lane_sensor: true' under 'belt'."
            )
        self.output.check(self.belt, self.tower)
        if self.tower is not None and self.tower.pins and not self.output.has_lamps:
            raise ValueError("a tower on coils needs the `coils` output. Use a patlite or lcus tower, or remove it.")
        return self


OUTPUT_TEXTS = {
    "controller": """\
output:
  type: controller      # an I/O controller on a serial link; or plc, or coils
  device: /dev/serial/by-id/CHANGE-ME
  counts_per_mm: 1      # of the encoder
  energise_to: pass     # `reject` for an air jet, which needs belt.lane_mm
  stay_open: true       # between passed parts that follow each other
""",
    "plc": """\
output:
  type: plc             # the station is a Modbus TCP server
  host: 127.0.0.1       # this box's address on the PLC's network
  port: 5020
  # allow: [192.0.2.10] # who may connect; needed beyond loopback
  camera_fired_by: plc  # or station
  word_order: high_first  # of a 32-bit value; or low_first
""",
    "coils": """\
output:
  type: coils           # a plain Modbus I/O module, for a belt at constant speed
  preset: waveshare-relay
  host: 127.0.0.1       # its address; or device and baud for Modbus RTU
  outputs: {gate: 0, belt: 1}
  inputs: {eye: 0, reset: 1, lane: 2, at_speed: 3}  # at_speed: the drive's contact, or a speed switch
""",
}


def line_text(inspection: str = INSPECTION_TEXT, output: str = "controller") -> str:
    """A commented file. The other outputs follow the chosen one, as comments."""
    others = indent("".join(text for name, text in OUTPUT_TEXTS.items() if name != output), "# ")
    return f"""\
# A line. `linesift check FILE` validates it, and `linesift hil FILE` runs it against the simulator.
kind: line

{inspection}
camera:
  type: socket          # frames over TCP; or aravis (GigE Vision, USB3 Vision), or opencv
  host: 127.0.0.1
  port: 5600

belt:                   # distances run along the belt from the photo-eye, which fires the camera
  speed_mm_s: 250       # top speed
  part_mm: 40           # the longest part
  pitch_mm: 85          # the least distance from nose to nose; parts that are closer are rejected
  gate_mm: 750
  lead_ms: 10           # the time that the gate takes to move
  margin_mm: 10         # it is open this far ahead of a passed part
  dwell_mm: 5           # and this far behind it
  lane_mm: 850          # the good-lane sensor. It stops the belt if the gate sticks

{OUTPUT_TEXTS[output]}{others}
alarms:
  rejects_in_a_row: 50  # stops the belt until reset; faults count too
{COMMON_TEXT}"""


TEMPLATE = line_text()
