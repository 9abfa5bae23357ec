"""A real line process that works its gate through a simulated relay board."""

import json

import pytest

pytestmark = pytest.mark.slow


def test_modbus_faults_let_nothing_escape(linesift):
    faults = "modbus-exception@6,modbus-late@13,modbus-drop@20"
    options = ("--items", 34, "--rate", 100, "--defect-share", 0, "--faults", faults)
    done = linesift("hil", "line", "--output", "coils", *options, "--json")
    assert done.exit_code == 0, done.output
    card = json.loads(done.stdout)
    assert (card["escapes"], card["unaccounted"], len(card["injected"])) == (0, 0, 3)
    assert card["passed"] >= 8 and card["faults"] >= 3  # At most five before the first fault, and 11 after the last.
