"""Makes programs of a recurrence's implementation and reference."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rnnbench.judge.laws.parts import Layout
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.running.binding import name_of
from rnnbench.judge.running.borrow import converted
from rnnbench.judge.running.draws import Axes, Draws, Size, axes_of
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.nests import Inputs, is_inexact, named_tensors
from rnnbench.judge.running.placing import moved
from rnnbench.judge.running.program import How, Outputs, Program, Returned, module_of, outputs_of
from rnnbench.recurrences.recurrence import Recurrence


def _returned(value: Any, state: str | None) -> Outputs:
    """The final state is the last item of a tuple, or the entry of its name in a mapping."""
    if state and isinstance(value, Mapping):
        final = value.get(state)
        return Returned(outputs_of(value), final, tuple(named_tensors(final, state)))
    if state and isinstance(value, (tuple, list)) and len(value) > 1:
        *rest, final = value
        own = named_tensors(final, "final_state")
        return Returned(outputs_of(rest[0] if len(rest) == 1 else rest) | own, final, tuple(own))
    return outputs_of(value)


def _program(function: Any, draws: Draws, dtype: torch.dtype | None) -> Program:
    def call(inputs: Inputs) -> Outputs:
        return _returned(inputs.passed_to(function), inputs.state)

    return Program(call, module_of(function), name_of(function), draws.device, dtype)


def timed_program(
    impl: Any,
    recurrence: Recurrence,
    seq_len: int,
    batch: int,
    device: torch.device,
    dtype: torch.dtype | None,
) -> tuple[Program, Inputs]:
    """With the inputs that `check_at` judges. A module is cast and moved in place."""
    draws = Draws(recurrence, impl, device)
    draws.require_state_keyword(impl, "implementation")
    program = _program(impl, draws, dtype)
    program.module._apply(lambda t: converted(t, device, dtype))  # `to` would make complex real
    with isolated(device):
        inputs = _placing(draws, program).draw(Size(seq_len, batch))

    def leaf(_: str, tensor: torch.Tensor) -> torch.Tensor:
        learns = recurrence.gradients and is_inexact(tensor)
        return converted(tensor, None, dtype).requires_grad_(learns)

    return program, inputs.mapped(leaf)


def _placing(draws: Draws, program: Program) -> Draws:
    if draws.device.type == "cpu":
        return draws
    placed = moved(program, draws.draw(draws.probes[0]), draws.device, None).tensors()
    on_host = frozenset(name for name, t in placed.items() if t.device.type == "cpu")
    return replace(draws, on_host=on_host)


def comparison_for(
    impl: Any, draws: Draws, dtype: torch.dtype | None, how: How
) -> tuple[AgainstReference, Layout, AgainstReference | None]:
    """Also, for code with dropout or batch statistics, a comparison in its own mode."""
    plain = None if draws.recurrence.reference is impl else draws.recurrence.reference
    draws.require_state_keyword(impl, "implementation")
    draws.require_state_keyword(plain, "reference")
    _ = draws.axes  # its errors come before any of the code's own
    subject = _program(impl, draws, dtype)
    reference = plain and _program(plain, draws, dtype)
    draws = _placing(draws, subject)
    inputs = draws.draw(draws.probes[0])
    comparison, training = AgainstReference.of(subject, reference, inputs, how), None
    if any(
        k and (k.random or k.batch_statistics) for k in (comparison.subject, comparison.reference)
    ):
        training = AgainstReference(comparison.subject)
        subject = replace(subject, evaluating=True)
        reference = reference and replace(reference, evaluating=True)
        comparison = AgainstReference.of(subject, reference, inputs, how)
    layout = Layout(draws, _output_axes(comparison, draws, how))
    if draws.recurrence.padding in ("left", "right"):
        comparison = replace(comparison, seen=layout.real_steps)
    return comparison, layout, training


def _output_axes(comparison: AgainstReference, draws: Draws, how: How) -> dict[str, Axes]:
    """A reference is asked where there is one: the implementation may be wrong about its shapes."""
    known, allowed = comparison.reference or comparison.subject, draws.recurrence.seq_lens

    def found(sizes: list[Size]) -> dict[str, Axes]:
        runs = [known.run_wide(draws.draw(size), replace(how, backward=False)) for size in sizes]
        shapes = [{name: np.shape(value) for name, value in run.outputs.items()} for run in runs]  # type: ignore[arg-type]
        return axes_of(shapes, sizes)

    if not allowed or len(allowed) > 1:
        return found(draws.probes)
    if comparison.reference:
        with suppress(Exception):  # it usually takes other lengths too
            return found(draws.probes)
    # With one length alone, an axis that happens to be as long can't be told from time.
    size = next(size for size in draws.probes if size.seq_len in allowed)
    states = ("final_state", draws.recurrence.state or "final_state")
    return {
        name: replace(axes, time=()) if len(axes.time) > 1 or name.startswith(states) else axes
        for name, axes in found([size, size, size._replace(batch=3)]).items()
    }
