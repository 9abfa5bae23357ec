"""The host's end of a serial cable that may be pulled out at any moment."""

import select
import termios
import threading
from contextlib import suppress

import serial

PORT_ERRORS = (OSError, ValueError, termios.error)


def set_low_latency(port: serial.Serial) -> None:
    """Without this an FTDI adapter holds a short reply for 16 ms. Other ports have no such setting, and need none."""
    with suppress(ValueError):
        port.set_low_latency_mode(True)


class SerialPort:
    """One thread opens and reads; any thread may write. Nothing raises, and `fault_reason` says why it is closed."""

    def __init__(self, device: str, baud: int) -> None:
        self.fault_reason = "it is not open yet"
        self._device = device
        self._baud = baud
        self._port: serial.Serial | None = None
        self._lock = threading.Lock()

    def read(self, timeout: float) -> bytes | None:
        """What has arrived within `timeout`, or None if the port is gone. Opens it if need be."""
        try:
            if self._port is None:
                self._port = serial.Serial(self._device, self._baud, timeout=0, write_timeout=0, exclusive=True)
                set_low_latency(self._port)
                self.fault_reason = ""
            return self._port.read(1 << 16) if select.select([self._port], [], [], timeout)[0] else b""
        except PORT_ERRORS as error:
            self.close()
            self.fault_reason = str(error)
            return None

    def write(self, data: bytes) -> None:
        """Never waits. What the port will not take is lost, like any other line on a bad cable."""
        with self._lock:
            if data and self._port is not None:
                try:
                    if select.select([], [self._port], [], 0)[1]:
                        self._port.write(data)
                except PORT_ERRORS:
                    return

    def close(self) -> None:
        with self._lock:
            if self._port is not None:
                self._port.close()
            self._port = None
