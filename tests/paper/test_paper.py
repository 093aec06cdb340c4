"""Pre-training, and the authors' flags, files and weights."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import neuralcf as ncf
from tests.helpers import planted

ROWS = planted()


@pytest.fixture(scope="module")
def parts():
    return ncf.GMF(epochs=5).fit(ROWS), ncf.MLP(epochs=5).fit(ROWS)


def test_fusing_mixes_the_parts_scores_by_alpha(parts, tmp_path):
    parts[1].save(tmp_path / "mlp.ncf")
    fewer = ROWS[~ROWS["user_id"].isin(["user-0", "user-10"])]  # So that the codes shift.
    fused = ncf.NeuMF(alpha=0.3, epochs=0).fit(fewer, start_from=[tmp_path / "mlp.ncf", parts[0]])
    gmf, mlp, both = (m.predict(fewer["user_id"], fewer["item_id"]) for m in (*parts, fused))
    np.testing.assert_allclose(both, 0.3 * gmf + 0.7 * mlp, atol=1e-5)


def test_parts_that_do_not_fit_are_refused(parts):
    with pytest.raises(ncf.SettingError, match="factors=4"):
        ncf.NeuMF(factors=4).fit(ROWS, start_from=parts)
    with pytest.raises(ncf.SettingError, match="other users"):
        ncf.NeuMF().fit(ROWS.assign(user_id="stranger"), start_from=parts)
    with pytest.raises(ncf.SettingError, match="only NeuMF"):
        ncf.GMF().fit(ROWS, start_from=parts)


@pytest.mark.parametrize(("asked", "used"), [(None, "sgd"), ("adam", "adam")])
def test_pretraining_fine_tunes_with_sgd_unless_told(asked, used):
    model = ncf.NeuMF(pretrain=True, optimizer=asked, epochs=2, patience=None).fit(ROWS)
    assert [one["stage"] for one in model.history_] == ["GMF"] * 2 + ["MLP"] * 2 + ["NeuMF"] * 2
    assert model.chosen_["optimizer"] == used


@pytest.fixture
def files(command):
    """The planted log in the authors' layout, under their default path and name."""
    numbered = ROWS.assign(
        user_id=ROWS["user_id"].factorize()[0], item_id=ROWS["item_id"].factorize(sort=True)[0]
    )
    Path("Data").mkdir()
    for side, events in zip(("train", "test"), ncf.leave_one_out(numbered), strict=True):
        rows = events.to_pandas().to_numpy()
        Path(f"Data/ml-1m.{side}.rating").write_text(
            "".join(f"{u}\t{i}\t5\t{t}\n" for u, i, t in rows)
        )
    lines = (f"({u},{i})" + "".join(f"\t{(i + n) % 60}" for n in range(10, 50)) for u, i, _ in rows)
    Path("Data/ml-1m.test.negative").write_text("\n".join(lines))


def test_the_authors_three_scripts(command, files):
    lines = command("paper gmf --epochs 21 --lr 0.01 --verbose 10 --regs [0,1e-6]").out.splitlines()
    assert [line.split(":")[0] for line in lines[1:5]] == [
        "Init",
        *(f"Iteration {n}" for n in (0, 10, 20)),
    ]
    assert "Best on the test set" in lines[5]
    assert lines[6].startswith("Last")
    command("paper mlp --epochs 2 --layers [16,8] --reg_layers [0,0.001] --learner RMSprop")
    command("paper gmf --epochs 1 --out 0 --threads 1")
    gmf, mlp = sorted(Path("Pretrain").iterdir())
    assert (ncf.load(gmf).item_l2, ncf.load(gmf).dense_updates) == (2e-6, True)
    assert (ncf.load(mlp).layer_l2, ncf.load(mlp).dense_updates) == ((0, 0.002), False)
    parts = f"--mf_pretrain {gmf} --mlp_pretrain {mlp}"
    run = json.loads(command(f"paper neumf --epochs 2 --layers [16,8] --out 0 --json {parts}").out)
    assert run["curve"][0]["hr"] > 0.9
    assert run["best_on_test"]["hr"] == max(point["hr"] for point in run["curve"])
    assert len(list(Path("Pretrain").iterdir())) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("neumf --mf_pretrain a.h5", "both"),
        ("gmf --learner momentum", "--learner must be one of"),
        ("mlp --layers __import__('os')", "--layers"),
        ("mlp --reg_layers [0.1,0]", "4 values"),
        ("gmf --dataset other", "other.train.rating"),
        ("neumf --mf_pretrain Data/ml-1m.test.rating --mlp_pretrain b.h5", "not a neuralcf model"),
    ],
)
def test_bad_flags(command, files, flags, cause):
    assert cause in command(f"paper {flags}", status=2).err


