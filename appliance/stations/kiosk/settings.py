"""A kiosk's station file. It has no key that keeps or shows an echo or a body image."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.imaging.scanner import ScannerSettings
from appliance.io.module import require_distinct
from appliance.io.tower import TowerSettings
from appliance.quality.challenge.rules import Procedure
from appliance.runtime.settings import COMMON_TEXT, Sections
from appliance.settings import LocalPath, Settings
from appliance.stations.kiosk.array import ArraySettings
from appliance.stations.kiosk.booth import BoothSettings
from appliance.stations.kiosk.logic import TimingSettings

MAX_DOOR_RELEASE_S = 10
"""How long the door may stay released after the host has died."""


class LimitSettings(Settings):
    """What a scan must show before the model is asked."""

    min_body_share: float = Field(default=0.1, gt=0, lt=1)
    max_lurch: float = Field(default=1.0, gt=0, le=2)
    max_silent_channels: int = Field(default=2, ge=0)
    max_phase_error_deg: float = Field(default=17, gt=0)
    min_contrast_db: float = Field(default=13, ge=0)
    max_off_centre_m: float = Field(default=0.12, gt=0)


class CalibrationSettings(Settings):
    front: LocalPath
    back: LocalPath
    max_days: float = Field(default=30, gt=0)


class StationFile(Sections):
    FIXED = (*Sections.FIXED, "array", "scanner", "booth", "tower")

    kind: Literal["kiosk"]
    array: ArraySettings
    scanner: ScannerSettings = ScannerSettings()
    calibration: CalibrationSettings | None = None
    booth: BoothSettings
    tower: TowerSettings | None = None
    timing: TimingSettings = TimingSettings()
    limits: LimitSettings = LimitSettings()

    @property
    def challenge_procedure(self) -> Procedure:
        unwired = "phantoms are scanned with the maintenance switch on. Wire one to booth.inputs.maintenance"
        return Procedure(
            phantoms=True,
            scan_s=self.timing.scan_s + self.timing.verdict_s,
            unsafe_because=unwired if self.booth.inputs.maintenance is None else "",
        )

    @property
    def deciding_files(self) -> list[Path]:
        files = [self.calibration.front, self.calibration.back] if self.calibration else []
        return [*files, self.scanner.positions] if self.scanner.positions else files

    @model_validator(mode="after")
    def _booth_fails_safe(self) -> Self:
        booth = self.booth
        if booth.release_s is not None and booth.release_s > MAX_DOOR_RELEASE_S:
            raise ValueError(
                f"after a crash the door would stay released for {booth.release_s:g} s. Set the module's watchdog, and "
                f"booth.watchdog_ms, to {1000 * MAX_DOOR_RELEASE_S} or less."
            )
        if booth.inputs.maintenance is not None and booth.inputs.maintenance.invert:
            raise ValueError(
                "with 'invert', a cut wire would turn maintenance on, which lets scans be saved. Wire the switch so "
                "that on means maintenance, and remove that from booth.inputs.maintenance."
            )
        return self

    @model_validator(mode="after")
    def _tower_has_its_own_outputs(self) -> Self:
        if self.tower is not None and self.tower.pins:
            require_distinct(**dict(self.booth.outputs), **self.tower.lamps)
        return self


TEMPLATE = f"""\
# A mmWave kiosk. `linesift check FILE` validates it, and `linesift hil FILE` runs it against the simulator.
kind: kiosk

model: body             # a bundle's name or folder. `body` knows only simulated people, and refuses a real array
# taught: clean         # a bundle from `linesift teach` beside it, for whatever is unlike your clean phantoms

array:                  # the array controller
  host: 127.0.0.1
  port: 5700
  silence_s: 2          # a scan with no echo for this long is a fault
  tolerance_mm: 0.5     # how far a row may be taken from its place

scanner:                # one panel; front and back are alike
  geometry: flat        # or ramped, mimo, cylinder
  height: 400           # of the scene, in steps of 5 mm
  width: 144
  frequencies: 64       # from 27.2 to 32.9 GHz
  floor_m: 0            # the scanner's x at the floor
  method: auto          # or exact, which meets the deadline only on a small scanner
# positions: scan.npz   # any other scanner: take positions and frequencies from a scan file,
# grid: {{x: [0, 1.995, 400], y: [0, 0.715, 144], z: [0.3, 0.6875, 32]}}  # and give the volume in metres

# calibration:          # from `linesift channels calibrate`; leave out if the controller corrects its own channels
#   front: front.npz
#   back: back.npz
#   max_days: 30        # an older one takes the kiosk out of service

booth:                  # a Modbus I/O module
  host: 127.0.0.1
  port: 5020
  timeout_ms: 500
  watchdog_ms: 1000     # as set in the module itself, with every safe value off
  inputs:               # a channel, or {{channel: 0, invert: true}}
    entry_beam: 0       # on while broken
    mat: 1              # on while somebody is in the booth
    clear: 2            # the operator's buttons
    rescan: 3
    exit_release: 4     # these two are hard-wired to door and gantry; the station only watches them
    gantry_stop: 5
    maintenance: 6      # a key switch: out of service
#   second_person: 7    # from a people counter over the booth: on while it sees more than one
  outputs:
    door: 0             # on releases the door to the secure side
    enter: 1            # lamps for the person
    pose: 2
    alarm: 3            # lamps for the operator
    fault: 4

tower:
  type: coils           # outputs of the same module; or patlite, or lcus
  red: 5
  amber: 6
  green: 7
  buzzer: 8

timing:
  enter_s: 5            # from the entry beam to standing on the mat
  beam_gap_s: 0.25      # breaks of the beam closer than this are one person
  pose_s: 1             # the pose prompt, before the scan starts
  scan_s: 2             # how long the scanner takes
  verdict_s: 5          # the deadline after that
  door_s: 10            # to walk out after a pass
  blind_s: 0.2          # the longest time between two readings of the inputs: less than a person takes to cross
{COMMON_TEXT}"""
