"""Every model setting, once: how it is checked and what it means. Models give the defaults."""

from typing import Any, NamedTuple

from neuralcf.checks import (
    Check,
    fraction,
    not_negative,
    one_of,
    one_or_several,
    positive,
    real,
    refuse,
    several,
    whole,
    yes_or_no,
)
from neuralcf.engines.network import ACTIVATIONS, LOSSES, OPTIMIZERS, OUTPUTS


class Setting(NamedTuple):
    check: Check[Any]
    help: str


def _choice(choices: tuple[str, ...], help: str) -> Setting:
    return Setting(one_of(choices), f"{help}: {', '.join(choices)}.")


def _parts(name: str, value: Any) -> Any:
    """Names, or a mapping from each name to that part's own settings."""
    names = several(one_of(PARTS))(name, value)
    if not isinstance(value, dict):
        return names
    if tuple(value) != names or not all(isinstance(settings, dict) for settings in value.values()):
        refuse(name, value, "names, or a dict from lower-case names to dicts of settings")
    return value


def _makes_module(name: str, value: Any) -> Any:
    if not callable(value) or (hasattr(value, "forward") and not isinstance(value, type)):
        refuse(name, value, "a class of torch.nn.Module (not an instance) that takes factors")
    return value


PARTS = ("ease", "itemknn", "nearby", "ials", "mf", "history", "neumf", "features")
_under_one = real("from 0 to under 1", lambda value: 0 <= value < 1)

SETTINGS = {
    "factors": Setting(whole(1), "The width of the embeddings that are multiplied."),
    "layers": Setting(
        several(whole(1)), "Hidden layers' widths; for NeuMF and MLP, the input's first."
    ),
    "activation": _choice(ACTIVATIONS, "The hidden layers' function"),
    "shared": Setting(yes_or_no, "One pair of embeddings for both of NeuMF's branches."),
    "biases": Setting(yes_or_no, "A bias for each user and each item."),
    "loss": _choice(LOSSES, "What training minimises"),
    "output": _choice(OUTPUTS, "What turns a score into a prediction"),
    "negatives": Setting(whole(1, 100_000), "Negatives drawn for each positive."),
    "unseen_negatives": Setting(yes_or_no, "Draw negatives only from a user's unseen items."),
    "batch_size": Setting(whole(1, 2**22), "Scored rows in a step, negatives included."),
    "examples": Setting(whole(1), "The most examples that an epoch takes from one history."),
    "optimizer": _choice(OPTIMIZERS, "The update rule"),
    "learning_rate": Setting(positive, "The size of a step."),
    "l2": Setting(not_negative, "The penalty on large weights."),
    "item_l2": Setting(not_negative, "L2 for items' embeddings, if it is to differ from l2."),
    "layer_l2": Setting(
        one_or_several(not_negative),
        "L2 for the tower: one value, or one for its embeddings and one for each hidden layer.",
    ),
    "dropout": Setting(_under_one, "The share of a layer's inputs that training drops."),
    "averaging": Setting(_under_one, "Average the epochs' weights, keeping this much; 0 for none."),
    "spread": Setting(positive, "The standard deviation that embeddings start with."),
    "dense_updates": Setting(yes_or_no, "Update every embedding in every step, as Keras did."),
    "pretrain": Setting(yes_or_no, "Train GMF and MLP first, and start NeuMF from them."),
    "alpha": Setting(fraction, "GMF's share of the output layer after pre-training."),
    "neighbours": Setting(whole(1), "How many similar items each item keeps."),
    "shrink": Setting(not_negative, "Damps similarities that rest on few users."),
    "weighting": _choice(("bm25", "walk", "none"), "How ItemKNN weighs a user's vote"),
    "unobserved_weight": Setting(positive, "iALS's weight on a pair that was not seen."),
    "popularity_exponent": Setting(
        fraction, "Above 0, iALS weighs unseen pairs by the item's popularity, as eALS does."
    ),
    "user_damping": Setting(fraction, "Above 0, EASE learns less from each row of a busy user."),
    "max_items": Setting(whole(1), "EASE solves for only this many of the most popular items."),
    "parts": Setting(_parts, f"What Fusion is made of, some of: {', '.join(PARTS)}."),
    "horizon": _choice(("both", "next", "period"), "What Fusion aims at, where there are times"),
    "shortlist": Setting(
        whole(10), "Fusion scores this many candidates a user, if there are 20 times as many items."
    ),
    "id_dropout": Setting(_under_one, "With features: the share of ids that training hides."),
    "depth": Setting(whole(1, 16), "How many times embeddings pass along the graph's edges."),
    "attention": Setting(whole(1), "The width of AFM's attention network."),
    "interaction": Setting(_makes_module, "A class of torch.nn.Module; only from Python."),
    "epochs": Setting(whole(0), "The most epochs to train for."),
    "patience": Setting(whole(1), "Epochs without a gain before stopping; none for no validation."),
    "random_state": Setting(whole(0), "The seed of everything random."),
}
