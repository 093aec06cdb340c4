"""Imports run one way."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "neuralcf"
UPWARDS = [
    "engines",
    "data",
    "io",
    "training",
    "models",
    "evaluation",
    "paper",
    "server",
    "public",
    "cli",
]


def layer_of(name):
    """The modules at the top of the package lie under every layer."""
    name = "cli" if name == "__main__" else name
    return UPWARDS.index(name) if name in UPWARDS else -1


def imported(node):
    """Names that are needed only as types do not count."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("neuralcf."):
        yield node.module.split(".")[1]
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def test_no_module_imports_from_a_layer_above():
    wrong = [
        (str(path), name)
        for path in SOURCE.rglob("*.py")
        for name in imported(ast.parse(path.read_text()))
        if layer_of(name) > layer_of(path.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert not wrong
