"""The types of the settings that several kinds of model have. Each model gives its own default."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from neuralcf.checks import not_negative, positive, real, several, whole
from neuralcf.models.settings import Setting
from neuralcf.training.search import Range, around, counts_around

under_one = real("from 0 to under 1", lambda value: 0 <= value < 1)


def _towers(usual: Sequence[int]) -> list[tuple[int, ...]]:
    """Return towers from half to four times as wide, with and without the last layer."""
    shapes = usual, usual[:-1] if len(usual) > 2 else usual
    widths = {tuple(max(1, int(n * by)) for n in one) for one in shapes for by in (0.5, 1, 2, 4)}
    return sorted(widths)


Factors: TypeAlias = Annotated[
    int,
    Setting(
        "The width of the embeddings that are multiplied.",
        whole(1),
        lambda _: [8, 16, 32, 64, 128, 256],
    ),
]
Layers: TypeAlias = Annotated[
    tuple[int, ...],
    Setting(
        "Hidden layers' widths; for NeuMF and MLP, the input's first.", several(whole(1)), _towers
    ),
]
Negatives: TypeAlias = Annotated[
    int,
    Setting(
        "Negatives drawn for each positive.",
        whole(1, 100_000),
        lambda usual: counts_around(usual or 4, 4),
    ),
]
BatchSize: TypeAlias = Annotated[
    int, Setting("Scored rows in a step, negatives included.", whole(1, 2**22))
]
LearningRate: TypeAlias = Annotated[
    float,
    Setting(
        "The size of a step.", positive, lambda usual: around(usual, 5, Range(1e-4, 0.03, log=True))
    ),
]
L2: TypeAlias = Annotated[
    float,
    Setting(
        "The penalty on large weights.",
        not_negative,
        lambda usual: around(usual, 10, Range(1e-6, 0.03, log=True)),
    ),
]
Dropout: TypeAlias = Annotated[
    float,
    Setting("The share of the inputs that training drops.", under_one, lambda _: Range(0, 0.5)),
]
Averaging: TypeAlias = Annotated[
    float, Setting("Average the epochs' weights, keeping this much; 0 for none.", under_one)
]
Spread: TypeAlias = Annotated[
    float, Setting("The standard deviation that embeddings start with.", positive)
]
Epochs: TypeAlias = Annotated[int, Setting("The most epochs to train for.", whole(0))]
Patience: TypeAlias = Annotated[
    int, Setting("Epochs without a gain before stopping; none for no validation.", whole(1))
]
