"""The history network and Fusion's head against their PyTorch definitions."""

from itertools import permutations

import numpy as np
import pytest
import torch

from neuralcf.arrays import CSR
from neuralcf.engines.cpu.fusion.feature_set import FeatureSet
from neuralcf.engines.cpu.fusion.features import FeatureBuilder
from neuralcf.engines.cpu.fusion.ranker_trainer import RankerTrainer, RankingGroups, ranking_groups
from neuralcf.engines.cpu.fusion.scoring import FusionScorer, Ranker
from neuralcf.engines.cpu.history.examples import Examples, draw_negatives, some_examples
from neuralcf.engines.cpu.history.scorer import HistoryScorer
from neuralcf.engines.cpu.history.step import Batch
from neuralcf.engines.cpu.history.trainer import HistoryTrainer
from neuralcf.engines.cpu.neighbours.scoring import recency
from neuralcf.engines.cpu.ranking.embeddings import EmbeddingScorer
from neuralcf.engines.history import HistoryNetwork
from neuralcf.engines.torch.history import FusionHead, History, softmax_losses, standardised
from neuralcf.timeline import Timeline

ITEMS = 23
SEQUENCES = CSR.of_lengths([5, 2, 7], np.array([3, 9, 3, 1, 20, 7, 8, 0, 1, 2, 9, 4, 22, 6]))


def network_and_weights(ordered):
    network, random = HistoryNetwork(16, ordered), np.random.default_rng(0)
    shapes = network.shapes(ITEMS).items()
    return network, {
        name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes
    }


def trainer_for(network, weights, workers):
    settings = {"negatives": 11, "batch_size": 8, "learning_rate": 0.01, "dropout": 0.2}
    trainer = HistoryTrainer(network, ITEMS, **settings, workers=workers, examples=200)
    trainer.load(weights)
    return trainer


def make_batch(network, random):
    """The first user repeats an item, and the last has examples with gaps between them."""
    if network.ordered:
        cuts = np.array([1, 2, 3, 4, 6, 9, 12, 13])
        examples = Examples(np.array([0, 4, 5, 8]), cuts, cuts + 1)
    else:
        examples = Examples(np.arange(4), np.array([3, 6, 9]), SEQUENCES.indptr[1:])
    negatives = np.sort(random.choice(ITEMS, 11, replace=False)).astype(np.int32)
    mask = (random.random((len(examples.cuts), 16 * len(network.decays))) < 0.8) / np.float32(0.8)
    return Batch(SEQUENCES, examples, negatives, random.random(11, np.float32), mask)


def loss_in_torch(model, batch):
    codes, total = torch.tensor(batch.sequences.indices).long(), 0
    for user, first in enumerate(batch.sequences.indptr[:-1]):
        for example in range(*batch.examples.starts[user : user + 2]):
            cut, stop = batch.examples.cuts[example], batch.examples.stops[example]
            scores = model(codes[first:cut], torch.tensor(batch.mask[example]))
            fair = ~np.isin(batch.negatives, codes[first:stop])
            negative_scores, corrections = (
                scores[batch.negatives[fair]],
                torch.tensor(batch.corrections[fair]),
            )
            total += softmax_losses(scores[codes[cut:stop]], negative_scores, corrections).mean()
    return total


@pytest.mark.parametrize("ordered", [True, False])
def test_history_gradients_and_step_on_two_workers(ordered):
    (network, weights), random = network_and_weights(ordered), np.random.default_rng(1)
    trainer, model = trainer_for(network, weights, 2), History(network, weights).double()
    batches = [make_batch(network, random) for _ in range(2)]
    loss = sum(trainer.find_gradients(worker, batch) for worker, batch in enumerate(batches))
    expected = sum(loss_in_torch(model, batch) for batch in batches)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)

    rows = np.zeros((ITEMS, 32))
    for used, gradients, count in zip(
        trainer.used, trainer.row_gradients, trainer.counts, strict=True
    ):
        rows[used[:count]] += gradients[:count]
    ends = np.cumsum([layer.size for layer in trainer.layers.values()])
    pieces = zip(
        trainer.layers.items(), np.split(trainer.flat_gradients.sum(0), ends[:-1]), strict=True
    )
    gradients = {name: piece.reshape(layer.shape) for (name, layer), piece in pieces}
    gradients |= {"input_embeddings": rows[:, :16], "output_embeddings": rows[:, 16:]}
    for name, weight in model.weights.items():
        np.testing.assert_allclose(gradients[name], weight.grad, atol=2e-4, err_msg=name)

    trainer.update()
    torch.optim.Adam(model.parameters(), 0.01).step()
    for name, weight in trainer.weights().items():
        clear = model.weights[name].grad.abs().numpy() > 1e-4  # Adam magnifies rounding near zero.
        np.testing.assert_allclose(weight[clear], model.weights[name].detach()[clear], atol=1e-5)


