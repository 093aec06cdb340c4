"""Finding and joining the processes that torchrun started. This module loads without PyTorch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from neuralcf.engines.process_group import SINGLE_PROCESS, ProcessGroup
from neuralcf.extras import import_extra


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the world size under torchrun, or else (0, 1)."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@contextmanager
def process_group(distributed: bool, device: Any) -> Iterator[ProcessGroup]:
    """Yield the group of torchrun's processes if `distributed`, or else the single process."""
    if not distributed:
        yield SINGLE_PROCESS
        return
    import_extra("torch", "torch")
    from neuralcf.engines.torch.distributed import joined

    with joined(device) as group:
        yield group
