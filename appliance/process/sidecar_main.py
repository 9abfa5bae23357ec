"""A sidecar's process, from inside. Its standard input is a socket to the station, whose end is `Supervisor`."""

import ctypes
import logging
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

_PR_SET_PDEATHSIG = 1
LOWEST_NICE = 19
STARTING_NICE = 5
"""Importing takes a second of CPU, which at the lowest priority a busy box would not spare for minutes."""


def main(station_pid: int) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != station_pid:
        return 0
    for number in (signal.SIGINT, signal.SIGHUP):  # A terminal sends these to the whole group. The station decides.
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.nice(STARTING_NICE)
    from appliance.process.logs import logging_to_stderr

    with logging_to_stderr(), Connection(os.dup(0)) as link, suppress(EOFError, ConnectionError):
        return _serve(link)
    return 0


def _serve(link: Connection) -> int:
    from appliance.errors import InputError
    from appliance.messages import Notice, Report, Status
    from appliance.process.supervisor import REPORT

    def on_crash(crash: threading.ExceptHookArgs) -> None:
        """A sidecar with a dead thread would look alive, and do nothing."""
        threading.__excepthook__(crash)
        os._exit(1)

    threading.excepthook = on_crash
    spec = link.recv()
    told = Report()
    try:
        sidecar = spec.make(*spec.arguments, **spec.keywords)
        _lower_priority(spec.nice)
        while (header := link.recv()) is not None:
            message = pickle.loads(header[0], buffers=[bytearray(link.recv_bytes()) for _ in range(header[1])])
            sidecar.take(message)
            report = getattr(sidecar, "report", Report)() if isinstance(message, Status) else told
            if report != told:
                told = report
                link.send_bytes(REPORT.dump_json(report))
        sidecar.close()
    except InputError as error:
        link.send_bytes(REPORT.dump_json(Report((Notice("", str(error)[:4096]),))))
        return 2
    except (EOFError, ConnectionError):
        raise
    except Exception:
        logging.getLogger("appliance").exception("a sidecar crashed")
        return 1
    return 0


def _lower_priority(nice: int) -> None:
    """On Linux each thread has its own. A batch thread never takes the core from another by waking.

    The lowest is idle too. Otherwise its core looks busy, and the live detector's threads crowd onto the others.
    """
    policy = os.SCHED_IDLE if nice == LOWEST_NICE else os.SCHED_BATCH
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, max(nice, os.getpriority(os.PRIO_PROCESS, thread)))
            os.sched_setscheduler(thread, policy, os.sched_param(0))


if __name__ == "__main__":
    os._exit(main(int(sys.argv[2])))
