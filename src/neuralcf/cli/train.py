"""`neuralcf train`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from neuralcf.cli.console import note, show, show_json
from neuralcf.cli.options import AsJson, Files, Quiet, Threads, input_paths
from neuralcf.cli.reading import with_reading_options
from neuralcf.cli.settings import with_settings
from neuralcf.files import check_output

_MODELS = "fusion, history, neumf, gmf, mlp, mf, ials, ease, itemknn or popularity."


@with_reading_options
@with_settings
def train(
    files: Files,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    model: Annotated[str, typer.Option(help=_MODELS)] = "fusion",
    device: Annotated[str, typer.Option(help="Where to train.")] = "cpu",
    threads: Threads = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Train a model on a log, and save it as one file."""
    from neuralcf.data.reading import describe, read
    from neuralcf.models.registry import model_named

    started = time.perf_counter()
    recommender = model_named(model)(**settings)
    check_output(output, input_paths(files, reading))
    events = read(files, **reading)
    for line in [] if quiet else describe(events, short=True):
        note(line)
    recommender.fit(events, device=device, threads=threads, progress=not quiet).save(output)
    seconds = time.perf_counter() - started
    if as_json:
        show_json(
            {
                "path": str(output),
                "model": type(recommender).__name__,
                "settings": recommender.get_params(),
                "chosen": recommender.chosen_,
                "history": recommender.history_,
                "rows": len(events),
                "users": events.n_users,
                "items": events.n_items,
                "seconds": seconds,
            }
        )
    else:
        show(f"Saved {recommender!r} to {output} after {seconds:.1f} s")
