"""Moving arrays between NumPy and a device."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from neuralcf.arrays import CSR, Array


def upload(array: Array, device: torch.device) -> Tensor:
    """Always a copy, even on the CPU device."""
    # PyTorch refuses odd strides even on an axis of one, which NumPy calls contiguous.
    array = array.copy() if 1 in array.shape else np.ascontiguousarray(array)
    return torch.tensor(array, device=device)


def download(tensor: Tensor) -> Array:
    """Always a copy, even on the CPU device."""
    return tensor.detach().to("cpu", copy=True).contiguous().numpy()


def upload_pairs(lists: CSR, device: torch.device) -> tuple[Tensor, Tensor]:
    """`lists.owners` and `lists.codes`, as int32."""
    lengths = upload(lists.lengths, device)
    owners = torch.repeat_interleave(lengths, output_size=len(lists.indices))
    return owners.int(), upload(lists.indices, device)


def run_of(lists: CSR, span: slice) -> tuple[CSR, slice]:
    """Some consecutive lists, without a copy of their codes, and where those codes lie."""
    starts = lists.indptr[span.start : span.stop + 1]
    places = slice(starts[0], starts[-1])
    return CSR(starts - starts[0], lists.indices[places]), places


def launching_on(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, wherever its arguments lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
