"""Reading whatever the user has as an `Interactions` table, and writing tables out."""

from neuralcf.data.options import ROW_ORDER
from neuralcf.io.description import describe, summarise
from neuralcf.io.reader import read
from neuralcf.io.writer import write

__all__ = ["ROW_ORDER", "describe", "read", "summarise", "write"]
