"""The models by name, and opening a saved one."""

from typing import Any

from neuralcf.checks import one_of, optional, yes_or_no
from neuralcf.data.training_data import FitResult, TrainingData
from neuralcf.errors import ModelFileError, SettingError
from neuralcf.files import FilePath
from neuralcf.locations import label_of
from neuralcf.models.base import Model
from neuralcf.models.custom import Custom
from neuralcf.models.ease import EASE
from neuralcf.models.field_models import AFM, FM, NFM, DeepFM
from neuralcf.models.fusion import Fusion
from neuralcf.models.gmf import GMF
from neuralcf.models.graph_models import NGCF, LightGCN
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.mf import MF
from neuralcf.models.mlp import MLP
from neuralcf.models.neumf import NeuMF
from neuralcf.models.popularity import Popularity
from neuralcf.persistence import archive
from neuralcf.training.index import Index

MODELS: dict[str, type[Model]] = {
    model.__name__.lower(): model
    for model in (
        *(Fusion, History, NeuMF, GMF, MLP, MF, IALS, EASE, ItemKNN, Popularity),
        *(FM, DeepFM, NFM, AFM, NGCF, LightGCN),
    )
}


def model_named(name: str) -> type[Model]:
    return MODELS[one_of(list(MODELS))("model", name)]


def load(path: FilePath, *, interaction: Any = None, memory_map: bool | None = False) -> Model:
    """Open a file that `save` wrote. It runs no code, so a `Custom` needs its `interaction`.

    With `memory_map`, the file is mapped and not copied, so processes share one copy. While it is
    in use it may then be replaced, as by `save` or `mv`, but not written over, as by `cp`.
    """
    with archive.opened(path, bool(optional(yes_or_no)("memory_map", memory_map))) as contents:
        model = _model_of(contents, label_of(path), interaction)
    model._note_file(path, contents.checksum)
    return model


def _model_of(contents: archive.Contents, path: str, interaction: Any) -> Model:
    document, arrays = contents.document, contents.arrays
    is_custom = document.get("model") == Custom.__name__
    if is_custom and interaction is None:
        raise ModelFileError(
            f"{path} has an interaction function of its own, and no file holds code: "
            "open it in Python, with load(path, interaction=TheClass)"
        )
    if interaction is not None and not is_custom:
        raise SettingError(f"{path} is no Custom model: leave interaction out")
    own = {"interaction": Custom(interaction=interaction).interaction} if is_custom else {}
    try:
        model = (Custom if is_custom else model_named(document["model"]))(
            **document["settings"] | own
        )
        known = TrainingData.unpacked(arrays, document, contents.access)
        weights = archive.under("weights", arrays)
        model.settled(document["chosen"]).check_weights(weights, known)
        learned = FitResult(weights, document["history"], document["chosen"])
        facts = document.get("index")
        index = Index.unpacked(arrays, facts, known.n_items) if facts else None
        return model.adopt(known, learned, index=index)
    except (LookupError, TypeError, ValueError) as error:
        cause = "saved with another interaction" if is_custom else "from a newer release"
        raise ModelFileError(f"{path} is damaged, or {cause}: {error}") from error
