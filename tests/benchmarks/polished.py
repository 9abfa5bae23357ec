"""Teaches a polished set-up with the commands, then judges fresh parts as a line does.

python tests/benchmarks/polished.py SHAPE,FINISH,LAMPS,BACKGROUND ...

A bad part has one dent or stain of 0.6 mm, anywhere, that changes 3 x 3 pixels of the frame by 20 grey levels or more.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import yaml

from appliance.images import write_image
from appliance.records import Verdict
from appliance.sim.cartridges.catalogue import Product
from appliance.sim.cartridges.parts import TRAINED_KINDS
from appliance.sim.cartridges.synthetic import with_visible_defect
from appliance.stations.table import load_station
from appliance.vision.inspector import open_inspectors


def linesift(work, *words):
    command = [sys.executable, "-m", "appliance", *map(str, words)]
    return subprocess.run(command, cwd=work, check=True, stdout=subprocess.PIPE, text=True).stdout


def scenario(work, product, items, seed, beside):
    tray, line, random = product.supply(seed, 0), product.supply(seed + 1, 0), np.random.default_rng(seed)
    for number in range(50):
        write_image(work / "good" / f"{number}.bmp", tray.render(tray.part(number)))
    linesift(work, "teach", "good", "--out", "taught", "--subject", "cartridge", "--threads", 1)
    station = yaml.safe_load(linesift(work, "init", "line", "--model", "taught"))
    if beside:
        station |= {"model": beside, "taught": station["model"]}
    (work / "line.yaml").write_text(yaml.safe_dump(station))
    judge, reasons, times = open_inspectors(load_station(work / "line.yaml"), 1)[0], Counter(), []
    for number in range(items):
        frame = line.render(line.part(7 * number))
        started = time.process_time()
        inspection = judge.stored(frame)
        times.append(time.process_time() - started)
        reasons[inspection.reason.split(":")[0] or "pass"] += 1
    bad = [
        with_visible_defect(line, line.part(7 * number + 1), TRAINED_KINDS[(number + 1) % 2], random)
        for number in range(items)
    ]
    missed = [part.defects[0] for part in bad if judge.stored(line.render(part)).verdict is Verdict.PASS]
    print(f"  good parts: {dict(reasons)}; {1000 * np.median(times):.0f} ms of CPU a frame")
    print(f"  missed {len(missed)} of {items}:", *(f"{mark.label} at {mark.height_mm:.1f} mm;" for mark in missed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="+")
    parser.add_argument("--items", type=int, default=100, help="So many good parts, and as many bad.")
    parser.add_argument("--seed", type=int, default=300)
    parser.add_argument("--beside", metavar="BUNDLE", help="Judge with this detector too, such as cartridge.")
    options = parser.parse_args()
    for setup in options.setups:
        print(setup, flush=True)
        product = Product.named(dict(zip(("shape", "finish", "lamps", "background"), setup.split(","), strict=True)))
        with tempfile.TemporaryDirectory() as scratch:
            scenario(Path(scratch), product, options.items, options.seed, options.beside)


if __name__ == "__main__":
    main()
