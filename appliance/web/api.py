"""The routes of the present: status, pictures, metrics and orders. None of them touches the journal."""

import time
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from appliance.messages import Command, Executor, Verb
from appliance.records import MAIN_CAMERA
from appliance.web.auth import SESSION, bearer, cookie_name
from appliance.web.metrics import Metrics
from appliance.web.requests import Id, ItemRequest, OneLine, Signed, body, place
from appliance.web.status_cache import StatusCache
from appliance.web.tokens import Tokens

VERBS = tuple(verb for verb in get_args(Verb) if verb not in ("status", "promote", "rollback", "recommission"))
"""Choosing a model, or what counts as normal, takes an account on the box. An operator's token is not enough."""
COOKIE_S = 400 * 24 * 3600


class _Ordered(Signed):
    value: OneLine = Field("", max_length=128)
    epoch: Id | None = None
    item: Id | None = None


def live_routes(status_cache: StatusCache, metrics: Metrics, orders: Executor, tokens: Tokens) -> list[Route]:
    async def status(request: Request) -> Response:
        return Response(status_cache.shared(time.monotonic()), media_type="application/json")

    async def health(request: Request) -> Response:
        state = status_cache.status(time.monotonic())["state"]
        return JSONResponse({"state": state}, 200 if state == "ready" else 503)

    async def scrape(request: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def picture(request: Request) -> Response:
        which = place(request, ItemRequest)
        camera = request.query_params.get("camera", MAIN_CAMERA)
        if (jpeg := status_cache.jpeg(which.epoch, which.item, camera)) is None:
            raise HTTPException(404, "only the newest pictures are here. The journal has those that were kept.")
        return Response(jpeg, media_type="image/jpeg")

    async def order(request: Request) -> Response:
        if (verb := request.path_params["verb"]) not in VERBS:
            raise HTTPException(404, f"the orders are {', '.join(VERBS)}.")
        asked = await body(request, _Ordered)
        given = Command(verb=verb, value=asked.value, epoch=asked.epoch, item=asked.item, actor=asked.actor(request))
        answer = await run_in_threadpool(orders, given)
        return JSONResponse({"text": answer.text}) if answer.done else JSONResponse({"error": answer.text}, 409)

    async def sign_in(request: Request) -> Response:
        response = JSONResponse({"operator": tokens.may_act(bearer(request))})
        secure = request.headers.get("origin", "").lower().startswith("https:")  # Only a TLS proxy gives that.
        response.set_cookie(cookie_name(request), tokens.viewer, COOKIE_S, secure=secure, httponly=True, samesite="lax")
        return response

    async def sign_out(request: Request) -> Response:
        response = JSONResponse({})
        response.delete_cookie(cookie_name(request), httponly=True, samesite="lax")
        return response

    pictures = [] if status_cache.kind == "kiosk" else [Route("/api/pictures/{epoch}/{item}", picture)]
    return [
        Route("/api/status", status),
        Route("/api/health", health),
        Route("/metrics", scrape),
        Route("/api/orders/{verb}", order, methods=["POST"]),
        Route(SESSION, sign_in, methods=["POST"]),
        Route(SESSION, sign_out, methods=["DELETE"]),
        *pictures,
    ]
