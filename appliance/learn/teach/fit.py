"""From a training set to a bundle and its card."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from appliance.learn.datasets.sample import listing
from appliance.learn.report import Facts, new_card
from appliance.learn.teach.cage import cage_warnings, learn_cage
from appliance.learn.teach.limit import limit_between, parts_wanted, suspects
from appliance.learn.teach.marks import Marks
from appliance.learn.teach.method import Example, Fitted, Method, some_of
from appliance.learn.teach.training_set import LEAST_PARTS, TrainingSet
from appliance.learn.teach.whole import Whole
from appliance.learn.thresholds import THRESHOLD_HEADING, rates
from appliance.vision.detect.bundle import NO_BAD_PART, Bundle, Manifest
from appliance.vision.detect.taught import LABEL, METADATA, THRESHOLD, Taught
from appliance.vision.fitting import fitting_keys
from appliance.vision.settings import VIEWS

# From a training set to a bundle.
#
# Invariants:
# - The threshold and the reported rates come only from parts that were scored by what was learnt without them.
# - A good part that stands far out from the rest is named and not learnt, for it would teach that its defect is good.
# - No bundle is made that passes plain defects, painted onto its own good parts.
# - The same training set and options give the same bundle.

FALSE_REJECTS, FALSE_REJECTS_WITH_BAD_PARTS, FALSE_REJECTS_IN_THE_CAGE = 0.05, 0.04, 0.02
FALSE_REJECTS_WHEN_POLISHED = 0.01
"""Waviness and tilt have a longer tail than a training set shows, and a defect that shows at all stands far out."""
_ROUNDS = 3
_LEAST_MARGIN = 0.05
"""Between the usual anomaly score and the limit, for parts that are all alike."""
_PLAIN_DEFECTS, _MOST_PLAIN_PASSED = 12, 0.25


class Blind(Exception):
    """What was learnt passes even plain defects. The message says why."""


@dataclass(frozen=True, slots=True)
class Fit:
    """`good` and `bad` are the held-out scores of the parts that were learnt. `suspects` names those left out.

    `plain` holds the scores of good parts with a plain defect painted on.
    """

    bundle: Bundle
    taught: Taught
    false_rejects: float
    good: dict[Example, float]
    bad: dict[Example, float]
    plain: np.ndarray
    suspects: list[str]
    warnings: list[str]

    @property
    def would_pass(self) -> list[str]:
        return [example.name for example, score in self.bad.items() if score < THRESHOLD]


def teach(parts: TrainingSet, out: Path, false_rejects: float | None, threads: int) -> Fit:
    """The bundle is not yet saved."""
    surfaces = [example.surface for example in parts.good if example.surface]
    names = [example.name for example in parts.good]
    cage, outline, left_out = learn_cage(surfaces, names, LEAST_PARTS) if surfaces else (None, None, {})
    lean = parts.framing is not None and false_rejects is None
    method: Method
    if parts.framing:
        method = Whole(parts.good, parts.bad, parts.framing, threads)
        share = 1.0
        false_rejects = false_rejects or (FALSE_REJECTS_WITH_BAD_PARTS if parts.bad else FALSE_REJECTS)
    else:
        # A line sees four views of each part, so a lone view may reject only a quarter as often.
        share = float(np.mean([len(each.pictures) for each in parts.good])) / VIEWS
        method = Marks(parts.good, parts.bad, threads)
        polished = cage is not None and cage.look.polished
        false_rejects = false_rejects or (FALSE_REJECTS_WHEN_POLISHED if polished else FALSE_REJECTS_IN_THE_CAGE)
    kept, fitted = _without_suspects(method, np.setdiff1d(range(len(names)), list(left_out)), left_out)
    usual = float(np.median(fitted.good))
    limit = max(limit_between(fitted.good, fitted.bad, false_rejects * share, lean), usual + _LEAST_MARGIN)
    taught = Taught(usual=usual, limit=limit, framing=parts.framing, cage=cage, outline=outline)
    good = dict(zip((parts.good[index] for index in kept), taught.score(fitted.good).tolist(), strict=True))
    plain = taught.score(fitted.with_plain_defect(some_of(range(len(kept)), _PLAIN_DEFECTS)))
    _require_sight(plain, good)
    model = fitted.model({METADATA: taught.model_dump_json()})
    manifest = Manifest(
        arch="taught",
        sha256=hashlib.sha256(model).hexdigest(),
        origin=parts.origin,
        preprocess=parts.preprocess,
        classes=(LABEL,),
        rejecting=(LABEL,),
        thresholds={LABEL: THRESHOLD},
        bad_parts=len(parts.bad) + parts.faulted or None,
    )
    bad = dict(zip(parts.bad, taught.score(fitted.bad).tolist(), strict=True))
    if cage and outline:
        bad |= {each: 1.0 for each in parts.bad if each.surface and _unlike(each, taught)}
    warnings = [
        *parts.warnings,
        *(f"{names[index]} may be a bad part, and was not learnt: {why}." for index, why in left_out.items()),
        *_doubts(good, bad, false_rejects, share),
        *(cage_warnings([surfaces[index] for index in kept], cage) if cage else ()),
    ]
    bundle = Bundle(out.absolute(), manifest, model)
    return Fit(bundle, taught, false_rejects, good, bad, plain, [names[index] for index in left_out], warnings)


def _unlike(example: Example, taught: Taught) -> bool:
    """Whether the cage's learnt limits reject a part, whatever its marks."""
    assert example.surface and taught.cage
    surface = replace(example.surface, cage=taught.cage)
    return bool(surface.misfit(taught.outline) or surface.large_mark(()))


