from dataclasses import replace

import numpy as np
import pytest
import yaml
from pydantic import ValidationError

from appliance.errors import InputError
from appliance.records import Verdict
from appliance.sim.cartridges.parts import CASE, Cartridges, Mark
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.detector import Detector
from appliance.vision.detect.second_stage import SecondStage
from appliance.vision.inspector import open_inspectors
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

STAIN = Mark("stain", 20, 45, 1.0, -10)
WHOLE = {"views": {"kind": "whole", "sensor": "cage"}, "outline": None, "rules": {}}


def inspection(**changes):
    return InspectionSettings.model_validate(yaml.safe_load(INSPECTION_TEXT) | changes)


def judge_for(**changes):
    return open_inspectors(inspection(**changes), threads=1)[0]


@pytest.fixture(scope="module")
def supply():
    return Cartridges(seed=21, defect_share=0)


@pytest.fixture(scope="module")
def frame(supply):
    return lambda *defects, **changes: supply.render(replace(supply.part(1), defects=defects, **changes))


def test_the_shipped_bundle_sorts_fresh_parts():
    supply, judge = Cartridges(seed=22, defect_share=0.5), judge_for()
    parts = [supply.part(number) for number in range(60)]
    verdicts = [judge(supply.render(part), simulated=True).verdict for part in parts]
    assert Verdict.FAULT not in verdicts
    assert (
        sum((verdict is Verdict.REJECT) != part.defective for part, verdict in zip(parts, verdicts, strict=True)) <= 3
    )


def test_a_defect_across_two_views_is_one_finding_with_its_place(frame):
    inspection = judge_for()(frame(STAIN), simulated=True)
    (finding,) = inspection.findings
    assert (inspection.verdict, inspection.reason, finding.views, finding.zone) == ("reject", "stain", (0, 1), "body")
    assert (finding.height_mm, finding.size_mm) == pytest.approx((20, 1.0), abs=0.2)
    assert finding.angle_deg == pytest.approx(45, abs=2)


def test_a_rule_excuses_a_small_stain_and_keeps_it_on_record(frame):
    judge = judge_for(rules={"findings": [{"action": "accept", "label": "stain", "under_mm": 1.5}]})
    small, large = (judge(frame(replace(STAIN, size_mm=size)), True) for size in (1, 2.5))
    assert (small.verdict, len(small.findings), large.verdict) == ("pass", 1, "reject")


def test_a_broad_mark_rejects_whatever_the_networks_say(frame, monkeypatch):
    judge = judge_for()
    monkeypatch.setattr(SecondStage, "__call__", lambda *_: ([[]] * 4, 0.0))
    for mark in (Mark("stain", 15, 0, 9, -15), Mark("stain", 36, 0, 2.9, 3.8), Mark("stain", 20, 100, 2.5, -2.5)):
        assert judge(frame(mark), True).reason.startswith("large mark")
    assert judge(frame(), True).verdict is Verdict.PASS


@pytest.mark.parametrize("width_mm", [2, 4, 6])
def test_a_dark_band_all_round_rejects(frame, width_mm):
    judge, clean = judge_for(), frame(lift_mm=0)
    for height_mm in (39 - width_mm / 2, 28, 7, 18):
        middle, half = round(768 + (19.5 - height_mm) / 0.03), round(width_mm / 0.06)
        banded = clean.copy()
        banded[middle - half : middle + half] = 0.75 * clean[middle - half : middle + half]
        inspection = judge.stored(banded)
        assert inspection.reason.startswith("band")
        assert float(inspection.reason.split()[-1]) == pytest.approx(height_mm, abs=width_mm / 2)
    allowed = judge_for(views={"max_band": 0.4}).stored(banded)
    # To the detector, the narrowest band is a stain.
    assert allowed.verdict is Verdict.PASS or (width_mm, allowed.reason) == (2, "stain")


def test_each_job_holds_parts_to_its_own_outline(frame):
    trimmed = (*CASE[:-1], (36.5, 6.4))
    job = {"model": "cartridge", "subject": "cartridge", "outline": {"points_mm": trimmed}}
    judges = open_inspectors(inspection(jobs={7: job}), threads=1)
    assert judges[0](frame(shape=trimmed), True).reason.startswith("short part")
    assert judges[7](frame(shape=trimmed, number=2), True).verdict is Verdict.PASS
    assert judges[7](frame(), True).reason.startswith("wrong part")
    assert judges[0](frame(), True).reason.startswith("frozen"), "a job change must not forget the last frames"


def test_a_simulated_bundle_passes_nothing_from_a_real_sensor(frame):
    inspection = judge_for()(frame())
    assert inspection.verdict is Verdict.FAULT and "simulated" in inspection.reason


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"subject": "washer"}, "subject 'cartridge'"),
        ({"views": {"mm_per_px": 0.05}}, "mm a pixel"),
        (WHOLE | {"views": "whole"}, "sensor 'cage'"),
        ({"rules": {"findings": [{"action": "accept", "label": "stian"}]}}, "dent, stain"),
        (WHOLE | {"rules": {"findings": [{"action": "accept", "under_mm": 1}]}}, "needs the scale"),
    ],
)
def test_a_bundle_or_rule_that_does_not_fit_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        judge_for(**changes)


@pytest.mark.parametrize(
    "changes", [{"job": 3}, {"views": "whole"}, {"views": {"strips": [{"start": 0, "end": 99, "angle_deg": 0}]}}]
)
def test_settings_that_cannot_work_are_refused(changes):
    with pytest.raises(ValidationError):
        inspection(**changes)


def test_whole_frames_are_judged_as_they_are(frame):
    judge, views = judge_for(**WHOLE), Surface.of(frame(replace(STAIN, angle_deg=0)), Cartridges.views).views
    shown = (views[0], views[2], views[2], np.zeros_like(views[0]), views[2][100:300])
    assert [judge(pixels, True).verdict for pixels in shown] == ["reject", "pass", "fault", "fault", "pass"]


def test_nothing_that_goes_wrong_is_a_pass(frame, monkeypatch):
    judge = judge_for()
    for pixels in (None, np.zeros((0, 0), np.uint8), np.zeros((1536, 2048)), np.zeros((1536, 2048, 4), np.uint8)):
        assert judge(pixels, True).verdict is Verdict.FAULT
    monkeypatch.setattr(Detector, "detect", lambda *_: 1 / 0)
    assert judge(frame(), True).reason.startswith("internal error")
