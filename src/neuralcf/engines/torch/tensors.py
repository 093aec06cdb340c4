"""Moving arrays between NumPy and a device."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from neuralcf.arrays import CSR, Array


def upload(array: Array, device: torch.device) -> Tensor:
    """Return a copy of the array on the device, even if that is the CPU."""
    # PyTorch refuses odd strides even on an axis of one, which NumPy calls contiguous.
    array = array.copy() if 1 in array.shape else np.ascontiguousarray(array)
    return torch.tensor(array, device=device)


def download(tensor: Tensor) -> Array:
    """Return a NumPy copy of the tensor, even if it is on the CPU."""
    return tensor.detach().to("cpu", copy=True).contiguous().numpy()


def upload_pairs(lists: CSR, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each entry's row and index, as int32 tensors on the device."""
    lengths = upload(lists.lengths, device)
    rows = torch.repeat_interleave(lengths, output_size=len(lists.indices))
    return rows.int(), upload(lists.indices, device)


def run_of(lists: CSR, span: slice) -> tuple[CSR, slice]:
    """Return consecutive rows without copying their indices, and the slice where those lie."""
    indptr = lists.indptr[span.start : span.stop + 1]
    positions = slice(indptr[0], indptr[-1])
    return CSR(indptr - indptr[0], lists.indices[positions]), positions


def launching_on(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` the current GPU. Triton launches there, wherever its arguments lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
