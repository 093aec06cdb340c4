"""An interaction function of one's own."""

import pandas as pd
import pytest
import torch
from torch import nn

import neuralcf as ncf
from tests.helpers import planted, share_in_own_club

ROWS = planted(users=120)


class Normed(nn.Module):
    """It has buffers, a weight with no axes, and dropout."""

    def __init__(self, factors):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(factors), nn.Dropout(0.1), nn.Linear(factors, 1))
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, user, item):
        return self.scale * self.layers(user * item)


def test_it_trains_saves_and_needs_its_class_to_load(tmp_path, command):
    state = torch.get_rng_state(), torch.get_num_threads()
    model = ncf.Custom(interaction=Normed, epochs=6, patience=None).fit(ROWS, threads=1)
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1] == torch.get_num_threads()
    assert share_in_own_club(model.recommend(k=2)) > 0.9
    model.save(path := tmp_path / "m.ncf")
    loaded = ncf.load(path, interaction=Normed)
    pd.testing.assert_frame_equal(loaded.recommend(), model.recommend())
    assert loaded.partial_fit(ROWS.iloc[:3].assign(user_id="zed")).last_update_["users"] == 1
    assert "interaction=TheClass" in command(f"recommend {path} --all", 2).err
    with pytest.raises(ncf.ModelFileError, match="another interaction"):
        ncf.load(path, interaction=lambda factors: nn.Bilinear(factors, factors, 1))


def test_a_wrong_interaction_is_explained():
    with pytest.raises(ncf.SettingError, match="not an instance"):
        ncf.Custom(interaction=Normed(4))
    with pytest.raises(ncf.SettingError, match="class of torch"):
        ncf.Custom().fit(ROWS)
    with pytest.raises(ncf.SettingError, match="one score for each row"):
        ncf.Custom(interaction=lambda factors: nn.Bilinear(factors, factors, 2)).fit(ROWS)


@pytest.mark.parametrize("batch_size", [1, 13, 39])
def test_batch_normalisation_survives_a_batch_of_one_row(batch_size):
    rows = pd.DataFrame({"user": range(20), "item": range(20)})  # With negatives, 40 rows.
    settings = {"negatives": 1, "batch_size": batch_size, "epochs": 2, "patience": None}
    model = ncf.Custom(interaction=Normed, averaging=0, **settings).fit(rows, threads=1)
    whole_batches = 2 * (40 // batch_size) * (batch_size > 1)
    assert model.weights_["interaction.layers.0.num_batches_tracked"] == whole_batches


def test_it_can_be_tuned_with_a_journal(tmp_path):
    pytest.importorskip("optuna")
    model = ncf.Custom(interaction=Normed, epochs=1)
    ncf.tune(ROWS, model, trials=1, journal=tmp_path / "trials", threads=1)
    tuning = ncf.tune(ROWS, model, trials=2, journal=tmp_path / "trials", resume=True, threads=1)
    assert [trial.state for trial in tuning.trials] == ["complete"] * 2
