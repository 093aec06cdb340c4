"""The tower's part of the scores, from the users' and the items' halves of its first layer."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from neuralcf.arrays import Array
from neuralcf.engines.cpu.ranking.embeddings import Head
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.network import ACTIVATIONS
from neuralcf.engines.torch.tensors import launching_on, upload
from neuralcf.engines.triton.functions import activate, constant
from neuralcf.engines.triton.layout import tile_for
from neuralcf.engines.triton.sizes import WIDEST
from neuralcf.engines.triton.tower import grid

# The most weights of a matrix that the kernel holds whole: 32 KB of shared memory.
_LARGEST_MATRIX = 8192
# A program pairs this many items with a few users, so that it uses each half several times.
_ITEMS_PER_PROGRAM = 16
# Without the kernel, this bounds a layer's values at 256 MB of the device.
_VALUES_PER_JOB = 1 << 26


class DeviceHead:
    """The CPU's `Head` on a device, with every width padded to a tile by zeros."""

    def __init__(self, head: Head, device: torch.device) -> None:
        self.activation = ACTIVATIONS[head.activation]
        self.device = device
        self.widths = head.widths.tolist()
        self.tiles = tuple(map(tile_for, self.widths))
        matrices = []
        biases = []
        rest = head.weights
        for inputs, outputs in pairwise(self.widths):
            layer, rest = np.split(rest, [(inputs + 1) * outputs])
            matrices.append(self._tiled(layer[:-outputs].reshape(inputs, outputs)))
            biases.append(self._tiled(layer[-outputs:]))
        self.matrices = tuple(matrices)
        self.biases = tuple(biases)
        self.output = self._tiled(rest)
        # The kernel reads the first matrix in strips, and holds each later one whole.
        self.fits = max(self.tiles[1:] or self.tiles) <= WIDEST and all(
            matrix.numel() <= _LARGEST_MATRIX for matrix in matrices[1:]
        )

    def _tiled(self, array: Array) -> Tensor:
        return upload(np.pad(array, [(0, tile_for(n) - n) for n in array.shape]), self.device)

    def padded(self, halves: Tensor) -> Tensor:
        """Return users' or items' halves padded to a tile, as the other methods take them."""
        tiles = halves.new_zeros(len(halves), self.tiles[0])
        tiles[:, : self.widths[0]] = halves[:, : self.widths[0]]
        return tiles

    def of_sums(self, x: Tensor) -> Tensor:
        """Return the head's outputs in plain PyTorch, from the first layer's pre-activations."""
        activation = getattr(torch, self.activation)
        for matrix, bias in zip(self.matrices, self.biases, strict=True):
            x = activation(x) @ matrix + bias
        return torch.matmul(activation(x), self.output)

    def add_to(self, scores: Tensor, users: Tensor, items: Tensor) -> None:
        """Add the head's output for every user and item to `scores`, which is contiguous."""
        if not self.fits:
            for some in spans(len(items), _VALUES_PER_JOB // max(1, len(users) * max(self.tiles))):
                scores[:, some] += self.of_sums(users[:, None] + items[some])
            return
        rows = 128 if max(self.tiles) <= 64 else 64
        down, across = (
            -(-len(users) * _ITEMS_PER_PROGRAM // rows),
            -(-len(items) // _ITEMS_PER_PROGRAM),
        )
        with launching_on(self.device):
            _add_head[(down * across,)](
                scores,
                users,
                items,
                (*self.matrices, self.output),
                self.biases or None,
                len(users),
                len(items),
                constant(self.tiles),
                len(self.matrices),
                self.activation,
                rows,
                _ITEMS_PER_PROGRAM,
                num_stages=1,
                enable_fp_fusion=True,
            )


@triton.jit(do_not_specialize=["n_users"])
def _add_head(
    scores: tl.tensor,
    users: tl.tensor,
    items: tl.tensor,
    matrices: "tuple[tl.tensor, ...]",
    biases: "Any",
    n_users: tl.tensor,
    n_items: tl.tensor,
    tiles: tl.constexpr,
    depth: tl.constexpr,
    activation: tl.constexpr,
    rows: tl.constexpr,
    across: tl.constexpr,
) -> None:
    """Add the head's outputs for a few users and `across` items. `matrices` ends in the output.

    Three TF32 products stand for each float32 one, so that ranks agree with the CPU's.
    """
    row = tl.arange(0, rows)
    programs = tl.cdiv(n_items, across)
    user = (tl.program_id(0) // programs).to(tl.int64) * (rows // across) + row // across
    item = (tl.program_id(0) % programs).to(tl.int64) * across + row % across
    user_halves = users + tl.minimum(user, n_users - 1)[:, None] * tiles[0]
    item_halves = items + tl.minimum(item, n_items - 1)[:, None] * tiles[0]
    if depth == 0:
        x = _first_layer(user_halves, item_halves, tl.arange(0, tiles[0]), activation)
    for layer in tl.static_range(depth):
        if layer == 0:
            stride: tl.constexpr = 16 if tiles[0] == 16 else 32
            x = tl.zeros((rows, tiles[1]), tl.float32)
            for first in range(0, tiles[0], stride):
                some = first + tl.arange(0, stride)
                strip = tl.load(matrices[0] + grid(some, tiles[1]))
                left = _first_layer(user_halves, item_halves, some, activation)
                x = tl.dot(left, strip, x, input_precision="tf32x3")
        else:
            matrix = tl.load(matrices[layer] + grid(tl.arange(0, tiles[layer]), tiles[layer + 1]))
            x = tl.dot(x, matrix, input_precision="tf32x3")
        bias = tl.load(biases[layer] + tl.arange(0, tiles[layer + 1]))
        x = activate(x + bias[None, :], activation)
    sums = tl.sum(x * tl.load(matrices[depth] + tl.arange(0, tiles[depth]))[None, :], 1)
    at = scores + user * n_items + item
    live = (user < n_users) & (item < n_items)
    tl.store(at, tl.load(at, live) + sums, live)


@triton.jit
def _first_layer(
    user_halves: tl.tensor, item_halves: tl.tensor, units: tl.tensor, activation: tl.constexpr
) -> tl.tensor:
    return activate(
        tl.load(user_halves + units[None, :]) + tl.load(item_halves + units[None, :]), activation
    )
