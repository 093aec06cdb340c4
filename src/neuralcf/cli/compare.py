"""`neuralcf compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neuralcf.cli.console import note, show, show_json
from neuralcf.cli.options import (
    Files,
    Fitting,
    IncludeSeen,
    Negatives,
    input_paths,
    parse_negatives,
    with_fitting,
)
from neuralcf.cli.reading import note_reading, with_reading_options
from neuralcf.cli.settings import with_settings
from neuralcf.errors import SettingError
from neuralcf.files import check_output

if TYPE_CHECKING:
    from neuralcf.evaluation.comparison import Comparison
    from neuralcf.models.base import Model

_MODELS = (
    "Names as for train, or model files to take the settings of. Repeatable, or with commas. "
    "Default: fusion, neumf, ials, ease, itemknn, popularity."
)
_TRAINING_FILTERS = "min_user_items", "min_item_users"  # They would empty most test files.


@with_reading_options
@with_settings("negatives")  # Here that option means what it does in `evaluate`.
@with_fitting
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
    negatives: Negatives = None,
    include_seen: IncludeSeen = False,
    samples: Annotated[int, typer.Option(help="How many users' lists the report shows.")] = 3,
    *,
    fitting: Fitting,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Train several models on one split, print a table and write an HTML report."""
    import neuralcf as ncf
    from neuralcf.evaluation.comparison.contest import USUAL

    names = [name.strip() for text in model or USUAL for name in text.split(",") if name.strip()]
    models = _models(names, settings)
    check_output(output, input_paths(files, reading, test, negatives, *fitting.tables, *names))
    events = ncf.read(files, **reading)
    note_reading(events, fitting.quiet)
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
            negatives=parse_negatives(negatives),
            exclude_seen=not include_seen,
            samples=samples,
            random_state=settings.get("random_state", 0),
            on_model=so_far.append,
            **fitting.keywords,
        )
    except KeyboardInterrupt:
        if so_far:
            note("Stopped. These models had finished; no report was written.")
            _print(so_far[-1], fitting.as_json)
        raise
    _print(comparison, fitting.as_json)
    comparison.save(output)
    if not fitting.quiet:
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
