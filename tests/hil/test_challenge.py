"""The challenge test and shadow mode, with real bundles, on real station processes."""

import dataclasses
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.images import read_image, write_image
from appliance.imaging import Scan, save_scan
from appliance.journal.disk import Beside
from appliance.journal.reader import JournalReader, Search
from appliance.journal.writer import Journal
from appliance.learn.datasets.folder import read_held_out
from appliance.messages import ItemResult
from appliance.quality.shadow.store import report
from appliance.records import InspectionResult, Result
from appliance.runtime.overrides import with_candidate
from appliance.sim.cartridges.parts import Cartridges
from appliance.sim.kiosk.subjects import Subjects
from appliance.sim.people.panel import Panel
from appliance.sim.rig import StationProcess
from appliance.sim.running import Running, write_station
from appliance.sim.scorecard import score
from appliance.stations.images import open_shadow
from appliance.stations.table import kind_of, load_station
from appliance.vision.detect.bundle import load_bundle

pytestmark = pytest.mark.slow

BLIND, HARSH = 1 - 1e-12, 1e-9
PARTS = {"master": "good", "dent": "bad"}
PATIENT_KIOSK = {
    "scanner": {"height": 112, "width": 72, "frequencies": 32, "floor_m": -0.85},
    "timing": {"beam_gap_s": 0.05, "pose_s": 0, "scan_s": 0.3, "verdict_s": 120, "blind_s": 10},
    "array": {"silence_s": 30},
    "booth": {"timeout_ms": 5000, "watchdog_ms": 3000},
}


def open_for_samples(config):
    inspector = kind_of(config).open_for_samples(config, 0)
    return inspector.cameras["main"] if config.kind == "line" else inspector


def retuned(folder, threshold, name="cartridge"):
    """A shipped bundle with other thresholds."""
    bundle = load_bundle(name)
    limits = {label: threshold(old) if callable(threshold) else threshold for label, old in bundle.thresholds.items()}
    dataclasses.replace(
        bundle, folder=folder, manifest=bundle.manifest.model_copy(update={"thresholds": limits})
    ).save()
    return str(folder)


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    """Of some parts, the plainest good one, and the plainest bad one that only the detector finds."""
    folder = tmp_path_factory.mktemp("line")
    config = load_station(write_station("line", folder / "line.yaml"))
    live, blind = (
        open_for_samples(each) for each in (config, with_candidate(config, 0, str(retuned(folder / "blind", BLIND))))
    )
    for kind, share, choose in (("good", 0, min), ("bad", 1, max)):
        supply = Cartridges(77, share)
        frames = [supply.render(supply.part(number)) for number in range(1, 7)]
        unmeasured = [frame for frame in frames if blind.stored(frame).verdict == "pass"]
        write_image(folder / f"golden/{kind}/1.bmp", choose(unmeasured, key=lambda frame: live.stored(frame).score))
    return str(folder / "golden")


def events(journal):
    with JournalReader(journal) as reader:
        return [event.kind for event in reader.events()]


def test_check_judges_a_set_offline(linesift, tmp_path, golden):
    path = write_station("line", tmp_path / "line.yaml")
    assert linesift("challenge", "check", path).exit_code == 2
    assert linesift("challenge", "check", path, "--samples", golden).exit_code == 0
    blind = retuned(tmp_path / "blind", BLIND)
    done = linesift("challenge", "check", path, "--samples", golden, "--model", blind, "--json")
    assert done.exit_code == 1
    assert [json.loads(line)["as_expected"] for line in done.stdout.splitlines()] == [True, False]


