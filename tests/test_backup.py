import hashlib
import json
import shutil
import stat
import time
import zipfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml

from appliance.backup import archive
from appliance.images import write_image
from appliance.imaging import Scan, load_scan, reference, save_scan
from appliance.journal.image_store import ImageStore, KeptImage
from appliance.journal.image_writer import ImageWriter
from appliance.journal.reader import JournalReader
from appliance.journal.writer import Journal
from appliance.messages import ItemResult
from appliance.records import InspectionResult, Result, Verdict
from appliance.runtime.deploy import store_bundle
from appliance.runtime.overrides import Overrides, in_force
from appliance.stations.baggage.driver import _pruned_until
from appliance.stations.table import load_station, template
from appliance.vision.detect.bundle import load_bundle
from appliance.vision.settings import WholeViews

PASS = InspectionResult(Verdict.PASS)


def bundle(folder):
    """The shipped network under another name and checksum."""
    shipped = load_bundle("cartridge")
    manifest = shipped.manifest.model_copy(update={"origin": shipped.origin.model_copy(update={"terms": folder.name})})
    (made := replace(shipped, folder=folder, manifest=manifest)).save()
    return made


def write_station(folder, kind="line", **keys):
    folder.mkdir(parents=True, exist_ok=True)
    settings = yaml.safe_load(template(kind)) | {"journal": {"reserve_mb": 1}} | keys
    (folder / "station.yaml").write_text(yaml.safe_dump(settings))
    return folder / "station.yaml"


def boot(station):
    config = load_station(station)
    return closing(Journal(config.journal, "cell", config.kind, in_force(config).model_dump_json()))


def settle(journal):
    while not journal.written:
        time.sleep(0.01)


@pytest.fixture
def move(linesift, tmp_path):
    """move(station, *options) gives the station file on the spare box, and what both commands printed."""

    def both(station, *options):
        made = linesift("backup", station, "--out", tmp_path / "backup.zip", *options)
        assert made.exit_code == 0, made.stderr
        restored = linesift("restore", tmp_path / "backup.zip", tmp_path / "spare/cell")
        assert restored.exit_code == 0, restored.stderr
        return tmp_path / "spare/cell" / station.name, made.stdout + restored.stdout

    return both


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_anywhere_come_along_and_the_old_box_is_not_needed(tmp_path, move, encoding):
    old = tmp_path / "old"
    first, second = bundle(old / "models/first ü"), bundle(old / "cell/second")
    promoted = bundle(old / "promoted")
    write_image(old / "golden/good/1.png", np.zeros((4, 4), np.uint8))
    (old / "password").write_text("secret")
    (old / "password").chmod(0o640)
    (old / "cell/unrelated.txt").write_text("not named")
    text = (
        template("line").replace("model: cartridge", f"model: &live {first.folder}").replace("journal.db", "../d/j.db")
    )
    text += f"""
shadow: {{model: '{second.folder}'}}  # The next one
challenge: {{samples: ../golden}}
mqtt: {{host: 127.0.0.1, username: u, password_file: ../password}}
"""
    (station := old / "cell/line.yaml").write_text(text, encoding, newline="\r\n")
    config = load_station(station)
    (old / "d").mkdir()
    (old / "d/j.db-token").write_text("t" * 30)
    (old / "d/j.db-token").chmod(0o600)
    stored = store_bundle(promoted, config.journal.path)
    Overrides().with_lot(config, "A7").promoted(config, 0, "model", stored).save(config)

    spare, _ = move(station)
    shutil.rmtree(old)
    config = load_station(spare)
    checksums = [load_bundle(model).checksum for model in (in_force(config).model, config.model, config.shadow.model)]
    assert checksums == [promoted.checksum, first.checksum, second.checksum]
    assert Overrides.load(config).lot_of(config) == "A7" and load_bundle(config.model).name == "first ü"
    assert (config.challenge.samples / "good/1.png").exists() and config.mqtt.password() == "secret"
    secrets = (config.mqtt.password_file, config.journal.path.with_name("j.db-token"), tmp_path / "backup.zip")
    assert [stat.S_IMODE(file.stat().st_mode) for file in secrets] == [0o640, 0o600, 0o600]
    assert not list(spare.parent.rglob("unrelated.txt"))
    changed = set(spare.read_text(encoding).splitlines()) - set(text.splitlines())
    assert len(changed) == 5 and any(line.endswith("# The next one") for line in changed)


