"""Ways to compute the built-in recurrences. Each has its reference's signature."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from rnnbench.cases.variant_names import FORMS
from rnnbench.errors import require_choice

Form = Callable[..., Any]


def form(cell: str, name: str) -> Form:
    require_choice("recurrence", cell, FORMS)
    if name not in FORMS[cell]:
        raise NotImplementedError(f"{cell} has no form {name!r}; it has {', '.join(FORMS[cell])}")
    found: Form = getattr(import_module(f"{__name__}.{cell}"), name.replace("-", "_"))
    return found
