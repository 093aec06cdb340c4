"""`help()` describes every argument of everything public."""

import inspect
import re
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import neuralcf as ncf
from neuralcf.arguments import documented
from neuralcf.paper.authors import BestOnTest, Dataset
from neuralcf.paper.experiments import Experiments


def public_methods(kind):
    """Yield the methods that we define, without properties and fields' default values."""
    for name, member in inspect.getmembers(kind):
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        is_public = is_method and member.__name__ == name and not name.startswith("_")
        if is_public and member.__module__.startswith("neuralcf"):
            yield member


def public_callables():
    """Return the public functions, the classes and their public methods, each once, by name."""
    found = {}
    for one in [*(getattr(ncf, name) for name in ncf.__all__), BestOnTest, Dataset, Experiments]:
        if inspect.isfunction(one):
            found[one.__name__] = one
        elif inspect.isclass(one) and not issubclass(one, Exception):
            if one is not ncf.Model:  # Only its subclasses can be called.
                found[one.__name__] = one
            if one is not ncf.FunctionScorer:  # Only the engines call its methods.
                found |= {method.__qualname__: method for method in public_methods(one)}
    return found


def undescribed(function):
    """Return the arguments that have no entry, with some words, in the docstring."""
    described = re.findall(r"^    (\w+): \S", inspect.getdoc(function) or "", re.MULTILINE)
    return [
        name for name in inspect.signature(function).parameters if name not in ("self", *described)
    ]


PUBLIC = public_callables()


@pytest.mark.parametrize("name", PUBLIC)
def test_help_has_a_summary_and_describes_each_argument(name):
    summary = (inspect.getdoc(PUBLIC[name]) or "").partition("\n")[0]
    assert summary.endswith(".")
    assert undescribed(PUBLIC[name]) == []


def test_a_missing_description_is_noticed():
    def function(data, colour):
        """Do nothing."""

    assert undescribed(function) == ["data", "colour"]
    with pytest.raises(TypeError, match="colour"):
        documented()(function)
    assert undescribed(documented(colour="Any colour.")(function)) == []


@pytest.mark.parametrize(
    ("function", "argument"),
    [(ncf.compare, "metric"), (ncf.tune, "metric"), (ncf.read, "layout"), (ncf.read, "date_order")],
)
def test_choices_are_literals(function, argument):
    hint = get_type_hints(function)[argument]
    assert Literal in map(get_origin, (hint, *get_args(hint)))
