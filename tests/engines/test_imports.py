"""The engines build on each other in one direction."""

import ast
from pathlib import Path

from neuralcf import engines


def modules_imported_by(folder):
    """Return every module that a folder's files import from, inside functions too."""
    paths = (Path(engines.__file__).parent / folder).rglob("*.py")
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    return {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_triton_builds_on_torch_and_both_on_the_cpu_engine():
    later = "neuralcf.engines.torch", "neuralcf.engines.triton"
    assert not [name for name in modules_imported_by("cpu") if name.startswith(later)]
    assert not [name for name in modules_imported_by("torch") if name.startswith(later[1])]
