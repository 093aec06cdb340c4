"""The server inside another program: mounted, behind a proxy, and in a running event loop."""

import asyncio
import os
import re
import signal
import socket
import sys
import threading
import weakref
from contextlib import suppress

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from threadpoolctl import threadpool_info

import neuralcf as ncf
from neuralcf.server import watcher
from neuralcf.server.metrics import Metrics
from neuralcf.server.service import Service
from tests.helpers import planted
from tests.server.test_server import TOKEN, hosting, wait_for

AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0.02)
    ncf.EASE().fit(planted()).save(path := tmp_path / "shop.ncf")
    return path


def test_a_mounted_app_reloads_and_knows_when_it_is_stale(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    app = Starlette(routes=[Mount("/recs", ncf.create_app(path.name))])
    monkeypatch.chdir(path.parent.parent)
    with hosting(app) as client:
        ncf.EASE().fit(planted(users=60)).save(path)
        wait_for(lambda: client.get("/recs/health").json()["version"] == 2)
        assert client.get("/recs/model").json()["users"] == 60
        path.write_bytes(b"not a model")
        wait_for(lambda: client.get("/recs/health").json()["stale"])


def test_an_app_that_is_started_again_still_reloads(path):
    app = ncf.create_app(path)
    with hosting(app) as client:
        assert client.get("/health").json()["version"] == 1
    with hosting(app, lifespan="off") as client:
        ncf.EASE().fit(planted(users=60)).save(path)
        wait_for(lambda: client.get("/health").json()["version"] == 2)


def test_watching_does_not_keep_a_discarded_model(path):
    discarded = watcher.Watcher(path, Metrics())
    model = weakref.ref(discarded.service.model)
    del discarded
    wait_for(lambda: model() is None)


@pytest.mark.parametrize(
    ("mount", "root_path"), [("/recs", ""), ("", "/api"), ("/recs", "/api"), ("/health", "")]
)
def test_routes_keep_their_guards_and_names_under_a_prefix(path, mount, root_path, monkeypatch):
    app = ncf.create_app(path, token=TOKEN)
    # The plain request must take the batching path, which does not call this.
    monkeypatch.delattr(Service, "recommend")
    outer = Starlette(routes=[Mount(mount, app)]) if mount else app
    with hosting(outer, root_path=root_path) as client:
        for route in "/health", "/", "/explore.js", "/explore.css":
            assert client.get(mount + route).status_code == 200
        plain = "/recommend?k=10&user=user-1"
        for route in plain, "/users", "/metrics", "/health/users", "/users/health":
            assert client.get(mount + route).status_code == 401
        assert len(client.get(mount + plain, headers=AUTHORIZED).json()["items"]) == 10
        metrics = client.get(f"{mount}/metrics", headers=AUTHORIZED).text
        for route in "/recommend", "/health":
            assert f'request_seconds_count{{route="{route}",status="200"}} 1' in metrics
        page = client.get(f"{mount}/").text
    assert re.findall('<base href="(.*)">', page) == [f"{root_path}{mount}/"]


def test_the_page_names_no_base_without_a_prefix(path):
    """A proxy may add a prefix of which the server is not told."""
    with hosting(ncf.create_app(path)) as client:
        assert "<base" not in client.get("/").text


def test_serve_runs_inside_an_event_loop_until_it_is_interrupted(path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    answers = []

    def is_answered():
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{port}/recommend?user=user-1&k=3"
            answers.append(httpx.get(url, trust_env=False).json())
        return answers

    def ask_and_interrupt():
        wait_for(is_answered)
        os.kill(os.getpid(), signal.SIGINT)

    async def cell():
        threading.Thread(target=ask_and_interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            ncf.serve(path, port=port)

    def process_settings():
        blas = {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}
        return signal.getsignal(signal.SIGTERM), sys.getswitchinterval(), blas

    before = process_settings()
    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(cell())
    finally:
        loop.close()
    assert len(answers[0]["items"]) == 3
    assert process_settings() == before
    socket.create_server(("127.0.0.1", port)).close()  # The port is free again.
