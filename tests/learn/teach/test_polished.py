"""Polished metal in the cage, taught with the guide's commands and nothing edited."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from appliance.images import write_image
from appliance.records import Verdict
from appliance.sim.cartridges.catalogue import Product
from appliance.sim.cartridges.parts import Mark, Wear
from appliance.vision.cage.appearance import cage_for
from appliance.vision.cage.surface import Surface
from appliance.vision.fitting import views_of
from appliance.vision.inspector import open_inspectors
from appliance.vision.jobs import InspectionSettings
from appliance.vision.settings import CageViews

SETUPS = {
    "faded flanks and a dark tip": Product(shape="round", finish="polished", lamps="bars"),
    "burnt out and backlit": Product(shape="pistol", finish="polished", lamps="glare", background="backlight"),
}


class Line:
    def __init__(self, product, printed):
        self.supply, self.keys = product.supply(9, 0), {key: printed[key] for key in ("model", "subject", "views")}
        self.judge = self.judge_with()

    def judge_with(self, **views):
        return open_inspectors(InspectionSettings.model_validate(self.keys | {"views": self.keys["views"] | views}), 1)[
            0
        ].stored

    def frame(self, number=0, **changes):
        return self.supply.render(replace(self.supply.part(number), **changes))


@pytest.fixture(scope="module", params=SETUPS)
def line(request, tmp_path_factory, linesift):
    root, tray = tmp_path_factory.mktemp("polished"), SETUPS[request.param].supply(8, 0)
    for number in range(16):
        write_image(root / "good" / f"{number}.bmp", tray.render(tray.part(number)))
    result = linesift("teach", root / "good", "--out", root / "taught", "--threads", 1)
    assert result.exit_code == 0, result.output
    printed = yaml.safe_load(linesift("init", "line", "--model", root / "taught").stdout)
    return Line(SETUPS[request.param], printed | {"model": str(root / "taught")})


def test_good_parts_pass(line):
    verdicts = [line.judge(line.frame(number)).verdict for number in range(6)]
    assert Verdict.FAULT not in verdicts
    assert verdicts.count(Verdict.PASS) >= 5


@pytest.mark.parametrize("mark", [Mark("dent", 12, 100, 0.6, 8), Mark("stain", 7, 190, 0.6, -16)])
def test_a_small_defect_rejects_and_is_placed(line, mark):
    inspection = line.judge(line.frame(1, defects=(mark,)))
    assert inspection.verdict is Verdict.REJECT
    assert inspection.findings[0].height_mm == pytest.approx(mark.height_mm, abs=0.7)
    assert inspection.findings[0].angle_deg == pytest.approx(mark.angle_deg, abs=8)


def test_broad_marks_reject(line):
    for mark in (Mark("stain", 12, 10, 7, -20, soft=0.4), Mark("dent", 12, 10, 4, 8)):
        assert line.judge(line.frame(2, defects=(mark,))).verdict is Verdict.REJECT
    banded = line.frame(2)
    part = np.abs(banded[800:870].astype(int) - banded[0, ::512].repeat(512)) > 12
    banded[800:870][part] = 0.7 * banded[800:870][part]
    assert line.judge(banded).verdict is Verdict.REJECT


def test_a_part_of_another_shape_rejects(line):
    shape = np.array(line.supply.part(3).shape)
    turned = np.column_stack([shape[-1, 0] - shape[::-1, 0], shape[::-1, 1]])
    for other in (shape * (0.95, 1), shape * (1, 0.91), turned):
        assert line.judge(line.frame(3, shape=tuple(map(tuple, other)))).verdict is not Verdict.PASS


def test_a_spoilt_frame_still_faults(line):
    pixels, noise = line.frame(4), np.random.default_rng(0).normal(0, 1, (1536, 2048))
    crowded = pixels.copy()
    crowded[20:90] = pixels[800:870]
    for cause, spoilt in [
        ("blurred", (cv2.GaussianBlur(pixels, (0, 0), 2) + noise).clip(0, 255).astype(np.uint8)),
        ("blurred", cv2.blur(pixels, (9, 1))),
        ("blurred", cv2.blur(pixels, (1, 9))),
        ("dark", line.supply.render(line.supply.part(4), wear=Wear(lamp=0.3))),
        ("blown out", cv2.convertScaleAbs(pixels, alpha=2.5)),
        ("empty", line.supply.render(None)),
        ("crowded", crowded),
        ("cut off", np.roll(pixels, 130, axis=1)),
    ]:
        inspection = line.judge(spoilt)
        assert (inspection.verdict, cause in inspection.reason.split(":")[0]) == (Verdict.FAULT, True), (
            inspection.reason
        )


def test_a_limit_in_the_station_file_wins_and_the_others_are_still_the_bundle_s(line):
    assert line.judge_with(quality={"min_level": 200})(line.frame()).reason.startswith("dark")
    assert line.judge_with(quality={"min_level": 1})(line.frame()).verdict is not Verdict.FAULT


def test_frames_are_cut_for_review_and_training_as_the_judge_cuts_them(line):
    inspection = InspectionSettings.model_validate(line.keys)
    assert Surface.of(line.frame(), views_of(inspection, inspection.views)).cage.look.polished


def test_a_satin_part_keeps_the_views_that_trained_bundles_know():
    supply = Product().supply(0, 0)
    assert cage_for([supply.render(supply.part(n)) for n in range(3)], None, None).look == CageViews().look


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [("blurred", lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 4)), ("dark", lambda pixels: pixels // 6)],
)
def test_a_set_up_that_cannot_work_is_refused_for_its_true_cause(linesift, tmp_path, cause, spoil):
    supply = Product(shape="pistol", finish="polished").supply(0, 0)
    for number in range(4):
        write_image(tmp_path / "good" / f"{number}.bmp", spoil(supply.render(supply.part(number))))
    result = linesift("teach", tmp_path / "good", "--out", tmp_path / "taught")
    assert result.exit_code == 2
    assert f"{cause}: " in result.stderr
