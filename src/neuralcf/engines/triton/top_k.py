"""The best of each row of scores on the device, with ties going to the lower column."""

import math

import torch
from torch import Tensor

_BLOCK = 64
_LOW_BITS = 2**31 - 1


def best_of(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's best `k` columns and their scores. A score of minus infinity gives column -1.

    The best columns lie in the `k` blocks with the best peaks, so most scores are read only once.
    """
    count, width = scores.shape
    columns = torch.arange(width, device=scores.device).expand(count, -1)
    if (blocks := width // _BLOCK) > k:
        peaks = scores[:, : blocks * _BLOCK].view(count, blocks, _BLOCK).amax(2)
        firsts = _places_of_best(peaks, columns[:, :blocks], k) * _BLOCK
        within = firsts[:, :, None] + columns[0, :_BLOCK]
        columns = torch.cat([within.flatten(1), columns[:, blocks * _BLOCK :]], 1)
        scores = scores.gather(1, columns)
    places = _places_of_best(scores, columns, k)
    best = scores.gather(1, places)
    return columns.gather(1, places).masked_fill(best == -math.inf, -1), best


def _places_of_best(scores: Tensor, columns: Tensor, k: int) -> Tensor:
    """`topk` breaks ties as it likes, so it is given keys that have none."""
    bits = (scores + 0.0).view(torch.int32)  # -0 ties with 0.
    sortable = bits ^ (bits >> 31 & _LOW_BITS)
    return (sortable.long() * 2**32 - columns).topk(k).indices
