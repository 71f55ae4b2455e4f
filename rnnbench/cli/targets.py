"""What `rnnbench check` does with a target, in the target's own process."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import rnnbench
from rnnbench.cases import exchange
from rnnbench.cases.case import CELLS, Case
from rnnbench.cases.formats import format_of
from rnnbench.cases.variant_names import FORMS
from rnnbench.cli.arguments import case_options, require_only_length
from rnnbench.errors import UsageError, require_choice
from rnnbench.judge.report import Report
from rnnbench.recurrences.built_in import CHECK_WIDTH


@dataclass(frozen=True)
class Skipped:
    case: Case
    reason: str


# A case is announced before it is tried. The text is about speed.
Progress = Case | Report | Skipped | str


def check_target(arguments: Namespace) -> Iterator[Progress]:
    from rnnbench.measure import sweep
    from rnnbench.measure.targets import load_target
    from rnnbench.variants.registry import VARIANTS

    dtype = format_of(arguments.dtype or "float32")
    if arguments.case:
        case, stored = exchange.read_case(arguments.case)
        cases, dtype = {case: False}, dtype if arguments.dtype else stored
    if arguments.interpret_triton:
        rnnbench.interpret_triton()
    found = load_target(arguments.target, Path.cwd())
    if arguments.cell and arguments.cell not in CELLS:
        yield _against_recurrence(found, arguments)
        return
    if not callable(found) and not isinstance(found, str):
        raise UsageError(
            f"{arguments.target} is a Recurrence; give it as --cell, and the code as TARGET"
        )
    if isinstance(found, str):
        require_choice("variant", found, VARIANTS)
    if not arguments.case:
        cases = sweep.cases_for(found, arguments.cell, case_options(arguments), dtype.name)
    reports = []
    for case, optional in cases.items():
        yield case
        reports.append(sweep.check_target(found, case, arguments.device, dtype.name))
        reason = sweep.excused(reports[-1]) if optional else ""
        yield Skipped(case, reason) if reason else reports[-1]
    yield sweep.speed_beside_fused(found, reports[0])


def _against_recurrence(found: Any, arguments: Namespace) -> Report:
    from rnnbench.measure.targets import for_recurrence, load_recurrence

    recurrence = load_recurrence(arguments.cell, Path.cwd(), CHECK_WIDTH)
    options = case_options(arguments)
    require_only_length(options)
    if "seq_len" in options:
        recurrence = replace(recurrence, seq_lens=[options["seq_len"]])
    if isinstance(found, str):
        require_choice("form", found, FORMS.get(arguments.cell, [found]))
    impl = for_recurrence(found, arguments.cell)
    return rnnbench.check(impl, recurrence, device=arguments.device, dtype=arguments.dtype)
