"""The drift watch against rendered cartridges, on two cores.

    python tests/benchmarks/drift.py steady   # warnings in 10,000 steady parts
    python tests/benchmarks/drift.py wear     # misses at the wear where a slow fade first warns, and first faults

Nearly all misses are small or faint defects, so `wear` judges all of those and a weighted sample of the rest. It judges
the same parts, with the same noise, at each level. Its fades leave out the score, which could only warn sooner.
"""

import argparse
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import cv2
import yaml

from appliance.quality.drift.monitor import DriftSettings, Level, Monitor
from appliance.records import Verdict
from appliance.sim.cartridges.parts import FAULTS, NEW, Cartridges, Wear
from appliance.vision.cage import metrics
from appliance.vision.cage.silhouette import find
from appliance.vision.frame_checks import Unusable
from appliance.vision.inspector import ImageInspector
from appliance.vision.jobs import INSPECTION_TEXT, InspectionSettings

SETTINGS = DriftSettings()
FADE_FROM = 100
supply = cache(Cartridges)


@cache
def judge_for(model):
    cv2.setNumThreads(1)
    job = InspectionSettings.model_validate(yaml.safe_load(INSPECTION_TEXT) | {"model": model})
    return ImageInspector(job, job.views, threads=1)


def measure(frame):
    try:
        return metrics.of_cage(find(frame, Cartridges.views), Cartridges.views)
    except Unusable:
        return {}


def look(asked, number):
    parts, judge, measures = supply(asked.seed), judge_for(asked.model), {}
    part = parts.part(number)
    if number % asked.judge_every:
        return measure(parts.render(part)), not part.defective

    def watch(pixels, surface, inspection, simulated):
        measures.update(metrics.of_cage(surface.part, surface.cage))
        return inspection

    inspection = judge(parts.render(part), simulated=True, watch=watch)
    passed = inspection.verdict is Verdict.PASS
    return measures | ({"score": inspection.score} if passed else {}), passed


def steady(asked, pool):
    monitor, levels, shifts, spent = Monitor(), Counter(), {}, 0.0
    for measures, passed in pool.map(partial(look, asked), range(asked.parts), chunksize=50):
        began = time.thread_time()
        monitor.observe(measures, passed, SETTINGS, True, may_dim=True)
        spent += time.thread_time() - began
        levels[monitor.level] += 1
        for topic, shift in monitor.shifts.items():
            shifts.setdefault(topic, []).append(shift)
    print(f"{asked.parts} steady parts: {levels[Level.WARNING]} under a warning, {levels[Level.FAULT]} under a fault")
    print(", ".join(f"{topic} {min(seen):.3f} to {max(seen):.3f}" for topic, seen in shifts.items()))
    print(f"following them took {1000 * spent / asked.parts:.2f} ms a part")


def misses(asked, wear):
    parts, judge, chance = supply(asked.seed + 1, 1), judge_for(asked.model), random.Random(0)
    missed = total = 0.0
    for part in map(parts.part, range(asked.defects)):
        share = min(max((1.5 / part.defects[0].contrast / part.defects[0].size_mm) ** 2, 0.04), 1)
        if chance.random() < share:
            total += 1 / share
            missed += (judge.stored(parts.render(part, wear=wear)).verdict is Verdict.PASS) / share
    return missed / total


def fade(asked, fault):
    """The wear at which each level is first reached."""
    cv2.setNumThreads(1)
    parts, monitor, reached, last = supply(asked.seed), Monitor(), {}, FADE_FROM + asked.fade
    for number in range(last + 1):
        wear = Wear.at(number, {FADE_FROM: fault}, last)
        monitor.observe(measure(parts.render(parts.part(number), wear=wear)), True, SETTINGS, True, may_dim=True)
        if monitor.level:
            reached.setdefault(f"{fault}, first {monitor.level.name.lower()}", wear)
        if monitor.level is Level.FAULT:
            break
    return reached


def wear(asked, pool):
    levels = {"as new": NEW}
    for reached in pool.map(partial(fade, asked), FAULTS):
        levels |= reached
    shares = list(pool.map(partial(misses, asked), levels.values()))
    for (name, worn), share in zip(levels.items(), shares, strict=True):
        times = f", {share / shares[0]:.1f} times as many" if shares[0] else ""
        print(f"{name}: lamp {worn.lamp:.2f}, fog {worn.fog:.2f}: {share:.1%} missed{times}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=["steady", "wear"])
    parser.add_argument("--model", default="cartridge")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--parts", type=int, default=10_000, help="steady parts")
    parser.add_argument("--judge-every", type=int, default=1, help="to save time, run the detector on fewer of them")
    parser.add_argument("--fade", type=int, default=2000, help="parts from new to fully worn")
    parser.add_argument("--defects", type=int, default=1000, help="defective parts that the sample stands for")
    asked = parser.parse_args()
    with ProcessPoolExecutor(asked.workers) as pool:
        {"steady": steady, "wear": wear}[asked.trial](asked, pool)
