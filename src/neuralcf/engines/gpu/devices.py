"""Finding the GPU that was asked for. This module loads without PyTorch."""

import re
from typing import TYPE_CHECKING

from neuralcf.errors import NeuralCFError, SettingError
from neuralcf.extras import import_extra

if TYPE_CHECKING:
    import torch

_OLDEST = 8, 0  # The first with TF32 and bfloat16.


def resolve(name: str) -> "torch.device":
    """The device that "cuda" or "cuda:1" names, or an error that says what is missing."""
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise SettingError(f'a GPU is named "cuda" or "cuda:1", not {name!r}')
    import_extra("torch", "gpu")
    import torch

    if not torch.cuda.is_available():
        why = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise NeuralCFError(f"device {name!r} is missing: PyTorch {torch.__version__} {why}")
    index, count = int(match[1] or torch.cuda.current_device()), torch.cuda.device_count()
    if index >= count:
        raise NeuralCFError(f"device {name!r} is missing: the last GPU is 'cuda:{count - 1}'")
    device = torch.device("cuda", index)
    if torch.cuda.get_device_capability(device) < _OLDEST:
        raise NeuralCFError(f"{describe(device)} is too old: it needs compute capability 8.0")
    import_extra("triton", "gpu")
    return device


def describe(device: "torch.device") -> str:
    """Such as "cuda:0 (NVIDIA H100 80GB HBM3, 79 GiB)"."""
    if device.type != "cuda":
        return str(device)
    card = import_extra("torch", "gpu").cuda.get_device_properties(device)
    return f"{device} ({card.name}, {card.total_memory / 2**30:.0f} GiB)"
