"""A line's station file."""

from collections.abc import Mapping
from textwrap import indent
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from appliance.io.cameras.aravis import AravisSettings
from appliance.io.cameras.frame_socket import SocketSettings
from appliance.io.cameras.opencv import OpenCvSettings
from appliance.io.tower import TowerSettings
from appliance.quality.challenge.rules import Procedure
from appliance.records import MAIN_CAMERA
from appliance.runtime.settings import COMMON_TEXT, Sections
from appliance.stations.line.belt import BeltSettings
from appliance.stations.line.logic import AlarmSettings
from appliance.stations.line.wiring import OutputSettings
from appliance.vision.jobs import INSPECTION_TEXT, CameraJobs, InspectionSettings
from firmware_io.plc_map import MAX_DIMENSIONS

CameraSettings = Annotated[SocketSettings | AravisSettings | OpenCvSettings, Field(discriminator="type")]
CameraName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=24)]
MAX_CAMERAS = 4
RESERVED_NAMES = (MAIN_CAMERA, "good", "bad")


class FurtherCamera(CameraJobs):
    """It has the keys that the first camera has at the top of the file."""

    camera: CameraSettings


class StationFile(InspectionSettings, Sections):
    FIXED = (*Sections.FIXED, "camera", "camera_sections", "belt", "output", "tower")

    kind: Literal["line"]
    camera: CameraSettings
    cameras: dict[CameraName, FurtherCamera] = Field(default_factory=dict, max_length=MAX_CAMERAS - 1)
    belt: BeltSettings
    output: OutputSettings
    alarms: AlarmSettings = AlarmSettings()
    tower: TowerSettings | None = None

    @property
    def by_camera(self) -> dict[str, "StationFile | FurtherCamera"]:
        return {MAIN_CAMERA: self, **self.cameras}

    @property
    def camera_names(self) -> list[str]:
        return list(self.by_camera)

    @property
    def camera_sections(self) -> dict[str, CameraSettings]:
        """Of the further cameras. A reload cannot change them."""
        return {name: each.camera for name, each in self.cameras.items()}

    @property
    def distances_mm(self) -> set[float]:
        """Of the cameras that are not at the photo-eye."""
        return {each.camera.distance_mm for each in self.by_camera.values()} - {0}

    def seen_by(self, camera: str) -> Self:
        super().seen_by(camera)
        own = self.by_camera[camera]
        keys = {key: getattr(own, key) for key in FurtherCamera.model_fields}
        jobs = {number: job.model_copy(update={"name": self.jobs[number].name}) for number, job in own.jobs.items()}
        return self.model_copy(update=keys | {"jobs": jobs, "cameras": {}})

    def with_keys(self, job: int, camera: str, keys: Mapping[str, object]) -> Self:
        if camera == MAIN_CAMERA:
            return self.with_job_keys(job, keys)
        return self.model_copy(
            update={"cameras": self.cameras | {camera: self.cameras[camera].with_job_keys(job, keys)}}
        )

    @property
    def challenge_procedure(self) -> Procedure:
        belt = self.belt
        further = tuple(self.cameras)
        if belt.lane_mm is None:
            cure = "Fit a good-lane sensor and set belt.lane_mm"
            return Procedure(
                unsafe_because=f"a stuck gate would put them in the good bin. {cure}", further_cameras=further
            )
        return Procedure(travel_s=(belt.lane_mm + belt.part_mm) / belt.speed_mm_s, further_cameras=further)

    @model_validator(mode="after")
    def _cameras_fit(self) -> Self:
        if reserved := [name for name in self.cameras if name in RESERVED_NAMES]:
            raise ValueError(f"a further camera cannot be named '{reserved[0]}'. Give it another name.")
        ports = [each.camera.port for each in self.by_camera.values() if isinstance(each.camera, SocketSettings)]
        if len(set(ports)) < len(ports):
            raise ValueError("two cameras listen on one port. Give each frame socket its own camera.port.")
        for name, each in self.by_camera.items():
            try:
                self._require_same_jobs(each)
                self._require_frames_in_time(each)
                self._require_place(each.camera)
            except ValueError as error:
                raise ValueError(error if name == MAIN_CAMERA else f"cameras.{name}: {error}") from None
        for number in self.all_jobs:
            names = [name for each in self.by_camera.values() for name in each.all_jobs[number].dimensions]
            if len(set(names)) < len(names) or len(names) > MAX_DIMENSIONS:
                raise ValueError(
                    f"job {number} may have {MAX_DIMENSIONS} dimensions over all its cameras, each with its own name."
                )
        return self

    def _require_same_jobs(self, camera: CameraJobs) -> None:
        if odd := camera.jobs.keys() ^ self.jobs.keys():
            raise ValueError(f"every camera judges every job. Give job {min(odd)} under both 'jobs' keys, or neither.")
        if camera is not self and any(job.name for job in camera.jobs.values()):
            raise ValueError("a job is named once, under the first camera's 'jobs'. Remove 'name' here.")

    def _require_place(self, camera: CameraSettings) -> None:
        if not camera.distance_mm:
            return
        if camera.distance_mm / self.belt.speed_mm_s >= self.belt.budget_s:
            raise ValueError("the gate must move before a part is at this camera. Lower distance_mm, or raise gate_mm.")
        if camera.fired_by_software or isinstance(camera, OpenCvSettings):
            raise ValueError(
                "the station can fire a camera only at the photo-eye. Trigger this one by a wire, from a sensor of "
                "its own or the PLC, or set distance_mm to 0."
            )
        self.output.require_distance(self.belt, camera.distance_mm)

    def _require_frames_in_time(self, own: "StationFile | FurtherCamera") -> None:
        """A picture that is taken, or still being taken, most of a period after its trigger is of another part."""
        waits_ms = own.camera.trigger_delay_ms
        stated_ms = own.camera.delay_ms
        exposure_ms = max(job.exposure_us or 0 for job in own.all_jobs.values()) / 1000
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
# cameras:              # up to three more, each with the keys above. A part passes only if all of them pass it
#   head: {{model: models/head, subject: cartridge-head, views: whole, camera: {{type: socket, port: 5601}}}}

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
