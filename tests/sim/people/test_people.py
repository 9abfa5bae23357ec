import numpy as np
import pytest

from appliance.images import read_image
from appliance.imaging import reference
from appliance.imaging.scanner import ScannerSettings
from appliance.learn.datasets.folder import read_folder
from appliance.sim.people.body import make_body, make_dummy
from appliance.sim.people.dataset import Studio, write_dataset
from appliance.sim.people.panel import STRAIGHT_ON, Echoes, Panel
from appliance.sim.people.person import make_person
from appliance.sim.people.solids import PITCH_M, look
from appliance.sim.people.things import METAL, Piece, Thing, bar, dielectric

TORSO = ScannerSettings(height=96, width=64, frequencies=32, floor_m=-0.9)


@pytest.mark.parametrize(
    ("kind", "band_ghz"),
    [*((kind, (27.2, 32.9)) for kind in reference.KINDS), ("flat", (77, 81)), ("flat", (20, 40))],
)
def test_echoes_match_the_direct_sum(kind, band_ghz):
    rng, rig = np.random.default_rng(1), reference.rig(kind, 120, 48, 32)
    tx, rx = (at + np.array([0.8, 0, 0]) for at in (rig.aperture.tx_m, rig.aperture.rx_m))
    frequencies = 1e9 * np.linspace(*band_ghz, 32)
    points = Panel(TORSO).scatterers(make_person(rng, [("gun", 0)]), 0, STRAIGHT_ON)
    echoes = Echoes(frequencies, tx, rx)
    where = np.c_[points.row * 0.005, echoes.middle[0] + points.across, echoes.middle[1] - points.relief]
    fast, aims, ours, direct = echoes(lambda _: points), np.broadcast_to(rig.aim, tx.shape), [], []
    for at in zip(*(rng.integers(size, size=12) for size in tx.shape[:2]), strict=True):
        towards = where - (tx[at] + rx[at]) / 2
        gain = np.exp(-((np.arccos(towards @ aims[at] / np.linalg.norm(towards, axis=1)) / np.radians(19)) ** 2))
        path = np.linalg.norm(where - tx[at], axis=1) + np.linalg.norm(where - rx[at], axis=1)
        direct.append(points.amplitude * gain @ np.exp(-2j * np.pi * np.outer(path, frequencies[::15]) / 299792458))
        ours.append(fast[at][::15])
    assert 20 * np.log10(np.linalg.norm(np.subtract(ours, direct)) / np.linalg.norm(direct)) < -30


def test_people_differ_and_a_seed_gives_the_same_one_again():
    first, again, other = (make_person(np.random.default_rng(seed), [("knife", 1)]) for seed in (1, 1, 2))
    assert np.array_equal(first.surface.rough, again.surface.rough)
    assert first.stature != other.stature
    assert [(threat.label, threat.side) for threat in first.threats] == [("knife", 1)]


def test_every_build_and_pose_stays_within_the_scanner():
    rng = np.random.default_rng(2)
    bodies = [make_body(rng, stature, raised) for stature in (1.3, 2.0) for raised in (False, True)]
    for body in (*bodies, make_dummy(rng)):
        points = body.field.surface().points
        assert np.abs(points[:, 1]).max() < 0.37
        assert body.stature - 0.02 < points[:, 0].max() < 2.02


def test_things_are_hidden_on_the_flanks_too():
    person = make_person(np.random.default_rng(3), [("knife", None)] * 12)
    assert {(threat.flank, threat.side) for threat in person.threats} == {(True, 0), (True, 1), (False, 0), (False, 1)}


@pytest.mark.parametrize(("material", "through", "delay_m"), [(METAL, 0, 0), (dielectric(4, 0), 8 / 9, 0.02)])
def test_a_slab_shadows_or_delays_the_skin_behind_it(material, through, delay_m):
    slab = Thing("object", [Piece(bar(0, 0.08, 0, 0.08), 0.02, material)])
    person = make_person(np.random.default_rng(6), [(slab, 0)], Panel(TORSO).view)
    surface, sight = person.surface, look(person.surface, person.solids, STRAIGHT_ON)
    middle = surface.points[surface.thing == 0].mean(0)
    behind = (surface.solid == 0) & (np.linalg.norm(surface.points - middle + (0, 0, 0.012), axis=1) < 4 * PITCH_M)
    assert np.median(sight.through[behind]) == pytest.approx(through)
    face = (surface.thing == 0) & (sight.facing > 0)
    slant = np.median(sight.facing[face])
    assert np.median(sight.delay_m[behind]) * slant == pytest.approx(delay_m, abs=0.005)


def test_a_label_lies_on_what_stands_proud_in_the_picture():
    studio, rng = Studio(TORSO), np.random.default_rng(4)
    person = make_person(rng, [("gun", 0)], studio.panel.view)
    ((pixels, labels),) = studio.pictures(rng, person, 0)
    assert [name for name, _ in labels] == ["object", "gun"]
    x0, y0, x1, y1 = np.round(labels[0][1]).astype(int)
    proud = pixels[..., 1] > 235
    assert proud[y0:y1, x0:x1].sum() > max(40, 0.6 * proud.sum())


def test_a_data_set_is_split_by_person(tmp_path):
    write_dataset(tmp_path, 3, 5, [TORSO])
    train, val = ({sample.path.name.split("-")[1] for sample in read_folder(tmp_path / s)} for s in ("train", "val"))
    assert (train, val) == ({"00000", "00002"}, {"00001"})
    assert read_image(read_folder(tmp_path / "val")[0].path).shape == (104, 80, 3)
    assert any(sample.labels for sample in read_folder(tmp_path / "train"))
