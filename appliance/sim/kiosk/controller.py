"""A simulated array controller on a loopback port. It sends each row when the gantry would reach it."""

import select
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from appliance.imaging.scan import Aperture
from firmware_io import array_protocol as wire

HANG_UP = "hang up"


@dataclass
class ScanScript:
    """What the next scan sends: for each step of the gantry, its rows. `ending` is sent, or done, after the last."""

    steps: Sequence[Sequence[wire.Row]]
    ending: wire.Done | wire.Failure | str | None
    begun: threading.Event = field(default_factory=threading.Event)
    last_byte: float | None = None


class SimController:
    """Set `sweep` to what stands in the booth."""

    def __init__(self, aperture: Aperture, scan_s: float, sweep: ScanScript, port: int = 0) -> None:
        self.sweep = sweep
        first, second = aperture.freq_hz[:2]
        rows, channels, frequencies = aperture.shape
        self._hello = wire.Hello(True, 2, rows, channels, frequencies, first, second - first)
        self._step_s = scan_s / aperture.shape[0]
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port: int = self._listener.getsockname()[1]
        self._open = True
        self._thread = threading.Thread(target=self._accept, name="array-controller", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._open = False
        self._thread.join(2)
        self._listener.close()

    def _accept(self) -> None:
        while self._open:
            if select.select([self._listener], [], [], 0.05)[0]:
                with self._listener.accept()[0] as link, suppress(OSError, wire.ProtocolError):
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    link.sendall(wire.encode(self._hello))
                    self._serve(link)

    def _serve(self, link: socket.socket) -> None:
        decoder = wire.Decoder()
        sweep = None
        scan = 0
        step = 0
        began = 0.0
        while self._open:
            wait = 0.05 if sweep is None else max(0, began + (step + 1) * self._step_s - time.monotonic())
            if select.select([link], [], [], wait)[0]:
                if not (data := link.recv(4096)):
                    return
                for command in decoder.feed(data):
                    if isinstance(command, wire.Start):
                        sweep = self.sweep
                        scan = command.scan
                        step = 0
                        began = time.monotonic()
                        sweep.begun.set()
                    elif command == wire.Abort(scan):
                        sweep = None
            elif sweep is not None:
                link.sendall(b"".join(wire.encode(replace(row, scan=scan)) for row in sweep.steps[step]))
                step += 1
                if step < len(sweep.steps):
                    continue
                if sweep.ending == HANG_UP:
                    return
                if isinstance(sweep.ending, wire.Done | wire.Failure):
                    link.sendall(wire.encode(replace(sweep.ending, scan=scan)))
                sweep.last_byte = time.monotonic()
                sweep = None
