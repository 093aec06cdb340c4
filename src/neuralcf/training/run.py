"""How a fit runs, as opposed to what it learns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from neuralcf.arrays import Weights

if TYPE_CHECKING:
    from neuralcf.training.checkpoints import Checkpoints

Record: TypeAlias = dict[str, Any]
"""One epoch: its `stage`, `epoch`, training `loss` and `validation` NDCG (or None)."""


@dataclass(frozen=True)
class Run:
    threads: int
    console: Console | None = None
    """Where progress goes; None for silence."""
    watch: Callable[[Record, Weights], None] | None = None
    """Called after each epoch, with the weights as they then stand."""
    keep: Callable[[Any, Any], None] = lambda _, __: None
    """Takes the best model so far and what it has learned, in case the fit is interrupted."""
    checkpoints: "Checkpoints | None" = None
    speaks: bool = True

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
        columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, console=self.console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=1)
            yield lambda fraction: bar.advance(task, fraction)


def console_for(progress: bool | None) -> Console | None:
    """Unless told, progress is shown where a person is likely to be watching."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    return console if (watched if progress is None else progress) else None
