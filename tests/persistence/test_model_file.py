import json
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import neuralcf as ncf
from neuralcf.models.registry import MODELS
from neuralcf.persistence import archive
from tests.helpers import planted


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.ncf"
    MODELS[request.param]().fit(planted(users=60, clubs=2)).save(path)
    return path


texts = st.text(min_size=1).filter(lambda text: text == text.strip() and "\n" not in text)


@given(
    st.lists(texts, min_size=2, unique=True)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, unique=True)
)
def test_any_ids_survive(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("ids") / "model.ncf"
    ncf.Popularity().fit(pd.DataFrame({"user": ids, "item": ids})).save(path)
    lists = ncf.load(path).recommend(ids[0], k=len(ids))
    assert set(lists["user_id"]) == {ids[0]}
    assert set(lists["item_id"]) == set(ids[1:])


def test_damaged_files_are_refused_and_never_misread(saved, tmp_path):
    whole, generator, path = saved.read_bytes(), random.Random(0), tmp_path / "damaged.ncf"
    header = 8 + int.from_bytes(whole[:8], "little")
    for trial in range(60):
        damaged = bytearray(whole)
        if trial % 3 == 0:
            del damaged[generator.randrange(len(whole)) :]
        else:
            damaged[generator.randrange(header if trial % 3 == 1 else len(whole))] ^= 0x11
        path.write_bytes(damaged)
        with pytest.raises(ncf.ModelFileError):
            ncf.load(path)


def test_a_file_with_a_good_checksum_cannot_lead_a_kernel_out_of_bounds(saved, tmp_path):
    document, arrays = archive.read(saved)
    for name, array in arrays.items():
        if "_ids" in name or name == "clock":  # A shorter clock is valid, and meets no kernel.
            continue
        wrong = [array[:-1], array.astype(np.float32 if array.dtype == float else float)]
        if name.endswith(("_codes", "_starts")):
            wrong += [array + 10**6, array - 10**6]
        for value in wrong:
            archive.write(tmp_path / "forged.ncf", document, arrays | {name: value})
            with pytest.raises(ncf.ModelFileError):
                ncf.load(tmp_path / "forged.ncf")


def test_foreign_missing_and_too_new_files(tmp_path):
    path = tmp_path / "model.ncf"
    with pytest.raises(ncf.ModelFileError, match="no model file"):
        ncf.load(path)
    for metadata, message in [
        (None, "not a neuralcf model"),
        ({"neuralcf": "[]"}, "not a neuralcf model"),
        ({"neuralcf": json.dumps({"format": 99})}, "upgrade neuralcf"),
    ]:
        save_file({"x": np.zeros(1)}, path, metadata=metadata)
        with pytest.raises(ncf.ModelFileError, match=message):
            ncf.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.ncf").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(ncf.OutputError, match="No space left"):
        ncf.Popularity().fit(planted()).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_saving_keeps_a_files_permissions(tmp_path):
    (path := tmp_path / "model.ncf").touch()
    path.chmod(0o640)
    ncf.Popularity().fit(planted()).save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_setting_changed_after_fitting_does_not_reach_the_file(tmp_path):
    model = ncf.GMF(epochs=1).fit(planted())
    model.factors = 99
    model.save(tmp_path / "model.ncf")
    assert ncf.load(tmp_path / "model.ncf").factors == 8
