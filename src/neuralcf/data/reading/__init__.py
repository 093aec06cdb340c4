"""From whatever the user has to an `Interactions` table."""

from neuralcf.data.reading.description import describe, summarise
from neuralcf.data.reading.negatives import Negatives, read_negatives
from neuralcf.data.reading.options import ROW_ORDER
from neuralcf.data.reading.reader import read

__all__ = ["ROW_ORDER", "Negatives", "describe", "read", "read_negatives", "summarise"]
