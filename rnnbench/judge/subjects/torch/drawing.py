"""Calls a recurrence's `inputs`, and makes the judge's inputs of what it returns."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rnnbench.checks import BadArgumentError
from rnnbench.errors import one_line
from rnnbench.judge.subjects.draws import Draws, Size, probe_sizes, row_lengths
from rnnbench.judge.subjects.inputs import Arguments, Inputs
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.isolation import replay
from rnnbench.judge.subjects.torch.nests import (
    Function,
    arguments_for,
    is_opaque,
    mapped,
    named_tensors,
    parameters_of,
    tensors_within,
    with_tensors_for_arrays,
)
from rnnbench.judge.subjects.torch.placing import moved
from rnnbench.judge.subjects.torch.tensors import inputs_of, to_array
from rnnbench.recurrences.recurrence import Recurrence


@dataclass(frozen=True)
class Drawing:
    recurrence: Recurrence
    code: FunctionCode  # whose signature names positional inputs
    device: torch.device
    dtype: torch.dtype | None
    on_host: frozenset[str] | None = None  # once known, all other tensors move to the device

    @classmethod
    def of(
        cls,
        recurrence: Recurrence,
        code: FunctionCode,
        device: torch.device,
        dtype: torch.dtype | None,
    ) -> "Drawing":
        _require_state_keyword(code.function, recurrence.state, "implementation")
        if recurrence.reference is not None:
            _require_state_keyword(recurrence.reference, recurrence.state, "reference")
        drawing = cls(recurrence, code, device, dtype)
        if device.type == "cpu":
            return drawing
        placed = named_tensors(moved(code, drawing.arguments(drawing.probe), device, dtype).values)
        on_host = frozenset(name for name, t in placed.items() if t.device.type == "cpu")
        return replace(drawing, on_host=on_host)

    @cached_property
    def takes_arrays(self) -> bool:
        """Where either side is in another framework, its arrays stand for tensors."""
        reference = self.recurrence.reference
        return bool(
            self.code.is_port or (reference is not None and FunctionCode(reference).is_port)
        )

    @property
    def probe(self) -> Size:
        return probe_sizes(self.recurrence.seq_lens, self.recurrence.padding)[0]

    def arguments(self, size: Size) -> Arguments:
        recurrence = self.recurrence.in_regime(size.regime) if size.regime else self.recurrence
        sizes = size.seq_len, 1 if recurrence.padding == "packed" else size.batch
        extra: dict[str, object] = {"width": size.width} if size.width else {}
        if recurrence.padding:
            extra["lengths"] = row_lengths(size, recurrence.padding)
        replay(self.device, 1000 * size.seed + size.seq_len + 1)
        try:
            made = recurrence.inputs(*sizes, **extra)
        except Exception as error:
            call = ", ".join([*map(str, sizes), *(f"{k}={v}" for k, v in extra.items())])
            raise BadArgumentError(
                f"inputs({call}) raised {one_line(error)}. It must take these arguments; "
                "for code that takes only some lengths, give seq_lens"
            ) from error
        made = with_tensors_for_arrays(made) if self.takes_arrays else made
        made = (made,) if isinstance(made, Tensor) else made
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            given = Arguments(dict(made), state=recurrence.state)
        elif isinstance(made, (tuple, list)):
            given = replace(arguments_for(self.code.function, made, {}), state=recurrence.state)
        else:
            raise BadArgumentError(
                f"inputs returned {type(made).__name__}; return a dict of keyword arguments, a "
                "tuple of positional ones, or one tensor"
            )
        if (on_host := self.on_host) is None:
            return given
        return mapped(given, lambda name, t: t if name in on_host else t.to(self.device))

    def draws(self, weights: Mapping[str, Tensor]) -> Draws:
        recurrence = self.recurrence
        held = inputs_of(Arguments({}), weights, self.dtype).arrays  # once, for all sizes

        def make(size: Size) -> Inputs:
            given = self.arguments(size)
            inputs = inputs_of(given, weights, self.dtype, held)
            if size.regime and _overflows(given, inputs):
                raise NotImplementedError(f"{inputs.precision.name} can't hold its inputs")
            if recurrence.padding:
                inputs = replace(inputs, lengths=tuple(row_lengths(size, recurrence.padding)))
            return inputs.without_state() if size.stateless else inputs

        return Draws(
            make,
            state=bool(recurrence.state),
            needs_no_state=recurrence.state_may_be_none,
            causal=recurrence.causal,
            padding=recurrence.padding,
            seq_lens=recurrence.seq_lens,
            width=recurrence.width,
            regimes=list(recurrence.regimes),
            fills_cache=self._fills_cache(),
        )

    def _fills_cache(self) -> bool:
        drawn = (self.arguments(self.probe._replace(seed=seed)) for seed in range(2))
        first, second = (arguments.values.get(str(arguments.state)) for arguments in drawn)
        pairs = zip(tensors_within(first), tensors_within(second)) if is_opaque(first) else ()
        return not all(torch.equal(*pair) for pair in pairs)


def _overflows(given: Arguments, inputs: Inputs) -> bool:
    """Whether the cast makes an input infinite, as float16 does with a log-gate of -1e30."""
    before = sum(np.isinf(to_array(t)).sum() for t in named_tensors(given.values).values())
    return sum(np.isinf(array).sum() for array in inputs.arguments.values()) > before


def _require_state_keyword(function: Function, state: str | None, role: str) -> None:
    parameters = parameters_of(function)
    takes_any = any(p.kind == inspect.Parameter.VAR_KEYWORD for p in parameters)
    names = [p.name for p in parameters]
    if state and parameters and not takes_any and state not in names:
        raise BadArgumentError(
            f"state={state!r}, but the {role} takes only {', '.join(names)}; "
            "name the keyword that takes the carried state. For code without one, give no state, "
            "or built_in(name, state=False)"
        )