@pytest.mark.parametrize("split", [0, 1, 97, 100, 199, 230])
def test_history_gradients_are_the_same_in_blocks_and_however_workers_split_the_examples(split):
    (network, weights), random = network_and_weights(True), np.random.default_rng(1)
    sequences = CSR.of_lengths([101, 3, 129], random.integers(12, size=233))
    cuts = np.delete(np.arange(233), sequences.indptr[:-1])
    examples = Examples(np.array([0, 100, 102, 230]), cuts, cuts + 1)
    whole = make_batch(network, random)._replace(
        sequences=sequences, examples=examples, mask=random.random((230, 64), np.float32)
    )
    trainer, loss = trainer_for(network, weights, 2), 0
    for worker, (first, end) in enumerate([(0, split), (split, 230)]):
        part = some_examples(sequences, examples, first, end)
        loss += trainer.find_gradients(worker, Batch(*part, *whole[2:4], whole.mask[first:end]))
    trainer.update()
    model = History(network, weights).double()
    expected = loss_in_torch(model, whole)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    gradients = {name: weight.grad.numpy() for name, weight in model.weights.items()}
    rows = np.hstack([gradients["input_embeddings"], gradients["output_embeddings"]])
    np.testing.assert_allclose(10 * trainer.table[:, -32:], rows, atol=5e-3)
    layers = np.concatenate([gradients[name].ravel() for name in trainer.layers])
    np.testing.assert_allclose(10 * trainer.flat[2], layers, atol=5e-3)


def test_shared_embeddings_get_the_gradient_of_one_table():
    network, random = HistoryNetwork(16, True, shared=True), np.random.default_rng(1)
    weights = network.initial_weights(ITEMS, random)
    trainer, model = trainer_for(network, weights, 1), History(network, weights).double()
    table = model.weights["input_embeddings"] = model.weights["output_embeddings"]
    batch = make_batch(network, random)
    trainer.find_gradients(0, batch)
    loss_in_torch(model, batch).backward()
    used = trainer.used[0, : trainer.counts[0]]
    trainer.update()
    means = trainer.table[used, -32:]  # Adam's first moment, a tenth of the first gradient.
    np.testing.assert_allclose(10 * means, table.grad[used].repeat(1, 2), atol=2e-3)
    assert (trainer.weights()["input_embeddings"] == trainer.weights()["output_embeddings"]).all()


@pytest.mark.parametrize("drift", [-300, 300])
def test_history_loss_is_not_upset_when_all_scores_drift_together(drift):
    network, weights = network_and_weights(True)
    weights["down_weight"][:, 0], weights["down_bias"][0] = 0, 10
    batch = make_batch(network, np.random.default_rng(1))
    before = trainer_for(network, weights, 1).find_gradients(0, batch)
    weights["output_embeddings"][:, 0] += drift / 10
    assert trainer_for(network, weights, 1).find_gradients(0, batch) == pytest.approx(before, 1e-3)


@pytest.mark.parametrize("ordered", [True, False])
def test_history_scores(ordered):
    network, weights = network_and_weights(ordered)
    scorer = HistoryScorer(network, weights, Timeline(SEQUENCES, np.arange(14, dtype=np.int32)))
    for user, scores in enumerate(scorer.all(np.arange(3, dtype=np.int32))):
        history = torch.tensor(SEQUENCES.take(np.array([user])).indices).long()
        expected = History(network, weights)(history).detach()
        np.testing.assert_allclose(scores[:ITEMS], expected, atol=1e-4)


def test_rows_of_one_time_get_the_mean_weight_of_all_their_orders():
    timeline = Timeline(CSR.of_lengths([5, 0, 1], np.zeros(6)), np.array([1, 4, 4, 4, 9, 9]))
    tied = np.mean(list(permutations([0.5, 0.25, 0.125])), axis=0)
    assert recency(0.5, timeline).values == pytest.approx([0.0625, *tied, 1, 1])


def test_weighted_negatives_stand_for_each_item_once():
    random, totals = np.random.default_rng(0), np.zeros(12)
    for _ in range(4000):
        items, corrections = draw_negatives(np.cumsum(np.arange(1.0, 13)), 5, random)
        totals[items] += np.exp(corrections)
    assert totals / 4000 == pytest.approx(np.ones(12), abs=0.2)


