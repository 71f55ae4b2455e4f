"""Which of a target's places serves in a commit, whose code may have moved or changed its form."""

import itertools
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.cases.series import Series
from rnnbench.errors import UsageError, one_line, root_cause
from rnnbench.judge.subjects.torch.code import BadArgumentError
from rnnbench.measure.operators import is_arithmetic
from rnnbench.measure.plan import Plan, Project
from rnnbench.measure.subjects import prepare
from rnnbench.measure.targets import OURS, NotFoundError

_TORCH, _PYTHON = Path(torch.__file__).parent, Path(sysconfig.get_path("stdlib"))


class NoTargetError(UsageError):
    """None of the places serves."""


def locate(plan: Plan, project: Project, series: Series, device: torch.device) -> Plan:
    """With the first target and recurrence that are there, and take the series' arguments."""
    reasons = []
    targets = [{series.variant: (own,)} for own in plan.targets.get(series.variant, ())]
    cells = [{series.cell: (own,)} for own in plan.recurrences.get(series.cell, ())]
    for target, cell in itertools.product(targets or [{}], cells or [{}]):
        tried = replace(plan, targets=target, recurrences=cell)
        if not (reason := _misfit(tried, project, series, device)):
            return tried
        reasons.append(reason)
    raise NoTargetError("; ".join(dict.fromkeys(reasons)))


def _misfit(plan: Plan, project: Project, series: Series, device: torch.device) -> str:
    """Why these places don't serve. Any other trouble is for the verdict to tell."""
    lent = {Path(project.root, name).resolve() for name in project.lent}
    counter = _Arithmetic() if lent and plan.targets else None
    try:
        with prepare(plan, project, series, device).steps(False) as step, counter or nullcontext():
            step()
    except Exception as error:
        if isinstance(error, NotFoundError):
            return str(error)
        if _is_of_the_call(cause := root_cause(error), lent):
            return f"{', '.join(plan.places_of(series))} doesn't fit it: {one_line(cause)}"
    by_file = counter.by_file if counter else Counter()
    for file in lent & _loaded_files() if counter else ():
        if 2 * by_file[file] > by_file.total() or b"@triton.jit" in file.read_bytes():
            return f"it lacks {file.name}, which does the computing and so is not lent to it"
    return ""


def _is_of_the_call(error: BaseException, lent: set[Path]) -> bool:
    """Whether it came of how rnnbench or a lent adapter called the code, and not from inside it."""
    file = _innermost(reversed(list(walk_tb(error.__traceback__))))
    if file is None:
        is_refused = isinstance(error, TypeError) and "argument" in str(error)
        return is_refused or isinstance(error, BadArgumentError)
    of_form = isinstance(error, (ImportError, AttributeError, TypeError)) or "unpack" in str(error)
    return file in lent and of_form


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Path | None:
    """The first file that is neither rnnbench's, torch's nor Python's."""
    for frame, _ in frames:
        file = Path(frame.f_code.co_filename)
        of_python = file.is_relative_to(_PYTHON) and "site-packages" not in file.parts
        if file.is_relative_to(OURS):
            return None
        if file.is_absolute() and not (of_python or file.is_relative_to(_TORCH)):
            return file.resolve()
    return None


def _loaded_files() -> set[Path]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return {Path(file).resolve() for file in files if isinstance(file, str)}


class _Arithmetic(TorchDispatchMode):
    """Counts operators by the file that called them. An adapter leaves most of them to others."""

    def __init__(self) -> None:
        super().__init__()
        self.by_file = Counter[Path | None]()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_arithmetic(operator._schema.name):
            self.by_file[_innermost(walk_stack(sys._getframe(1)))] += 1
        return operator(*args, **(kwargs or {}))
