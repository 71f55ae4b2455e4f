"""What an exception from an implementation means."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rnnbench.errors import UsageError, one_line
from rnnbench.judge.report import Report
from rnnbench.judge.running.devices import DeviceError
from rnnbench.judge.running.triton_interpreter import INSTALL, is_interpreting
from rnnbench.verdicts import Cause

# How torch says that a kernel lacks a dtype, where it doesn't raise NotImplementedError.
_ABSENT = re.compile(r"not implemented for '\w+'|doesn't support float64|bf16 path needs the cpu")
# How Triton, and torch, say that code wants a GPU.
_KERNEL_ON_CPU = re.compile(r"\b0 active drivers|cannot be accessed from Triton")
_NO_GPU = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|Expected a cuda device")


class WrongReturnError(Exception):
    """The implementation returned the wrong structure or shape."""


class OtherShapesError(WrongReturnError):
    def __init__(self, ours: Mapping[str, object], theirs: Mapping[str, object]) -> None:
        names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
        self.shapes = ", ".join(f"{n} {ours.get(n)} against {theirs.get(n)}" for n in names)
        super().__init__(
            f"it and the reference return other shapes: {self.shapes}; "
            "return the same tensors, in the same layout, from both"
        )


class BadReferenceError(Exception):
    """The reference gives no exact answer, which says nothing of the implementation."""

    def __init__(self, reason: str, cause: Cause | None = None) -> None:
        super().__init__(reason)
        self.cause = cause


@contextmanager
def as_reference(is_one: bool = True) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_one or isinstance(error, UsageError):
            raise
        raise BadReferenceError(
            f"The reference can't run in float64: {one_line(error)}{_place(error)}. "
            "Write it in plain torch, and let it take the same inputs."
        ) from error


def failure_report(error: BaseException) -> Report:
    if isinstance(error, BadReferenceError):
        return Report("inconclusive", error.cause, str(error))
    if isinstance(error, SystemExit):
        return Report("error", reason=f"It called sys.exit({error.code!r}){_place(error)}.")
    if isinstance(error, (WrongReturnError, DeviceError, UsageError)):
        return Report("error", reason=str(error))
    if reason := _without_triton(error):
        return Report("unsupported", reason=reason)
    if isinstance(error, NotImplementedError) or _ABSENT.search(str(error)):
        return Report("unsupported", reason=" ".join(str(error).split())[:300] or one_line(error))
    return Report("error", reason=one_line(error) + _place(error))


def _without_triton(error: BaseException) -> str:
    """What to do, where a kernel could not even be launched."""
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return f"It needs Triton; {INSTALL}."
    if is_interpreting() and (_KERNEL_ON_CPU.search(str(error)) or _NO_GPU.search(str(error))):
        return f"It asks for a GPU outside its kernels: {one_line(error)}{_place(error)}."
    if _KERNEL_ON_CPU.search(str(error)):
        return (
            "It launches a Triton kernel on the CPU. Pass --interpret-triton, or call "
            "rnnbench.interpret_triton() before importing it, or check it on a GPU."
        )
    return ""


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the exception passed."""
    homes = [Path(__file__).parents[2], *getattr(sys.modules.get("triton"), "__path__", ())]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        ours = any(map(path.is_relative_to, homes))
        if path.is_file() and not ours and "lib" not in path.parts:
            return f" (at {path.name}:{frame.lineno})"
    return ""
