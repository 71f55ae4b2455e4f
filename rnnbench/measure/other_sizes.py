"""The default check of a user's code, over the lengths, widths and gates that are not timed.

Code that refuses the check's own sizes is tried again at those that it takes: a loud refusal must
not cover for a silent fault.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rnnbench.cases.case import Case
from rnnbench.cases.formats import format_of
from rnnbench.cases.workloads import checked_sizes
from rnnbench.checks import Scope
from rnnbench.judge.cases import check_like
from rnnbench.judge.recurrences import check_recurrence
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.cases import resized
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.torch.binding import PerCase
from rnnbench.judge.sweep.trials import LENGTHS
from rnnbench.measure.passes import timed_call
from rnnbench.measure.targets import instantiate
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.verdicts import STATUS


def check_cell(
    found: Any, timed: Case, device: torch.device, dtype: torch.dtype, scope: Scope
) -> Report:
    """An instance keeps its own widths."""
    is_class, sizes = isinstance(found, type), checked_sizes(timed.proj_size)
    impl = PerCase(partial(instantiate, found), found.__name__) if is_class else found
    case = resized(timed, Size(sizes["seq_len"], sizes["batch"], timed.lengths is not None))

    def check(like: Case, any_width: bool) -> Report:
        reports = check_like(impl, like, device, format_of(dtype), scope, any_width, lambda _: None)
        return reports[-1]

    if isinstance(found, torch.nn.Module):
        return check(case, False)
    narrow = replace(case, input_size=sizes["input_size"], hidden_size=sizes["hidden_size"])
    first = check(narrow, True)
    return _unless_wrong(first, check(case, False)) if first.verdict in STATUS else first


def check_over_lengths(
    impl: Any,
    usual: Recurrence,
    timed: Recurrence,
    device: torch.device,
    dtype: torch.dtype,
    scope: Scope,
) -> Report:
    """A built-in recurrence is wider where it is `timed` than in the `usual` check."""
    first = check_recurrence(impl, usual, device, dtype, scope)
    if first.verdict not in STATUS:
        return first
    taken = []
    for length in timed.seq_lens or LENGTHS:
        with suppress(Exception):
            code, given = timed_call(impl, timed, Size(length, 2), device, dtype)
            code.call(given)
            taken.append(length)
    if not taken:
        return first
    again = check_recurrence(impl, replace(timed, seq_lens=taken), device, dtype, scope)
    return _unless_wrong(first, again)


def _unless_wrong(first: Report, again: Report) -> Report:
    return again if again.verdict == "wrong" else first
