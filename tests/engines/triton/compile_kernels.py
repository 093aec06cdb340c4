"""Compiles the kernels for an H100 without one, and prints each one's shared memory as JSON.

It takes a list of [factors, layers, network's settings, recipe's settings]. The engine runs as it
would, but each launch only compiles, so the arguments are specialised exactly as on a GPU.
"""

import json
import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from neuralcf.engines.cpu.ranking.embeddings import Head
from neuralcf.engines.network import Network, Recipe
from neuralcf.engines.triton.head import DeviceHead
from neuralcf.engines.triton.trainer import FusedTrainer
from neuralcf.engines.triton.wide import TYPES


def compile_instead_of_launching(kernels, capability=90):
    TYPES["cpu"] = TYPES["cuda"]
    target = GPUTarget("cuda", capability, 32)
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )
    JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *arguments, **options: kernels.append(
            kernel.run(*arguments, grid=grid, warmup=True, **options)
        )
    )


def launch_all(factors, layers, shape, settings):
    network, device = Network(factors, tuple(layers), **shape), torch.device("cpu")
    FusedTrainer(network, Recipe(**settings), 5000, 3, device)._take_steps(1)
    if network.hidden:
        later = [(np.ones(shape), np.ones(shape[1])) for shape in pairwise(layers[1:])]
        head = DeviceHead(Head.of(network.activation, later, np.ones(layers[-1])), device)
        halves = torch.ones(3, head.tiles[0])
        head.add_to(torch.ones(3, 3), halves, halves)


if __name__ == "__main__":
    kernels = []
    compile_instead_of_launching(kernels)
    for case in json.loads(sys.argv[1]):
        launch_all(*case)
        print(json.dumps([kernel.metadata.shared for kernel in kernels]))
        kernels.clear()
