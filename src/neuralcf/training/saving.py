"""A trained state's way into and out of a model file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from neuralcf.errors import ModelFileError, OutputError
from neuralcf.files import locked
from neuralcf.locations import Location, label_of, scheme_of
from neuralcf.persistence import archive, training_data
from neuralcf.persistence.catalog import pack_catalog, unpack_catalog
from neuralcf.persistence.compression import compressed, decompressed
from neuralcf.persistence.migrations import upgrade
from neuralcf.training.activity.record import Activity
from neuralcf.training.algorithm import Algorithm, FitResult
from neuralcf.training.forgotten import Forgotten
from neuralcf.training.index import Index
from neuralcf.training.state import State


def save_state(
    state: State, model: dict[str, Any], path: Location, expected: str | None, compress: bool = True
) -> str:
    """Write a model file, and return its checksum.

    `model` is what `stored_model` gives. A model file that is there must have the checksum
    `expected`, if that is given. Without `compress` the file is larger, but can all be mapped.
    """
    document, arrays = training_data.pack(state.data)
    document = {
        **model,
        "history": state.result.history,
        "chosen": state.result.chosen,
        **document,
    }
    arrays |= archive.prefixed("weights", state.result.weights)
    if state.index:
        document["index"] = state.index.facts()
        arrays |= state.index.packed()
    if state.activity:
        facts, own = state.activity.packed()
        document |= facts
        arrays |= own
    arrays |= state.forgotten.packed()
    facts, own = pack_catalog(state.catalog)
    document |= facts
    arrays |= own
    arrays, document["compressed"] = compressed(arrays) if compress else (arrays, {})
    with locked(path):
        if expected and archive.checksum_at(path) not in (None, expected):
            raise OutputError(
                f"{label_of(path)} has changed since this model was loaded or saved, and saving "
                "would undo that: load it again and repeat the update, or set force=True"
            )
        state.stamp.checksum = archive.write(path, document, arrays, state.data.reading.access)
        return state.stamp.checksum


def load_state(
    path: Location, memory_map: bool, algorithm_for: Callable[[dict[str, Any]], Algorithm[Any]]
) -> tuple[State, str]:
    """Return a file's state, checked, and its checksum. `algorithm_for` gets its document."""
    with archive.opened(path, memory_map) as (document, arrays, checksum, access):
        try:
            arrays = decompressed(arrays, document.get("compressed", {}))
            upgrade(document, arrays)
            algorithm = algorithm_for(document)
            data = training_data.unpack(document, arrays, access)
            weights = archive.under("weights", arrays)
            result = FitResult(weights, document["history"], document["chosen"])
            facts = document.get("index")
            index = Index.unpacked(arrays, facts, data.n_items) if facts else None
            activity = Activity.unpacked(document, arrays, data)
            forgotten = Forgotten.unpacked(arrays)
            catalog = unpack_catalog(document, arrays)
            state = State(algorithm, data, result, index, activity, forgotten, catalog)
            state.stamp.checksum = checksum
            state.check()
        except (LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"{label_of(path)} is damaged, from a newer release, or saved with another "
                f"interaction or class: {error}"
            ) from error
    return state, checksum


def file_key(path: Location) -> str:
    """Return one spelling for all the paths of a file."""
    return label_of(path) if scheme_of(path) else str(Path(path).expanduser().resolve())
