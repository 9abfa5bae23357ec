"""Times the work that limits each station, and turns it into a rate that this box holds for a whole shift."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import yaml

from appliance.errors import InputError
from appliance.imaging import Reconstructor, plan, project
from appliance.imaging.baseline import baseline_seconds, best_seconds
from appliance.imaging.reference import KINDS, rig
from appliance.inspector import NO_BUNDLE
from appliance.runtime.kind import SustainedRate
from appliance.runtime.settings import Sections
from appliance.stations.table import kind_of
from appliance.vision import inspector
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

JOBS = len(KINDS) + 2
RUNS = 15


def time_jobs(threads: int) -> Iterator[tuple[str, float]]:
    """Each reference job and its seconds, N first."""
    yield "N: flat panel by SciPy, two threads", baseline_seconds(runs=3)
    for kind in KINDS:
        scanner = rig(kind)
        reconstructor = plan(scanner.aperture, scanner.grid, threads=threads)
        job = partial(_image, reconstructor, np.ones(scanner.aperture.shape, np.complex64))
        yield f"{kind} scan, echo to projection", best_seconds(job, 3)
    inspection = InspectionSettings.model_validate(yaml.safe_load(INSPECTION_TEXT))
    yield "cage frame, pixels to verdict", inspector.open_inspectors(inspection, threads)[0].seconds(RUNS)


def sustained_rate(config: Sections, beside_s: float, own_belt: bool) -> SustainedRate:
    """`beside_s` is other work that a line's box does for each part. Without `own_belt`, its belt is built to suit."""
    kind = kind_of(config)
    if not (inspectors := kind.open_inspectors(config)):
        raise InputError(f"{NO_BUNDLE}.")
    try:
        return kind.sustained_rate(config, inspectors, beside_s, own_belt)
    except InputError as error:  # The deadline is missed at any rate.
        return SustainedRate(0, None, str(error))


def _image(reconstructor: Reconstructor, echo: np.ndarray) -> np.ndarray:
    return project(reconstructor.form(echo))
