"""NumPy's shuffle, draw for draw. NumPy waits for memory at each swap of a large array."""

import numpy as np

from neuralcf.arrays import Array
from neuralcf.engines.cpu.compiling import kernel
from neuralcf.engines.cpu.simd.memory import address, integer, prefetch

_DRAWS_A_CALL, _SWAPS_AHEAD = 1 << 16, 32


def shuffle(values: Array, random: np.random.Generator) -> None:
    """Each place takes a draw or more, so none is drawn in vain."""
    if (last := len(values) - 1) >= 2**32:
        random.shuffle(values)
    while 0 < last < 2**32:
        draws = random.integers(2**32, size=min(last, _DRAWS_A_CALL), dtype=np.uint32)
        last = _swap(values, draws, last)


@kernel
def _swap(values: Array, draws: Array, last: int) -> int:
    """Settle places from `last` down, as far as the draws reach. Returns the next one."""
    count, mask = integer(0), integer(2**32 - 1)
    for draw in draws:
        while mask >> 1 >= last - count:
            mask >>= 1
        draws[count] = draw & mask
        count += draws[count] <= last - count
    for number in range(count):
        prefetch(address(values) + draws[min(number + _SWAPS_AHEAD, count - 1)])
        here, there = last - number, draws[number]
        values[here], values[there] = values[there], values[here]
    return int(last - count)
