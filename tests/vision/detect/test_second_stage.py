"""The shipped cartridge bundle's second stage, and the policy around it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from appliance.errors import InputError
from appliance.records import Detection
from appliance.sim.cartridges.parts import Cartridges, Mark
from appliance.sim.cartridges.synthetic import left_out_test_set
from appliance.vision.cage.surface import Surface
from appliance.vision.detect.bundle import SECOND_STAGE, load_bundle
from appliance.vision.detect.detector import Detector
from appliance.vision.detect.second_stage import CANDIDATES, MOST_SPOTS, SecondStage, run_first_stage

BUNDLE = load_bundle("cartridge")


@pytest.fixture(scope="module")
def surface_with():
    supply = Cartridges(seed=33, defect_share=0)
    return lambda *marks: Surface.of(supply.render(replace(supply.part(0), defects=marks, blemishes=())), supply.views)


def seeing(*spots):
    """A detector that finds `spots` in view 0: each is a share of the threshold, a row and a size."""
    detector, threshold = Detector(BUNDLE, 1), BUNDLE.thresholds["dent"]
    found, detect = [Detection("dent", k * threshold, (70, y, 70 + n, y + n)) for k, y, n in spots], detector.detect
    detector.detect = lambda *given: [
        replace(seen, detections=() if view else found) for view, seen in enumerate(detect(*given))
    ]
    return detector


def test_a_dent_that_the_detector_missed_is_found_and_measured(surface_with):
    surface = surface_with(Mark("dent", 14, 200, 0.3, 5))
    (finding,) = surface.findings(SecondStage(BUNDLE)(seeing(), surface)[0])
    assert (finding.label, finding.views) == ("dent", (2,))
    assert (finding.height_mm, finding.size_mm) == pytest.approx((14, 0.3), abs=0.12)
    assert finding.angle_deg == pytest.approx(200, abs=1.5)


def test_dust_is_told_from_a_stain_that_holds_as_much_light(surface_with):
    surface = surface_with(Mark("speck", 10, 10, 0.09, -8, soft=0.5), Mark("stain", 20, 10, 0.21, -3))
    (finding,) = surface.findings(SecondStage(BUNDLE)(Detector(BUNDLE, 1), surface)[0])
    assert (finding.label, round(finding.height_mm)) == ("stain", 20)


@pytest.mark.parametrize(("share", "size", "stands"), [(1.3, 5, True), (1.1, 5, False), (1.1, 30, True)])
def test_only_what_is_doubtful_and_small_can_be_overruled(surface_with, share, size, stands):
    found, _ = SecondStage(BUNDLE)(seeing((share, 300, size)), surface_with())
    assert sum(map(len, found)) == stands


def test_the_work_is_bounded_and_a_spot_beyond_it_is_held_to_the_threshold(surface_with):
    spots = [(1.1, 100 + 30 * k, 5) for k in range(MOST_SPOTS + 2)]
    first = run_first_stage(seeing(*spots, (0.9, 600, 5)), surface_with())
    assert (len(first.places), sum(map(len, first.kept))) == (MOST_SPOTS + CANDIDATES, 2)
    assert np.isfinite(first.places).all()


def test_a_bundle_whose_close_look_is_changed_or_lost_is_refused(tmp_path):
    replace(BUNDLE, folder=tmp_path).save()
    assert load_bundle(tmp_path).checksum == BUNDLE.checksum
    (tmp_path / SECOND_STAGE).write_bytes(BUNDLE.model)
    with pytest.raises(InputError, match="does not match the checksum"):
        load_bundle(tmp_path)
    (tmp_path / SECOND_STAGE).unlink()
    with pytest.raises(InputError, match="is missing"):
        load_bundle(tmp_path)


def test_a_bundle_without_a_close_look_has_the_checksum_that_journals_know_it_by():
    released = load_bundle(Path(__file__).parents[2] / "released/bundle-close-look")
    plain = replace(released, manifest=released.manifest.model_copy(update={"close_look": None}))
    assert plain.checksum == "cb7ce959c8a2414b35f6f602192bad22fb0456aaa16e819582a98e1050c2f3b7" != released.checksum


@pytest.mark.slow
def test_polished_parts_in_a_look_that_was_left_out_of_training_are_sorted():
    second_stage, detector = SecondStage(BUNDLE), Detector(BUNDLE, 1)
    wrong = [any(second_stage(detector, surface)[0]) != any(labels) for surface, labels in left_out_test_set(60, 901)]
    assert len(wrong) >= 58 and sum(wrong) <= 5
