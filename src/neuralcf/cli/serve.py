"""`neuralcf serve`."""

from typing import Annotated

import typer

from neuralcf.cli.options import ModelFile, Threads


def serve(
    model_file: ModelFile,
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="NEURALCF_TOKEN", help="What clients send as Bearer.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name for the Host header. Repeatable."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Answer over HTTP, with a page to explore the model. A replaced file is taken up."""
    from neuralcf import server

    hosts = allow_host or ()
    server.serve(model_file, host=host, port=port, token=token, allow_hosts=hosts, threads=threads)
