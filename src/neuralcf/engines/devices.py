"""Resolving and describing the `device` setting. This module loads without PyTorch."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from neuralcf.engines.torchrun import rank_and_world_size
from neuralcf.errors import NeuralCFError, SettingError
from neuralcf.extras import import_extra

if TYPE_CHECKING:
    import torch

_MIN_CAPABILITY = 8, 0  # The first with TF32 and bfloat16.


def device_named(name: object) -> "torch.device | None":
    """Return the GPU that a `device` setting names, or None for "cpu", which needs no PyTorch."""
    return None if str(name).lower() == "cpu" else resolve(str(name).lower())


@contextmanager
def memory_checked(device: "torch.device | None") -> Iterator[None]:
    """Turn a GPU's out-of-memory error in the block into a `NeuralCFError` with advice."""
    out_of_memory = import_extra("torch", "gpu").cuda.OutOfMemoryError if device else ()
    try:
        yield
    except out_of_memory as error:
        raise NeuralCFError(
            f"{device} is out of memory: use a smaller model or batch, or the CPU"
        ) from error


def resolve(name: str) -> "torch.device":
    """Return the GPU that "cuda" or "cuda:1" names, or raise an error that says what is missing."""
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise SettingError(f'device must be "cpu", "cuda" or such as "cuda:1", not {name!r}')
    import_extra("torch", "gpu")
    import torch

    if not torch.cuda.is_available():
        why = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise NeuralCFError(f"device {name!r} is missing: PyTorch {torch.__version__} {why}")
    requested = match[1] or (rank_and_world_size()[1] > 1 and os.environ["LOCAL_RANK"])
    index = int(requested or torch.cuda.current_device())
    count = torch.cuda.device_count()
    if index >= count:
        raise NeuralCFError(f"device {name!r} is missing: the last GPU is 'cuda:{count - 1}'")
    device = torch.device("cuda", index)
    if torch.cuda.get_device_capability(device) < _MIN_CAPABILITY:
        raise NeuralCFError(f"{describe(device)} is too old: it needs compute capability 8.0")
    import_extra("triton", "gpu")
    return device


def describe(device: "torch.device") -> str:
    """Return a label such as "cuda:0 (NVIDIA H100 80GB HBM3, 79 GiB)"."""
    if device.type != "cuda":
        return str(device)
    card = import_extra("torch", "gpu").cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 2**30:.0f} GiB)"
