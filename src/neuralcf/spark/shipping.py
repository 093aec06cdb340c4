"""Getting a trained model to the executors: one file for each, which all of its workers map."""

import shutil
import tempfile
import threading
import uuid
import weakref
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from neuralcf.errors import SettingError
from neuralcf.models.accessors import stored_model
from neuralcf.training.algorithm import Algorithm
from neuralcf.training.saving import load_state, save_state
from neuralcf.training.state import State

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# An executor that starts late fetches the file from the driver, so it lasts as long as Spark does.
_FOLDERS: "weakref.WeakKeyDictionary[Any, Path]" = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Shipped:
    """What a task needs to open a model. It is small, and goes with every task."""

    file_name: str
    """It has the checksum, so one model is sent once however often it is used."""
    algorithm: Algorithm[Any]
    """It brings the caller's own classes, which no file holds."""

    @classmethod
    def of(cls, state: State, session: "SparkSession") -> Self:
        """Write the model's file, and have Spark copy it to each executor."""
        try:
            context = session.sparkContext
        except AttributeError:
            raise SettingError(
                "Spark Connect cannot send a model to the executors: use a classic Spark session"
            ) from None
        with _LOCK:
            if context not in _FOLDERS:
                _FOLDERS[context] = Path(tempfile.mkdtemp(prefix="neuralcf-"))
                weakref.finalize(context, shutil.rmtree, _FOLDERS[context], True)
            draft = _FOLDERS[context] / f"{uuid.uuid4().hex}.ncf"
            checksum = write_for_executors(state, draft)
            path = draft.with_name(f"neuralcf-{checksum}.ncf")
            if path.exists():
                draft.unlink()
            else:
                context.addFile(str(draft.rename(path)))
        return cls(path.name, state.algorithm)

    def __hash__(self) -> int:
        return hash(self.file_name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipped) and self.file_name == other.file_name


def write_for_executors(state: State, path: Path) -> str:
    """Write what users' lists need of a model, and return the file's checksum.

    No array is compressed, since each worker would then need a copy of its own.
    """
    # The baskets repeat the histories, and serve only `bought_together`.
    activity = state.activity and replace(state.activity, baskets=None)
    model = stored_model(state.algorithm.settings)
    return save_state(replace(state, activity=activity), model, path, None, compress=False)


@lru_cache(1)
def opened(shipped: Shipped) -> State:
    """Return the model on an executor. A worker keeps it from one task to the next."""
    from pyspark import SparkFiles

    return load_state(SparkFiles.get(shipped.file_name), True, lambda _: shipped.algorithm)[0]
