"""What each path answers."""

import asyncio
import hashlib
from collections.abc import Callable
from typing import Annotated

import msgspec
import orjson
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from worker.errors import ShoalError, UsageError
from worker.web.assets import PAGE, STATIC
from worker.web.assign import assign
from worker.web.geojson import feature_collection
from worker.web.guard import Guard, is_from_another_site, refusal
from worker.web.scene import scene
from worker.web.snapshot import metric_of, parse

MAX_BODY_BYTES = 8 << 20
MAX_ASSIGNS_AT_ONCE = 2


def application(
    newest: Callable[[], bytes | None], forget: Callable[[str], None] | None, guard: Guard
) -> Starlette:
    views = _Views(newest, can_forget=forget is not None)
    routes: list[BaseRoute] = [
        Route("/", lambda _: HTMLResponse(PAGE.read_bytes())),
        Route("/snapshot", views.snapshot),
        Route("/snapshot.geojson", views.geojson),
        Route("/scene", views.scene),
        Route("/assign", views.assign, methods=["POST"]),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    if forget is not None:
        routes.append(_forget_route(forget))
    return Starlette(
        routes=routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={HTTPException: _refuse, ShoalError: _explain},
    )


class _Views:
    """The read-only routes. Starlette runs those that aren't `async` on its threads."""

    def __init__(self, newest: Callable[[], bytes | None], can_forget: bool) -> None:
        self._newest = newest
        self._can_forget = can_forget
        self._assigning = asyncio.Semaphore(MAX_ASSIGNS_AT_ONCE)

    def snapshot(self, request: Request) -> Response:
        return self._if_changed(request, lambda record: record)

    def geojson(self, request: Request) -> Response:
        def render(record: bytes) -> bytes:
            snapshot = parse(record)
            if not metric_of(snapshot).is_geo:
                raise HTTPException(404, "GeoJSON needs the metric geo or geo-hausdorff")
            return orjson.dumps(feature_collection(snapshot))

        return self._if_changed(request, render, "application/geo+json")

    def scene(self, request: Request) -> Response:
        def render(record: bytes) -> bytes:
            return orjson.dumps({**scene(parse(record)), "can_forget": self._can_forget})

        return self._if_changed(request, render)

    async def assign(self, request: Request) -> Response:
        body = await _body(request)
        async with self._assigning:
            return await run_in_threadpool(self._assign, body)

    def _assign(self, body: bytes) -> Response:
        snapshot = parse(self._record())
        try:
            return Response(orjson.dumps(assign(snapshot, body)), media_type="application/json")
        except UsageError as error:
            return refusal(400, str(error))

    def _record(self) -> bytes:
        if (record := self._newest()) is None:
            raise HTTPException(503, "there is no snapshot yet", {"Retry-After": "1"})
        return record

    def _if_changed(
        self,
        request: Request,
        render: Callable[[bytes], bytes],
        media_type: str = "application/json",
    ) -> Response:
        record = self._record()
        tag = f'"{hashlib.blake2b(record, digest_size=12).hexdigest()}"'
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers={"ETag": tag})
        return Response(render(record), headers={"ETag": tag}, media_type=media_type)


class _Forgetting(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(min_length=1)]


def _forget_route(forget: Callable[[str], None]) -> Route:
    async def endpoint(request: Request) -> Response:
        if is_from_another_site(request):
            return refusal(403, "only the map's own page may forget, and it sends JSON")
        try:
            target = msgspec.json.decode(await _body(request), type=_Forgetting)
        except (ValueError, RecursionError):
            return refusal(400, 'the body must be JSON like {"id": "p1"}')
        await run_in_threadpool(forget, target.id)
        return Response(status_code=202)

    return Route("/forget", endpoint, methods=["POST"])


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body may have {MAX_BODY_BYTES >> 20} MiB at most")
    return bytes(body)


async def _refuse(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail, dict(error.headers or {}))


async def _explain(_: Request, error: Exception) -> Response:
    return refusal(503, str(error))