def test_bad_bundles_are_refused_and_the_line_goes_on_with_the_old_one(linesift, tmp_path, golden):
    blind, harsh = retuned(tmp_path / "blind", BLIND), retuned(tmp_path / "harsh", HARSH)
    fair = retuned(tmp_path / "fair", lambda old: 0.99 * old)
    sections = {"challenge": {"samples": golden}, "shadow": {"model": harsh}}
    with Running("line", tmp_path / "run", sections, rate=90, defect_share=0) as plant:

        def judged_by(name):
            with JournalReader(plant.journal) as reader:
                return [record.model for record in reader.records(Search(verdict="pass"), last=1)] == [name]

        def refusal(*words):
            done = linesift(words[0], plant.file, *words[1:])
            assert done.exit_code == 1 and "the challenge test failed" in done.output, done.output
            return done.output

        plant.wait(lambda: (found := report(plant.journal)) and found.latest and found.latest[0].picture, 120)
        assert "is good, and got reject" in refusal("promote")
        assert "is bad, and got pass" in refusal("promote", blind)
        given = yaml.safe_load(plant.file.read_text())
        plant.file.write_text(yaml.safe_dump(given | {"model": blind}))
        assert "is bad, and got pass" in refusal("order", "reload")
        passed = plant.counts()["pass"]
        plant.wait(lambda: plant.counts()["pass"] > passed and judged_by("cartridge"))
        for words, live in ((("promote", plant.file, fair), "fair"), (("rollback", plant.file), "cartridge")):
            assert (done := linesift(*words)).exit_code == 0, done.output
            plant.wait(lambda live=live: judged_by(live))
        card = score(plant.finish())
    assert card["escapes"] == card["unaccounted"] == 0
    shadow = json.loads(linesift("shadow", plant.file, "--all", "--json").stdout.splitlines()[-1])
    assert shadow["pairs"]["pass"]["reject"] > 0 and shadow["items"] == shadow["judged"] + shadow["not_judged"]
    assert read_image(report(plant.journal).latest[0].picture).shape == (1536, 2048, 3)
    assert "live pass" in linesift("shadow", plant.file).stdout
    (earlier,) = plant.file.parent.glob(f".{plant.file.name}.before-*")
    earlier.unlink()  # A start would otherwise go on with the settings from before the refusal.
    with closing(StationProcess(tmp_path / "log")) as service, pytest.raises(InputError, match="challenge test failed"):
        service.start(plant.file)
        service.wait_ready()
    kinds = events(plant.journal)
    assert (kinds.count("challenge failed"), kinds.count("promote"), kinds.count("rollback")) == (4, 1, 1)


def hil(linesift, tmp_path, path, *words):
    done = linesift("hil", path, "--json", "--keep", tmp_path / "run", "--defect-share", 0, *words)
    assert done.exit_code == 0, done.output
    card = json.loads(done.stdout)
    assert card["escapes"] == card["unaccounted"] == 0
    with JournalReader(tmp_path / "run/journal.db") as reader:
        return card, reader.counts(), [record.sample for record in reader.records(Search(samples=True))]


def test_a_shift_starts_with_real_parts_that_reach_the_reject_bin(linesift, tmp_path, golden):
    section = {"samples": golden, "parts": PARTS, "shifts": ["06:00"]}
    path = write_station("line", tmp_path / "line.yaml", {"challenge": section}, rate=90)
    card, counts, samples = hil(linesift, tmp_path, path, "--items", 8)
    assert (card["challenge"], card["samples_in_bin"], card["items"], sum(counts.values())) == ("passed", 2, 8, 8)
    assert samples == ["golden/master", "golden/dent"] and card["passed"] >= 6


def test_a_stuck_gate_fails_the_challenge_and_then_nothing_passes(linesift, tmp_path, golden):
    path = write_station("line", tmp_path / "line.yaml", {"challenge": {"samples": golden, "parts": PARTS}}, rate=90)
    plant_options = ("--set", "challenge=1", "--set", "challenge_fault=gate-stuck")
    card, counts, _ = hil(linesift, tmp_path, path, "--items", 2, *plant_options)
    # The operator's reset is refused, so no product comes.
    assert (card["challenge"], card["passed"], counts["fault"]) == ("failed", 0, 0) and card["samples_in_bin"] < 2
    assert "the gate is stuck" in (tmp_path / "run/journal.db-challenge.json").read_text()


