"""The keys with which a station file runs a given bundle."""

from contextlib import suppress
from typing import Any

import yaml

from appliance.errors import InputError
from appliance.vision.detect.bundle import Bundle, load_bundle
from appliance.vision.detect.taught import taught_in
from appliance.vision.jobs import OUTLINE_TEXT, Job
from appliance.vision.settings import BINNING, LEARNT, CageViews, WholeViews

NO_OUTLINE_TEXT = """\
without_outline: true   # A part of another shape can pass. Put your part's `outline` here, or a `taught` bundle
"""


def views_of(job: Job, views: CageViews | WholeViews) -> CageViews | WholeViews:
    """The views as a job's inspector has them, for cutting frames elsewhere.

    They stay as they are if it has no bundle.
    """
    with suppress(InputError):
        if isinstance(views, CageViews) and job.model and (taught := taught_in(load_bundle(job.taught or job.model))):
            return taught.views_for(views)
    return views


def fitting_keys(bundle: Bundle, model: str) -> str:
    """As YAML. `model` is how the file is to name the bundle."""
    origin = bundle.origin
    taught = taught_in(bundle)
    keys: dict[str, Any] = {"model": model, "subject": origin.subject}
    if origin.sensor == "mmwave":
        return yaml.safe_dump({"model": model}, allow_unicode=True)
    if origin.sensor != "cage":
        views: dict[str, Any] = {"kind": "whole", "sensor": origin.sensor, "mm_per_px": origin.mm_per_px}
        if framing := taught and taught.framing:
            views |= {"width": framing.size[0], "height": framing.size[1]} if framing.fixed else {}
            views |= framing.model_dump(mode="json", include={"region", "mask"})
        keys["views"] = {key: value for key, value in views.items() if value}
    else:
        cage = (taught and taught.cage) or CageViews()
        stated = cage.model_dump(mode="json", exclude=LEARNT, exclude_defaults=True)
        scale = origin.mm_per_px / BINNING if origin.mm_per_px else cage.mm_per_px
        keys["views"] = {"width": cage.width, "height": cage.height, **stated, "mm_per_px": scale}
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    if origin.sensor != "cage" or (taught and taught.outline):
        return text
    return text + (OUTLINE_TEXT if model == "cartridge" else NO_OUTLINE_TEXT)
