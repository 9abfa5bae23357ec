"""Misses and false rejects of a line's judge on fresh simulated parts, half of them defective, with no clock running.

python tests/benchmarks/cartridges.py [FIRST_SEED] [PARTS]
"""

import sys
from collections import Counter

from drift import judge_for

from appliance.records import Verdict
from appliance.sim.cartridges.parts import Cartridges

A_SEED = 500


def main(first_seed=600, parts=4000):
    judge, counts = judge_for("cartridge"), Counter()
    for number in range(parts):
        if number % A_SEED == 0:
            supply = Cartridges(first_seed + number // A_SEED, 0.5)
        part = supply.part(number % A_SEED)
        passed = judge.stored(supply.render(part)).verdict is Verdict.PASS
        counts[part.defective, passed] += 1
        for mark in part.defects * passed:
            print(f"missed: {mark.label}, {mark.size_mm:.2f} mm, {mark.contrast:.1f} sigma, {mark.height_mm:.1f} mm up")
    for what, defective in (("defective parts missed", True), ("good parts rejected", False)):
        print(f"{counts[defective, defective]} of {counts[defective, True] + counts[defective, False]} {what}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
