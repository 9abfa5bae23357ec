"""The sidecar that serves a station's pages. If it fails, the station keeps running."""

import asyncio
import errno
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from appliance.errors import InputError
from appliance.journal.settings import JournalSettings
from appliance.messages import Executor, ItemResult, Report, Sidecar, Status
from appliance.records import Verdict
from appliance.web.api import live_routes
from appliance.web.auth import Guard, refusal
from appliance.web.history import history_routes, review_routes
from appliance.web.metrics import Metrics
from appliance.web.pages import page_routes
from appliance.web.settings import USUAL_PORT, WebSettings
from appliance.web.status_cache import PeriodReader, StatusCache
from appliance.web.tokens import announced, provide_tokens, token_path

log = logging.getLogger(__name__)

# Limits on connections, which uvicorn leaves open: it waits for ever for a request that never ends.
#
# One client cannot take every place, and one that neither finishes its request nor reads the response is dropped.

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
        """A connection is stuck if it waited for the client at two checks in a row, with no progress between."""
        cycle = self.cycle
        unsent = self.transport.get_write_buffer_size()
        waiting = cycle is None or cycle.response_complete or cycle.more_body or unsent
        before = self._progress
        self._progress = (cycle, unsent)
        if waiting and (cycle is None or before == self._progress):
            self.transport.abort()
        else:
            self._check = self.loop.call_later(PATIENCE_S, self._drop_if_stuck)


def _host(connection: Any) -> str:
    return connection.client[0] if connection.client else ""


# The sidecar that serves a station's pages.

MAX_BODY = 64 * 1024
MAX_HEAD = 16 * 1024


SETUP_API = "/api/setup"


class SetupPage(Sidecar, Protocol):
    """A kind's routes under SETUP_API, which need the operator's token. It hears all that the server hears."""

    @property
    def routes(self) -> list[Route]: ...

    def report(self) -> Report: ...


OpenSetupPage = Callable[[Path], SetupPage]
"""Is given the journal's path."""


class Server:
    def __init__(
        self,
        settings: WebSettings,
        kind: str,
        name: str,
        journal: JournalSettings,
        orders: Executor,
        setup_page: OpenSetupPage | None = None,
    ):
        tokens = provide_tokens(token_path(settings, journal.path))
        self._status_cache = StatusCache(kind, name)
        self._metrics = Metrics(self._status_cache, journal.path)
        self._setup = setup_page(journal.path) if setup_page else None
        self.routes = [
            *live_routes(self._status_cache, self._metrics, orders, tokens),
            *page_routes(kind),
            *history_routes(journal.path, pictured=kind != "kiosk"),
            *(() if kind == "kiosk" else review_routes(journal.path)),
            *(self._setup.routes if self._setup else ()),
        ]
        app = Starlette(
            routes=self.routes,
            exception_handlers=dict.fromkeys((HTTPException, InputError, ClientDisconnect), _refuse),
            max_body_size=MAX_BODY,
        )
        app.router.redirect_slashes = False
        config = uvicorn.Config(
            Guard(app, settings, tokens, operator_only=SETUP_API if self._setup else None),
            http=BoundedProtocol,
            ws="none",
            loop="asyncio",
            lifespan="off",
            log_config=None,
            log_level="error",  # Its warnings are about clients' mistakes, so any client could fill the log.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            h11_max_incomplete_event_size=MAX_HEAD,
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = uvicorn.Server(config)
        listener = _listen(settings)
        self.address = _address(settings, listener.getsockname()[1])
        self._announcement = ExitStack()
        self._announcement.enter_context(announced(journal.path, self.address))
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), name="web", daemon=True)
        self._thread.start()
        self._period = PeriodReader(journal.path, self._status_cache.live, self._status_cache.read)
        log.info("the status page is at %s", self.address)

    def take(self, news: Status | ItemResult) -> None:
        if self._setup:
            self._setup.take(news)
        if isinstance(news, Status):
            self._status_cache.hear(news)
        elif not news.sample:
            for_setup_only = self._setup and news.result.inspection.verdict is Verdict.PASS
            self._status_cache.see(news.without_pixels() if for_setup_only else news)
            if not news.again:
                self._metrics.see(news)

    def report(self) -> Report:
        return self._setup.report() if self._setup else Report()

    def close(self) -> None:
        self._uvicorn.should_exit = True
        if self._setup:
            self._setup.close()
        self._period.close()
        self._announcement.close()
        self._thread.join(3)


def _refuse(request: Request, error: Exception) -> Response:
    return refusal(error.status_code, error.detail) if isinstance(error, HTTPException) else refusal(400, str(error))


def _listen(settings: WebSettings) -> socket.socket:
    host = str(settings.listen)
    family = socket.AF_INET6 if settings.listen.version == 6 else socket.AF_INET
    try:
        if settings.port is None:
            with suppress(OSError):
                return _bound(host, USUAL_PORT, family)
        return _bound(host, settings.port or 0, family)
    except OSError as error:
        cure = "Set web.listen to one of this box's addresses." if error.errno == errno.EADDRNOTAVAIL else ""
        raise InputError(
            f"the status page cannot listen on {host} port {settings.port}: {error.strerror}. "
            f"{cure or 'Choose another web.port.'}"
        ) from None


def _bound(host: str, port: int, family: socket.AddressFamily) -> socket.socket:
    """Connections inherit the option. Without it, each response's body waits 40 ms after its headers."""
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(settings: WebSettings, port: int) -> str:
    """An address that works from this box."""
    if settings.listen.version == 6:
        return f"http://[{'::1' if settings.listen.is_unspecified else settings.listen}]:{port}"
    return f"http://{'127.0.0.1' if settings.listen.is_unspecified else settings.listen}:{port}"
