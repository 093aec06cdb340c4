"""The models that come with the package and are not made of others. Each can join Fusion."""

from neuralcf.models.base import Model
from neuralcf.models.ease import EASE
from neuralcf.models.field_models import AFM, FM, NFM, DeepFM
from neuralcf.models.gmf import GMF
from neuralcf.models.graph_models import NGCF, LightGCN
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.mf import MF
from neuralcf.models.mlp import MLP
from neuralcf.models.neumf import NeuMF
from neuralcf.models.popularity import Popularity

SINGLE_MODELS: dict[str, type[Model]] = {
    model.__name__.lower(): model
    for model in (
        *(History, NeuMF, GMF, MLP, MF, IALS, EASE, ItemKNN, Popularity),
        *(FM, DeepFM, NFM, AFM, NGCF, LightGCN),
    )
}
