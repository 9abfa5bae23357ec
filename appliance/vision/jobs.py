"""What a line inspects for: numbered jobs, which each describe one kind of part and how the frame shows it."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from appliance.settings import ModelName, Settings
from appliance.vision.gauging.settings import Dimension, Name
from appliance.vision.rules import Rules
from appliance.vision.settings import CageViews, Outline, Views
from firmware_io.plc_map import MAX_DIMENSIONS

JobNumber = Annotated[int, Field(ge=1, le=65535)]


def _no_number(name: str) -> str:
    if name.isdecimal() or not name.isprintable() or name != name.strip():
        raise ValueError("a job's name is one line of text that is not a number, with no space at either end.")
    return name


JobName = Annotated[str, Field(max_length=64), AfterValidator(_no_number)]


def _unless_blank(value: object, check: ValidatorFunctionWrapHandler) -> str:
    return "" if value in ("", None) else check(value)


LiveModel = Annotated[ModelName, WrapValidator(_unless_blank)]
"""Blank while there is no live bundle, which recording and shadow mode do without."""


class JobBundles(Settings):
    """The bundles of one job, on any kind of station."""

    model: LiveModel = ""
    taught: ModelName | None = None
    without_model: bool = Field(False, exclude=True, description="run with no `model`, and pass nothing")

    @model_validator(mode="after")
    def _taught_is_second(self) -> Self:
        if self.taught and not self.model:
            raise ValueError("'taught' runs beside a 'model'. To run a taught bundle alone, name it as 'model'.")
        return self

    def with_job_keys(self, job: int, keys: Mapping[str, object]) -> Self:
        """Job 0's keys are its own."""
        return self.model_copy(update=keys)


class Job(JobBundles):
    """A job that inspects pictures. `subject` is what the bundle's card must say that it was made for."""

    subject: str
    views: Views = CageViews()
    exposure_us: float | None = Field(None, gt=0)
    rules: Rules = Rules()
    outline: Outline | None = None
    dimensions: dict[Name, Dimension] = Field(default_factory=dict, max_length=MAX_DIMENSIONS)
    without_outline: bool = Field(False, description="accept that a part of another shape or length can pass")


class NumberedJob(Job):
    name: JobName = ""


class CameraJobs(Job):
    """One camera's. The keys at the top level are job 0. A numbered job inherits only `views`, if it has none."""

    jobs: dict[JobNumber, NumberedJob] = Field(default_factory=dict, max_length=64)

    @property
    def all_jobs(self) -> dict[int, Job]:
        return {0: self, **self.jobs}

    def with_job_keys(self, job: int, keys: Mapping[str, object]) -> Self:
        if not job:
            return super().with_job_keys(job, keys)
        return self.model_copy(update={"jobs": self.jobs | {job: self.jobs[job].model_copy(update=keys)}})

    @field_validator("jobs")
    @classmethod
    def _share_views(cls, jobs: dict[int, NumberedJob], info: ValidationInfo) -> dict[int, NumberedJob]:
        shared = {"views": info.data["views"]} if "views" in info.data else {}
        return {
            number: job if "views" in job.model_fields_set else job.model_copy(update=shared)
            for number, job in jobs.items()
        }

    @model_validator(mode="after")
    def _can_be_gauged(self) -> Self:
        for number, job in self.all_jobs.items():
            if mistake := _gauging_mistake(job):
                raise ValueError(f"jobs.{number}: {mistake}" if number else mistake)
        return self


class InspectionSettings(CameraJobs):
    """Job 0's name is `job_name`, since `name` is the station's."""

    job_name: JobName = ""
    job: int | str = Field(0, union_mode="left_to_right")

    @property
    def job_names(self) -> dict[int, str]:
        """Of the jobs that have one."""
        names = {0: self.job_name} | {number: job.name for number, job in self.jobs.items()}
        return {number: name for number, name in names.items() if name}

    @property
    def first_job(self) -> int:
        if isinstance(self.job, int):
            return self.job
        return next(number for number, name in self.job_names.items() if name == self.job)

    @model_validator(mode="after")
    def _jobs_fit(self) -> Self:
        names = list(self.job_names.values())
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two jobs are named '{twice[0]}'. Give each a name of its own.")
        if self.job not in (*self.all_jobs, *names):
            raise ValueError(f"there is no job {self.job} to start with. Add it under 'jobs', or set 'job: 0'.")
        return self


def _gauging_mistake(job: Job) -> str | None:
    """Why the job's views and zones do not suit its outline and dimensions."""
    if (job.outline or job.dimensions) and not job.views.mm_per_px:
        return "an outline and dimensions need the scale. Set views.mm_per_px, which `linesift calibrate` prints."
    for name, dimension in job.dimensions.items():
        if dimension.measure == "ovality" and not isinstance(job.views, CageViews):
            return f"dimensions.{name}: one view shows one diameter, and so no ovality. Use the cage, or remove it."
        try:
            dimension.placed(job.rules.zones)
        except ValueError as error:
            return f"dimensions.{name}: {error}"
    return None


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
# dimensions:           # measured on every part. Out of tolerance rejects
#   body: {{measure: diameter, height_mm: 15.5, min_mm: 9.3, max_mm: 9.45}}
#   length: {{measure: length, min_mm: 38.85, max_mm: 39.15}}
rules:                  # without a rule, every defect rejects
  zones: {{head: [0, 3.1], body: [3.1, 30.5], shoulder: [30.5, 33.3], neck: [33.3, 40]}}
  findings: []          # the first match decides, such as {{action: accept, label: stain, zone: body, under_mm: 0.5}}
# jobs:                 # other parts, chosen between items by name or number. The keys above are job 0
#   2: {{name: washer, model: models/washer, subject: washer, exposure_us: 80}}
"""
