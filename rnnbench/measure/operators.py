"""The operators that one step calls. Their counts are free of noise, and say why a time moved."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from rnnbench.frameworks.foreign import NativeStep
from rnnbench.store.entries import Operators
from rnnbench.versions import operator_events

# Other operators call these all the time, which says nothing. The code's own calls count.
_BOOKKEEPING = frozenset(
    f"aten::{name}"
    for name in """
    as_strided as_strided_ empty empty_like empty_strided resize_ resolve_conj resolve_neg expand
    view _unsafe_view reshape _reshape_alias narrow slice select squeeze unsqueeze t transpose
    permute to _to_copy detach detach_ alias fill_ zero_ result_type
    """.split()  # noqa: SIM905
)
_ARRANGING = frozenset(
    f"aten::{name}"
    for name in """
    cat stack split split_with_sizes unbind clone copy_ flip repeat index constant_pad_nd
    zeros zeros_like new_zeros ones ones_like new_empty full arange lift_fresh
    """.split()  # noqa: SIM905
)


def is_arithmetic(name: str) -> bool:
    return name not in _BOOKKEEPING and name not in _ARRANGING


def count_operators(step: Callable[[], Any], device: torch.device) -> Operators:
    """A share is of the whole step, with Python's own time. The host can't tell a GPU's."""
    if isinstance(step, NativeStep):
        return {name: [calls] for name, calls in sorted(step.operators().items())}
    whole = [0]

    def timed() -> None:
        start = time.perf_counter_ns()
        step()
        whole[0] = time.perf_counter_ns() - start

    calls, own_time = Counter[str](), Counter[str]()
    enclosing: list[tuple[int, str]] = []  # each with its end
    for start, length, name in operator_events(timed):
        while enclosing and enclosing[-1][0] <= start:
            enclosing.pop()
        if enclosing and name in _BOOKKEEPING:
            continue
        if enclosing:
            own_time[enclosing[-1][1]] -= length
        calls[name] += 1
        own_time[name] += length
        enclosing.append((start + length, name))
    shares = {name: [round(max(0, own_time[name]) / whole[0], 3)] for name in calls}
    return {
        name: [calls[name], *(shares[name] if device.type == "cpu" else [])]
        for name in sorted(calls)
    }
