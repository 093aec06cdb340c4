import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "NEURALCF_DATA" not in os.environ:
        pytest.skip("NEURALCF_DATA does not name a folder with the public data sets")
    return Path(os.environ["NEURALCF_DATA"])