def head_weights(width, random):
    shapes = {"hidden1_weight": (width, 5), "hidden1_bias": 5, "output_weight": width + 5}
    weights = {
        name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()
    }
    return weights | {"output_bias": np.zeros(1, np.float32)}


def test_head_steps():
    random, starts = np.random.default_rng(2), np.array([0, 9, 30, 43, 50])
    cases = RankingGroups(
        starts, np.array([1, 3, 2, 1]), *(random.random(s, np.float32) for s in ((50, 7), 50))
    )
    cases.corrections[[0, 9, 10, 11, 30, 31, 43]] = 0
    weights, trainer = head_weights(7, random), RankerTrainer(cases, np.ones(7, bool), 5, 0.1)
    trainer.load(weights)
    users = np.array([2, 0, 1, 3, 1, 0])
    losses = trainer.train(users, 2, np.full(3, 0.01))[:, 0]

    model, expected = FusionHead(weights).double(), []
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in users.reshape(3, 2):
        optimizer.zero_grad()
        (0.05 * model.weights["hidden1_weight"].square().sum()).backward()
        for user in batch:
            rows, count = slice(*starts[user : user + 2]), cases.positives[user]
            scores = model(torch.tensor(cases.features[rows]).double())
            corrections = torch.tensor(cases.corrections[rows])
            loss = softmax_losses(scores[:count], scores[count:], corrections[count:])
            (loss.mean() / 2).backward()
            expected.append(loss.mean().item())
        optimizer.step()
    assert losses == pytest.approx(expected, rel=1e-4)
    for name in "hidden1_weight", "output_weight":
        np.testing.assert_allclose(trainer.weights()[name], model.weights[name].detach(), atol=1e-4)


def evidence_and_features(random, items=ITEMS):
    """Two parts, an item signal and a user signal, for three users."""
    tables = [random.normal(5, 3, (3, items)).astype(np.float32) ** 3 for _ in range(2)]
    parts = [EmbeddingScorer(table, np.eye(items, dtype=np.float32)) for table in tables]
    by_item, by_user = random.random((1, items), np.float32), random.random((1, 3), np.float32)
    columns = [torch.stack([standardised(row) for row in torch.tensor(table)]) for table in tables]
    columns += [torch.tensor(one).expand(3, items) for one in (by_item, by_user.T)]
    sets = FeatureSet.of(parts), FeatureSet.of([])
    return FeatureBuilder(*sets, by_item, by_user, None, None), torch.stack(columns, -1)


def test_fusion_scores_with_one_head_and_with_two():
    random, users = np.random.default_rng(3), np.arange(3, dtype=np.int32)
    evidence, features = evidence_and_features(random)
    heads, shares = [head_weights(4, random) for _ in range(2)], random.random((2, 3), np.float32)
    experts = [Ranker.of(heads[n], lambda _, n=n: shares[n], True) for n in range(2)]
    scores = np.array(
        [FusionHead(head)(features.flatten(0, 1)).view(3, -1).tolist() for head in heads]
    )
    seen = CSR.of_rows(np.array([[0, 5], [1, 2], [7, 22]]))
    np.testing.assert_allclose(
        FusionScorer(evidence, experts[:1], seen).all(users), scores[0], atol=1e-4
    )
    masses = np.exp(scores)
    unseen = masses.sum(2) - masses[:, seen.rows, seen.indices].reshape(2, 3, 2).sum(2)
    mixture = np.log((masses * (shares / unseen)[..., None]).sum(0))
    np.testing.assert_allclose(FusionScorer(evidence, experts, seen).all(users), mixture, atol=1e-4)


@pytest.mark.parametrize("size", [900, 2500])
@pytest.mark.parametrize("own", [None, CSR.of_rows(np.tile([5, 7, 8], (3, 1)))])
def test_negatives_stand_for_every_item_that_is_not_barred(size, own):
    random = np.random.default_rng(4)
    evidence, features = evidence_and_features(random, size)
    targets, barred = (
        CSR.of_rows(np.array([[4], [5], [6]])),
        CSR.of_rows(np.tile([4, 5, 6], (3, 1))),
    )
    cases = ranking_groups(evidence, np.arange(3, dtype=np.int32), targets, barred, random, own)
    assert np.diff(cases.starts).max() < 130
    assert np.add.reduceat(np.exp(cases.corrections), cases.starts[:-1]) == pytest.approx(
        [size - 2] * 3
    )
    np.testing.assert_allclose(
        cases.features[cases.starts[:-1]], features[[0, 1, 2], [4, 5, 6]], atol=1e-4
    )
