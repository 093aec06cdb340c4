"""The routes. Each hands its work to the pool of threads that suits its cost."""

import html
import json
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from neuralcf import __version__
from neuralcf.errors import NeuralCFError, SettingError, UnknownIdError
from neuralcf.files import FilePath
from neuralcf.server import costs
from neuralcf.server.batching import BatchedRecommend
from neuralcf.server.bodies import BodyReader
from neuralcf.server.limits import MAX_RESPONSE_ITEMS
from neuralcf.server.metrics import Metrics
from neuralcf.server.middleware import AccessMiddleware
from neuralcf.server.schema import (
    Answer,
    Answers,
    Batch,
    Items,
    ListRequest,
    ListRequestWithContext,
    Similar,
    SimilarRequest,
    UserHistory,
)
from neuralcf.server.watcher import Watcher
from neuralcf.server.workers import Pool, Workers
from neuralcf.training.run import thread_count

_PAGE = {"/": "html", "/explore.js": "javascript", "/explore.css": "css"}
_POLICY = {"content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
Search = Annotated[str, Query(max_length=200, description="A part of an id or a name.")]


def build(
    path: FilePath, token: str | None, hosts: Sequence[str] | None, threads: int | None
) -> ASGIApp:
    """Return the application, inside its middleware."""
    metrics = Metrics()
    threads = thread_count(threads)
    watcher = Watcher(path, metrics)
    workers = Workers(threads)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watcher.keep_watching()
        try:
            yield
        finally:
            watcher.stop()

    # FastAPI's own pages of docs would load scripts from other sites.
    app = FastAPI(
        title="neuralcf", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    _add_model_routes(app, watcher, workers, threads)
    _add_monitoring_routes(app, watcher, workers, metrics)
    _add_error_handlers(app)
    for route, kind in _PAGE.items():
        _add_file(app, route, kind)
    routes = {getattr(route, "path", "") for route in app.routes}
    return AccessMiddleware(
        BatchedRecommend(BodyReader(app), watcher, threads), token, hosts, routes, metrics, watcher
    )


def _json(value: Any, status: int = 200) -> Response:
    """Return a JSON response with this value, or with these bytes if it is already encoded."""
    content = value if isinstance(value, bytes) else json.dumps(value)
    return Response(content, status, media_type="application/json")


async def _respond(request: Request, pool: Pool, work: Callable[[], Any]) -> Response:
    """Return the result of `work` as JSON. Both the work and the encoding run in `pool`."""
    return await pool.run(lambda: _json(work()), request.receive)


def _refuse_repeated(request: Request, name: str) -> None:
    """Refuse a repeated query parameter, of which FastAPI would silently take the last."""
    if len(request.query_params.getlist(name)) > 1:
        raise SettingError(f"give one {name}")


def _add_model_routes(app: FastAPI, watcher: Watcher, workers: Workers, threads: int) -> None:
    @app.get("/recommend", response_model=Answer)
    async def recommend(request: Request, params: Annotated[ListRequest, Query()]) -> Response:
        """The best items for a user, or for a history. A list is a,b or a repeated parameter."""
        service = watcher.service

        def work() -> Any:
            if service.names_several(request.query_params.getlist("user")):
                raise SettingError("give one user: POST /recommend/batch takes several")
            return service.recommend(service.with_lists_split(params))

        return await _respond(request, costs.pool_for_list(workers, params), work)

    @app.post("/recommend", response_model=Answer)
    async def recommend_by_body(request: Request, params: ListRequestWithContext) -> Response:
        """The same, with any context, and for lists that are too long for an address."""
        pool = costs.pool_for_list(workers, params)
        return await _respond(request, pool, lambda: watcher.service.recommend(params))

    @app.post("/recommend/batch", response_model=Answers)
    async def recommend_many(request: Request, batch: Batch) -> Response:
        """A list for each of several users or histories, in their order."""
        service = watcher.service
        length = service.list_length(batch)
        if len(batch.subjects) * length > MAX_RESPONSE_ITEMS:
            raise SettingError(
                f"an answer has at most {MAX_RESPONSE_ITEMS:,} items: lower k, "
                f"or ask for up to {MAX_RESPONSE_ITEMS // length:,} lists at a time"
            )
        pool = costs.pool_for_batch(workers, batch, length)
        abandoned = threading.Event()
        try:
            return await _respond(
                request, pool, lambda: service.recommend_many(batch, threads, abandoned)
            )
        finally:
            abandoned.set()

    @app.get("/similar", response_model=Similar)
    async def similar(request: Request, params: Annotated[SimilarRequest, Query()]) -> Response:
        """The items most like one item."""
        service = watcher.service
        _refuse_repeated(request, "item")
        return await _respond(
            request, workers.light, lambda: service.similar(service.with_lists_split(params))
        )

    @app.get("/history", response_model=UserHistory)
    async def history(request: Request, user: str) -> Response:
        """What a user has had: oldest first, if the model uses times."""
        service = watcher.service
        _refuse_repeated(request, "user")
        pool = costs.pool_for_entries(workers, service.history_length(user))
        return await _respond(request, pool, lambda: service.history(user))

    @app.get("/items", response_model=Items)
    async def find_items(request: Request, search: Search = "") -> Response:
        """Up to 20 items, the most popular first."""
        service = watcher.service
        pool = costs.pool_for_entries(workers, service.data.n_items)
        return await _respond(request, pool, lambda: service.find_items(search))

    @app.get("/users")
    async def find_users(request: Request, search: Search = "") -> Response:
        """Up to 20 users' ids."""
        service = watcher.service
        pool = costs.pool_for_entries(workers, service.data.n_users)
        return await _respond(request, pool, lambda: service.find_users(search))


def _add_monitoring_routes(
    app: FastAPI, watcher: Watcher, workers: Workers, metrics: Metrics
) -> None:
    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Response:
        """`version` counts the files served. `stale` says that the newest one was refused."""
        return _json({"status": "ready", "version": watcher.version, "stale": watcher.is_stale})

    @app.get("/model")
    async def model(request: Request) -> Response:
        """The model's settings and size."""
        return await _respond(request, workers.light, watcher.service.about)

    @app.get("/metrics", response_class=Response)
    async def prometheus(request: Request) -> Response:
        """Requests, their times, model loads and memory, in Prometheus's format."""
        text = await workers.light.run(lambda: generate_latest(metrics.registry), request.receive)
        return Response(text, media_type=CONTENT_TYPE_LATEST)


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(NeuralCFError)
    async def user_error(_: Request, error: NeuralCFError) -> Response:
        return _json({"detail": str(error)}, 404 if isinstance(error, UnknownIdError) else 400)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if isinstance(first.get("input"), bytes):
            return _json({"detail": "send JSON, with Content-Type: application/json"}, 422)
        place = ".".join(map(str, first["loc"][:2]))
        return _json({"detail": f"{place}: {first['msg'].removeprefix('Value error, ')}"}, 422)


def _add_file(app: FastAPI, route: str, kind: str) -> None:
    name = route[1:] or "explore.html"
    content = files(__package__).joinpath("page", name).read_text(encoding="utf-8")

    @app.get(route, include_in_schema=False)
    async def file(request: Request) -> Response:
        text = content
        if kind == "html" and (root := request.scope.get("root_path")):
            # The page's addresses are relative, and a proxy may show it without the last slash.
            base = html.escape(root.rstrip("/"))
            text = content.replace("<head>", f'<head>\n  <base href="{base}/">')
        return Response(text, media_type=f"text/{kind}", headers=_POLICY)
