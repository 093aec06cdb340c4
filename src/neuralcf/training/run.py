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
    """The threads, device, progress output and callbacks of one fit or update."""

    threads: int
    console: "Console | None" = None
    """Where progress goes; None for silence."""
    watch: Callable[[Record, Weights], None] | None = None
    """Called after each epoch, with the weights as they then stand."""
    keep: Callable[[Any, Any], None] = lambda _, __: None
    """Takes the best model so far and what it has learned, in case the fit is interrupted."""
    checkpoints: "Checkpoints | None" = None
    speaks: bool = True
    """False to show progress bars but no lines."""
    device: Any = None
    """A GPU, as PyTorch names it; None for the CPU."""
    group: ProcessGroup = SINGLE_PROCESS

    def unwatched(self) -> "Run":
        """Return the same run without the callback after each epoch."""
        return replace(self, watch=None)

    def in_brief(self) -> "Run":
        """Return the run for a step of a larger job: progress bars, but no lines or callbacks."""
        return replace(self, watch=None, keep=lambda _, __: None, speaks=False)

    def say(self, text: str) -> None:
        """Print a line of progress, if progress is shown."""
        if self.console and self.speaks:
            self.console.print(text, markup=False, highlight=False, soft_wrap=True)

    @contextmanager
    def bar(self, label: str) -> Iterator[Callable[[float], None]]:
        """Show a transient progress bar, and yield a function that advances it by a fraction."""
        if not self.console or not (self.console.is_terminal or self.console.is_jupyter):
            yield lambda _: None
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, console=self.console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=1)
            yield lambda fraction: bar.advance(task, fraction)


def console_for(progress: bool | None) -> "Console | None":
    """Return the console for progress, or None. The default is a terminal or a notebook."""
    if optional(yes_or_no)("progress", progress) is False:
        return None
    from rich.console import Console

    console = Console(stderr=True)
    return console if progress or console.is_terminal or console.is_jupyter else None


def thread_count(threads: int | None) -> int:
    """Return the checked number of threads, or all usable cores for None."""
    return _check_threads("threads", threads) or usable_cores()


@contextmanager
def running(
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Iterator[Run]:
    """Yield the run that the caller's keywords describe. Of several processes, rank 0 prints."""
    console = console_for(progress)
    gpu = device_named(device)
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if distributed else 1
    threads = _check_threads("threads", threads) or max(1, usable_cores() // local_processes)
    with process_group(distributed, gpu) as group, memory_checked(gpu):
        run = Run(threads, None if group.rank else console, device=gpu, group=group)
        if gpu or distributed:
            each = f" in each of {group.size} processes" if distributed else ""
            run.say(f"Training on {describe(gpu) if gpu else 'the CPU'}{each}")
        yield run
