import re
from dataclasses import replace

import pytest

from appliance.errors import InputError
from appliance.stations import KINDS
from appliance.stations.table import load_station
from appliance.vision.detect.bundle import Origin, load_bundle


@pytest.mark.parametrize("kind", KINDS)
def test_what_init_prints_loads_with_paths_beside_it(kind, linesift, tmp_path):
    path = tmp_path / "station.yaml"
    path.write_text(linesift("init", kind).stdout)
    config = load_station(path)
    assert (config.kind, config.journal.path) == (kind, tmp_path / "journal.db")
    path.write_text(re.sub(r"journal:\n( .*\n)+", "", path.read_text()))
    assert load_station(path).journal.path == tmp_path / "journal.db"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: baggage", "kind: bagage", r":2: kind: .*'line', 'kiosk' or 'baggage'"),
        ("kind: baggage", "", "the key 'kind' is missing"),
        ("  settle_ms", "  setle_ms", r":8: unknown key 'source.setle_ms'. Did you mean 'settle_ms'"),
        ("  exit_s: 8", "", "the key 'exit_s' is missing. Add it under 'belt'"),
        ("  exit_s: 8", "  exit_s: 5", "after a crash the belt could run 5 s"),
        ("  watchdog_ms: 1000", "", "a dead host would leave the belt"),
        ("  port: 5020", "  device: /dev/ttyUSB0", "and not both"),
        ("  alarm: 1", "  alarm: 2", "'alarm' and 'red' share channel 2"),
        ("  alarm: 1", "  alarm: lamp", r"outputs.alarm.*valid integer"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, message, linesift, tmp_path):
    path = tmp_path / "station.yaml"
    path.write_text(linesift("init", "baggage").stdout.replace(old, new))
    with pytest.raises(InputError, match=f"station.yaml.*{message}"):
        load_station(path)


@pytest.mark.parametrize("output", ["controller", "plc", "coils"])
@pytest.mark.parametrize(
    "origin",
    [
        Origin(sensor="cage", subject="no", mm_per_px=0.1),
        Origin(sensor="camera", subject="Hülse: #2"),
        Origin(sensor="xray", subject="0750", mm_per_px=0.5),
    ],
)
def test_init_fits_a_line_to_a_bundle_and_notepad_may_save_it(origin, output, linesift, tmp_path):
    shipped = load_bundle("cartridge")
    bundle = replace(
        shipped, folder=tmp_path / "Größe #1", manifest=shipped.manifest.model_copy(update={"origin": origin})
    )
    bundle.save()
    path = tmp_path / "Linie 1.YAML"
    text = linesift("init", "line", "--model", bundle.folder, "--output", output).stdout
    path.write_text(text, "utf-8-sig", newline="\r\n")
    config = load_station(path)
    assert (config.model, config.subject, config.output.type) == (str(bundle.folder), origin.subject, output)
    assert (getattr(config.views, "sensor", "cage"), config.views.view_mm_per_px) == (origin.sensor, origin.mm_per_px)
    assert config.outline is None
    assert config.without_outline == (origin.sensor == "cage")


def test_init_refuses_a_kiosks_bundle_for_a_line(linesift):
    result = linesift("init", "line", "--model", "body")
    assert result.exit_code == 2 and "init kiosk" in result.stderr
