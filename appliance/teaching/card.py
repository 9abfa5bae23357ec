"""What was taught, for the terminal and for the bundle's card."""

from textwrap import indent
from typing import Any

import numpy as np

from appliance.config.fitting import fitting_keys
from appliance.datasets.report import table
from appliance.detect.bundle import CARD
from appliance.detect.taught import THRESHOLD
from appliance.teaching.lesson import Lesson


def summary(lesson: Lesson) -> dict[str, Any]:
    taught, origin = lesson.taught, lesson.bundle.origin
    return {
        "out": str(lesson.bundle.folder),
        "input": "whole pictures" if taught.patches else "cage frames" if taught.cage else "cage views",
        "sensor": origin.sensor,
        "subject": origin.subject,
        "simulated": origin.simulated,
        "parts": len(lesson.scores),
        "threshold": THRESHOLD,
        "false_rejects": lesson.false_rejects,
        "held_out_rejected": sum(score >= THRESHOLD for score in lesson.scores.values()),
        "outline": taught.outline and taught.outline.model_dump(),
        "suspects": lesson.suspects,
        "warnings": lesson.warnings,
    }


def facts(lesson: Lesson) -> str:
    told, scores = summary(lesson), list(lesson.scores.values())
    rows = [
        *lesson.bundle.origin.facts(),
        ("data", f"{'simulated' if told['simulated'] else 'real'}: {told['parts']} good parts, as {told['input']}"),
        ("left out as suspect", len(lesson.suspects)),
        ("features", "DINOv2 ViT-S/14 (Meta AI, Apache-2.0), INT8" if lesson.taught.patches else "fixed filters, INT8"),
        ("threshold", f"{THRESHOLD}, set for a false-reject rate of {100 * lesson.false_rejects:g}%"),
        ("held-out scores", f"median {np.median(scores):.2f}, highest {max(scores):.2f}"),
        ("held-out parts rejected", f"{told['held_out_rejected']} of {told['parts']}"),
    ]
    return table([("fact", "value"), *rows])


def station_keys(lesson: Lesson, model: str) -> str:
    return indent(fitting_keys(lesson.bundle, model).rstrip(), "    ")


def write_card(lesson: Lesson, command: str) -> None:
    bundle = lesson.bundle
    parts = [
        f"# {bundle.name}",
        *["Taught on simulated data: it cannot judge real items."] * bundle.origin.simulated,
        facts(lesson),
        "It was shown no defect, so what it misses is unknown until `linesift eval` has scored it on bad parts.",
        f"## Recipe\n\n    {command}",
        f"## Station file\n\n{station_keys(lesson, bundle.name)}",
    ]
    (bundle.folder / CARD).write_text("\n\n".join(parts) + "\n", "utf-8", "replace")
