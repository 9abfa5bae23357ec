"""The routes of the past: search, export, the audit trail, and kept pictures with their reviews."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from anyio import CapacityLimiter, to_thread
from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from appliance.journal.formats import csv_lines, moment, plain
from appliance.journal.image_store import ImageStore, KeptImage
from appliance.journal.reader import Event, JournalReader, Record, Search
from appliance.journal.report.figures import Figures
from appliance.journal.report.page import report_page
from appliance.records import MAIN_CAMERA, Box, Verdict
from appliance.settings import Settings
from appliance.web.requests import Id, ItemRequest, Signed, body, place, query

# The routes of the past: search, export and the audit trail.
#
# Every query has a time limit, and only a few queries and exports run at once, so searching cannot starve the status
# or the orders.

QUERY_S = 10.0
REPORT_S = 120.0
QUERIES_AT_ONCE = 3
EXPORTS_AT_ONCE = 2
CHUNK_LINES = 500
MAX_ROWS = 1000
MAX_GAPS = 100
TICK = timedelta(milliseconds=1)
"""The resolution of times in the journal."""

_Moment = Annotated[datetime, BeforeValidator(moment)]
_Word = Annotated[str, Field(max_length=256)]


class _Period(Settings):
    since: _Moment | None = None
    until: _Moment | None = None
    last: int = Field(100, ge=1, le=MAX_ROWS)

    def search(self) -> Search:
        return Search(**self.model_dump(exclude={"last"}))


class _Events(_Period):
    text: _Word | None = Field(None, exclude=True)


class _Terms(_Period):
    verdict: Verdict | None = None
    label: _Word | None = Field(None, alias="class")
    lot: _Word | None = None
    tag: _Word | None = None


class _Reported(_Period):
    lot: _Word | None = None


class _Exported(_Terms):
    semicolons: bool = Field(False, exclude=True)


def history_routes(journal: Path, pictured: bool) -> list[Route]:
    turns, exports = CapacityLimiter(QUERIES_AT_ONCE), CapacityLimiter(EXPORTS_AT_ONCE)

    async def ask(question: Callable[[JournalReader], Any]) -> Response:
        return JSONResponse(await to_thread.run_sync(_read, journal, question, limiter=turns))

    async def items(request: Request) -> Response:
        terms = query(request, _Terms)
        return await ask(lambda reader: _items(reader, terms, pictured))

    async def events(request: Request) -> Response:
        terms = query(request, _Events)
        return await ask(lambda reader: _page("events", partial(reader.events, text=terms.text), terms))

    async def lots(request: Request) -> Response:
        return await ask(lambda reader: {"lots": reader.lots()})

    async def summary(request: Request) -> Response:
        search = query(request, _Terms).search()
        return await ask(lambda reader: _summary(reader, search))

    async def export(request: Request) -> Response:
        terms = query(request, _Exported)
        return _Download(_csv(journal, terms), exports, "journal.csv", "text/csv")

    async def report(request: Request) -> Response:
        return _Download(_report(journal, query(request, _Reported).search()), exports, "report.html", "text/html")

    return [
        Route("/api/items", items),
        Route("/api/items.csv", export),
        Route("/api/report.html", report),
        Route("/api/summary", summary),
        Route("/api/events", events),
        Route("/api/lots", lots),
    ]


def _read(journal: Path, question: Callable[[JournalReader], Any]) -> Any:
    with JournalReader(journal, timeout_s=QUERY_S) as reader:
        return question(reader)


def _items(reader: JournalReader, terms: _Terms, pictured: bool) -> dict[str, Any]:
    page = _page("items", reader.records, terms)
    if pictured:
        with ImageStore(reader.path) as store:
            for row in page["items"]:
                row["kept"] = store.get(row["epoch"], row["item"]) is not None
    return page


def _summary(reader: JournalReader, search: Search) -> dict[str, Any]:
    gaps = reader.gaps(search)
    return {
        "counts": reader.counts(search),
        "classes": reader.classes(search),
        "gap_count": len(gaps),
        "gaps": [plain(gap) for gap in reversed(gaps[-MAX_GAPS:])],
    }


def _page(name: str, find: Callable[[Search, int], Iterable[Record | Event]], terms: _Period) -> dict[str, Any]:
    """Newest first. A page ends between two milliseconds, so that the next one neither loses nor repeats a row."""
    rows = list(find(terms.search(), terms.last + 1))
    older = None
    if len(rows) > terms.last:
        later = [row for row in rows if row.at > rows[0].at]
        older = rows[0].at + TICK if later else rows[0].at
        rows = later or list(find(replace(terms.search(), since=older), MAX_ROWS))
    return {name: [plain(row) for row in reversed(rows)], "older": older and older.isoformat("T", "milliseconds")}


def _report(journal: Path, search: Search) -> Generator[bytes, None, None]:
    with JournalReader(journal, timeout_s=REPORT_S) as reader:
        figures = Figures(reader, search)
    yield report_page(figures, journal)


def _csv(journal: Path, terms: _Exported) -> Generator[bytes, None, None]:
    with JournalReader(journal) as reader:
        rows = reader.accounts(terms.search())
        lines = csv_lines(rows, semicolons=terms.semicolons, dimensions=reader.dimension_names())
        while text := "".join(islice(lines, CHUNK_LINES)):
            yield text.encode()


class _Download(StreamingResponse):
    """Reads on one thread of its own, as SQLite demands. A failure midway cuts the download short of its last chunk."""

    def __init__(self, chunks: Generator[bytes, None, None], exports: CapacityLimiter, name: str, media_type: str):
        if not exports.available_tokens:
            raise HTTPException(429, f"{exports.total_tokens} exports are running. Try again when one has ended.")
        self._chunks = chunks
        self._exports = exports
        self._thread = ThreadPoolExecutor(1, "export")
        self._chunk = b""
        super().__init__(self._rest(), 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with self._exports:
                await self._read()  # Do this before the response starts, while a failure can still get its own status.
                await super().__call__(scope, receive, send)
        finally:
            self._thread.submit(self._chunks.close)
            self._thread.shutdown(wait=False)

    async def _read(self) -> None:
        self._chunk = await asyncio.wrap_future(self._thread.submit(next, self._chunks, b""))

    async def _rest(self) -> AsyncIterator[bytes]:
        while self._chunk:
            yield self._chunk
            await self._read()


# The routes of kept pictures and their reviews. A kiosk's server does not have them.

T = TypeVar("T")


class _Which(Settings):
    verdict: Verdict | None = None
    reviewed: bool | None = None
    lot: str | None = Field(None, max_length=256)
    before: str | None = Field(None, pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")
    last: int = Field(50, ge=1, le=200)


class _Labelled(Settings):
    """With `check`, the reply only says whether the export would begin."""

    lot: _Word | None = None
    job: Id | None = None
    camera: _Word = MAIN_CAMERA
    since: _Moment | None = None
    check: bool = False


class _Item(ItemRequest):
    view: int | None = Field(None, ge=0)


class _Marked(Settings):
    label: str
    box: Box


class _Reviewed(Signed):
    """If `replaces` is given, it is the time of the review that the sender saw, or null for none."""

    replaces: datetime | None = None
    verdict: Literal["pass", "reject"]
    boxes: tuple[_Marked, ...] | None = None


def review_routes(journal: Path) -> list[Route]:
    saving = asyncio.Lock()
    exports = CapacityLimiter(EXPORTS_AT_ONCE)

    async def ask(question: Callable[[ImageStore], T]) -> T:
        def opened() -> T:
            with ImageStore(journal) as store:
                return question(store)

        return await run_in_threadpool(opened)

    async def named(request: Request) -> KeptImage:
        which = place(request, _Item)
        camera = request.query_params.get("camera")
        if (kept := await ask(lambda store: store.get(which.epoch, which.item, camera))) is None:
            raise HTTPException(404, "no picture of this item is kept.")
        return kept

    async def newest(request: Request) -> Response:
        which = query(request, _Which)
        return JSONResponse(await ask(lambda store: _image_page(store, which)))

    async def one(request: Request) -> Response:
        kept = await named(request)
        return JSONResponse(await ask(lambda store: _facts(store, kept)))

    async def picture(request: Request) -> Response:
        kept = await named(request)
        view = place(request, _Item).view
        files = (kept.frame,) if view is None else kept.views[view : view + 1]
        if not (files and files[0].is_file()):
            raise HTTPException(404, "no such picture of this item is kept.")
        return FileResponse(files[0])

    async def review(request: Request) -> Response:
        said = await body(request, _Reviewed)
        boxes = None if said.boxes is None else [(marked.label, marked.box) for marked in said.boxes]
        async with saving:
            before = await named(request)
            if (other := before.review) and "replaces" in said.model_fields_set and said.replaces != other.at:
                raise HTTPException(409, f"{other.actor} has meanwhile reviewed this item as a {other.verdict}.")
            actor = said.actor(request)
            await ask(lambda store: store.review(before.epoch, before.item, said.verdict, boxes, actor, before.camera))
            kept = await named(request)
        left_out = await run_in_threadpool(_why_left_out, kept)
        saved, replaced = await ask(lambda store: (_facts(store, kept), _facts(store, before)))
        return JSONResponse(saved | {"replaced": replaced["review"], "left_out": left_out})

    async def export(request: Request) -> Response:
        which = query(request, _Labelled)
        reviewed = await ask(lambda store: _exportable(store, which))
        download = _Download(_zipped(reviewed), exports, "reviewed.zip", "application/zip")
        return JSONResponse({"items": len(reviewed)}) if which.check else download

    return [
        Route("/api/kept", newest),
        Route("/api/kept.zip", export),
        Route("/api/kept/{epoch}/{item}", one),
        Route("/api/kept/{epoch}/{item}/frame", picture),
        Route("/api/kept/{epoch}/{item}/views/{view}", picture),
        Route("/api/kept/{epoch}/{item}/review", review, methods=["POST"]),
    ]


def _why_left_out(kept: KeptImage) -> str:
    from appliance.learn.exports import why_left_out  # Not at the start, since it loads the cage's compiled code.

    return why_left_out(kept)


def _exportable(store: ImageStore, which: _Labelled) -> list[KeptImage]:
    from appliance.learn.exports import common_origin

    reviewed = store.search(Search(lot=which.lot, since=which.since), reviewed=True, job=which.job, camera=which.camera)
    if not reviewed:
        raise HTTPException(404, "no such picture has been reviewed. Review some first, or choose another lot or job.")
    common_origin(reviewed)
    return reviewed


def _zipped(reviewed: list[KeptImage]) -> Generator[bytes, None, None]:
    from appliance.learn.exports import zipped_labelled

    yield from zipped_labelled(reviewed)


def _image_page(store: ImageStore, which: _Which) -> dict[str, Any]:
    search = Search(verdict=which.verdict, lot=which.lot)
    epoch, _, item = (which.before or "").partition("-")
    found = store.search(search, which.reviewed, which.last + 1, before=(int(epoch), int(item)) if epoch else None)
    page = found[::-1][: which.last]
    if len(found) > which.last:  # A page ends between two items, and not between one item's pictures.
        whole = [kept for kept in page if (kept.epoch, kept.item) != (found[0].epoch, found[0].item)]
        page = whole or page
    return {
        "kept": [_facts(store, kept) for kept in page],
        "count": store.count(search, which.reviewed),
        "older": f"{page[-1].epoch}-{page[-1].item}" if len(found) > which.last else None,
    }


def _facts(store: ImageStore, kept: KeptImage) -> dict[str, Any]:
    """URLs replace the files' paths. `others` are the same item's pictures from other cameras."""
    here = f"/api/kept/{kept.epoch}/{kept.item}"
    others = [
        {"camera": other.camera, "verdict": other.verdict, "frame": f"{here}/frame?camera={other.camera}"}
        for other in store.of_item(kept.epoch, kept.item)
        if other.camera != kept.camera
    ]
    which = f"?camera={kept.camera}" if others else ""
    facts = plain(kept)
    if kept.review:
        facts["review"]["boxes"] = [{"label": label, "box": box} for label, box in kept.review.boxes]
    views = [f"{here}/views/{view}{which}" for view in range(len(kept.views))]
    return facts | {"frame": f"{here}/frame{which}", "views": views, "others": others}
