import cv2
import numpy as np
import pytest

from appliance.images import image_files, read_image
from appliance.sim.cartridges.catalogue import Product
from appliance.stations.line.setup.measure import FrameMeter
from appliance.vision.jobs import Job
from appliance.vision.settings import WholeViews


def meter(views):
    return FrameMeter(Job(subject="part", views=views))


def taken(pixels, blur_px=0, gain=1.0):
    """The noise comes after the blur, as a sensor's does."""
    light = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), blur_px) if blur_px else pixels.astype(np.float32)
    return (
        (gain * light + 2 * np.random.default_rng(0).standard_normal(pixels.shape, np.float32))
        .clip(0, 255)
        .astype("u1")
    )


def disc(level=170, background=40):
    return cv2.circle(np.full((300, 400), background, np.uint8), (250, 140), 80, level, cv2.FILLED, cv2.LINE_AA)


def case(**product):
    supply = Product(**product).supply(8, 0)
    return supply.render(supply.part(1))


def kind(measured):
    return measured.warning.partition(":")[0]


@pytest.mark.parametrize("part", ["bottle", "casting", "commutator", "juice", "screw"])
def test_on_real_parts_focus_has_one_peak_and_only_spoilt_frames_are_warned_of(real_data, part):
    whole = meter("whole")
    pictures = [read_image(file) for file in image_files([real_data / "parts" / part / "test/good"])[:8]]
    assert {whole.measure(pixels).warning for pixels in pictures} == {""}
    sweep = [whole.measure(taken(pictures[0], blur_px)) for blur_px in (0, 1, 2, 4, 8, 16)]
    figures = [measured.focus for measured in sweep]
    assert figures == sorted(set(figures), reverse=True) and {kind(each) for each in sweep[-2:]} == {"blurred"}
    assert [kind(whole.measure(taken(pictures[0], gain=gain))) for gain in (0.1, 5)] == ["dark", "blown out"]


def test_the_lamp_does_not_change_the_focus_and_a_smear_one_way_is_blur():
    whole = meter("whole")
    assert whole.measure(taken(disc(), 1, 0.6)).focus == pytest.approx(whole.measure(taken(disc(), 1)).focus, rel=0.05)
    assert kind(whole.measure(taken(cv2.blur(disc(), (17, 1))))) == "blurred"


def test_a_backlight_is_not_blown_out_and_one_burnt_channel_is():
    assert meter("whole").measure(disc(20, 255)).warning == ""
    measured = meter("whole").measure(np.dstack([disc(), disc(), disc(255)]))
    assert kind(measured) == "blown out" and measured.burnt_share == pytest.approx(np.pi * 80**2 / 120_000, rel=0.03)


def test_only_the_inspected_area_is_measured_and_the_outline_is_in_the_frames_pixels():
    pixels = taken(disc(), 5)
    pixels[:, :100] = pixels[20:40, 130:160] = 255
    area = WholeViews(region=(120, 10, 400, 290), mask=[[(125, 15), (165, 15), (165, 45), (125, 45)]])
    measured = meter("whole").measure(pixels, area)
    assert measured.burnt_share == 0 and kind(measured) == "blurred"
    (outline,) = measured.outlines
    assert np.hypot(*(np.array(outline) - (250, 140)).T) == pytest.approx(81, abs=3)


@pytest.mark.parametrize("base", ["bottom", "top", "left", "right"])
def test_a_cages_outlines_lie_on_the_part_whichever_way_it_stands(base):
    pixels = case()[::-1] if base in ("top", "left") else case()
    pixels = np.ascontiguousarray(pixels.T if base in ("left", "right") else pixels)
    measured = meter({"base": base, "width": pixels.shape[1], "height": pixels.shape[0]}).measure(pixels)
    assert measured.warning == "" and [strip.angle_deg for strip in measured.strips] == [0, 90, 180, 270]
    drawn = cv2.fillPoly(np.zeros_like(pixels), [np.rint(each).astype(np.int32) for each in measured.outlines], 1) > 0
    part = np.abs(cv2.blur(pixels, (3, 3)) - np.median(pixels)) > 14
    assert (drawn & part).sum() > 0.97 * (drawn | part).sum()
    for strip, outline in zip(measured.strips, measured.outlines, strict=True):
        assert all(cv2.pointPolygonTest(np.float32(strip.corners), point, False) > 0 for point in outline)


def test_one_view_that_is_cut_off_leaves_the_others_outlined():
    pixels = case()
    pixels[:, 512:1024] = np.roll(pixels[:, 512:1024], 150, axis=1)
    measured = meter("cage").measure(pixels)
    assert measured.warning and [strip.edge_px is None for strip in measured.strips] == [False, True, False, False]


def test_polished_metal_is_outlined_before_it_is_taught():
    pixels = case(shape="round", finish="polished", lamps="bars")
    measured = meter("cage").measure(pixels)
    assert (measured.warning, len(measured.outlines)) == ("", 4)
    assert kind(meter("cage").measure(taken(pixels, 12))) == "blurred"
