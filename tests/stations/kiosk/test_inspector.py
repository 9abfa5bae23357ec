"""Simulated people through the kiosk's imaging, checks and shipped model, with no clock and no process."""

from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from appliance.errors import InputError
from appliance.images import is_marked, write_image
from appliance.imaging import load_scan
from appliance.imaging.calibration import load_calibration
from appliance.journal.reader import JournalReader
from appliance.journal.writer import Journal
from appliance.learn.datasets.folder import write_origin
from appliance.process.resources import swap_leak
from appliance.sim.kiosk.controller import SimController
from appliance.sim.kiosk.subjects import Subjects
from appliance.sim.module import SimModule
from appliance.sim.people.body import make_body
from appliance.sim.people.dataset import ORIGIN, Studio
from appliance.sim.people.panel import Panel
from appliance.sim.people.person import USUAL_ROUGHNESS, make_person
from appliance.sim.people.things import Piece, Thing, bar, dielectric
from appliance.stations.kiosk.array import Reception, SeenRows
from appliance.stations.kiosk.booth import Booth
from appliance.stations.kiosk.inspector import ScanInspector
from appliance.stations.kiosk.phantom import record_phantom
from appliance.stations.kiosk.settings import TEMPLATE, StationFile
from appliance.vision.zones import zone_of
from firmware_io.array_protocol import Row

TORSO = {"height": 112, "width": 72, "frequencies": 32, "floor_m": -0.85}


def settings(**sections):
    whole = yaml.safe_load(TEMPLATE)
    return whole | {key: whole.get(key, {}) | value for key, value in ({"scanner": TORSO} | sections).items()}


def station(**sections):
    return StationFile.model_validate(settings(**sections))


def judged(screen, subject, simulated=True, seen=None):
    seen = seen or SeenRows(screen.aperture, {}.get, {}.__setitem__)
    reception = Reception(0, screen.aperture, 0.5, simulated, 0)
    for message in [*(row for step in subject.sweep.steps for row in step), subject.sweep.ending]:
        reception.take(message, 0, isinstance(message, Row) and seen.is_repeat(message))
    inspection = screen(reception, simulated)
    screen.wipe()
    return inspection


@pytest.fixture(scope="module")
def screen():
    return ScanInspector(station(), threads=1)


@pytest.fixture(scope="module")
def subjects():
    return Subjects(Panel(station().scanner), seed=3)


@pytest.mark.parametrize("geometry", ["flat", "ramped", "mimo", "cylinder"])
def test_every_geometry_passes_the_clean_and_names_the_side_of_a_threat(geometry):
    config = station(scanner=TORSO | {"geometry": geometry} | ({"width": 120} if geometry == "cylinder" else {}))
    screen, subjects = ScanInspector(config, threads=2), Subjects(Panel(config.scanner), seed=1)
    assert screen.streams[0].geometry == geometry
    assert judged(screen, subjects.make(1, False, None)).verdict == "pass"
    carrier = subjects.make(3, True, None)
    inspection = judged(screen, carrier)
    assert inspection.verdict == "reject"
    assert {finding.zone.split()[0] for finding in inspection.findings} == {
        ("front", "back")[carrier.person.threats[0].side]
    }
    assert all(finding.box is None for finding in inspection.findings)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("mat-stuck", "sees no person"),
        ("dead-panel", "sees no person"),
        ("dead-channels", "dead channels"),
        ("frozen-panel", "frozen"),
        ("person-moves", "moved"),
        ("lost-packets", "lost packets"),
        ("gantry-slip", "slipped"),
        ("gantry-stop", "gantry"),
    ],
)
def test_a_spoilt_scan_of_a_clean_person_is_a_fault(screen, subjects, fault, reason):
    inspection = judged(screen, subjects.make(sum(fault.encode()), False, fault))
    assert inspection.verdict == "fault"
    assert reason in inspection.reason


def test_any_part_of_a_recent_scan_played_again_is_a_fault(screen, subjects):
    first, second, third = (subjects.make(item, False, None) for item in (1, 4, 5))
    third.sweep.steps[-1] = first.sweep.steps[-1]
    seen = SeenRows(screen.aperture, {}.get, {}.__setitem__)
    assert [judged(screen, subject, seen=seen).verdict for subject in (first, second)] == ["pass", "pass"]
    assert all("frozen" in judged(screen, subject, seen=seen).reason for subject in (first, second, third))


