"""What the commands that write a model share, so that they lose no one's data."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from neuralcf.errors import OutputError
from neuralcf.files import check_output
from neuralcf.locations import Location, is_remote, label_of, open_binary


def check_model_output(output: str, inputs: Iterable[Location] = ()) -> None:
    """Refuse an output that would replace a file of another kind, as `-o orders.csv` would."""
    from neuralcf.persistence.archive import checksum_at

    if output == "-":
        raise OutputError("a model is not written to standard output: name a file")
    check_output(output, inputs)
    if label_of(output).endswith(".ncf") or checksum_at(output) is not None:
        return
    with suppress(OSError), open_binary(output) as file:
        if file.read(1):
            message = (
                f"{label_of(output)} exists and is no model: choose another path, or delete it"
            )
            raise OutputError(message)


def beside(output: str) -> Path:
    """Return the path that a job's own files are named after: a local twin of its output."""
    return Path(Path(label_of(output)).name if is_remote(output) else output).expanduser()
