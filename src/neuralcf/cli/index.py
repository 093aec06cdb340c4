"""`neuralcf index`."""

from typing import Annotated

import typer

from neuralcf.cli.console import show, show_json
from neuralcf.cli.model_files import check_model_output
from neuralcf.cli.options import AsJson, ModelFile, OtherFile, Quiet, Threads
from neuralcf.files import locked
from neuralcf.locations import label_of


def index(
    model_file: ModelFile,
    recall: Annotated[float, typer.Option(help="The share of the exact top 10 to find.")] = 0.95,
    drop: Annotated[bool, typer.Option("--drop", help="Go back to scoring every item.")] = False,
    output: OtherFile = None,
    threads: Threads = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Make a model rank a shortlist and not every item, for a very large catalogue."""
    from neuralcf.models.loading import load

    target = output or model_file
    check_model_output(target)
    with locked(target):
        model = load(model_file)
        if drop:
            model.drop_index()
        else:
            model.build_index(recall, threads=threads, progress=not quiet)
        model.save(target)
    if as_json:
        show_json({"path": label_of(target), "index": model.index_})
    elif facts := model.index_:
        show(
            f"{label_of(target)}: a shortlist of {facts['shortlist']:,} neighbours and as many "
            f"popular items finds {facts['recall']:.1%} of the exact top 10"
        )
    else:
        show(f"{label_of(target)}: no index, so every item is scored")
