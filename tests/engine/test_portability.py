import os
import subprocess
import sys
import time
from pathlib import Path

from neuralcf.engines.cpu import compiling
from neuralcf.engines.cpu.threads import in_parallel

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


def test_threads_that_meet_at_a_new_kernel_compile_it_once(monkeypatch):
    @compiling.kernel
    def unused():
        pass

    monkeypatch.setattr(compiling, "_digest", lambda _: time.sleep(0.05) or "digest")
    first, *others = in_parallel(lambda _: unused.dispatcher(), range(4), 4)
    assert all(other is first for other in others)
    assert first.py_func.__qualname__.endswith("unused_digest")
