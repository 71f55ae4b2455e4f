"""The names of what a check tries, as `skip`, `also` and `report.checked` have them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from rnnbench.errors import UsageError, require_choice

VALUES, GRADIENTS, DIFFERENCES = "values", "gradients", "finite differences"
STRIDES, FROZEN, FRESH_MEMORY = "strides", "frozen inputs", "fresh memory"
UNUSED_OUTPUTS, LARGE_GRADIENTS = "unused outputs", "large gradients"
PATHS = (STRIDES, FROZEN, FRESH_MEMORY, UNUSED_OUTPUTS, LARGE_GRADIENTS)
WIDTHS, LONG, NO_STATE, DROPOUT = "widths", "long sequences", "no initial state", "dropout"
CALLS, MODES, STEP = "nondeterministic", "mode-mismatch", "step"
SEQUENCE_LAWS = ("row-leak", "future-leak", "padding-leak", "state-handoff")
USUAL = (
    *(VALUES, GRADIENTS, DIFFERENCES, CALLS, MODES, *SEQUENCE_LAWS),
    *(*PATHS, WIDTHS, LONG, NO_STATE, DROPOUT, STEP),
)
ON_REQUEST = SECOND_DERIVATIVES, FORWARD_MODE, VMAP = "second derivatives", "forward mode", "vmap"
OTHER_SIZES = "other sizes"  # of a benchmark: the default check, beside that of the timed size

Names = Iterable[str] | str
# The relative error that each tensor may have, or a user's function of the two outputs.
Budget = float | Callable[[Any, Any], object]


class BadArgumentError(UsageError):
    """It shows only once the code runs, and is still the caller's slip, not a verdict."""


@dataclass(frozen=True)
class Scope:
    """What the caller leaves out of a check, and adds to it."""

    skip: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    budget: Budget | None = None

    @classmethod
    def of(
        cls, skip: Names, also: Names, regimes: Iterable[str] = (), budget: Budget | None = None
    ) -> "Scope":
        scope, known = (
            cls(as_names(skip), as_names(also), as_budget(budget)),
            (*USUAL, *ON_REQUEST, OTHER_SIZES, *regimes),
        )
        for name in scope.skip:
            require_choice("name to skip", name, known)
        for name in scope.also:
            require_choice("name for also", name, ON_REQUEST)
            if name in scope.skip:
                raise UsageError(f"{name!r} is in both skip and also; give it once")
        return scope


def as_budget(given: Budget | None) -> Budget | None:
    if given is None or callable(given):
        return given
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) < 1:
        raise UsageError(
            "a budget is a relative error between 0 and 1, such as 0.02, or a function "
            f"(expected, got) -> bool; got {given!r}"
        )
    return float(given)


def as_names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))