def _without_suspects(method: Method, kept: np.ndarray, left_out: dict[int, str]) -> tuple[np.ndarray, Fitted]:
    """The indices of the good parts that were learnt. Suspects are added to `left_out`, with the reason."""
    fitted = method.fit(kept)
    for _ in range(_ROUNDS):
        far = suspects(fitted.good)
        if not far.any() or (~far).sum() < LEAST_PARTS:
            break
        left_out |= dict.fromkeys(kept[far].tolist(), "it differs far more than the rest")
        kept = kept[~far]
        fitted = method.fit(kept)
    return kept, fitted


def _require_sight(plain: np.ndarray, good: dict[Example, float]) -> None:
    passed = int((plain < THRESHOLD).sum())
    if passed > _MOST_PLAIN_PASSED * len(plain):
        raise Blind(
            f"what was learnt would pass {passed} of {len(plain)} good parts with a large blot painted on them, so no "
            "bundle is written. The good pictures differ from each other as much as such a defect does, most of all "
            f"{listing(_highest(good, 0)[:3])}. Look for bad parts among them, hold the light, the background and the "
            "part's place steady, limit the view with 'region' and --station, or give more pictures."
        )


def _highest(scores: dict[Example, float], least: float) -> list[str]:
    return [each.name for each in sorted(scores, key=lambda each: -scores[each]) if scores[each] >= least]


def _doubts(good: dict[Example, float], bad: dict[Example, float], false_rejects: float, share: float) -> list[str]:
    doubts = []
    parts = round(len(good) * share)
    wanted = parts_wanted(false_rejects)
    if parts < wanted:
        doubts.append(
            f"too few images: with {parts} good parts the threshold is uncertain, and more defects may be missed or "
            f"more good parts rejected than stated. Give {max(wanted, 50)} or more."
        )
    if over := _highest(good, THRESHOLD):
        doubts.append(f"learnt as good, but would have been rejected: {listing(over)}. Look for a bad part.")
    if under := [example.name for example, score in bad.items() if score < THRESHOLD]:
        doubts.append(
            f"sorted as bad, but would still pass: {', '.join(under)}. Give more bad parts like these, light their "
            "defects better, or see what a lower threshold costs with 'linesift threshold'."
        )
    return doubts


# What was taught, for the terminal and for the bundle's card.


def summary(fit: Fit) -> dict[str, Any]:
    taught = fit.taught
    origin = fit.bundle.origin
    return {
        "out": str(fit.bundle.folder),
        "input": "whole pictures" if taught.framing else "cage frames" if taught.cage else "cage views",
        "sensor": origin.sensor,
        "subject": origin.subject,
        "simulated": origin.simulated,
        "parts": len(fit.good),
        "bad_parts": len(fit.bad),
        "threshold": THRESHOLD,
        "false_rejects": fit.false_rejects,
        "held_out_rejected": sum(score >= THRESHOLD for score in fit.good.values()),
        "would_pass": fit.would_pass,
        "outline": taught.outline and taught.outline.model_dump(),
        "suspects": fit.suspects,
        "warnings": fit.warnings,
    }


def facts(fit: Fit) -> Facts:
    told = summary(fit)
    framing = fit.taught.framing
    parts = f"{told['parts']} good parts and {told['bad_parts']} bad, as {told['input']}"
    rows = [
        ("data", f"{'simulated' if told['simulated'] else 'real'}: {parts}"),
        ("left out as suspect", len(fit.suspects)),
        ("features", "DINOv2 ViT-S/14 (Meta AI, Apache-2.0), INT8" if framing else "fixed filters, INT8"),
    ]
    if framing:
        rows += [("pictures", f"{'' if framing.fixed else 'about '}{framing.size[0]} x {framing.size[1]}")]
        rows += [("the part is", framing.locator.steps if framing.locator else "not told from its background")]
    rows += [("plain painted defects rejected", f"{(fit.plain >= THRESHOLD).sum()} of {len(fit.plain)}")]
    return rows


def outcome(fit: Fit) -> str:
    """The threshold, and what it does."""
    good, bad = (np.array(list(side.values())) for side in (fit.good, fit.bad))
    intro = f"The threshold is {THRESHOLD}, set to reject about {100 * fit.false_rejects:g}% of good parts."
    parts = [f"{intro} By cross-validation:", rates(good, bad, THRESHOLD)]
    return "\n\n".join([*parts, f"This bundle {NO_BAD_PART}."] if fit.bundle.untested else parts)


def station_keys(fit: Fit, model: str) -> str:
    return indent(fitting_keys(fit.bundle, model).rstrip(), "    ")


def card(fit: Fit, command: str) -> dict[str, bytes]:
    sections = {
        "Recipe": f"    {command}",
        "Station file": station_keys(fit, fit.bundle.name),
        THRESHOLD_HEADING: outcome(fit),
    }
    return new_card(fit.bundle, facts(fit), sections)
