"""The related models against naive loops over their papers' formulas."""

from itertools import combinations

import numpy as np
import pytest
import torch

from neuralcf.arrays import CSR
from neuralcf.engines.torch.composed import seeded
from neuralcf.engines.torch.related import afm, deepfm, fm, lightgcn, nfm, ngcf

FIELDS, FACTORS = 5, 3
SEEN = [[0, 1], [1], [1, 2, 3], []]


def randomised(module):
    with seeded(0):
        for weight in module.parameters():
            torch.nn.init.normal_(weight)
    return module.eval(), {name: one.numpy() for name, one in module.state_dict().items()}


def perceptron(w, name, x):
    layers = sorted({int(key.split(".")[1]) for key in w if key.startswith(name)})
    for layer in layers[:-1]:
        x = np.maximum(w[f"{name}.{layer}.weight"] @ x + w[f"{name}.{layer}.bias"], 0)
    return (w[f"{name}.{layers[-1]}.weight"] @ x)[0]


def attended(w, v, products):
    shares = np.exp([perceptron(w, "attention", product) for product in products])
    return w["projection"] @ sum(
        a * p for a, p in zip(shares / shares.sum(), products, strict=True)
    )


@pytest.mark.parametrize(
    ("module", "interactions"),
    [
        (fm.FM(), lambda w, v, products: sum(product.sum() for product in products)),
        (
            deepfm.DeepFM(FIELDS, FACTORS, (6, 4), 0.5),
            lambda w, v, products: np.sum(products) + perceptron(w, "deep", np.concatenate(v)),
        ),
        (nfm.NFM(FACTORS, (6,), 0.5), lambda w, v, products: perceptron(w, "deep", sum(products))),
        (afm.AFM(FACTORS, 4, 0.5), attended),
    ],
    ids=["fm", "deepfm", "nfm", "afm"],
)
def test_models_over_fields(module, interactions):
    module, w = randomised(module)
    rows = np.random.default_rng(0).standard_normal((7, FIELDS, FACTORS + 1), np.float32)
    expected = []
    for fields in rows:
        v = list(fields[:, :-1])
        products = [a * b for a, b in combinations(v, 2)]
        expected.append(w["bias"][0] + fields[:, -1].sum() + interactions(w, v, products))
    scores = module(torch.tensor(rows[:, :3]), torch.tensor(rows[:, 3:]))
    assert scores.tolist() == pytest.approx(expected, rel=1e-4, abs=1e-4)


def light_layer(w, layer, own, neighbours):
    return sum((scale * other for scale, other in neighbours), np.zeros(FACTORS))


def ngcf_layer(w, layer, own, neighbours):
    first, second = (w[f"{kind}.{layer}.weight"] for kind in ("sums", "products"))
    total = first @ own + w[f"sums.{layer}.bias"] + w[f"products.{layer}.bias"]
    total += sum(scale * (first @ other + second @ (other * own)) for scale, other in neighbours)
    return np.where(total > 0, total, 0.2 * total)


@pytest.mark.parametrize("name", ["lightgcn", "ngcf"])
def test_graph_encoders(name):
    is_light, sizes = name == "lightgcn", (4, 5)
    encoder = (
        lightgcn.LightGCN(sizes, FACTORS, 1, 2)
        if is_light
        else ngcf.NGCF(sizes, FACTORS, 1, 2, 0.5)
    )
    encoder, w = randomised(encoder)
    encoder.connect(CSR.of_lengths(list(map(len, SEEN)), [i for items in SEEN for i in items]))
    near = [[4 + item for item in items] for items in SEEN]
    near += [[user for user, items in enumerate(SEEN) if item in items] for item in range(5)]
    layers = [np.vstack([w["user.weight"], w["item.weight"]])]
    for layer in range(2):
        nodes = layers[-1]
        around = [[((len(ns) * len(near[n])) ** -0.5, nodes[n]) for n in ns] for ns in near]
        step = light_layer if is_light else ngcf_layer
        layers.append(np.array([step(w, layer, *pair) for pair in zip(nodes, around, strict=True)]))
    units = [one / np.linalg.norm(one, axis=1, keepdims=True) for one in layers[1:] if not is_light]
    expected = np.mean(layers, axis=0) if is_light else np.hstack([layers[0], *units])
    users, items, _ = encoder(torch.arange(4), torch.arange(5))
    np.testing.assert_allclose(torch.cat([users, items])[:, 0].detach(), expected, atol=1e-4)
    nodes = torch.tensor(layers[0], dtype=torch.float64, requires_grad=True)
    encoder.double()
    assert torch.autograd.gradcheck(encoder.propagate, nodes)


def test_a_graph_node_is_penalised_for_each_use_even_at_zero():
    encoder = lightgcn.LightGCN((3, 2), 2, 1, 1)
    with torch.no_grad():
        encoder.user.weight[:] = torch.tensor([[3.0, 4], [0, 0], [1, 1]])
    regularised, _ = encoder(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1])).regularised
    (cost := regularised.square().sum()).backward()
    assert cost.item() == pytest.approx(2 * 25)
    np.testing.assert_allclose(encoder.user.weight.grad, [[12, 16], [0, 0], [0, 0]], rtol=1e-6)
