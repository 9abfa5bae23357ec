"""A job's inspectors for all of a line's cameras, as the one inspector that the runtime knows."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from appliance.errors import InputError
from appliance.records import MAIN_CAMERA, InspectionResult, of_camera
from appliance.stations.line.settings import StationFile
from appliance.vision import inspector as vision
from appliance.vision.frame_checks import Repeats
from appliance.vision.inspector import ImageInspector
from appliance.vision.settings import CageViews, WholeViews


class LineInspector:
    """With one camera, its name and checksum are that camera's."""

    def __init__(self, cameras: Mapping[str, ImageInspector]) -> None:
        self.cameras = cameras
        self.name = ", ".join(of_camera(camera, each.name) for camera, each in cameras.items())
        checksums = [each.checksum for each in cameras.values()]
        self.checksum = checksums[0] if len(cameras) == 1 else hashlib.sha256("".join(checksums).encode()).hexdigest()

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in self.cameras.values())

    @property
    def cautions(self) -> list[str]:
        return [of_camera(camera, caution) for camera, each in self.cameras.items() for caution in each.cautions]

    @property
    def views(self) -> list[CageViews | WholeViews]:
        return [each.views for each in self.cameras.values()]

    def seconds(self, runs: int = 5) -> float:
        """One thread judges a part's frames in turn."""
        return sum(each.seconds(runs) for each in self.cameras.values())

    def inspect_sample(self, files: Sequence[Path]) -> InspectionResult:
        """A further camera's samples are in a folder of its name."""
        return self.cameras.get(files[0].parent.name, self.cameras[MAIN_CAMERA]).inspect_sample(files)

    def follow(self, previous: Self) -> None:
        """The tracker keeps the frozen-frame history."""


def open_inspectors(config: StationFile) -> dict[int, LineInspector]:
    """For each job that has a live bundle for every camera."""
    cameras = {camera: _open_for(camera, config.seen_by(camera)) for camera in config.camera_names}
    jobs = [job for job in config.all_jobs if all(job in inspectors for inspectors in cameras.values())]
    return {job: LineInspector({camera: inspectors[job] for camera, inspectors in cameras.items()}) for job in jobs}


def open_for_samples(config: StationFile, job: int) -> LineInspector:
    jobs = {camera: config.seen_by(camera).all_jobs[job] for camera in config.camera_names}
    return LineInspector({camera: ImageInspector(each, each.views, config.threads) for camera, each in jobs.items()})


def _open_for(camera: str, config: StationFile) -> dict[int, ImageInspector]:
    """A camera that can never say that it is simulated need not connect for a simulated bundle to be refused."""
    try:
        inspectors = vision.open_inspectors(config, config.threads, Repeats(0))  # The tracker finds frozen frames.
        for number, each in inspectors.items():
            _require_outline(number, each, config)
            if each.needs_colour and (why := config.camera.grey_because):
                raise InputError(
                    f"'{each.name}' was made for colour, and {why}, or teach it on this camera's pictures."
                )
            if not config.camera.may_be_simulated:
                each.require_sensor(simulated=False)
    except InputError as error:
        if camera == MAIN_CAMERA:
            raise
        raise InputError(f"cameras.{camera}: {error}") from None
    return inspectors


def _require_outline(number: int, inspector: ImageInspector, config: StationFile) -> None:
    job = inspector.job
    if isinstance(job.views, CageViews) and not (inspector.checks_outline or job.without_outline):
        raise InputError(
            f"job {config.job_label(number)}: with no outline, a part of another shape or length can pass. "
            "Give the job an 'outline' or a taught bundle, which learns one, "
            "or accept that with 'without_outline: true'."
        )
