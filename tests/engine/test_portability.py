import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import numpy as np, neuralcf as ncf
from tests.helpers import planted, share_in_own_club
model = ncf.NeuMF(layers=(24, 12), activation="tanh", learning_rate=0.01).fit(planted())
print(share_in_own_club(model.recommend(k=3)))
"""


def test_a_generic_processor_compiles_once_says_so_and_learns(tmp_path):
    """Without AVX or fused multiply-add, so LLVM has to lower every vector operation."""
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", PROGRAM],
            cwd=Path(__file__).parents[2],
            env=variables,
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    assert first.stderr.count("Compiling") == 1
    assert second.stderr == ""
    assert float(first.stdout) == float(second.stdout) > 0.9
