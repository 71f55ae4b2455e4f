"""The built-in recurrences, by name. This module loads without torch."""

from importlib import import_module

from rnnbench.errors import require_choice
from rnnbench.recurrences.recurrence import Recurrence

RECURRENCES = ("linear_scan", "selective_scan", "gla", "gated_delta", "mlstm")
CHECK_WIDTH = 16  # the least that Triton's matrix product takes


def built_in(name: str, width: int = CHECK_WIDTH) -> Recurrence:
    require_choice("recurrence", name, RECURRENCES)
    recurrence: Recurrence = import_module(f"rnnbench.recurrences.{name}").recurrence(width)
    return recurrence
