"""Setting PyTorch's number of threads for one Python thread, and for no other."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from neuralcf.engines.cpu.threads import process_lock


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    """Run the block with this many PyTorch threads for the calling Python thread."""
    with process_lock("torch threads"):
        before = torch.get_num_threads()
    try:
        _set_own_threads(threads)
        yield
    finally:
        _set_own_threads(before)


def _set_own_threads(threads: int) -> None:
    """Set the calling thread's count, but not the default that a thread takes at its first call.

    `torch.set_num_threads` sets both, so another thread reads the default first and puts it back.
    """
    with process_lock("torch threads"):
        if threads == torch.get_num_threads():
            return
        with ThreadPoolExecutor(1) as other_thread:
            default = other_thread.submit(torch.get_num_threads).result()
            torch.set_num_threads(threads)
            other_thread.submit(torch.set_num_threads, default).result()
