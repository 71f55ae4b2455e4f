"""Refuses lengths that a user's recurrence doesn't take, before anything is built."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rnnbench.cases.series import Series
from rnnbench.cli.apart import DiedError, apart
from rnnbench.errors import UsageError
from rnnbench.measure.plan import TIMEOUT, Plan, Project


def require_lengths(plan: Plan, root: Path) -> None:
    """Where some series can be measured, the others are skipped rows."""
    if all(Series.parse(series).cell in plan.recurrences for series in plan.series):
        with suppress(DiedError):  # its rows will say so
            for refusal in apart(_find_refusal, (plan, root), TIMEOUT):
                raise UsageError(refusal)


def _find_refusal(given: tuple[Plan, Path], send: Callable[[str], None]) -> None:
    plan, root = given
    refusals = []
    with suppress(Exception):  # it may import only in its own environment
        from rnnbench.measure.subjects import refused_length
        from rnnbench.measure.targets import load_recurrence

        for series in map(Series.parse, plan.series):
            cell, shape = plan.recurrences[series.cell][0], plan.shape(series) or {}
            recurrence = load_recurrence(cell, Project(str(root)), 1)
            if not (refusal := refused_length(recurrence, int(str(shape["seq_len"])))):
                return
            refusals.append(f"{cell}: {refusal}, with --seq-len or in the workloads of `track`")
        send(refusals[0])
