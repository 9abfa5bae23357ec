"""Operators' overrides of the station file: a lot, a job, and promoted bundles.

- They are kept beside the journal, so they outlive a restart and the station file may be read-only.
- Each notes the file's value that it overrides. Once that key is edited the file wins, so an edit is never ignored.
- Paths are relative to the journal's folder, so a station's folder can be moved whole.
"""

import os
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import ValidationError

from appliance.errors import InputError
from appliance.files import write_whole
from appliance.journal.disk import Beside
from appliance.records import MAIN_CAMERA
from appliance.runtime.settings import Config, Sections
from appliance.settings import Settings
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.jobs import JobBundles

MAX_PROMOTIONS = 10
"""For each job. An older one can no longer be rolled back to."""
Place = Literal["model", "taught"]
AnyJob = TypeVar("AnyJob", bound=JobBundles)


class Override(Settings):
    value: str
    over: str


class Promotion(Settings):
    job: int
    key: Place
    folder: str
    over: str
    camera: str = MAIN_CAMERA

    def has_place_of(self, other: "Promotion") -> bool:
        return (self.job, self.camera, self.key) == (other.job, other.camera, other.key)

    @property
    def place(self) -> str:
        return f"job {self.job}'s {self.key}" + ("" if self.camera == MAIN_CAMERA else f" for camera {self.camera}")


class Overrides(Settings):
    lot: Override | None = None
    job: Override | None = None
    promotions: tuple[Promotion, ...] = ()

    @classmethod
    def load(cls, file: Sections) -> Self:
        return cls.read(file).still_valid(file)

    @classmethod
    def load_at_start(cls, file: Sections) -> Self:
        """Also erases those that the file has ended, or they would return if the edit were undone."""
        saved = cls.read(file)
        valid = saved.still_valid(file)
        if valid != saved:
            valid.save(file)
        return valid

    @classmethod
    def read(cls, file: Sections) -> Self:
        """As they were saved, valid or not."""
        path = Beside.CHOICES.of(file.journal.path)
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except ValidationError:
            raise InputError(
                f"{path}: is damaged. Delete it, and then set the lot and the job, and promote, again."
            ) from None

    def save(self, file: Sections) -> None:
        write_whole(Beside.CHOICES.of(file.journal.path), self.model_dump_json(indent=2).encode(), 0o644)

    def still_valid(self, file: Sections) -> Self:
        """Without those whose key has been edited since."""
        job_is_valid = self.job and self.job.over == str(file.first_job) and self.job.value in map(str, file.all_jobs)
        return type(self)(
            lot=self.lot if self.lot and self.lot.over == file.journal.lot else None,
            job=self.job if job_is_valid else None,
            promotions=tuple(
                each
                for each in self.promotions
                if each.job in file.all_jobs and each.camera in file.camera_names and each.over == _named(file, each)
            ),
        )

    def lot_of(self, file: Sections) -> str:
        return self.lot.value if self.lot else file.journal.lot

    def job_of(self, file: Sections) -> int:
        return int(self.job.value) if self.job else file.first_job

    def with_lot(self, file: Sections, lot: str) -> Self:
        return self.model_copy(update={"lot": Override(value=lot, over=file.journal.lot)})

    def with_job(self, file: Sections, job: int) -> Self:
        return self.model_copy(update={"job": Override(value=str(job), over=str(file.first_job))})

    def promoted(self, file: Sections, job: int, key: Place, folder: Path, camera: str = MAIN_CAMERA) -> Self:
        new = Promotion(
            job=job, key=key, folder=os.path.relpath(folder, file.journal.path.parent), over="", camera=camera
        )
        new = new.model_copy(update={"over": _named(file, new)})
        own = [*(each for each in self.promotions if each.job == job), new]
        if len(own) > MAX_PROMOTIONS:
            own.remove(next(each for at, each in enumerate(own) if any(map(each.has_place_of, own[at + 1 :]))))
        return self.model_copy(update={"promotions": (*(each for each in self.promotions if each.job != job), *own)})

    def rolled_back(self, job: int | None) -> Self:
        """Without the last promotion of this job, or of any."""
        undone = [at for at, each in enumerate(self.promotions) if job in (None, each.job)]
        if not undone:
            raise InputError(
                "no promotion is in force, so the station file's own bundle is. Edit the file, and reload."
            )
        last = undone[-1]
        return self.model_copy(update={"promotions": self.promotions[:last] + self.promotions[last + 1 :]})

    def describe(self) -> list[str]:
        """Lines for `check`."""
        promoted = {each.place: Path(each.folder).name for each in self.promotions}
        return [
            *(f"promoted: {name} stands in for {place}" for place, name in promoted.items()),
            *(f"ordered: {key} '{chosen.value}'" for key, chosen in (("lot", self.lot), ("job", self.job)) if chosen),
        ]

    def over(self, file: Config) -> Config:
        """The station file as it is in force."""
        config = file
        for each in self.promotions:
            config = config.with_keys(each.job, each.camera, {each.key: str(file.journal.path.parent / each.folder)})
        return config


def place_for(job: JobBundles, arch: str) -> Place:
    """A taught bundle replaces a job's `taught`, if it has one. Any other replaces its `model`."""
    return "taught" if arch == "taught" and job.taught else "model"


def with_bundle(job: AnyJob, model: str) -> AnyJob:
    """A job's settings, with this bundle in the place where a promotion would put it."""
    return job.model_copy(update={place_for(job, load_bundle(model).manifest.arch): model})


def with_candidate(config: Config, job: int, model: str, camera: str = MAIN_CAMERA) -> Config:
    """The station file, with this bundle tried out for one job of one camera."""
    place = place_for(config.seen_by(camera).numbered(job), load_bundle(model).manifest.arch)
    return config.with_keys(job, camera, {place: model})


def in_force(file: Config) -> Config:
    return Overrides.load(file).over(file)


def _named(file: Sections, promotion: Promotion) -> str:
    """What the station file has in this promotion's place."""
    name = getattr(file.seen_by(promotion.camera).numbered(promotion.job), promotion.key) or ""
    return os.path.relpath(name, file.journal.path.parent) if "/" in name else name
