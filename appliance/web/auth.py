"""Who may ask what. Every request passes here before any route, so a new route is guarded without being told.

- The Host must be one of ours. A name that an attacker has pointed at this box (DNS rebinding) is not.
- Another site's page gets no data and changes nothing, whatever it carries.
- Anything but GET and HEAD needs the operator's token in a header, which a browser never adds by itself. The cookie
  only ever lets its holder look. No token is read from an address, where it would be logged. Signing out
  needs none.
- So does every request whose path starts with `operator_only`.
- Unless only this box can connect, looking needs a token too.
"""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance.web.pages import SCREENS, page
from appliance.web.settings import WebSettings
from appliance.web.tokens import Tokens

SESSION = "/api/session"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def refusal(status: int, text: str) -> Response:
    return JSONResponse({"error": text}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def bearer(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between ports, and one box may run several stations."""
    return f"linesift-{request.scope['server'][1]}"


class Guard:
    def __init__(self, app: ASGIApp, settings: WebSettings, tokens: Tokens, operator_only: str | None = None):
        self._operator_only = operator_only
        self._app = app
        self._tokens = tokens
        self._private = settings.listen.is_loopback and not settings.names
        own = () if self._private else (socket.gethostname().lower(), f"{socket.gethostname().lower()}.local")
        self._names = {"localhost", *own, *settings.names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refuse(HTTPConnection(scope)) or self._app)(scope, receive, send_guarded)

    def _refuse(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "").lower()
        path = request.scope["path"]
        looking = request.scope["method"] in ("GET", "HEAD")
        if not self._is_ours(host):
            return refusal(403, "this is not one of the station's names. Use its address, or add it to web.names.")
        foreign = request.headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
        foreign |= request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if foreign and not (looking and path in SCREENS):
            return refusal(403, "requests from other sites are refused.")
        if (request.scope["method"], path) == ("DELETE", SESSION):
            return None
        restricted = self._operator_only is not None and path.startswith(self._operator_only)
        if restricted or (not looking and path != SESSION):
            if self._tokens.may_act(bearer(request)):
                return None
            return refusal(401, "this needs the operator's token. 'linesift page STATION.yaml' prints it.")
        if looking and (self._private or path.startswith("/static/")):
            return None
        if self._tokens.may_look(bearer(request) or (request.cookies.get(cookie_name(request), "") if looking else "")):
            return None
        if looking and path in SCREENS:
            return page("sign-in", 401)
        return refusal(401, "this needs a token. 'linesift page STATION.yaml' prints them.")

    def _is_ours(self, host: str) -> bool:
        """A numeric address needs no DNS lookup, so DNS rebinding cannot apply."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self._names or ip_address(name).is_loopback or not self._private)
        except ValueError:
            return False
