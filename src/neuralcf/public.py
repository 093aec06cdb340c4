"""Everything that `import neuralcf` offers."""

from neuralcf.data.interactions import Interactions
from neuralcf.data.reading import ROW_ORDER, read
from neuralcf.data.splits import leave_one_out, split_by_time
from neuralcf.errors import (
    DataError,
    ModelFileError,
    NeuralCFError,
    NeuralCFWarning,
    NotFittedError,
    OutputError,
    SettingError,
    TrainingError,
    UnknownIdError,
)
from neuralcf.evaluation.protocols import evaluate
from neuralcf.evaluation.result import Evaluation
from neuralcf.models.base import Model
from neuralcf.models.ease import EASE
from neuralcf.models.fusion import Fusion
from neuralcf.models.gmf import GMF
from neuralcf.models.history import History
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.mf import MF
from neuralcf.models.mlp import MLP
from neuralcf.models.neumf import NeuMF
from neuralcf.models.popularity import Popularity
from neuralcf.models.registry import load
from neuralcf.paper.keras_weights import load_keras

__all__ = [
    "EASE",
    "GMF",
    "IALS",
    "MF",
    "MLP",
    "ROW_ORDER",
    "DataError",
    "Evaluation",
    "Fusion",
    "History",
    "Interactions",
    "ItemKNN",
    "Model",
    "ModelFileError",
    "NeuMF",
    "NeuralCFError",
    "NeuralCFWarning",
    "NotFittedError",
    "OutputError",
    "Popularity",
    "SettingError",
    "TrainingError",
    "UnknownIdError",
    "evaluate",
    "leave_one_out",
    "load",
    "load_keras",
    "read",
    "split_by_time",
]