@pytest.mark.parametrize(
    ("area", "limit", "leaks"), [("/swapfile", "max", True), ("/swapfile", "0", False), ("/dev/zram0", "max", False)]
)
def test_swap_on_a_disk_is_a_leak_unless_the_control_group_forbids_it(tmp_path, area, limit, leaks):
    files = {"proc/swaps": f"Filename Type\n{area} file\n", "proc/self/cgroup": "0::/system.slice/kiosk.service\n"}
    for name, text in (files | {"sys/fs/cgroup/system.slice/memory.swap.max": f"{limit}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert bool(swap_leak(tmp_path)) == leaks


def carrying(config, thing, side, seed):
    """The result for somebody of usual build with one thing on them, and that thing."""
    panel, rng = Panel(config.scanner), np.random.default_rng(seed)
    person = make_person(rng, [(thing, side)], panel.view, make_body(rng, 1.75, arms_raised=False), USUAL_ROUGHNESS)
    sweep = Subjects(panel, seed).whole([panel.echo(rng, person, each) for each in range(2)])
    return judged(ScanInspector(config, 1), SimpleNamespace(sweep=sweep)), person.threats[0]


def test_a_slab_of_no_known_class_is_an_object_in_its_zone():
    slab = Thing("object", [Piece(bar(0, 0.1, 0, 0.07), 0.02, dielectric(2.9, 0.01))])
    inspection, threat = carrying(station(), slab, 0, seed=3)
    height, across, _ = threat.place
    assert inspection.verdict == "reject"
    assert inspection.reason.split(", ")[0] == f"object at {zone_of(0, height / 1.75, across)}"
    # Its edge may be reported too, and lies within a centimetre of the next zone.
    assert {each.zone for each in inspection.findings} <= {zone_of(0, (height + up) / 1.75, across) for up in (0, 0.07)}


@pytest.mark.slow
def test_a_taught_bundle_runs_beside_the_model_and_what_it_finds_is_an_object(linesift, tmp_path):
    studio, rng = Studio(station().scanner), np.random.default_rng(1)
    write_origin(tmp_path / "clean", ORIGIN)
    (tmp_path / "clean" / "good").mkdir()
    for number in range(10):
        person = make_person(rng, body=make_body(rng, 1.75, arms_raised=False))
        for side in range(2):
            write_image(
                tmp_path / "clean" / "good" / f"{number}-{side}.png", studio.pictures(rng, person, side)[0][0], True
            )
    result = linesift("teach", tmp_path / "clean", "--out", tmp_path / "taught", "--patches", 100)
    assert result.exit_code == 0, result.output
    assert linesift("threshold", tmp_path / "taught", tmp_path / "clean", "--value", 0.01, "--json").exit_code == 0
    config = StationFile.model_validate(settings() | {"taught": str(tmp_path / "taught")})
    screen = ScanInspector(config, 1)
    inspection = judged(screen, Subjects(studio.panel, 3).make(1, False, None))
    assert (screen.name, inspection.verdict) == ("body+taught", "reject")
    assert {finding.label for finding in inspection.findings} == {"object"}
    assert all(finding.zone and finding.box is None for finding in inspection.findings)


def test_only_a_taught_bundle_goes_under_taught():
    with pytest.raises(InputError, match="is no taught bundle"):
        ScanInspector(StationFile.model_validate(settings() | {"taught": "body"}), 1)
    with pytest.raises(ValueError, match="runs beside a 'model'"):
        StationFile.model_validate(settings() | {"model": "", "taught": "body"})


def test_the_simulated_model_refuses_a_real_array(screen, subjects):
    assert "simulated bundle" in judged(screen, subjects.make(2, False, None), simulated=False).reason


def test_raw_channels_pass_only_with_their_own_fresh_calibration(tmp_path):
    subjects = Subjects(Panel(station().scanner), seed=3)
    files = subjects.uncalibrate(tmp_path)
    screen = ScanInspector(station(calibration=files), threads=1)
    assert judged(screen, subjects.make(1, False, None)).verdict == "pass"
    assert judged(screen, subjects.make(2, True, None)).verdict == "reject"
    assert "drifted" in judged(screen, subjects.make(3, False, "calibration-drift")).reason

    swapped = ScanInspector(station(calibration={"front": files["back"], "back": files["front"]}), threads=1)
    assert "Calibrate again" in judged(swapped, subjects.make(4, False, None)).reason

    old = load_calibration(Path(files["back"]), screen.aperture)
    replace(old, created=old.created - timedelta(days=31)).save(Path(files["back"]))
    assert "31 days old" in ScanInspector(station(calibration=files), threads=1).fault_reason(simulated=True)


@pytest.mark.parametrize(
    ("sections", "status", "said"),
    [
        ({"timing": {"verdict_s": 600}}, 0, "method: wavenumber (flat"),
        ({"timing": {"verdict_s": 600}, "scanner": TORSO}, 0, "too small for a whole person"),
        ({"timing": {"verdict_s": 600}, "scanner": {"method": "exact", "height": 32, "width": 32}}, 0, "method: exact"),
        ({"scanner": {"method": "exact"}, "timing": {"verdict_s": 0.5}}, 2, "deadline would be missed"),
        ({"scanner": {"grid": {"x": [0, 2, 201], "y": [0, 0.7, 71], "z": [0.3, 0.7, 32]}}}, 2, "mm a pixel"),
        ({"scanner": {"positions": "scan.npz"}}, 2, "needs a 'grid'"),
        ({"booth": {"watchdog_ms": None}}, 2, "dead host would leave the door"),
        ({"booth": {"watchdog_ms": 60_000}}, 2, "door would stay released for 60 s"),
        (
            {
                "booth": {
                    "inputs": {"entry_beam": 0, "mat": 1, "clear": 2, "maintenance": {"channel": 6, "invert": True}}
                }
            },
            2,
            "a cut wire would turn maintenance on",
        ),
        ({"tower": {"red": 0}}, 2, "share channel 0"),
    ],
)
def test_check(linesift, tmp_path, sections, status, said):
    (tmp_path / "kiosk.yaml").write_text(yaml.safe_dump(settings(**sections)))
    result = linesift("check", tmp_path / "kiosk.yaml")
    assert (result.exit_code, said in result.output) == (status, True), result.output


def test_a_scan_is_saved_only_in_maintenance_with_the_station_stopped(screen, subjects, tmp_path):
    sweep, out = subjects.make(1, True, None).sweep, tmp_path / "scans"
    with (
        closing(SimModule(settings()["booth"])) as module,
        closing(SimController(screen.aperture, 0.05, sweep)) as array,
    ):
        config = station(
            booth=module.wiring | {"timeout_ms": 5000},
            array={"port": array.port, "silence_s": 30},
            journal={"path": str(tmp_path / "journal.db"), "reserve_mb": 4},
        )
        with pytest.raises(InputError, match="maintenance switch is off"):
            record_phantom(config, out)
        module.set_input(config.booth.inputs.maintenance, True)
        with closing(Journal(config.journal, "", "kiosk", "{}")), pytest.raises(InputError, match=r"journal\.db"):
            record_phantom(config, out)
        assert not out.exists()
        files = record_phantom(config, out)
        assert not module.edges
        origin = out / "origin.yaml"
        origin.write_text(origin.read_text().replace("simulated: true", "simulated: false"))
        with pytest.raises(InputError, match="scans of another kind"):
            record_phantom(config, out)
    assert sorted(out.iterdir()) == sorted([origin, *files])
    assert is_marked(files[1])
    assert [file.suffix for file in files] == [".npz", ".png"] * 2
    assert (load_scan(files[2]).echo[5] == sweep.steps[5][1].echo).all()
    with JournalReader(config.journal.path) as journal:
        assert "phantom" in [event.kind for event in journal.events()]


def test_a_second_person_in_the_booth_takes_the_kiosk_out_of_service():
    wiring = settings()["booth"] | {"timeout_ms": 5000}
    wiring["inputs"]["second_person"] = 7
    with closing(SimModule(wiring)) as module, closing(Booth((config := station(booth=module.wiring)).booth)) as booth:
        for on in (False, True):
            module.set_input(config.booth.inputs.second_person, on)
            booth.read()
            assert ("tailgating" in (booth.stopped or "")) == on
