"""Judges for a bundle that is being tried out. It stands where a promotion would put it, and acts on nothing."""

from typing import Any

from appliance.config.sections import Sections
from appliance.detect.bundle import load_bundle
from appliance.errors import InputError
from appliance.station.choices import place_for


def job_with(config: Sections, model: str, job: int) -> Any:
    """The job's settings with this bundle."""
    own = config.numbered(job)
    return own.model_copy(update={place_for(own, load_bundle(model).manifest.arch): model})


def open_candidate(config: Any, model: str, job: int) -> Any:
    """A `Judge`, or a kiosk's `BodyJudge`, on one thread."""
    if config.kind == "kiosk":
        from appliance.station.kiosk.screen import BodyJudge

        return BodyJudge(config, model, 1)
    from appliance.station.judge import Judge

    return Judge(job_with(config, model, job), config.views, 1)


def open_for_samples(config: Any, model: str | None, job: int) -> Any:
    """A `Judge`, or a kiosk's `Screen`, with this bundle or else the live one."""
    chosen = job_with(config, model, job) if model else config.numbered(job)
    if not chosen.model:
        raise InputError("has no live bundle. Give --model BUNDLE.")
    if config.kind == "kiosk":
        from appliance.station.kiosk.screen import Screen

        return Screen(chosen, config.threads)
    from appliance.station.judge import Judge

    return Judge(chosen, config.views, config.threads)
