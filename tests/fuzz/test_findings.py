"""What the fuzzers found stays mended, and their targets still run."""

from pathlib import Path

import pytest

from tests.fuzz import captures, wires

SEEDS = wires.SEEDS | captures.SEEDS
FINDINGS = Path(__file__).with_name("findings")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", SEEDS)
def test_a_target_survives_its_seeds_and_findings(target):
    for data in (*SEEDS[target], *(path.read_bytes() for path in FINDINGS.glob(f"{target.__name__}/*"))):
        target(data)
