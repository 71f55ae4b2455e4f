"""16-bit inputs are computed with in float32, as kernels do."""

import functools
from typing import Any

import torch
from torch import Tensor

from rnnbench.recurrences.recurrence import Form


def in_float32(function: Form) -> Form:
    """At least. The output has the first input's dtype, and the state stays wide."""
    first_name = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Any:
        output, state = function(*_wide(args), **{k: _wide(v) for k, v in kwargs.items()})
        return output.to((args[0] if args else kwargs[first_name]).dtype), state

    return widened


def stepwise(reference: Form) -> Form:
    """The reference's own loop, as a form."""
    form = in_float32(reference)
    form.__name__ = "stepwise"
    return form


def _wide(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_wide, value))
    return value.float() if isinstance(value, Tensor) and value.dtype in _NARROW else value


_NARROW = (torch.float16, torch.bfloat16)
