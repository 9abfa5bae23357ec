"""From a gauge pin's picture to a part's dimensions, through the commands."""

import json

import numpy as np
import pytest
import yaml

from appliance.images import write_image
from appliance.stations.line.settings import line_text
from tests.vision.gauging.backlit import Optics, Part, cage_frame, single_frame

SLEEVE = Part(((0, 5.652), (12, 5.652)))
DIMENSIONS = {
    "body": {"measure": "diameter", "height_mm": 6, "min_mm": 5.55, "max_mm": 5.7},
    "length": {"measure": "length", "min_mm": 11.9, "max_mm": 12.1},
}


@pytest.fixture
def gauged(linesift, tmp_path):
    """gauged(pins, frame) calibrates on {diameter: picture}, and gives the views and the frame's line of JSON."""

    def run(pins, frame, dimensions=DIMENSIONS, **keys):
        words = []
        for diameter, pixels in pins.items():
            write_image(tmp_path / f"{diameter}.png", pixels)
            words += [tmp_path / f"{diameter}.png", "--diameter-mm", diameter]
        views = yaml.safe_load(linesift("calibrate", *words).stdout)["views"] | keys
        job = {"subject": "sleeve", "views": views, "dimensions": dimensions}
        (tmp_path / "line.yaml").write_text(line_text(yaml.safe_dump(job)))
        write_image(tmp_path / "frames" / "1.png", frame)
        return views, json.loads(linesift("replay", tmp_path / "line.yaml", tmp_path / "frames", "--json").stdout)

    return run


def pin(diameter):
    return Part(((0, diameter), (12, diameter)))


@pytest.mark.parametrize(
    ("optics", "gamma"), [(Optics(uneven=0.2, dust=5), 1), (Optics(gamma=2.2), 2.2), (Optics(backlight=300), 1)]
)
def test_one_pin_calibrates_one_view(gauged, optics, gamma):
    random = np.random.default_rng(2)
    views, line = gauged({5: single_frame(pin(5), optics, random)}, single_frame(SLEEVE, optics, random))
    assert (views["kind"], views["gamma"]) == ("whole", gamma)
    assert line["dimensions"] == {"body": pytest.approx(5.652, abs=0.003), "length": pytest.approx(12, abs=0.008)}
    assert (line["verdict"], line["reason"]) == ("fault", "no live bundle")


def test_a_pin_that_highlights_split_needs_one_view_said(linesift, tmp_path):
    write_image(tmp_path / "pin.png", single_frame(pin(5), Optics(front_light=210), np.random.default_rng(2)))
    words = ("calibrate", tmp_path / "pin.png", "--diameter-mm", 5, "--json")
    assert "--one-view" in linesift(*words).stderr
    assert json.loads(linesift(*words, "--one-view").stdout)["mm_per_px"] == pytest.approx(0.03, rel=3e-4)


def test_two_pins_take_out_an_edge_that_the_light_has_moved(gauged):
    """Every part shows 40 um thinner than it is, as under a diffuse backlight."""
    random = np.random.default_rng(2)
    pins = {diameter: single_frame(pin(diameter - 0.04), Optics(), random) for diameter in (2, 4)}
    views, line = gauged(pins, single_frame(Part(((0, 5.612), (11.96, 5.612))), Optics(), random))
    assert (views["mm_per_px"], views["edge_offset_px"]) == pytest.approx((0.03, 0.02 / 0.03), rel=0.02)
    assert line["dimensions"] == pytest.approx({"body": 5.652, "length": 12}, abs=0.003)


def test_a_pin_takes_out_the_differences_between_the_cages_views(gauged):
    random = np.random.default_rng(2)
    frames = [
        cage_frame(part, Optics(front_light=200), random, scales=(1.004, 0.998, 1.006, 0.997))
        for part in (pin(4), SLEEVE)
    ]
    dimensions = DIMENSIONS | {"oval": {"measure": "ovality", "height_mm": 6}}
    _, line = gauged({4: frames[0]}, frames[1], dimensions, quality={"min_level": 0})
    assert line["dimensions"] == pytest.approx({"body": 5.652, "length": 12, "oval": 0}, abs=0.002)


@pytest.mark.parametrize(
    ("diameters", "said"), [((4,), "one --diameter-mm for each"), ((4, 4.5), "too alike"), ((4, 2), "in the order")]
)
def test_pins_that_do_not_go_together_are_refused(linesift, tmp_path, diameters, said):
    random = np.random.default_rng(2)
    for diameter in (2, 4):
        write_image(tmp_path / f"{diameter}.png", single_frame(pin(diameter), Optics(), random))
    words = [word for diameter in diameters for word in ("--diameter-mm", diameter)]
    result = linesift("calibrate", tmp_path / "2.png", tmp_path / "4.png", *words)
    assert result.exit_code == 2 and said in result.stderr
