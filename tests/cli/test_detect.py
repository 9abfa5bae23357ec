import json
import os

import numpy as np

from appliance.detect import survey
from appliance.pictures import write_image


def test_images_judged_side_by_side_give_the_same_lines_in_the_same_order(linesift, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for n in range(40):
        write_image(tmp_path / f"in/{n % 3}/größe {n}.PNG", rng.integers(0, 256, (32 + 7 * n % 90, 64), np.uint8))
    (tmp_path / "in/1/größe 4.PNG").write_bytes(b"torn")

    def run(save):
        words = "--model=cartridge", "--min-score=0.01", "--threads=3", "--json", "--save", tmp_path / save
        result = linesift("detect", *words, tmp_path / "in")
        assert result.exit_code == 2 and "größe 4.PNG" in result.stderr
        saved = {path.relative_to(tmp_path / save): path.read_bytes() for path in (tmp_path / save).rglob("*.png")}
        return [json.loads(line) | {"ms": 0} for line in result.stdout.splitlines()], saved

    alone = run("alone")
    monkeypatch.setattr(survey, "BULK_FILES", 2)
    assert run("bulk") == alone
    assert len(alone[0]) == len(alone[1]) == 39


def test_a_name_that_is_no_utf_8_is_listed(linesift, tmp_path):
    file = tmp_path / os.fsdecode(b"gr\xf6\xdfe.png")
    write_image(file, np.full((32, 32), 128, np.uint8))
    assert json.loads(linesift("detect", "--model=cartridge", "--json", tmp_path).stdout)["image"] == str(file)
    assert linesift("detect", "--model=cartridge", tmp_path).stdout.startswith("pass")
