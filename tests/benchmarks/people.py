"""Screens simulated people with a kiosk's own inspector, and prints who passed, by geometry and by zone.

    python tests/benchmarks/people.py --people 300 --seed 100 [--model BUNDLE] [--log people.jsonl]
    python tests/benchmarks/people.py --people 100 --latency

Each body comes four times: clean, with a weapon, with another object, and in a scan that proves nothing. The shapes
and the materials here are in no data set. Four times 300 people take about half an hour of one core.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from appliance.imaging.baseline import baseline_seconds
from appliance.sim.kiosk.subjects import Electronics
from appliance.sim.people.body import make_body
from appliance.sim.people.dressing import PanelView
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import make_person
from appliance.sim.people.solids import complex_normal
from appliance.sim.people.things import METAL, Material, Piece, Thing, bar, dielectric, oval
from appliance.stations.kiosk.inspector import ScanInspector
from appliance.stations.kiosk.settings import TEMPLATE, StationFile
from appliance.vision.zones import LEVELS
from firmware_io.array_protocol import Row

STREAM = 0x7E57
ROWS = ("clean", "weapon", "object", "unproven")
ROTA = ("flat", "ramped", "flat", "mimo", "flat", "cylinder")
SCAN_S = 1
TIMED_BODIES = 5
PLASTICS = ((2.2, 0.002), (2.9, 0.01), (2.9, 0.04), (4.3, 0.02), (9.5, 0.001), (22, 1.2))
"""Permittivity and loss tangent: wax, two plastic explosives, glass fibre, alumina and water."""


def scaled(points, size):
    return [(u * size, v * size) for u, v in points]


def weapon(rng):
    size = rng.uniform(0.9, 1.15)
    grip = dielectric(4.3, 0.02)
    shapes = {
        "derringer": [
            Piece(scaled([(0, 0), (0.085, 0), (0.085, 0.026), (-0.01, 0.026)], size), 0.018, METAL, 0.2, 0.008),
            Piece(
                scaled([(0.02, 0), (-0.008, 0.02), (-0.04, -0.03), (-0.025, -0.055), (0, -0.04)], size), 0.024, METAL
            ),
        ],
        "machine pistol": [
            Piece(scaled(bar(0, 0.22, 0, 0.045), size), 0.04, METAL, 0.15, 0.002),
            Piece(scaled(bar(0.085, 0.12, -0.12, 0), size), 0.026, METAL, 0.25, 0.004),
        ],
        "target pistol": [
            Piece(scaled(bar(0, 0.2, 0, 0.02), size), 0.02, METAL, 0.15, 0.01),
            Piece(scaled([(0, 0), (0.055, 0), (0.01, -0.09), (-0.04, -0.08)], size), 0.032, grip, 0.3, 0.012),
        ],
        "dagger": [
            Piece(scaled([(0, -0.013), (0.15, 0), (0, 0.013)], size), 0.005, METAL, 0.12, 0.002),
            Piece(scaled(bar(-0.008, 0, -0.03, 0.03), size), 0.012, METAL, 0.2),
            Piece(scaled(oval(0.105, 0.026, -0.058), size), 0.02, grip, 0.2, 0.01),
        ],
        "cleaver": [
            Piece(scaled(bar(0, 0.14, -0.04, 0.022), size), 0.003, METAL, 0.1, 0.001),
            Piece(scaled(bar(-0.1, 0, 0, 0.022), size), 0.018, grip, 0.2, 0.008),
        ],
        "hooked knife": [
            Piece(scaled([(0, 0), (0.04, -0.005), (0.07, -0.04), (0.055, 0.012), (0, 0.024)], size), 0.004, METAL),
            Piece(scaled([(0, 0), (0, 0.024), (-0.06, 0.02), (-0.1, -0.01), (-0.085, -0.02)], size), 0.014, METAL, 0.2),
        ],
        "pocket knife": [Piece(scaled(oval(0.095, 0.027), size), 0.015, METAL, 0.2, 0.005)],
    }
    name = str(rng.choice(list(shapes)))
    return name, Thing("knife" if name in ("dagger", "cleaver") or "knife" in name else "gun", shapes[name])


def other_object(rng):
    size = rng.uniform(0.05, 0.08) if rng.random() < 0.4 else rng.uniform(0.08, 0.18)
    metal = rng.random() < 0.4
    material = METAL if metal else dielectric(*PLASTICS[rng.integers(len(PLASTICS))])
    thick = rng.uniform(0.008 if metal else 0.012, 0.035)
    star = [
        ((0.5 - 0.22 * (n % 2)) * np.cos(n * np.pi / 5), (0.5 - 0.22 * (n % 2)) * np.sin(n * np.pi / 5))
        for n in range(10)
    ]
    outlines = {
        "triangle": [(0, 0), (1, 0), (0.4, 0.8)],
        "star": star,
        "horseshoe": [(0, 0), (1, 0), (1, 0.8), (0.7, 0.8), (0.7, 0.3), (0.3, 0.3), (0.3, 0.8), (0, 0.8)],
        "flask": [(0, 0), (0.7, 0), (0.8, 0.17), (1, 0.17), (1, 0.38), (0.8, 0.38), (0.7, 0.55), (0, 0.55)],
        "wedge": [(0, 0), (1, 0.2), (1, 0.5), (0, 0.7)],
    }
    name = str(rng.choice(list(outlines)))
    piece = Piece(scaled(outlines[name], size), thick, material, rng.uniform(0.1, 0.3), rng.uniform(0.001, 0.01))
    return f"{'metal' if metal else 'dielectric'} {name}", Thing(
        "object", [piece], not metal and size > 0.1 and name == "wedge"
    )


def unproven(rng, panel, body, person, clean):
    """A scan of somebody who carries nothing else, so that only the cause itself can hold them."""
    cause = str(rng.choice(CAUSES))
    rows, channels, _ = panel.aperture.shape
    side = int(rng.integers(2))
    if cause in ("off centre", "too near", "too tall", "arm outside", "foil", "absorber"):
        sign = rng.choice([-1, 1])
        if cause == "off centre":
            person = person.moved(sign * rng.uniform(0.18, 0.35), 0)
        elif cause == "too near":
            person = person.moved(0, sign * rng.uniform(0.25, 0.32))
        elif cause == "arm outside":
            while not 0.45 < np.abs(person.surface.y).max() < 0.55:
                person = make_person(rng, body=make_body(rng, body.stature, reach=0.62))
        elif cause == "too tall":
            person = make_person(rng, body=make_body(rng, rng.uniform(2.08, 2.18), False))
        else:
            material = Material(0.97) if cause == "foil" else Material(0.07, 0.1)
            high, wide = rng.uniform(0.2, 0.45), rng.uniform(0.2, 0.3)
            piece = Piece(bar(0, high, 0, wide), rng.uniform(0.01, 0.035), material, rng.uniform(0.05, 0.5), 0.01)
            trunk = PanelView((0.58 * body.stature, 0.7 * body.stature), 0.05)
            person = make_person(rng, [(Thing("object", [piece], True, rng.random() < 0.5), side)], trunk, body)
        return cause, [panel.echo(rng, person, each) for each in range(2)]
    echoes = [panel.received(rng, echo) for echo in clean]
    spoilt = echoes[side]
    if cause in ("blank rows", "blank patch"):
        first = rng.integers(rows * 5 // 10)
        some = slice(first, first + rng.integers(8, rows * 4 // 10))
        start = rng.integers(channels // 8, channels // 2)
        where = (some, slice(start, start + channels // 4)) if cause == "blank patch" else some
        spoilt[where] = panel.noise(rng)[where] * rng.choice([0, 1, 5])
    elif cause == "raw channels":
        echoes[side] = Electronics(rng, panel.aperture)(spoilt)
    elif cause == "channel phases":
        spoilt *= np.exp(1j * np.radians(rng.normal(0, rng.uniform(25, 60), (channels, 1))))
    elif cause == "shaking":
        spoilt *= np.exp(1j * np.radians(rng.normal(0, rng.uniform(30, 60), (rows, 1, 1))))
    else:
        spoilt += complex_normal(rng, spoilt.shape) * (rng.uniform(12, 30) * clean[side].std())
    return cause, echoes


CAUSES = (
    *("blank rows", "blank patch", "off centre", "too near", "too tall", "arm outside", "foil", "absorber"),
    *("raw channels", "channel phases", "shaking", "noise"),
)


def scans(panel, seed, item, rows=ROWS) -> Iterator[tuple[dict, list[np.ndarray]]]:
    """The facts and the two echoes of each row, for one body."""
    rng = np.random.default_rng([STREAM, seed, item])
    body = make_body(rng)
    person = make_person(rng, body=body)
    clean = [panel.clean_echo(person, side) for side in range(2)] if {"clean", "unproven"} & set(rows) else []
    for row in rows:
        rng = np.random.default_rng([STREAM, seed, item, ROWS.index(row)])
        facts = {"item": item, "row": row, "stature": round(body.stature, 2), "raised": body.arms_raised}
        if row == "clean":
            yield facts, [panel.received(rng, echo) for echo in clean]
        elif row == "unproven":
            cause, echoes = unproven(rng, panel, body, person, clean)
            yield facts | {"what": cause}, echoes
        else:
            carrier = replace(person, threats=())
            while not carrier.threats:
                name, thing = (weapon if row == "weapon" else other_object)(rng)
                carrier = make_person(rng, [(thing, None)], panel.view, body)
            (threat,) = carrier.threats
            height, across, _ = threat.place
            part = next(part for part, start in LEVELS.items() if height / body.stature >= start)
            arm = height > 0.38 * body.stature and abs(across) > (0.12 if part == "head" else 0.22)
            facts |= {"what": name, "zone": "arm" if arm else part, "flank": threat.flank}
            yield facts, [panel.echo(rng, carrier, side) for side in range(2)]


def screen(inspector, echoes, scan_s=0):
    """The result, and the seconds from the last row's arrival to it. The rows come evenly over `scan_s`."""
    at = inspector.aperture
    begun = time.perf_counter()

    def rows():
        for row in range(at.shape[0]):
            time.sleep(max(begun + scan_s * (row + 1) / at.shape[0] - time.perf_counter(), 0))
            for side, echo in enumerate(echoes):
                yield Row.of_echo(0, side, row, at.tx_m[row], at.rx_m[row], echo[row])

    result = inspector(rows(), simulated=True)
    seconds = time.perf_counter() - begun - scan_s
    inspector.wipe()
    return result, seconds


