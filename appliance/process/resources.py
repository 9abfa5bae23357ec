"""What a station asks of its process. It imports no computing library: they size their pools when first imported."""

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

POOLS = ("NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_PR_SET_DUMPABLE = 4


def budget_threads(threads: int) -> None:
    """One thread computes, calling each library in turn. So each may use the whole budget, and none may spin idle."""
    os.environ.update(dict.fromkeys(POOLS, str(threads)), OPENBLAS_THREAD_TIMEOUT="4")
    sys.setswitchinterval(0.001)


@contextmanager
def as_owner(journal: Path) -> Iterator[None]:
    """Root acts as the station's user, so that the service can use and replace what is written beside its journal."""
    owned = next((path for path in (journal, journal.parent) if path.exists()), None)
    with ExitStack() as stack:
        if os.geteuid() == 0 and owned and (owner := owned.stat()).st_uid != 0:
            stack.callback(os.setegid, os.getegid())
            os.setegid(owner.st_gid)
            stack.callback(os.seteuid, 0)
            os.seteuid(owner.st_uid)
        yield


def forbid_core_dumps() -> None:
    """Memory holds body images. The limit is not enough: the kernel ignores it when it pipes cores to a program."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def swap_leak(root: Path = Path("/")) -> str | None:
    """Why this process's memory could reach a disk. zram is memory itself, and a control group can forbid swap."""
    swaps = root / "proc/swaps"
    areas = [line.split()[0] for line in swaps.read_text().splitlines()[1:]] if swaps.exists() else []
    if not (on_disk := [area for area in areas if not area.startswith("/dev/zram")]):
        return None
    group = Path((root / "proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    limits = (root / "sys/fs/cgroup" / each / "memory.swap.max" for each in (group, *group.parents))
    if any(limit.exists() and limit.read_text().strip() == "0" for limit in limits):
        return None
    return (
        f"echoes could be swapped out to {on_disk[0]}, so no real array is used. Run the kiosk as its systemd "
        "service, or turn swap off, and start it again."
    )


def return_free_memory() -> None:
    """glibc keeps what a backlog of frames or echoes once took, in each thread's own arena, for as long as we run."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