def test_a_simulated_candidate_judges_a_real_sensor_with_no_live_bundle(tmp_path, golden):
    config = load_station(write_station("line", tmp_path / "l.yaml", {"model": "", "shadow": {"model": "cartridge"}}))
    with closing(Journal(config.journal, "", "line", "{}")), closing(open_shadow(config)) as shadow:
        for item, kind in ((1, "good"), (3, "bad")):
            pixels = read_image(tmp_path / golden / kind / "1.bmp")
            shadow.take(
                ItemResult(1, Result(item, InspectionResult.fault("no live bundle")), 0, simulated=False, pixels=pixels)
            )
    found = report(config.journal.path)
    assert (found.pairs["fault"], found.not_judged) == ({"pass": 1, "reject": 1, "fault": 0}, 1)


def test_a_kiosk_is_challenged_with_phantoms_and_shadowed_without_keeping_a_picture(linesift, tmp_path):
    config = load_station(write_station("kiosk", tmp_path / "plain.yaml", PATIENT_KIOSK))
    panel, screen = Panel(config.scanner), open_for_samples(config)

    def score_of(sweep):
        inspection = screen([row for step in sweep.steps for row in step], True)
        screen.wipe()
        return inspection.score

    for kind, choose in (("good", min), ("bad", max)):
        sweeps = [Subjects(panel, 5).make(item, kind == "bad", None).sweep for item in range(1, 5)]
        steps = choose(sweeps, key=score_of).steps
        (tmp_path / "golden" / kind).mkdir(parents=True)
        for side, name in enumerate(("front", "back")):
            echo = np.stack([step[side].echo for step in steps])
            save_scan(tmp_path / f"golden/{kind}/1-{name}.npz", Scan(echo, panel.aperture))
    harsh = retuned(tmp_path / "harsh", HARSH, "body")
    sections = {"challenge": {"samples": "golden", "parts": PARTS, "shifts": ["06:00"]}, "shadow": {"model": harsh}}
    path = write_station("kiosk", tmp_path / "kiosk.yaml", PATIENT_KIOSK | sections)
    assert linesift("challenge", "check", path, "--model", harsh).exit_code == 1
    card, counts, _ = hil(linesift, tmp_path, path, "--items", 3, "--seed", 1)
    assert (card["challenge"], sum(counts.values())) == ("passed", 3) and card["passed"] >= 2
    journal = tmp_path / "run/journal.db"
    found = report(journal)
    assert found.items == 3 and found.disagreements > 0 and events(journal).count("challenge sample") == 2
    assert all(finding["box"] is None for each in found.latest for finding in each.shadow["findings"])
    assert {file.name.split("-")[0] for file in Beside.SHADOW.of(journal).iterdir()} == {"shadow.db"}


def test_a_baggage_lane_is_challenged_and_shadowed(linesift, tmp_path, real_data):
    live, bags = str(Path(__file__).parents[2] / "models/evaluation/sixray"), real_data / "sixray"
    judge = open_for_samples(load_station(write_station("baggage", tmp_path / "plain.yaml", model=live)))
    ordered = sorted(read_held_out(bags), key=lambda sample: bool(sample.labels))
    pictures = [sample.path for sample in (*ordered[:8], *ordered[-8:])]
    scores = {path: top for path in pictures if (top := judge.stored(read_image(path)).score) is not None}
    for kind, choose in (("good", min), ("bad", max)):
        assert linesift("challenge", "add", tmp_path / "golden", kind, choose(scores, key=scores.get)).exit_code == 0
    blind = retuned(tmp_path / "blind", BLIND, live)
    sections = {"challenge": {"samples": str(tmp_path / "golden"), "shifts": ["06:00"]}, "shadow": {"model": blind}}
    with Running("baggage", tmp_path / "run", sections, model=live, frames=bags) as plant:
        plant.wait(lambda: (found := report(plant.journal)) and found.pairs["reject"]["pass"], 120)
        assert "is bad, and got pass" in linesift("promote", plant.file).output
        card = score(plant.finish())
    assert (card["challenge"], card["escapes"], report(plant.journal).items) == ("passed", 0, card["items"])
