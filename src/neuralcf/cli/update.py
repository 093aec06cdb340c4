"""`neuralcf update`."""

import time
from typing import Annotated, Any

import typer

from neuralcf.cli.console import show, show_json
from neuralcf.cli.model_files import check_model_output, turn_at
from neuralcf.cli.options import Fitting, ModelFile, OtherFile, input_paths, with_fitting
from neuralcf.cli.reading import note_reading, with_reading_options
from neuralcf.errors import SettingError
from neuralcf.text import counted


@with_reading_options
@with_fitting
def update(
    model_file: ModelFile,
    files: Annotated[
        list[str] | None, typer.Argument(help="Files, or - for standard input.")
    ] = None,
    output: OtherFile = None,
    *,
    fitting: Fitting,
    reading: dict[str, Any],
) -> None:
    """Teach a model new rows, users and items. They are read as its first log was."""
    from neuralcf.data.reading.again import read_like
    from neuralcf.models.registry import load

    started, target = time.perf_counter(), output or model_file
    if not (files or fitting.tables):
        raise SettingError("give a file of new rows, or of features")
    check_model_output(target, input_paths(files or (), reading, *fitting.tables))
    with turn_at(target):
        model = load(model_file)
        before = model.known_
        events = read_like(before.reading, files, **reading) if files else None
        if events is not None:
            note_reading(events, fitting.quiet)
        counts = model.partial_fit(events, **fitting.keywords).last_update_
        if output or model.known_ is not before:
            model.save(target)
    seconds = time.perf_counter() - started
    if fitting.as_json:
        show_json({"path": str(target), **counts, "seconds": seconds})
        return
    news = ", ".join(counted(counts[f"{noun}s"], f"new {noun}") for noun in ("row", "user", "item"))
    show(f"{target}: {news}; {counts['skipped']:,} known already; {seconds:.1f} s")
