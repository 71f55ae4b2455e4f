"""Gives a reference's parameters and outputs the names of the implementation's."""

from dataclasses import replace

import numpy as np
import torch

from rnnbench.errors import UsageError
from rnnbench.judge.report import Report
from rnnbench.judge.running.borrow import converted
from rnnbench.judge.running.program import Outputs, Program, Returned
from rnnbench.judge.running.session import to_array


def paired(reference: Program, subject: Program, every: bool) -> Program:
    """Parameters pair up by identity, else by name, else by order. With `every`, all must.

    The reference then computes with the subject's numbers, which may have been rounded further.
    """
    ours, theirs = reference.parameters, subject.parameters
    names = {id(parameter): name for name, parameter in theirs.items()}
    aliases = {name: names[id(p)] for name, p in ours.items() if id(p) in names}
    aliases |= {n: n for n in ours if n in theirs and n not in {*aliases, *aliases.values()}}
    if len(ours) == len(theirs):
        spare = (name for name in theirs if name not in aliases.values())
        aliases = {name: aliases.get(name) or next(spare) for name in list(ours)}
    elif every:
        raise UsageError(
            f"the reference has {len(ours)} parameters ({', '.join(ours)}) and the candidate has "
            f"{len(theirs)} ({', '.join(theirs)}); they must pair up by name or by order"
        )
    for name, twin in aliases.items():
        if ours[name].shape != theirs[twin].shape:
            raise UsageError(
                f"the candidate's {twin} has shape {tuple(theirs[twin].shape)} and the reference's "
                f"{name} has {tuple(ours[name].shape)}; give both the same layout and order"
            )
    unpaired = {name: f"reference.{name}" for name in ours if name not in aliases}
    return replace(
        reference, aliases=aliases | unpaired, lent={n: theirs[n] for n in aliases.values()}
    )


def with_output_names(reference: Program, names: list[str]) -> Program:
    """Outputs pair up by name, else by order."""

    def renamed(outputs: Outputs) -> Outputs:
        own = [name for name, t in outputs.items() if t.is_floating_point() or t.is_complex()]
        if len(own) != len(names) or set(own) == set(names):
            return outputs
        twins = dict(zip(own, names))
        paired = {twins[name]: outputs[name] for name in own}
        if not isinstance(outputs, Returned):
            return paired
        return Returned(
            paired, outputs.state, tuple(twins[n] for n in outputs.state_names if n in twins)
        )

    return reference.then(renamed)


def different_weights(reference: Program, subject: Program) -> Report | None:
    ours, theirs = (dict(p.module.named_buffers()) | p.parameters for p in (reference, subject))
    if unlike := [n for n in theirs if n in ours and not _same_values(ours[n], theirs[n])]:
        reason = f"The two models hold different values in {', '.join(unlike)}."
        return Report("inconclusive", "different-weights", reason)
    return None


def _same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.shape != b.shape or not (a.is_floating_point() or a.is_complex()):
        return True  # buffers that only share a name, or counters
    narrow = max(a.real.dtype, b.real.dtype, key=lambda kind: torch.finfo(kind).eps)
    first, second = (np.asarray(to_array(converted(t, None, narrow))) for t in (a, b))
    return np.array_equal(first, second, equal_nan=True)