@pytest.mark.parametrize("records", [False, True])
def test_no_id_repeats_though_the_old_box_goes_on(tmp_path, move, linesift, records):
    station = write_station(tmp_path / "old")
    with boot(station) as journal:
        journal.memo("drift", "job 0", {"baseline": 7})
        journal.record(result := Result(1, PASS))
        with closing(ImageWriter(load_station(station).journal, "line", WholeViews(), {})) as images:
            images.take(ItemResult(journal.epoch, result, time.monotonic(), pixels=np.zeros((8, 8), np.uint8)))
        settle(journal)
        spare, said = move(station, *["--records"] * records)
        assert "has not loaded" not in said
    linesift("restore", tmp_path / "backup.zip", tmp_path / "third")
    epochs = [1]
    for file in (station, spare, tmp_path / "third/station.yaml") * 2:
        with boot(file) as journal:
            epochs.append(journal.epoch)
    assert len(set(epochs)) == 7
    with JournalReader(spare.with_name("journal.db")) as reader, ImageStore(reader.path) as images:
        assert reader.memo("drift", "job 0").data == {"baseline": 7}
        assert sum(reader.counts().values()) == records
        assert [kept.frame.exists() for kept in images.search()] == [True] * records
        assert [gap.first for gap in reader.gaps() if gap.epoch == 1] == [2 if records else 1]
        assert sum("restored from a backup or" in gap.reason for gap in reader.gaps()) == 1


def test_a_further_cameras_bundle_and_pictures_come_along(tmp_path, move):
    head = bundle(tmp_path / "elsewhere/head")
    main = yaml.safe_load(template("line"))
    camera = {key: main[key] for key in ("subject", "views", "outline")} | {"model": str(head.folder)}
    station = write_station(tmp_path / "old", cameras={"head": camera | {"camera": {"type": "socket", "port": 5601}}})
    with boot(station) as journal, ImageStore(journal.path, create=True) as images:
        frame, _ = images.files(1, 1, 0, "head")
        facts = (1, 1, datetime.now(UTC), Verdict.PASS, "", None, (), None, 0, "head", 8, 8)
        images.keep(KeptImage(*facts, frame, (), {}, camera="head"), [b"pixels"])
    spare, _ = move(station, "--records")
    shutil.rmtree(head.folder)
    assert load_bundle(load_station(spare).cameras["head"].model).checksum == head.checksum
    with ImageStore(spare.with_name("journal.db")) as images:
        assert images.get(1, 1, "head").frame.read_bytes() == b"pixels"


def test_a_promotion_stays_with_its_camera(tmp_path, move):
    main = yaml.safe_load(template("line"))
    camera = {key: main[key] for key in ("model", "subject", "views", "outline")}
    station = write_station(tmp_path / "old", cameras={"head": camera | {"camera": {"type": "socket", "port": 5601}}})
    config = load_station(station)
    promoted = bundle(tmp_path / "promoted")
    Overrides().promoted(config, 0, "model", store_bundle(promoted, config.journal.path), "head").save(config)
    restored = in_force(load_station(move(station)[0]))
    assert load_bundle(restored.cameras["head"].model).checksum == promoted.checksum
    assert load_bundle(restored.model).checksum == load_bundle("cartridge").checksum


def test_a_station_that_has_never_run_shares_no_id_with_its_copy(tmp_path, move):
    spare, _ = move(station := write_station(tmp_path / "old"))
    with boot(station) as old, boot(spare) as new:
        assert old.epoch == 1 < new.epoch


def test_a_baggage_station_takes_no_picture_from_the_share_and_judges_none_again(tmp_path, move):
    bundle(tmp_path / "old/models/baggage")
    write_image(tmp_path / "old/incoming/bag.png", np.zeros((4, 4), np.uint8))
    with boot(station := write_station(tmp_path / "old", "baggage")) as journal:
        journal.record(Result(1, PASS), "bag.png")
    spare, said = move(station)
    assert not list(spare.parent.rglob("bag.png")) and f"needs {spare.parent / 'incoming'}" in said
    with JournalReader(spare.with_name("journal.db")) as reader:
        assert _pruned_until(reader, 4) > (tmp_path / "old/incoming/bag.png").stat().st_mtime_ns


def test_a_kiosks_backup_has_no_picture_and_no_echo_but_its_phantoms(tmp_path, move):
    old, aperture = tmp_path / "old", reference.rig("flat", 4, 3, 2).aperture
    for name in ("positions.npz", "person.npz", "golden/good/phantom-front.npz"):
        save_scan(old / name, Scan(np.ones(aperture.shape, np.complex64), aperture))
    for name in ("person.png", "golden/good/phantom-front.png", "journal.db-shadow/1.jpg", "journal.db-annex/1.png"):
        write_image(old / name, np.zeros((4, 4), np.uint8))
    grid = {"x": [0, 0.5, 101], "y": [0, 0.5, 101], "z": [0.3, 0.6, 16]}
    station = write_station(
        old, "kiosk", scanner={"positions": "positions.npz", "grid": grid}, challenge={"samples": "golden"}
    )
    spare, _ = move(station, "--records")
    with zipfile.ZipFile(tmp_path / "backup.zip") as packed:
        names = set(packed.namelist()) - {"station/body/weights.npz"}
    assert sorted(name for name in names if name.endswith((".npz", ".png", ".jpg"))) == [
        "station/golden/good/phantom-front.npz",
        "station/positions.npz",
    ]
    positions = load_scan(spare.with_name("positions.npz"))
    assert not positions.echo.any() and np.array_equal(positions.aperture.tx_m, aperture.tx_m)


