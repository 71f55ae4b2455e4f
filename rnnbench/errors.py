"""The error for a user's slip."""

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
