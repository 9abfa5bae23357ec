from typing import Literal

import pytest
from pydantic import Field

from appliance.errors import InputError
from appliance.settings import LocalPath, Settings, load_yaml


class Gate(Settings):
    dwell_ms: float = Field(gt=0)


class Station(Settings):
    kind: Literal["line"]
    gates: list[Gate]
    journal: LocalPath = "journal.db"


CLEAN = "kind: line\ngates:\n  - dwell_ms: 20\n  - dwell_ms: 30\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_reads_like_the_clean_one(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text(CLEAN, encoding, newline="\r\n")
    station = load_yaml(tmp_path / "s.yaml", Station)
    assert [gate.dwell_ms for gate in station.gates] == [20, 30]
    assert station.journal == tmp_path / "journal.db"


@pytest.mark.parametrize("name", ["no", "14:00", "2026-13-45", "010", "~nobody-here/a"])
def test_values_mean_what_was_typed(tmp_path, name):
    (tmp_path / "s.yaml").write_text(CLEAN.replace("20", "0750") + f"journal: {name}\n")
    station = load_yaml(tmp_path / "s.yaml", Station)
    assert (station.gates[0].dwell_ms, station.journal) == (750, tmp_path / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "jornal: x\n", r"s.yaml:5: unknown key 'jornal'. Did you mean 'journal'\?"),
        ("kind: line\n", "s.yaml:1: the key 'gates' is missing. Add it at the top level"),
        (CLEAN.replace("30", "-3"), "s.yaml:4: gates.1.dwell_ms: .*greater than 0, not -3"),
        (CLEAN.replace("30", ".nan"), "s.yaml:4: gates.1.dwell_ms"),
        (CLEAN + "kind: line\n", "s.yaml:5: 'kind' is given twice"),
        (CLEAN.replace("  -", "\t-"), "s.yaml:3: .*indent with spaces"),
        ("", "s.yaml:1: holds no settings"),
        ("kind: l\xefne\n", "not UTF-8"),
        (CLEAN + "journal: !!int x\n", "does not fit"),
        (CLEAN + 'journal: "C:\\Users"\n', "s.yaml:5: .*single quotes"),
        ("a:\n" + "- " * 2000, "nested too deeply"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text, "latin-1")
    with pytest.raises(InputError, match=message):
        load_yaml(tmp_path / "s.yaml", Station)
