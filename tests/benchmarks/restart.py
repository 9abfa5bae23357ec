"""Times `systemctl restart` to ready, and SIGKILL to ready, under a real systemd with warm caches. Run it as root:

    python -m tests.benchmarks.restart --n SECONDS

Both stations are full size. The first start of each compiles its kernels into --cache, and is reported apart.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from appliance.sim.running import write_station
from tests.systemd.box import Box, until


def timed(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def kill(box, unit):
    pid = box.show(unit, "MainPID")
    box.run("sh", "-c", f"kill -9 {pid}")
    until(lambda: box.show(unit, "MainPID") not in (pid, "0") and box.show(unit, "SubState") == "running")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["line", "kiosk"])
    parser.add_argument("--n", type=float, default=1.0, help="this machine's yardstick, in seconds")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path(".pytest_cache/d/kernels"))
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as root, closing(Box(Path(root), options.cache.absolute())) as box:
        for kind in options.kinds:
            unit = f"linesift@{kind}1"
            write_station(kind, box.station(f"{kind}1"))
            print(f"{kind}: first start {timed(box.run, 'systemctl', 'start', unit):.1f} s", flush=True)
            for name, work in (("restart", (box.run, "systemctl", "restart", unit)), ("SIGKILL", (kill, box, unit))):
                seconds = [timed(*work) for _ in range(options.repeat)]
                middle = statistics.median(seconds)
                print(
                    f"{kind}: {name} to ready {middle:.1f} s = {middle / options.n:.1f} N, worst {max(seconds):.1f} s"
                )
            box.run("systemctl", "stop", unit)


if __name__ == "__main__":
    main()
