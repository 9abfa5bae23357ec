"""The set-up page's API. Until the first request it loads no image code, and asks the station for no frame."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from appliance.errors import InputError, without_errno
from appliance.journal.auxiliary import AuxiliaryDatabase
from appliance.messages import ItemResult, Report, Status
from appliance.settings import Settings
from appliance.stations.line.setup import idle_thread
from appliance.vision.settings import MAX_SIDE, Polygon, Region, WholeViews
from appliance.web.requests import Id, Signed, body, query
from appliance.web.server import SETUP_API

if TYPE_CHECKING:
    from appliance.stations.line.setup.live import LiveView


def _one_folder(name: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]{0,47})?", name):
        raise ValueError("write up to 48 letters, digits, _, - and ., beginning with a letter or a digit")
    return name


MAX_PARTS = 1000
MAX_CORNERS = 2000
T = TypeVar("T")
_CameraName = Annotated[str, Field(max_length=64)]
_FolderName = Annotated[str, AfterValidator(_one_folder)]
_Window = Annotated[Region, BeforeValidator(lambda text: text.split(","))]


class _Look(Settings):
    camera: _CameraName = ""
    folder: _FolderName = ""
    hold: bool = False


class _Picture(Settings):
    camera: _CameraName = ""
    frame: Id
    window: _Window | None = None
    side: int = Field(MAX_SIDE, ge=64, le=MAX_SIDE)
    burnt: bool = False


class _OfCamera(Signed):
    camera: _CameraName = ""


class _Area(_OfCamera):
    folder: _FolderName = ""
    region: Region | None = None
    mask: tuple[Polygon, ...] = ()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if sum(map(len, self.mask)) > MAX_CORNERS:
            raise ValueError(f"a mask may have {MAX_CORNERS:,} corners in all")
        self.views()
        return self

    def views(self) -> WholeViews:
        return WholeViews(region=self.region, mask=self.mask)


class _Capture(_OfCamera):
    folder: _FolderName = ""
    sorting: Literal["good", "bad"]
    parts: int = Field(1, ge=1, le=MAX_PARTS)
    frame: Id | None = None


class SetupRoutes:
    """`live` is given where the frames do not come from a station."""

    def __init__(self, station_file: Path, journal: Path, live: "LiveView | None" = None) -> None:
        self._station_file = station_file
        self._journal = journal
        self._live = live
        self._status = Status("line")
        self._thread = idle_thread("setup")

    @property
    def routes(self) -> list[Route]:
        return [
            Route(SETUP_API, self._look),
            Route(f"{SETUP_API}/picture", self._picture),
            Route(f"{SETUP_API}/peak", self._reset_peak, methods=["POST"]),
            Route(f"{SETUP_API}/area", self._save_area, methods=["POST"]),
            Route(f"{SETUP_API}/capture", self._capture, methods=["POST"]),
            Route(f"{SETUP_API}/capture/stop", self._stop, methods=["POST"]),
            Route(f"{SETUP_API}/capture/undo", self._undo, methods=["POST"]),
        ]

    def take(self, message: Status | ItemResult) -> None:
        if isinstance(message, Status):
            self._status = message
        if self._live:
            self._live.take(message)

    def report(self) -> Report:
        return Report(picture_every_s=self._live.picture_every_s if self._live else None)

    def close(self) -> None:
        if self._live:
            self._live.close()

    async def _look(self, request: Request) -> Response:
        asked = query(request, _Look)
        return JSONResponse(await self._ask(lambda live: live.look(asked.camera, asked.folder, asked.hold)))

    async def _picture(self, request: Request) -> Response:
        asked = query(request, _Picture)
        encoded, media_type = await self._ask(
            lambda live: live.picture(asked.camera, asked.frame, asked.window, asked.side, asked.burnt)
        )
        return Response(encoded, media_type=media_type)

    async def _reset_peak(self, request: Request) -> Response:
        asked = await body(request, _OfCamera)
        await self._ask(lambda live: live.reset_peak(asked.camera))
        return JSONResponse({"text": "the peak is reset"})

    async def _save_area(self, request: Request) -> Response:
        asked = await body(request, _Area)
        return await self._do(lambda live: live.save_area(asked.camera, asked.folder, asked.views()), asked, request)

    async def _capture(self, request: Request) -> Response:
        asked = await body(request, _Capture)
        return await self._do(
            lambda live: live.capture(asked.camera, asked.folder, asked.sorting, asked.parts, asked.frame),
            asked,
            request,
        )

    async def _stop(self, request: Request) -> Response:
        asked = await body(request, _OfCamera)
        return await self._do(lambda live: live.stop_captures(asked.camera), asked, request)

    async def _undo(self, request: Request) -> Response:
        asked = await body(request, _OfCamera)
        return await self._do(lambda live: live.undo_captures(asked.camera), asked, request)

    async def _do(self, action: Callable[["LiveView"], str], asked: Signed, request: Request) -> Response:
        """What is captured decides what a bundle will take for good, so the audit trail has each step."""

        def audited(live: "LiveView") -> str:
            with AuxiliaryDatabase(self._journal, create=True) as database:
                text = action(live)
                database.event("capture", text, asked.actor(request), self._status.epoch)
            return text

        return JSONResponse({"text": await self._ask(audited)})

    async def _ask(self, question: Callable[["LiveView"], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._answer, question))

    def _answer(self, question: Callable[["LiveView"], T]) -> T:
        from appliance.stations.line.setup.live import FrameGone, LiveView

        if self._live is None:
            live = LiveView(self._station_file)
            live.take(self._status)
            self._live = live
        try:
            return question(self._live)
        except FrameGone as error:
            raise HTTPException(404, str(error)) from None
        except OSError as error:
            raise InputError(without_errno(str(error))) from None