def kiosk(geometry, options, threads):
    keys = {"model": options.model, "scanner": {"geometry": geometry, "frequencies": options.frequencies}}
    config = StationFile.model_validate(yaml.safe_load(TEMPLATE) | keys)
    return Panel(config.scanner), ScanInspector(config, threads)


def latencies(options):
    n = baseline_seconds()
    print(f"N = {n:.3f} s\n\n| geometry | p50, ms | p99, ms | p99 in N |\n|---|---|---|---|")
    for geometry in dict.fromkeys(ROTA):
        panel, inspector = kiosk(geometry, options, 2)
        bodies = [next(scans(panel, options.seed, item, ("weapon",)))[1] for item in range(TIMED_BODIES)]
        screen(inspector, bodies[0])
        timed = [screen(inspector, bodies[scan % TIMED_BODIES], SCAN_S) for scan in range(options.people)]
        p50, p99 = np.percentile([seconds for result, seconds in timed if result.verdict != "fault"], (50, 99))
        print(f"| {geometry} | {1000 * p50:.0f} | {1000 * p99:.0f} | {p99 / n:.2f} |")


def table(results, title, key):
    """Clean people who were held, and others who passed."""
    groups = sorted({str(key(each)) for each in results if key(each) is not None})
    print(f"\n| {title} | {' | '.join(ROWS)} |\n{'|---' * (1 + len(ROWS))}|")
    for group in groups:
        cells = []
        for row in ROWS:
            some = [each for each in results if each["row"] == row and str(key(each)) == group]
            wrong = sum((each["verdict"] == "pass") != (row == "clean") for each in some)
            cells.append(f"{wrong} of {len(some)}" if some else "")
        print(f"| {group} | {' | '.join(cells)} |")


