"""The pages. Each is the same empty shell, which its script fills, so no word of a user's is ever put into HTML."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
_RECORDS = {"/journal": "journal", "/audit": "audit"}
BY_KIND = {
    "line": {"/": "line", "/review": "review", "/setup": "setup", **_RECORDS},
    "baggage": {"/": "baggage", "/review": "review", **_RECORDS},
    "kiosk": {"/": "operator", "/operator": "operator", "/person": "person", **_RECORDS},
}
SCREENS = frozenset(path for screens in BY_KIND.values() for path in screens)
_SHELL = Path(__file__).with_name("shell.html").read_text(encoding="utf-8")


def screens_of(kind: str) -> dict[str, str]:
    """By path. A kind with no page of its own opens on its journal."""
    return BY_KIND.get(kind, {"/": "journal", **_RECORDS})


def page(screen: str, status: int = 200) -> Response:
    return HTMLResponse(_SHELL.replace("{screen}", screen), status)


def page_routes(kind: str) -> list[BaseRoute]:
    async def show(request: Request) -> Response:
        return page(screens_of(kind)[request.scope["path"]])

    return [*(Route(path, show) for path in screens_of(kind)), Mount("/static", StaticFiles(directory=STATIC))]
