"""The error for a user's slip."""

import signal
from collections.abc import Iterable


class UsageError(ValueError):
    """A bad argument or file. The command line prints it without a traceback and exits with 2."""


def require_choice(what: str, given: object, choices: Iterable[str]) -> None:
    valid = list(choices)
    if given not in valid:
        raise UsageError(f"unknown {what} {given!r}; choose from {', '.join(valid)}")


def one_line(error: BaseException) -> str:
    """The type and the start of an exception's message."""
    message = " ".join(str(error).split())[:300]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def how_it_ended(status: int) -> str:
    """What a process's exit status says, as the rest of a sentence."""
    if -status not in list(signal.Signals):
        return f"ended the process, with status {status}"
    name = signal.Signals(-status).name
    hints = {"SIGSEGV": ", a segmentation fault", "SIGKILL": ", as when memory runs out"}
    return f"crashed with {name}{hints.get(name, '')}"


def root_cause(error: BaseException) -> BaseException:
    return root_cause(error.__cause__) if error.__cause__ else error