def test_keras_weights_by_hand(tmp_path):
    """GMF gives 2 * 3 = 6, the tower relu(1 * 1 + 4 * -2 + 8) = 1, and 0.5 * 6 + 7 * 1 - 1 = 9."""
    layers = {
        "mf_embedding_user": [[[0], [2]]],
        "mf_embedding_item": [[[3], [0], [0]]],
        "mlp_embedding_user": [[[0], [1]]],
        "mlp_embedding_item": [[[4], [0], [0]]],
        "layer1": [[[1], [-2]], [8]],
        "prediction": [[[0.5], [7]], [-1]],
        "flatten_1": [],
    }
    with h5py.File(tmp_path / "w.h5", "w") as file:
        for name, arrays in layers.items():
            group = file.create_group(name)
            group.attrs["weight_names"] = keys = [
                f"{name}_{n}".encode() for n in range(len(arrays))
            ]
            group.update(zip(keys, arrays, strict=True))
    (tmp_path / "x.train.rating").write_text("0\t0\t5\t0\n1\t1\t5\t0\n")
    model = ncf.load_keras(tmp_path / "w.h5", tmp_path / "x.train.rating")
    assert model.predict(1, 0) == [9]
    assert model.item_ids_.tolist() == [0, 1, 2]
    with pytest.raises(ncf.ModelFileError, match="does not hold"):
        ncf.load_keras(tmp_path / "x.train.rating", tmp_path / "x.train.rating")


def test_the_experiments_draw_every_figure_and_resume(command, files):
    first = command("paper experiments --factors 2,4 --epochs 2")
    assert len(list(Path("paper-results/ml-1m").glob("*.png"))) == 6
    assert Path("paper-results/ml-1m/tables.md").read_text() == first.out
    next(Path("paper-results/ml-1m/runs").glob("itemknn-*.json")).unlink()
    second = command("paper experiments --factors 2,4 --epochs 2")
    assert second.out == first.out
    assert second.err.count(": HR") == 1


def test_the_experiments_take_the_depth_of_their_towers(command, files):
    done = command("paper experiments --only epochs --factors 2 --epochs 1 --hidden-layers 4")
    assert done.err.count("layers=(32, 16, 8, 4, 2)") == 2


def test_the_main_table_has_a_deeper_tower_beside_the_usual_one(command, files):
    done = command("paper experiments --only pretraining --factors 16 --epochs 1")
    assert done.err.count("layers=(256, 128, 64, 32, 16)") == 3
    assert done.err.count("layers=(128, 64, 32, 16)") == 4
    assert "| pre-trained | pre-trained, 4 hidden layers | from scratch |" in done.out


@pytest.mark.realdata
def test_the_authors_weights_give_their_figures(data_folder, command):
    stem = data_folder / "paper" / "ml-1m"
    train, gmf, mlp = (
        ncf.read(f"{stem}.train.rating"),
        f"{stem}_GMF_8.h5",
        f"{stem}_MLP_64-32-16-8.h5",
    )
    for model, expected in [
        (ncf.load_keras(gmf, train), (0.6368, 0.3691)),
        (ncf.load_keras(mlp, train), (0.6710, 0.3963)),
        (ncf.Popularity().fit(train), (0.4531, 0.2541)),
    ]:
        result = ncf.evaluate(model, f"{stem}.test.rating", negatives=f"{stem}.test.negative")
        assert (round(result["hr"], 4), round(result["ndcg"], 4)) == expected
    flags = f"--path {stem.parent} --epochs 0 --mf_pretrain {gmf} --mlp_pretrain {mlp}"
    assert "Init: HR = 0.6710, NDCG = 0.3969" in command(f"paper neumf {flags}").out
