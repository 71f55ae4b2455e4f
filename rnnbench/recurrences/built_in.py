"""The built-in recurrences, by name. This module loads without torch.

Each is a file in this folder that has a docstring, `recurrence(width, heads)` and a dict `FORMS`.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, wraps
from importlib import import_module
from pathlib import Path

from rnnbench.errors import UsageError, require_choice
from rnnbench.recurrences.recurrence import Recurrence

CHECK_WIDTH = 16  # the least that Triton's matrix product takes


def _files() -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each one's name, description and forms. They are read as text: importing one needs torch."""
    for path in sorted(Path(__file__).parent.glob("*.py")):
        module = ast.parse(path.read_bytes())
        for line in module.body:
            match line:
                case ast.Assign(targets=[ast.Name("FORMS")], value=ast.Dict(keys=keys)):
                    forms = tuple(ast.literal_eval(key) for key in keys if key)
                    yield path.stem, (ast.get_docstring(module) or "").partition("\n")[0], forms


_FOUND = list(_files())
DESCRIPTIONS = {name: description for name, description, _ in _FOUND}
FORMS = {name: forms for name, _, forms in _FOUND}


def built_in(
    name: str, width: int = CHECK_WIDTH, heads: int | None = None, *, state: bool = True
) -> Recurrence:
    """A built-in recurrence, to be varied with `dataclasses.replace`.

    Without `state`, the code gets no `initial_state`, and may return its output alone.
    """
    require_choice("recurrence", name, FORMS)
    sizes = {"width": width} if heads is None else {"width": width, "heads": heads}
    for what, size in sizes.items():
        if not hasattr(size, "__index__") or size < 1:
            raise UsageError(f"{what} must be a whole number from 1, got {size!r}")
    made = _made(name, *map(int, sizes.values()))
    return made if state else _without_state(made)


@cache
def _without_state(recurrence: Recurrence) -> Recurrence:
    @wraps(recurrence.inputs)
    def inputs(*sizes: int, **named: int) -> dict[str, object]:
        given = recurrence.inputs(*sizes, **named)
        return {name: value for name, value in given.items() if name != recurrence.state}

    return replace(
        recurrence, inputs=inputs, state=None, state_may_be_none=False, may_omit_final_state=True
    )


@cache
def _made(name: str, *sizes: int) -> Recurrence:
    recurrence: Recurrence = import_module(f"rnnbench.recurrences.{name}").recurrence(*sizes)
    return recurrence


def built_in_name(recurrence: Recurrence) -> str | None:
    """The name that stands for it in `check`, at whatever lengths; if any does."""
    plain = replace(recurrence, seq_lens=None)
    return next((name for name in FORMS if built_in(name) == plain), None)
