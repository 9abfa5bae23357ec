"""Bias and scatter of a backlit case's dimensions, on set-ups drawn at random for the second renderer.

python -m tests.benchmarks.gauging [--set-ups 12] [--parts 10] [--seed 0] [--burnt] [--cage]
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from appliance.vision.frame_checks import Unusable
from appliance.vision.gauging.calibration import calibrate, measure_pin
from appliance.vision.gauging.gauge import Gauge
from appliance.vision.jobs import InspectionSettings
from tests.vision.gauging.backlit import MM_PER_PX, Optics, Part, cage_frame, single_frame

CASE = ((0, 9.5), (0.2, 9.9), (1.2, 9.9), (1.2, 8.7), (2.2, 8.7), (3, 9.9), (28, 9.4))
PIN = Part(((0, 8), (28, 8)))
DIMENSIONS = {
    "body": {"measure": "diameter", "height_mm": 15.5},
    "length": {"measure": "length"},
    "rim": {"measure": "step", "zone": [0.6, 1.7]},
}
TRUTH = np.array([9.65, 28, 1.2])
STRIP, HEIGHT = 448, 1040
LENIENT = {"quality": {"min_level": 0, "max_saturated": 1, "max_edge_px": 6}}


def set_up(random, burnt):
    return Optics(
        blur_px=random.uniform(0.35, 1.3),
        lens=random.choice(["gaussian", "disc", "halo", "sharpened"]),
        gamma=1.0 if burnt else random.choice([1, 1, 2.2]),
        noise=random.uniform(1, 4),
        backlight=random.uniform(260, 380) if burnt else random.uniform(140, 230),
        black=random.uniform(2, 20),
        front_light=random.choice([0, 120]),
        uneven=random.uniform(0, 0.3),
        dust=random.integers(12),
        tilt_deg=random.uniform(0, 2),
    )


def main():
    parser = argparse.ArgumentParser()
    for name, default in (("set-ups", 12), ("parts", 10), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--burnt", action="store_true")
    parser.add_argument("--cage", action="store_true")
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)

    def render(part, optics):
        if options.cage:
            return cage_frame(part, optics, random, STRIP, HEIGHT)
        return single_frame(part, optics, random, (STRIP, HEIGHT))

    plain = {"width": 4 * STRIP, "height": HEIGHT, **LENIENT} if options.cage else {"kind": "whole"}
    print("bias and standard deviation in um, of", ", ".join(DIMENSIONS), "| the same after one pin | faults, CPU ms")
    for _ in range(options.set_ups):
        optics = set_up(random, options.burnt)
        try:
            pin = measure_pin(render(PIN, optics), 8, "bottom", None, not options.cage)
        except Unusable as error:
            print(f"the pin was refused: {error}", optics)
            continue
        pinned = calibrate([pin], (0, 90, 180, 270), (False, True, False, True)).views.model_dump(exclude_unset=True)
        growths = random.uniform(-0.05, 0.05, options.parts)
        parts = [Part(tuple((height, diameter + growth) for height, diameter in CASE)) for growth in growths]
        frames = [render(part, optics) for part in parts]
        columns = []
        for views in (plain | {"mm_per_px": MM_PER_PX}, plain | pinned):
            errors, seconds = _errors(views, frames, growths)
            columns += [f"{np.nanmean(each):5.1f} {np.nanstd(each, ddof=1):4.1f}" for each in errors.T] + ["|"]
        shown = replace(optics, **{key: round(float(value), 2) for key, value in vars(optics).items() if key != "lens"})
        print(*columns, np.isnan(errors).any(1).sum(), f"{1000 * seconds:.1f}", *vars(shown).values(), flush=True)


def _errors(views, frames, growths):
    job = InspectionSettings(subject="case", views=views, dimensions=DIMENSIONS)
    gauge = Gauge(job, job.views)
    found, seconds = [], []
    for frame in frames:
        began = time.process_time()
        try:
            values = gauge.of_frame(frame).values
        except Unusable:
            values = {}
        seconds.append(time.process_time() - began)
        found.append([values.get(name, np.nan) for name in DIMENSIONS])
    return 1000 * (np.array(found) - TRUTH - np.outer(growths, [1, 0, 0])), np.median(seconds)


if __name__ == "__main__":
    main()
