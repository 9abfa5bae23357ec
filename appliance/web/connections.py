"""Limits on connections, which uvicorn leaves open: it waits for ever for a request that never ends.

One client cannot take every place, and one that neither finishes asking nor reads its answer is dropped.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 256
MAX_FROM_ONE = 128
PATIENCE_S = 10.0


class BoundedProtocol(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._progress: object = None
        self._check = self.loop.call_later(PATIENCE_S, self._drop_if_stuck)
        mine = sum(_host(other) == _host(self) for other in self.connections)
        if len(self.connections) > MAX_CONNECTIONS or mine > MAX_FROM_ONE:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._check.cancel()
        super().connection_lost(exc)

    def _drop_if_stuck(self) -> None:
        """Stuck is waiting for the client now, and at the last look too, with nothing moved on between."""
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        waiting = cycle is None or cycle.response_complete or cycle.more_body or unsent
        before, self._progress = self._progress, (cycle, unsent)
        if waiting and (cycle is None or before == self._progress):
            self.transport.abort()
        else:
            self._check = self.loop.call_later(PATIENCE_S, self._drop_if_stuck)


def _host(connection: Any) -> str:
    return connection.client[0] if connection.client else ""
