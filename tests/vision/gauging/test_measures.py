"""Against the second renderer. Errors are in micrometres."""

import cmath
import math

import cv2
import numpy as np
import pytest

from appliance.records import InspectionResult, Verdict, cause_classes
from appliance.vision.gauging.gauge import Gauge
from appliance.vision.jobs import InspectionSettings
from tests.vision.gauging.backlit import Optics, Part, cage_frame, single_frame

ONE = {"kind": "whole", "mm_per_px": 0.03}
CAGE = {"width": 1024, "height": 512, "quality": {"min_level": 0, "max_saturated": 1, "max_edge_px": 6}}
STEPPED = (
    *((0, 5.213), (0.15, 5.513), (1.3, 5.513), (1.3, 4.677), (2.3, 4.677), (2.9, 5.481)),
    *((7.4, 5.391), (8.6, 3.991), (10.17, 3.991), (10.17, 3.1), (11.873, 3.1)),
)
TRUTH = {
    "body": ({"measure": "diameter", "height_mm": 5.15}, 5.436),
    "groove": ({"measure": "min_diameter", "zone": "head"}, 4.677),
    "neck": ({"measure": "max_diameter", "zone": [8.8, 12.5]}, 3.991),
    "length": ({"measure": "length"}, 11.873),
    "shoulder": ({"measure": "step", "zone": [7, 9], "diameter_mm": 4.691}, 8.0),
    "spigot": ({"measure": "step", "zone": [9.5, 11]}, 10.17),
    "runout": ({"measure": "runout", "height_mm": 11, "datum": [3.2, 7.2]}, 0),
}
DIMENSIONS = {name: keys for name, (keys, _) in TRUTH.items()}
PASS = InspectionResult(Verdict.PASS)


def gauge(views, dimensions=DIMENSIONS, **keys):
    job = InspectionSettings(
        subject="x", views=views, dimensions=dimensions, rules={"zones": {"head": [0.5, 3]}}, **keys
    )
    return Gauge(job, job.views)


def errors(views, frames):
    """As [frame, dimension]."""
    measure = gauge(views).of_frame
    values = [measure(frame).values for frame in frames]
    return 1000 * np.array([[each[name] - truth for name, (_, truth) in TRUTH.items()] for each in values])


@pytest.fixture
def random():
    return np.random.default_rng(18)


@pytest.fixture(scope="module")
def frame():
    return single_frame(Part(STEPPED), Optics(), np.random.default_rng(3))


@pytest.mark.parametrize(
    "optics",
    [
        Optics(blur_px=0.4, tilt_deg=0, noise=1.5),
        Optics(blur_px=1.2, lens="disc", noise=4, tilt_deg=2.5),
        Optics(lens="sharpened", gamma=2.2, black=15),
        Optics(lens="halo", uneven=0.35, front_light=170, backlight=240),
        Optics(blur_px=0.9, dust=8, backlight=150),
    ],
)
def test_one_view_meets_the_targets_with_no_gauge_pin(optics, random):
    found = errors(ONE, [single_frame(Part(STEPPED), optics, random) for _ in range(6)])
    assert abs(found[:, 0].mean()) < 1.5 and found[:, 0].std() < 1
    assert np.abs(found).max() < 8


def test_a_burnt_out_backlight_is_allowed_for_until_it_hides_the_edge(random):
    found = errors(ONE, [single_frame(Part(STEPPED), Optics(backlight=310), random) for _ in range(6)])
    assert abs(found[:, 0].mean()) < 3 and found[:, 0].std() < 2
    glaring = gauge(ONE).of_frame(single_frame(Part(STEPPED), Optics(backlight=1200), random))
    assert not glaring.values and "burnt out" in glaring.unmeasured["body"]


@pytest.mark.parametrize("look", [{}, {"polished": True, "dark_px": 40}])
def test_the_cage_meets_them_under_dust_uneven_light_and_tilt(look, random):
    optics = Optics(blur_px=0.8, uneven=0.3, dust=4, tilt_deg=2, front_light=120)
    found = errors(CAGE | {"look": look}, [cage_frame(Part(STEPPED), optics, random) for _ in range(3)])
    assert np.abs(found[:, 0]).max() < 1.5 and np.abs(found).max() < 5


@pytest.mark.parametrize(("oval_deg", "shown"), [(0, 0.04), (90, 0.04), (30, 0.02)])
def test_ovality_is_what_two_directions_show(oval_deg, shown, random):
    part = Part(STEPPED, ovality=0.04, oval_deg=oval_deg)
    dimensions = {"oval": {"measure": "ovality", "height_mm": 5.15}, "body": DIMENSIONS["body"]}
    values = gauge(CAGE, dimensions).of_frame(cage_frame(part, Optics(), random)).values
    assert values == pytest.approx({"oval": shown, "body": 5.436}, abs=0.0015)


def test_the_cage_sees_runout_in_any_direction_and_one_view_only_sideways(random):
    part = Part(STEPPED, eccentric=cmath.rect(0.05, math.radians(120)), bent_from=8)
    assert gauge(CAGE).of_frame(cage_frame(part, Optics(), random)).values["runout"] == pytest.approx(0.1, abs=0.002)
    assert gauge(ONE).of_frame(single_frame(part, Optics(), random)).values["runout"] == pytest.approx(0.05, abs=0.002)


