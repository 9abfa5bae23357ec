"""What every kind of station file has beyond its head."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from pydantic import model_validator

from appliance.errors import InputError
from appliance.journal.settings import JOURNAL_TEXT, MqttSettings
from appliance.messages import job_label
from appliance.quality.challenge.rules import CHALLENGE_TEXT, ChallengeSettings, Procedure
from appliance.quality.drift.monitor import DRIFT_TEXT, DriftSettings
from appliance.quality.shadow.store import SHADOW_TEXT, ShadowSettings
from appliance.records import MAIN_CAMERA
from appliance.runtime.common_settings import CommonSettings
from appliance.vision.jobs import JobBundles
from appliance.web.settings import WEB_TEXT

COMMON_TEXT = f"""{JOURNAL_TEXT}{WEB_TEXT}{SHADOW_TEXT}{CHALLENGE_TEXT}{DRIFT_TEXT}
# name: station-1     # stamped on the journal
# threads: 2          # for all computing; the default is the number of cores, up to 4
"""


_HARMLESS = {"name", "threads", "journal", "web", "mqtt", "shadow", "drift", "tower", "alarms", "job", "job_name"}
"""The only keys that cannot change a verdict."""
_COMPARED_ELSEWHERE = {"model", "taught", "jobs", "challenge"}
"""Bundles count by their checksums, each job by its own keys, and samples by their files."""


class Sections(CommonSettings, JobBundles):
    """A station without numbered jobs is its own job 0."""

    FIXED: ClassVar[tuple[str, ...]] = ("name", "threads", "journal.path", "journal.reserve_mb")
    """The keys that a reload cannot change."""

    mqtt: MqttSettings | None = None
    shadow: ShadowSettings | None = None
    challenge: ChallengeSettings | None = None
    drift: DriftSettings = DriftSettings()

    @property
    def all_jobs(self) -> Mapping[int, JobBundles]:
        return {0: self}

    @property
    def job_names(self) -> Mapping[int, str]:
        return {}

    @property
    def first_job(self) -> int:
        return 0

    @property
    def camera_names(self) -> Sequence[str]:
        return (MAIN_CAMERA,)

    def seen_by(self, camera: str) -> Self:
        """This file as it would be with only that camera."""
        if camera not in self.camera_names:
            raise InputError(f"there is no camera '{camera}'. Give one of: {', '.join(self.camera_names)}.")
        return self

    def with_keys(self, job: int, camera: str, keys: Mapping[str, object]) -> Self:
        """With these keys of one camera's job changed."""
        return self.with_job_keys(job, keys)

    @property
    def challenge_procedure(self) -> Procedure:
        return Procedure(unsafe_because="this station has no reject bin. Keep its stored samples")

    @property
    def deciding_files(self) -> Sequence[Path]:
        """Files other than bundles whose contents can change a verdict."""
        return ()

    def deciding_keys(self, job: int) -> list[str]:
        """As JSON, every setting that can change a verdict of this job."""
        return [each.model_dump_json(exclude=_HARMLESS | _COMPARED_ELSEWHERE) for each in (self, self.numbered(job))]

    def job_number(self, job: int | str | None = None) -> int:
        """Of the job with this number or name, or else of the file's first."""
        if job is None:
            return self.first_job
        names = self.job_names
        for number in self.all_jobs:
            if str(job) in (str(number), names.get(number)):
                return number
        raise InputError(f"there is no job {job!r}. Give one of: {', '.join(map(self.job_label, self.all_jobs))}.")

    def job_label(self, number: int) -> str:
        return job_label(number, self.job_names.get(number))

    def numbered(self, job: int | str | None) -> JobBundles:
        return self.all_jobs[self.job_number(job)]

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        if self.challenge is not None:
            self.challenge.require_fit(self.all_jobs, self.challenge_procedure)
        if self.shadow is not None and self.shadow.job not in self.all_jobs:
            raise ValueError(f"shadow.job is {self.shadow.job}, and there is no such job. Add it under 'jobs'.")
        if self.shadow is not None and self.shadow.camera not in self.camera_names:
            raise ValueError(f"shadow.camera is '{self.shadow.camera}', and there is no such camera under 'cameras'.")
        return self


Config = TypeVar("Config", bound=Sections)
