"""`neuralcf compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuralcf.cli.console import note, show, show_json
from neuralcf.cli.options import (
    AsJson,
    Files,
    IncludeSeen,
    Quiet,
    Threads,
    input_paths,
    with_options,
)
from neuralcf.cli.reading import with_reading_options
from neuralcf.cli.settings import _given, _parameter
from neuralcf.errors import SettingError
from neuralcf.files import check_output
from neuralcf.models.settings import SETTINGS

if TYPE_CHECKING:
    from neuralcf.evaluation.comparison import Comparison
    from neuralcf.models.base import Model

_MODELS = (
    "Names as for train, or model files to take the settings of. Repeatable, or with commas. "
    "Default: fusion, neumf, ials, ease, itemknn, popularity."
)
_NEGATIVES = "Rank among N sampled items, or those of a .test.negative file, instead of all."
_TRAINING_FILTERS = "min_user_items", "min_item_users"  # They would empty most test files.

# `--negatives` means what it does in `evaluate`, so the models' setting of that name is left out.
with_settings = with_options(
    "settings", [_parameter(name) for name in SETTINGS if name != "negatives"], _given
)


@with_reading_options
@with_settings
def compare(
    files: Files,
    model: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_MODELS)] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The report to write.")] = Path(
        "report.html"
    ),
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Test on all rows from this time on.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Test on this file, and train on all rows.")
    ] = None,
    k: Annotated[int, typer.Option("-k", help="The list's length.")] = 10,
    metric: Annotated[
        str, typer.Option(help="What to rank by: ndcg, hr, recall, precision, mrr or map.")
    ] = "ndcg",
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="Pair with this model, not with the best.")
    ] = None,
    negatives: Annotated[str | None, typer.Option(metavar="N|FILE", help=_NEGATIVES)] = None,
    include_seen: IncludeSeen = False,
    samples: Annotated[int, typer.Option(help="How many users' lists the report shows.")] = 3,
    device: Annotated[str, typer.Option(help="Where to train.")] = "cpu",
    threads: Threads = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Train several models on one split, print a table and write an HTML report."""
    import neuralcf as ncf
    from neuralcf.data.reading import describe
    from neuralcf.evaluation.comparison.contest import USUAL

    names = [name.strip() for text in model or USUAL for name in text.split(",") if name.strip()]
    models = _models(names, settings)
    check_output(output, [*input_paths(files, reading), test or "", negatives or "", *names])
    events = ncf.read(files, **reading)
    for line in [] if quiet else describe(events, short=True):
        note(line)
    test_reading = {key: value for key, value in reading.items() if key not in _TRAINING_FILTERS}
    so_far: list[Comparison] = []
    try:
        comparison = ncf.compare(
            events,
            models,
            test=None if test is None else ncf.read(test, **test_reading),
            at=at,
            k=k,
            metric=metric,
            against=against,
            negatives=int(negatives)
            if negatives and negatives.lstrip("-").isdecimal()
            else negatives,
            exclude_seen=not include_seen,
            samples=samples,
            random_state=settings.get("random_state", 0),
            threads=threads,
            progress=not quiet,
            on_model=so_far.append,
            device=device,
        )
    except KeyboardInterrupt:
        if so_far:
            note("Stopped. These models had finished; no report was written.")
            _print(so_far[-1], as_json)
        raise
    _print(comparison, as_json)
    comparison.save(output)
    if not quiet:
        note(f"Wrote the report to {output}")


def _print(comparison: "Comparison", as_json: bool) -> None:
    if as_json:
        show_json(comparison.to_dict())
    else:
        show(repr(comparison))


def _models(names: list[str], settings: dict[str, Any]) -> "dict[str, Model]":
    """Each setting goes to every model that has it."""
    from neuralcf.models.registry import MODELS, load, model_named

    models = {}
    for name in names:
        is_file = name.lower() not in MODELS and (name.endswith(".ncf") or Path(name).is_file())
        model = load(name) if is_file else model_named(name)()
        own = {key: value for key, value in settings.items() if key in model.setting_names()}
        models[name if is_file else type(model).__name__] = model.but(**own)
    for key in settings if models else ():
        if not any(key in model.setting_names() for model in models.values()):
            raise SettingError(f"none of {', '.join(models)} has the setting {key!r}")
    return models
