"""Replaying a fixed series of launches as one CUDA graph."""

from collections.abc import Callable

import torch


class Replay:
    """Runs `work` once a call, from a CUDA graph if the device is a GPU.

    `work` must launch the same kernels on the same memory each time. The first call runs it
    eagerly, which compiles and loads the kernels, and then captures it. Capturing runs nothing, so
    there is no warm-up whose effects would have to be undone.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, work: Callable[[], None]) -> None:
        if self.device.type != "cuda":
            work()
        elif self.graph is not None:
            self.graph.replay()
        else:
            side = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
            side.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(side):
                work()
            side.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                work()
            self.graph = graph