def test_a_round_nose_and_a_part_that_lies_askew_have_their_true_length(random):
    nose = [(9 + 2.5 * math.sin(turn), 5 * math.cos(turn)) for turn in np.linspace(0, math.pi / 2, 40)]
    pixels = single_frame(Part(((0, 5), *nose)), Optics(), random, tilt=complex(0.15, 0.025))
    dimensions = {"length": {"measure": "length"}, "body": {"measure": "diameter", "height_mm": 4}}
    values = gauge(ONE | {"base": "left"}, dimensions).of_frame(np.rot90(pixels, -1)).values
    assert values["length"] == pytest.approx(11.5, abs=0.008) and values["body"] == pytest.approx(5, abs=0.0015)


def test_a_thin_flange_and_a_narrow_groove_are_not_taken_for_dust(random):
    corners = ((0, 4), (4, 4), (4, 5), (4.25, 5), (4.25, 4), (7, 4), (7, 3.9), (7.25, 3.9), (7.25, 4), (11, 4))
    dimensions = {name: {"measure": name, "zone": [2, 9]} for name in ("min_diameter", "max_diameter")}
    for views, render in ((ONE, single_frame), (CAGE, cage_frame)):
        values = gauge(views, dimensions).of_frame(render(Part(corners), Optics(tilt_deg=0.3), random)).values
        assert values == pytest.approx({"min_diameter": 3.9, "max_diameter": 5}, abs=0.004)


def test_out_of_tolerance_rejects_with_the_name_and_value_and_a_limit_itself_is_within(frame):
    value = gauge(ONE).of_frame(frame).values["body"]

    def judged(**limits):
        return gauge(ONE, {"body": DIMENSIONS["body"] | limits}).of_frame(frame).added_to(PASS)

    assert judged(min_mm=value, max_mm=value) == InspectionResult(Verdict.PASS, dimensions={"body": value})
    for limits, how in (({"max_mm": 5.43}, "over 5.43"), ({"min_mm": 5.44}, "under 5.44")):
        result = judged(**limits)
        assert (result.verdict, result.reason) == (Verdict.REJECT, f"body at {value:.4f} mm is {how}")
        assert cause_classes(result.reason, result.findings) == {"body"} and result.dimensions == {"body": value}


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"measure": "diameter", "height_mm": 15}, "only 11.9 mm long"),
        ({"measure": "max_diameter", "zone": [11, 20]}, "off the part"),
        ({"measure": "step", "zone": [8.8, 9.9]}, "no step shows"),
        ({"measure": "step", "zone": [7, 9], "diameter_mm": 6}, "no step shows"),
        ({"measure": "step", "zone": [0.5, 9], "diameter_mm": 5}, "more than one step"),
    ],
)
def test_what_cannot_be_measured_is_a_fault_and_the_rest_keep_their_values(frame, keys, why):
    result = gauge(ONE, {"odd": keys, "length": {"measure": "length"}}).of_frame(frame).added_to(PASS)
    assert result.verdict is Verdict.FAULT and list(result.dimensions) == ["length"]
    assert result.reason.startswith("cannot measure odd: ") and why in result.reason


def smeared(frame):
    """Both edges are soft over 2 mm round the body's height."""
    frame = frame.copy()
    frame[240:320] = cv2.blur(frame[240:320], (41, 1))
    return frame


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 3), "blurred"),
        (lambda frame: frame[:400], "cut off"),
        (lambda frame: np.vstack([frame, frame]), "crowded"),
        (lambda frame: np.full_like(frame, 220), "empty"),
        (lambda frame: 255 - frame, "empty"),
        (smeared, "no edge shows"),
    ],
)
def test_a_frame_that_does_not_show_the_edge_gives_no_value(frame, spoil, why):
    result = gauge(ONE, {"body": DIMENSIONS["body"]}).of_frame(spoil(frame)).added_to(PASS)
    assert (result.verdict, result.dimensions) == (Verdict.FAULT, {}) and why in result.reason


@pytest.mark.filterwarnings("error")
def test_any_picture_gives_values_or_says_why_not(frame, random):
    measure = gauge(ONE).of_frame
    for _ in range(40):
        pixels = frame.copy()
        for _ in range(random.integers(1, 5)):
            centre, axes = random.integers((60, 40), (260, 470)), random.integers(2, 90, 2)
            cv2.ellipse(pixels, centre.tolist(), axes.tolist(), 0, 0, 360, int(random.choice([8, 120, 225, 255])), -1)
        gauged = measure(pixels)
        assert gauged.values.keys() ^ gauged.unmeasured.keys() == DIMENSIONS.keys()


def test_one_view_is_held_to_an_outline_too(frame):
    measure = gauge(ONE, {}, outline={"points_mm": STEPPED}).of_frame
    assert [measure(pixels).misfit for pixels in (frame, frame[::-1])] == ["", "upside-down part"]
