"""What an exception from an implementation means."""

import re
import traceback
from pathlib import Path

from rnnbench.errors import UsageError, one_line
from rnnbench.judge.report import Report
from rnnbench.judge.running.calling import WrongReturnError
from rnnbench.judge.running.devices import DeviceError

# How torch says that a kernel lacks a dtype, where it doesn't raise NotImplementedError.
_ABSENT = re.compile(r"not implemented for '\w+'|doesn't support float64|bf16 path needs the cpu")


def failure_report(error: Exception) -> Report:
    if isinstance(error, (WrongReturnError, DeviceError, UsageError)):
        return Report("error", reason=str(error))
    if isinstance(error, NotImplementedError) or _ABSENT.search(str(error)):
        return Report("unsupported", reason=" ".join(str(error).split())[:300] or one_line(error))
    return Report("error", reason=one_line(error) + _place(error))


def _place(error: Exception) -> str:
    """The last line of the user's own code that the exception passed."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        ours = path.is_relative_to(Path(__file__).parents[1])
        if path.is_file() and not ours and "lib" not in path.parts:
            return f" (at {path.name}:{frame.lineno})"
    return ""