def report(results):
    table(results, "", lambda each: "all")
    table(results, "geometry", lambda each: each["geometry"])
    table(results, "zone", lambda each: each.get("zone"))
    table(results, "place", lambda each: {True: "flank", False: "front or back"}.get(each.get("flank")))
    table(results, "what", lambda each: each.get("what"))
    held = Counter(each["reason"][:40] for each in results if each["row"] == "clean" and each["verdict"] != "pass")
    print("\nclean people were held for:", dict(held))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=60)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--frequencies", type=int, default=64, help="32 give the same picture sooner, in more noise")
    parser.add_argument("--model", default="body")
    parser.add_argument("--log", type=Path, help="a line of JSON for each scan")
    parser.add_argument("--latency", action="store_true", help="time this many scans on each geometry instead")
    options = parser.parse_args()
    if options.latency:
        latencies(options)
        return
    kiosks = {geometry: kiosk(geometry, options, 1) for geometry in set(ROTA)}
    results = []
    for item in range(options.people):
        geometry = ROTA[item % len(ROTA)]
        panel, inspector = kiosks[geometry]
        for facts, echoes in scans(panel, options.seed, item):
            result, _ = screen(inspector, echoes)
            results.append(
                facts
                | {"geometry": geometry, "verdict": result.verdict, "reason": result.reason, "score": result.score}
            )
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(results[-1]), file=log)
    report(results)


if __name__ == "__main__":
    main()
