"""The one list of the models that come with the package."""

from neuralcf.checks import one_of
from neuralcf.models.base import Model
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

MODELS: dict[str, type[Model]] = {
    model.__name__.lower(): model
    for model in (
        *(Fusion, History, NeuMF, GMF, MLP, MF, IALS, EASE, ItemKNN, Popularity),
        *(FM, DeepFM, NFM, AFM, NGCF, LightGCN),
    )
}


def model_named(name: str) -> type[Model]:
    """Return the class that a name spells, in any letter case."""
    return MODELS[one_of(list(MODELS))("model", name)]
