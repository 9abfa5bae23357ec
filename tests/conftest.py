import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from appliance.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets and measured echoes."""
    if not os.environ.get("LINESIFT_TEST_DATA"):
        pytest.skip("LINESIFT_TEST_DATA does not name the folder of real data")
    return Path(os.environ["LINESIFT_TEST_DATA"])


@pytest.fixture(scope="session")
def lacking():
    """lacking(reason) skips a test that this machine cannot run, or fails it in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def tool(lacking):
    """tool(name) gives a program's path. A missing one skips the test, or fails it in CI."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            lacking(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def linesift():
    """linesift(*words) runs the command in this process and gives click's result."""
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
