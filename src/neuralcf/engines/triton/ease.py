"""EASE's two heavy steps on the device, as `engines.cpu.neighbours` has them for the CPU."""

import numpy as np
import torch

from neuralcf.arrays import Array, Floats
from neuralcf.engines.cpu.sparse import Sparse
from neuralcf.engines.cpu.threads import spans
from neuralcf.engines.torch.tensors import download, run_of, upload, upload_pairs

# Bounds a dense block of rows at 256 MB of the device.
_VALUES_PER_JOB = 1 << 26


def gram_matrix(rows: Sparse, columns: int, device: torch.device) -> Floats:
    """Return `rows.T @ rows`, from dense blocks of rows. No row may list a column twice."""
    gram = torch.zeros(columns, columns, dtype=torch.float32, device=device)
    for span in spans(rows.lists.size, _VALUES_PER_JOB // columns):
        lists, positions = run_of(rows.lists, span)
        block = gram.new_zeros(lists.size, columns)
        block[upload_pairs(lists, device)] = upload(rows.values[positions], device)
        gram.addmm_(block.T, block)
    return download(gram)


def ease_weights(gram: Floats, l2: Array, device: torch.device) -> Floats:
    """Return EASE's `I - P / diag(P)` for `P = (gram + diag(l2))^-1`."""
    matrix = upload(gram, device)
    matrix.diagonal().add_(upload(l2, device))
    matrix, failed = torch.linalg.cholesky_ex(matrix)
    if failed:
        raise np.linalg.LinAlgError
    matrix = torch.cholesky_inverse(matrix)
    matrix /= -matrix.diagonal()
    return download(matrix.fill_diagonal_(0))
