"""What `rnnbench check` does with a target, in the target's own process."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import rnnbench
from rnnbench.cases import exchange
from rnnbench.cases.arrays import require_room
from rnnbench.cases.case import CELLS, SIZES, Case
from rnnbench.cases.formats import format_of
from rnnbench.cases.variant_names import forms_of
from rnnbench.cases.workloads import checked_sizes
from rnnbench.checks import Budget, Scope
from rnnbench.cli.arguments import case_options, require_only_length
from rnnbench.errors import UsageError, require_choice
from rnnbench.judge.report import Report
from rnnbench.measure.plan import Project
from rnnbench.recurrences.built_in import CHECK_WIDTH

# A case is announced before it is tried. The text is about speed.
Send = Callable[[Case | Report | str], None]


def budget_of(arguments: Namespace) -> Budget | None:
    from rnnbench.measure.targets import load_target

    given = arguments.budget
    return load_target(given, Project(str(Path.cwd())), True) if isinstance(given, str) else given


def check_target(arguments: Namespace, send: Send) -> None:
    from rnnbench.measure.targets import load_target

    if arguments.interpret_triton:
        rnnbench.interpret_triton()
    found = load_target(arguments.target, Project(str(Path.cwd())))
    if arguments.cell and arguments.cell not in CELLS:
        send(_against_recurrence(found, arguments))
    else:
        _against_cases(found, arguments, send)


def _against_cases(found: Any, arguments: Namespace, send: Send) -> None:
    """One case where a size is given, and otherwise the sweep. An instance keeps its own sizes."""
    from rnnbench.judge.cases import check_like, judge_case
    from rnnbench.judge.subjects.cases import REGIMES
    from rnnbench.judge.subjects.torch.binding import PerCase
    from rnnbench.judge.subjects.torch.devices import parse_device
    from rnnbench.judge.sweep.reporting import report_of
    from rnnbench.measure.speed import speed_beside_fused
    from rnnbench.measure.targets import instantiate, sizes_of
    from rnnbench.variants.registry import VARIANTS

    if isinstance(found, str):
        require_choice("variant", found, VARIANTS)
    elif not callable(found):
        raise UsageError(
            f"{arguments.target} is a Recurrence; give it as --cell, and the code as TARGET"
        )
    options, dtype = case_options(arguments), format_of(arguments.dtype or "float32")
    if arguments.case:
        case, stored = exchange.read_case(arguments.case)
        dtype = dtype if arguments.dtype else stored
    else:
        usual: dict[str, Any] = checked_sizes(options.get("proj_size", 0))
        case = Case(arguments.cell, **{**usual, **sizes_of(found, arguments.cell), **options})
    require_room(case)
    impl = (
        PerCase(partial(instantiate, found), found.__name__) if isinstance(found, type) else found
    )
    device, scope = (
        parse_device(arguments.device),
        Scope.of(arguments.skip, arguments.also, REGIMES, budget_of(arguments)),
    )
    send(case)
    if arguments.case or options.keys() & set(SIZES):
        reports = [report_of(*judge_case(impl, case, device, dtype, None, scope))]
    else:
        any_width = not sizes_of(found, case.cell)
        reports = check_like(impl, case, device, dtype, scope, any_width, send)
    for report in reports:
        send(report)
    send(speed_beside_fused(impl, replace(reports[-1], case=case)))


def _against_recurrence(found: Any, arguments: Namespace) -> Report:
    from rnnbench.measure.targets import for_recurrence, load_recurrence

    recurrence = load_recurrence(arguments.cell, Project(str(Path.cwd())), CHECK_WIDTH)
    options = case_options(arguments)
    require_only_length(options)
    if "seq_len" in options:
        recurrence = replace(recurrence, seq_lens=[options["seq_len"]])
    if isinstance(found, str):
        require_choice("form", found, forms_of(arguments.cell) or [found])
    return rnnbench.check(
        for_recurrence(found, arguments.cell),
        recurrence,
        device=arguments.device,
        dtype=arguments.dtype,
        skip=arguments.skip,
        also=arguments.also,
        budget=budget_of(arguments),
    )
