"""Which of a target's places serves in a commit, whose code may have moved or changed its form."""

import ast
import itertools
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.cases.series import Series
from rnnbench.checks import BadArgumentError
from rnnbench.errors import UsageError, one_line, root_cause
from rnnbench.measure.operators import is_arithmetic
from rnnbench.measure.plan import Plan, Project, target_file
from rnnbench.measure.subjects import prepare
from rnnbench.measure.targets import OURS, NotFoundError

_TORCH, _PYTHON = Path(torch.__file__).parent, Path(sysconfig.get_path("stdlib"))
_KERNEL = re.compile(rb"^\s*@(triton\.jit|(torch\.)?jit\.script)", re.MULTILINE)
# What code computes with. Of Python's own modules, two can load a project's code.
_TOOLS = {"torch", "numpy", "triton", "einops", "rnnbench", *sys.stdlib_module_names}
_TOOLS -= {"importlib", "runpy"}


class NoTargetError(UsageError):
    """None of the places serves."""


def locate(plan: Plan, project: Project, series: Series, device: torch.device) -> Plan:
    """With the first target and recurrence that are there, and take the series' arguments."""
    reasons, lent = [], {Path(project.root, name).resolve() for name in project.lent}
    places = plan.target(series)
    own_first = sorted(places, key=lambda place: _file_of(place, project) in lent)
    targets = [{series.target_name: (place,)} for place in own_first]
    cells = [{series.cell: (place,)} for place in plan.recurrences.get(series.cell, ())]
    for target, cell in itertools.product(targets or [{}], cells or [{}]):
        tried = replace(plan, targets=target, recurrences=cell)
        if not (reason := _misfit(tried, project, series, device, lent)):
            return tried
        reasons.append(reason)
    raise NoTargetError("; ".join(dict.fromkeys(reasons)))


def _file_of(place: str, project: Project) -> Path | None:
    file = target_file(Path(project.root), place) if ":" in place else None
    return file and file.resolve()


def _misfit(
    plan: Plan, project: Project, series: Series, device: torch.device, lent: set[Path]
) -> str:
    """Why these places don't serve. Any other trouble is for the verdict to tell."""
    file = _file_of([*plan.target(series), ""][0], project)
    counter = _Arithmetic() if file in lent else None
    try:
        with prepare(plan, project, series, device).steps(False) as step, counter or nullcontext():
            step()
    except Exception as error:
        if isinstance(error, NotFoundError):
            return str(error)
        if _is_of_the_call(cause := root_cause(error), lent):
            return f"{', '.join(plan.places_of(series))} doesn't fit it: {one_line(cause)}"
    if not (file and counter):
        return ""
    computes = 2 * sum(counter.by_file[path] for path in lent) > counter.by_file.total()
    if computes or _stands_alone(file):
        return f"it lacks {file.name}, which does the computing and so is not lent to it"
    return ""


def _stands_alone(file: Path) -> bool:
    """Whether it has a kernel whose operators can't be counted, or imports nothing to adapt."""
    imported = set()
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text := file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add("." if node.level else (node.module or "").partition(".")[0])
        return bool(_KERNEL.search(text)) or imported <= _TOOLS
    return False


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


class _Arithmetic(TorchDispatchMode):
    """Counts operators by the file that called them. An adapter leaves most of them to others."""

    def __init__(self) -> None:
        super().__init__()
        self.by_file = Counter[Path | None]()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_arithmetic(operator._schema.name):
            self.by_file[_innermost(walk_stack(sys._getframe(1)))] += 1
        return operator(*args, **(kwargs or {}))
