from contextlib import closing

import pytest

from tests.systemd.box import Box, cgroup2


@pytest.fixture(scope="module")
def box(tool, lacking, tmp_path_factory, pytestconfig):
    for name in ("systemctl", "systemd-sysusers", "unshare", "nsenter", "setpriv"):
        tool(name)
    if cgroup2() is None:
        lacking("booting systemd needs root, namespaces and a cgroup2 folder that can be written")
    with closing(Box(tmp_path_factory.mktemp("root"), pytestconfig.cache.mkdir("kernels"))) as booted:
        yield booted
