"""Ways to compute the built-in recurrences. Each has its reference's signature."""

from importlib import import_module

from rnnbench.cases.variant_names import forms_of
from rnnbench.errors import require_choice
from rnnbench.frameworks.jax import from_jax
from rnnbench.recurrences.built_in import FORMS
from rnnbench.recurrences.recurrence import Form
from rnnbench.variants.ports import scans


def form(cell: str, name: str) -> Form:
    require_choice("recurrence", cell, FORMS)
    if name not in (names := forms_of(cell)):
        raise NotImplementedError(f"{cell} has no form {name!r}; it has {', '.join(names)}")
    if name not in FORMS[cell]:
        return from_jax(scans.FORMS[name])
    found: Form = import_module(f"rnnbench.recurrences.{cell}").FORMS[name]
    return found
