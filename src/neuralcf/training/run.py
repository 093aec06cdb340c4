"""How a fit runs, as opposed to what it learns."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from neuralcf.arrays import Weights
from neuralcf.checks import optional, whole, yes_or_no
from neuralcf.engines.cpu.threads import usable_cores
from neuralcf.engines.devices import describe, device_named, memory_checked
from neuralcf.engines.process_group import SINGLE_PROCESS, ProcessGroup
from neuralcf.engines.torchrun import process_group

if TYPE_CHECKING:
    from rich.console import Console

    from neuralcf.training.checkpoints import Checkpoints

Record: TypeAlias = dict[str, Any]
"""One epoch: its `stage`, `epoch`, training `loss` and `validation` NDCG (or None)."""
_check_threads = optional(whole(1, 1024))


@dataclass(frozen=True)
class Run:
    threads: int
    console: "Console | None" = None
    """Where progress goes; None for silence."""
    watch: Callable[[Record, Weights], None] | None = None
    """Called after each epoch, with the weights as they then stand."""
    keep: Callable[[Any, Any], None] = lambda _, __: None
    """Takes the best model so far and what it has learned, in case the fit is interrupted."""
    checkpoints: "Checkpoints | None" = None
    speaks: bool = True
    device: Any = None
    """A GPU, as PyTorch names it; None for the CPU."""
    group: ProcessGroup = SINGLE_PROCESS

    def unwatched(self) -> "Run":
        return replace(self, watch=None)

    def in_brief(self) -> "Run":
        """For a part of a larger job: progress bars, but no lines."""
        return replace(self, watch=None, keep=lambda _, __: None, speaks=False)

    def say(self, text: str) -> None:
        if self.console and self.speaks:
            self.console.print(text, markup=False, highlight=False, soft_wrap=True)

    @contextmanager
    def bar(self, label: str) -> Iterator[Callable[[float], None]]:
        """Yields a function that moves a passing progress bar on by a fraction of its length."""
        if not self.console or not (self.console.is_terminal or self.console.is_jupyter):
            yield lambda _: None
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, console=self.console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=1)
            yield lambda fraction: bar.advance(task, fraction)


def console_for(progress: bool | None) -> "Console | None":
    """Unless told, progress is shown where a person is likely to be watching."""
    if optional(yes_or_no)("progress", progress) is False:
        return None
    from rich.console import Console

    console = Console(stderr=True)
    return console if progress or console.is_terminal or console.is_jupyter else None


def thread_count(threads: int | None) -> int:
    return _check_threads("threads", threads) or usable_cores()


@contextmanager
def running(
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Iterator[Run]:
    """A run as the caller's keywords describe it. In a team, only the first member speaks."""
    console, gpu = console_for(progress), device_named(device)
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if distributed else 1
    threads = _check_threads("threads", threads) or max(1, usable_cores() // neighbours)
    with process_group(distributed, gpu) as group, memory_checked(gpu):
        run = Run(threads, None if group.rank else console, device=gpu, group=group)
        if gpu or distributed:
            each = f" in each of {group.size} processes" * distributed
            run.say(f"Training on {describe(gpu) if gpu else 'the CPU'}{each}")
        yield run
