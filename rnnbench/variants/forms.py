"""Ways to compute the built-in recurrences. Each has its reference's signature."""

from importlib import import_module

from rnnbench.errors import require_choice
from rnnbench.recurrences.built_in import FORMS
from rnnbench.recurrences.recurrence import Form


def form(cell: str, name: str) -> Form:
    require_choice("recurrence", cell, FORMS)
    if name not in FORMS[cell]:
        raise NotImplementedError(f"{cell} has no form {name!r}; it has {', '.join(FORMS[cell])}")
    found: Form = import_module(f"rnnbench.recurrences.{cell}").FORMS[name]
    return found
