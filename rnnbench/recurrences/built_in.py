"""The built-in recurrences, by name. This module loads without torch."""

from dataclasses import replace
from functools import cache
from importlib import import_module

from rnnbench.errors import UsageError, require_choice
from rnnbench.recurrences.recurrence import Recurrence

RECURRENCES = ("linear_scan", "selective_scan", "gla", "gated_delta", "mlstm")
CHECK_WIDTH = 16  # the least that Triton's matrix product takes


def built_in(name: str, width: int = CHECK_WIDTH) -> Recurrence:
    """A built-in recurrence, to be varied with `dataclasses.replace`."""
    require_choice("recurrence", name, RECURRENCES)
    if not hasattr(width, "__index__") or width < 1:
        raise UsageError(f"width must be a whole number from 1, got {width!r}")
    return _made(name, int(width))


@cache
def _made(name: str, width: int) -> Recurrence:
    recurrence: Recurrence = import_module(f"rnnbench.recurrences.{name}").recurrence(width)
    return recurrence


def built_in_name(recurrence: Recurrence) -> str | None:
    """The name that stands for it in `check`, at whatever lengths; if any does."""
    plain = replace(recurrence, seq_lens=None)
    return next((name for name in RECURRENCES if built_in(name) == plain), None)
