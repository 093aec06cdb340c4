"""The models by name, and opening a saved one."""

from neuralcf import archive
from neuralcf.checks import one_of
from neuralcf.errors import ModelFileError
from neuralcf.files import FilePath
from neuralcf.models.base import Model
from neuralcf.models.ease import EASE
from neuralcf.models.fusion import Fusion
from neuralcf.models.gmf import GMF
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.learned import Known, Learned
from neuralcf.models.mf import MF
from neuralcf.models.mlp import MLP
from neuralcf.models.neumf import NeuMF
from neuralcf.models.popularity import Popularity

MODELS: dict[str, type[Model]] = {
    model.__name__.lower(): model
    for model in (Fusion, History, NeuMF, GMF, MLP, MF, IALS, EASE, ItemKNN, Popularity)
}


def model_named(name: str) -> type[Model]:
    return MODELS[one_of(list(MODELS))("model", name)]


def load(path: FilePath) -> Model:
    """Open a file that `save` wrote. It needs nothing else, and runs no code."""
    document, arrays = archive.read(path)
    try:
        model = model_named(document["model"])(**document["settings"])
        known = Known.unpacked(arrays, document["reading"])
        weights = archive.under("weights", arrays)
        model.settled(document["chosen"]).check_weights(weights, known)
        return model.adopt(known, Learned(weights, document["history"], document["chosen"]))
    except (LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged, or from a newer release: {error}") from error
