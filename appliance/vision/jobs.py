"""What a line inspects for: the frame's layout, and numbered jobs that each describe one kind of part."""

from typing import Annotated, Self

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from appliance.settings import ModelName, Settings
from appliance.vision.rules import Rules
from appliance.vision.settings import CageViews, Outline, Views

JobNumber = Annotated[int, Field(ge=1, le=65535)]


def _unless_blank(value: object, check: ValidatorFunctionWrapHandler) -> str:
    return "" if value in ("", None) else check(value)


LiveModel = Annotated[ModelName, WrapValidator(_unless_blank)]
"""Blank while there is no live bundle, which recording and shadow mode do without."""


class Job(Settings):
    """`subject` is what the bundle's card must say that it was made for."""

    model: LiveModel = ""
    taught: ModelName | None = None
    subject: str
    exposure_us: float | None = Field(None, gt=0)
    rules: Rules = Rules()
    outline: Outline | None = None
    without_outline: bool = Field(False, description="accept that a part of another shape or length can pass")
    without_model: bool = Field(False, exclude=True, description="run with no `model`, and pass nothing")

    @model_validator(mode="after")
    def _taught_is_second(self) -> Self:
        if self.taught and not self.model:
            raise ValueError("'taught' runs beside a 'model'. To run a taught bundle alone, name it as 'model'.")
        return self


class InspectionSettings(Job):
    """The keys at the top level are job 0. A numbered job inherits none of them."""

    views: Views = CageViews()
    jobs: dict[JobNumber, Job] = Field(default_factory=dict, max_length=64)
    job: int = 0

    @property
    def all_jobs(self) -> dict[int, Job]:
        return {0: self, **self.jobs}

    @property
    def first_job(self) -> int:
        return self.job

    @model_validator(mode="after")
    def _jobs_fit(self) -> Self:
        if self.job not in self.all_jobs:
            raise ValueError(f"there is no job {self.job} to start with. Add it under 'jobs', or set 'job: 0'.")
        if not isinstance(self.views, CageViews) and any(job.outline for job in self.all_jobs.values()):
            raise ValueError("an outline can be checked only with 'views: cage'. Remove 'outline'.")
        return self


OUTLINE_TEXT = """\
outline:                # [height, diameter] in mm from the base. A part of another shape is rejected
  points_mm: [[0, 9.6], [1.1, 9.6], [1.3, 8.4], [2.1, 8.4], [3.1, 9.6], [30.5, 9.1], [33.3, 6.4], [39, 6.4]]
"""
INSPECTION_TEXT = f"""\
model: cartridge        # a shipped bundle's name, or a bundle's folder
# taught: models/good   # a bundle from `linesift teach` beside it, for defects that nobody labelled
subject: cartridge      # what passes the camera; the bundle's card must agree
views:                  # or 'views: whole' for one view a frame. `linesift calibrate` prints this section
  width: 2048
  height: 1536
  mm_per_px: 0.03
{OUTLINE_TEXT}\
rules:                  # without a rule, every defect rejects
  zones: {{head: [0, 3.1], body: [3.1, 30.5], shoulder: [30.5, 33.3], neck: [33.3, 40]}}
  findings: []          # the first match decides, such as {{action: accept, label: stain, zone: body, under_mm: 0.5}}
# jobs:                 # other parts, chosen by number between items. The keys above are job 0
#   2: {{model: models/washer, subject: washer, exposure_us: 80}}
"""