def test_a_release_that_ships_another_bundle_does_not_change_the_verdicts(tmp_path, move, linesift, monkeypatch):
    checksum = load_bundle("cartridge").checksum
    spare, _ = move(write_station(tmp_path / "old"))
    assert load_station(spare).model == "cartridge"
    bundle(tmp_path / "later/cartridge")
    monkeypatch.setattr("appliance.vision.detect.bundle.SHIPPED", tmp_path / "later")
    assert "ships another 'cartridge'" in linesift("restore", tmp_path / "backup.zip", tmp_path / "new").stdout
    assert load_bundle(load_station(tmp_path / "new/station.yaml").model).checksum == checksum


def test_an_edit_that_is_not_in_force_is_named(tmp_path, move):
    with boot(station := write_station(tmp_path / "old")) as journal:
        settle(journal)
        write_station(tmp_path / "old", exposure_us=77)
        assert "exposure_us" in move(station)[1]


def test_a_missing_file_or_a_bad_bundle_refuses_the_backup(tmp_path, linesift):
    (bundle(tmp_path / "bad").folder / "model.onnx").write_bytes(b"cut")
    for keys, words in (({"challenge": {"samples": "gone"}}, "does not exist"), ({"model": "./bad"}, "checksum")):
        done = linesift("backup", write_station(tmp_path, **keys), "--out", tmp_path / "backup.zip")
        assert done.exit_code == 2 and words in done.stderr and not (tmp_path / "backup.zip").exists()
    assert "own files" in linesift("backup", write_station(tmp_path), "--out", tmp_path / "station.yaml").stderr


@pytest.fixture(scope="module")
def good(tmp_path_factory, linesift):
    folder = tmp_path_factory.mktemp("good")
    linesift("backup", write_station(folder), "--out", folder / "backup.zip")
    return folder / "backup.zip"


def refusal(linesift, backup):
    done = linesift("restore", backup, backup.parent / "spare/cell")
    assert done.exit_code == 2 and list(backup.parent.iterdir()) == [backup]
    return done.stderr


def test_any_changed_bit_or_missing_end_is_refused(good, tmp_path, linesift):
    data = good.read_bytes()
    places = [0, 11, len(data) // 2, *range(len(data) - 200, len(data), 23)]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for damaged in (*flipped, b"", data[:-1], data[: len(data) // 2], data + b"\n"):
        (tmp_path / "backup.zip").write_bytes(damaged)
        assert "damaged" in refusal(linesift, tmp_path / "backup.zip")


def forged(good, path, name, data, mode=stat.S_IFREG | 0o644):
    """The good archive with this file in it, and a digest that fits."""
    with zipfile.ZipFile(good) as old, zipfile.ZipFile(path, "w") as new:
        for info in old.infolist():
            if info.filename != name:
                new.writestr(info, old.read(info), zipfile.ZIP_STORED)
        (info := zipfile.ZipInfo(name)).external_attr = mode << 16
        new.writestr(info, data)
        new.comment = old.comment
    body = path.read_bytes()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
    return path


PROMOTION = {"promotions": [{"job": 0, "key": "model", "folder": "../elsewhere", "over": "cartridge"}]}


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("station/../../escaped", "", "no ordinary file"),
        ("/station/absolute", "", "no ordinary file"),
        ("station/station.yaml/below", "", "one name"),
        ("station/station.yaml", "kind: line", "is missing"),
        ("station/station.yaml", template("line").replace("journal.db", "../journal.db"), "outside its folder"),
        ("station/journal.db", "no database", "not a database"),
        ("station/journal.db-state.json", json.dumps(PROMOTION), "outside its folder"),
        ("station/cartridge/model.onnx", "cut", "checksum"),
        (archive.MANIFEST, "[]", "no valid manifest"),
        (archive.MANIFEST, '{"format": 2}', "later release"),
    ],
    ids=lambda value: value[:30],
)
def test_a_forged_archive_is_refused_and_leaves_nothing(good, tmp_path, linesift, name, data, words):
    assert words in refusal(linesift, forged(good, tmp_path / "backup.zip", name, data))


def test_no_link_or_set_user_id_file_is_made_and_no_disk_is_filled(good, tmp_path, linesift, monkeypatch):
    backup = tmp_path / "backup.zip"
    assert "no ordinary file" in refusal(linesift, forged(good, backup, "station/link", "..", stat.S_IFLNK | 0o777))
    forged(good, backup, "station/program", "", stat.S_IFREG | 0o6755)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "SPARE_BYTES", shutil.disk_usage(tmp_path).total)
        assert "are needed" in refusal(linesift, backup)
    linesift("restore", backup, tmp_path / "spare")
    assert stat.S_IMODE((tmp_path / "spare/program").stat().st_mode) == 0o755
    assert "overwrites nothing" in linesift("restore", backup, tmp_path / "spare").stderr
