"""The operators that one step calls. Their counts are free of noise, and say why a time moved."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from rnnbench.frameworks.foreign import NativeStep
from rnnbench.store.entries import Operators
from rnnbench.versions import operator_events

_PYTHON = "between operators"
_MORE_STEPS = 2
_LONG_STEP = 500_000_000  # nanoseconds. It has so many pauses that they spread over its operators.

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
    first = _own_times(step)
    names = sorted(first.keys() - {_PYTHON})
    if device.type != "cpu":
        return {name: [len(first[name])] for name in names}

    # A busy machine pauses a step, and the pause counts for the one call that it fell on. It seldom
    # falls on the same call again, so each call gets its least time in a few steps.
    is_short = sum(map(sum, first.values())) < _LONG_STEP
    steps = [first, *(_own_times(step) for _ in range(_MORE_STEPS if is_short else 0))]
    least = {}
    for name, calls in first.items():
        alike = [times[name] for times in steps if len(times[name]) == len(calls)]
        least[name] = max(0, sum(map(min, zip(*alike))))
    whole = sum(least.values())
    return {name: [len(first[name]), round(least[name] / whole, 3)] for name in names}


def _own_times(step: Callable[[], Any]) -> dict[str, list[int]]:
    """The nanoseconds of each call in one step, less those of the calls inside it."""
    whole = [0]

    def timed() -> None:
        start = time.perf_counter_ns()
        step()
        whole[0] = time.perf_counter_ns() - start

    times: dict[str, list[int]] = defaultdict(list)
    enclosing: list[tuple[int, str, int]] = []  # each call's end, name and number
    last_end = None
    for start, length, name in operator_events(timed):
        while enclosing and enclosing[-1][0] <= start:
            enclosing.pop()
        if enclosing and name in _BOOKKEEPING:
            continue
        if enclosing:
            _, outer, number = enclosing[-1]
            times[outer][number] -= length
        else:
            times[_PYTHON].append(0 if last_end is None else start - last_end)
            last_end = start + length
        enclosing.append((start + length, name, len(times[name])))
        times[name].append(length)
    before_and_after = whole[0] - sum(map(sum, times.values()))
    times[_PYTHON].append(before_and_after)
    return times
