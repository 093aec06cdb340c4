"""The routes. Each runs on a worker thread, so a slow one holds up no other."""

import json
from collections.abc import AsyncIterator, Sequence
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
from neuralcf.server.express import Express
from neuralcf.server.gate import Gate
from neuralcf.server.metrics import Metrics
from neuralcf.server.schema import Answer, Answers, Batch, FullWish, Items, Likeness, Similar, Wish
from neuralcf.server.watcher import Watcher
from neuralcf.training.run import thread_count

_PAGE = {"/": "html", "/explore.js": "javascript", "/explore.css": "css"}
_POLICY = {"content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
Search = Annotated[str, Query(max_length=200, description="A part of an id or a name.")]


def build(
    path: FilePath, token: str | None, hosts: Sequence[str] | None, threads: int | None
) -> ASGIApp:
    metrics, threads = Metrics(), thread_count(threads)
    watcher = Watcher(path, metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with watcher.watching():
            yield

    # FastAPI's own pages of docs would load scripts from other sites.
    app = FastAPI(
        title="neuralcf", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    _add_answers(app, watcher, threads)
    _add_upkeep(app, watcher, metrics)
    _add_errors(app)
    for route, kind in _PAGE.items():
        _add_file(app, route, kind)
    routes = {getattr(route, "path", "") for route in app.routes}
    return Gate(Express(app, watcher, threads), token, hosts, routes, metrics)


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


def _one(request: Request, name: str) -> None:
    """Of a repeated parameter, FastAPI would take the last in silence."""
    if len(request.query_params.getlist(name)) > 1:
        raise SettingError(f"give one {name}")


def _add_answers(app: FastAPI, watcher: Watcher, threads: int) -> None:
    @app.get("/recommend", response_model=Answer)
    def recommend(request: Request, wish: Annotated[Wish, Query()]) -> Response:
        """The best items for a user, or for a history. A list is a,b or a repeated parameter."""
        service = watcher.service
        if service.names_several(request.query_params.getlist("user")):
            raise SettingError("give one user: POST /recommend/batch takes several")
        return _json(service.recommend(service.with_lists_split(wish)))

    @app.post("/recommend", response_model=Answer)
    def recommend_by_body(wish: FullWish) -> Response:
        """The same, with any context, and for lists that are too long for an address."""
        return _json(watcher.service.recommend(wish))

    @app.post("/recommend/batch", response_model=Answers)
    def recommend_many(batch: Batch) -> Response:
        """A list for each of several users or histories, in their order."""
        return _json(watcher.service.recommend_many(batch, threads))

    @app.get("/similar", response_model=Similar)
    def similar(request: Request, likeness: Annotated[Likeness, Query()]) -> Response:
        """The items most like one item."""
        service = watcher.service
        _one(request, "item")
        return _json(service.similar(service.with_lists_split(likeness)))

    @app.get("/history", response_model=Items)
    def history(request: Request, user: str) -> Response:
        """What a user has had: oldest first, if the model uses times."""
        _one(request, "user")
        return _json(watcher.service.history(user))

    @app.get("/items", response_model=Items)
    def find_items(search: Search = "") -> Response:
        """Up to 20 items, the most popular first."""
        return _json(watcher.service.find_items(search))

    @app.get("/users")
    def find_users(search: Search = "") -> Response:
        """Up to 20 users' ids."""
        return _json(watcher.service.find_users(search))


def _add_upkeep(app: FastAPI, watcher: Watcher, metrics: Metrics) -> None:
    @app.get("/health")
    async def health() -> Response:
        """`version` counts the files served. `stale` says that the newest one was refused."""
        return _json({"status": "ready", "version": watcher.version, "stale": watcher.is_stale})

    @app.get("/model")
    def model() -> Response:
        """The model's settings and size."""
        return _json(watcher.service.about())

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Requests, their times, model loads and memory, in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_errors(app: FastAPI) -> None:
    @app.exception_handler(NeuralCFError)
    async def mendable(_: Request, error: NeuralCFError) -> Response:
        return _json({"detail": str(error)}, 404 if isinstance(error, UnknownIdError) else 400)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if isinstance(first.get("input"), bytes):
            return _json({"detail": "send JSON, with Content-Type: application/json"}, 422)
        place = ".".join(map(str, first["loc"][:2]))
        return _json({"detail": f"{place}: {first['msg'].removeprefix('Value error, ')}"}, 422)


def _add_file(app: FastAPI, route: str, kind: str) -> None:
    content = files(__package__).joinpath("page", route[1:] or "explore.html").read_bytes()

    @app.get(route, include_in_schema=False)
    async def file() -> Response:
        return Response(content, media_type=f"text/{kind}", headers=_POLICY)
