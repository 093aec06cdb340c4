import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import neuralcf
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
            cwd=Path(__file__).parents[3],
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

    monkeypatch.setattr(compiling, "enable_cache", lambda *_: time.sleep(0.05))
    first, *others = in_parallel(lambda _: unused.dispatcher(), range(4), 4)
    assert all(other is first for other in others)


ZIPPED_PROGRAM = """
import neuralcf as ncf, pandas as pd
assert "package.zip" in ncf.__file__
rows = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": [7, 8, 7, 8, 7]})
print(*ncf.Popularity().fit(rows).recommend(3)["item_id"])
"""


def test_a_zipped_package_trains_recommends_and_caches(tmp_path):
    package = Path(neuralcf.__file__).parent
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for path in package.rglob("*.py"):
            archive.write(path, path.relative_to(package.parent))
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "package.zip"), "HOME": str(tmp_path)}
    for name in "NUMBA_CACHE_DIR", "XDG_CACHE_HOME":
        variables.pop(name, None)
    command = [sys.executable, "-c", ZIPPED_PROGRAM]
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.stdout == "8\n", result.stderr
    assert list(tmp_path.rglob("*.kernel"))
