"""Gives a reference's parameters the names of the implementation's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from rnnbench.checks import BadArgumentError
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.evidence import UnclearError
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.tensors import converted, to_array

Weights = Mapping[str, torch.Tensor]


def paired(reference: FunctionCode, code: FunctionCode, every: bool) -> FunctionCode:
    """Parameters pair up by identity, else by name, else by order. With `every`, all must.

    The reference then computes with the other's numbers, which may have been rounded further.
    """
    ours, theirs = reference.parameters, code.parameters
    if reference.is_port or code.is_port:
        return _with_aliases(reference, _across_frameworks(ours, theirs))
    names = {id(parameter): name for name, parameter in theirs.items()}
    aliases = {name: names[id(p)] for name, p in ours.items() if id(p) in names}
    aliases |= {n: n for n in ours if n in theirs and n not in {*aliases, *aliases.values()}}
    if len(ours) == len(theirs):
        spare = (name for name in theirs if name not in aliases.values())
        aliases = {name: aliases.get(name) or next(spare) for name in list(ours)}
    elif every:
        raise BadArgumentError(
            f"the reference has {len(ours)} parameters ({', '.join(ours)}) and the candidate has "
            f"{len(theirs)} ({', '.join(theirs)}); they must pair up by name or by order"
        )
    for name, twin in aliases.items():
        if ours[name].shape != theirs[twin].shape:
            raise BadArgumentError(
                f"the candidate's {twin} has shape {tuple(theirs[twin].shape)} and the reference's "
                f"{name} has {tuple(ours[name].shape)}; give both the same layout and order"
            )
    return _with_aliases(reference, aliases)


def _with_aliases(reference: FunctionCode, aliases: dict[str, str]) -> FunctionCode:
    others = {name: f"reference.{name}" for name in reference.parameters if name not in aliases}
    return replace(reference, aliases=aliases | others)


def _across_frameworks(ours: Weights, theirs: Weights) -> dict[str, str]:
    """A port lays its weights out in its own way, so only those pair that are plainly the same."""
    aliases = {}
    for name, weight in ours.items():
        alike = {
            twin_name: twin for twin_name, twin in theirs.items() if twin.shape == weight.shape
        }
        equal = [
            twin_name
            for twin_name, twin in alike.items()
            if twin is weight or _same_values(weight, twin)
        ]
        is_telling = 2 * len(weight.detach().real.unique()) > weight.numel() > 1
        if name in alike and not (weight.dim() == 2 and _is_transposed(weight, alike[name])):
            aliases[name] = name
        elif len(equal) == 1 and (is_telling or alike[equal[0]] is weight):
            aliases[name] = equal[0]
    counts = Counter(aliases.values())
    return {name: twin for name, twin in aliases.items() if counts[twin] == 1}


def _is_transposed(weight: torch.Tensor, twin: torch.Tensor) -> bool:
    return weight.T.shape == twin.shape and _same_values(weight.T, twin)


def holds_same_weights(reference: FunctionCode, code: FunctionCode, every: bool) -> bool:
    try:
        require_same_weights(paired(reference, code, every), code)
    except (BadArgumentError, UnclearError):
        return False
    return True


def unpaired(code: FunctionCode) -> FunctionCode:
    """It is then handed none of the reference's numbers."""
    return replace(code, aliases={name: f"candidate.{name}" for name in code.parameters})


def require_same_weights(reference: FunctionCode, code: FunctionCode) -> None:
    ours, theirs = (dict(c.module.named_buffers()) | c.parameters for c in (reference, code))
    if unlike := [n for n in theirs if n in ours and not _same_values(ours[n], theirs[n])]:
        reason = f"The two models hold different values in {', '.join(unlike)}."
        raise UnclearError(reason, "different-weights")


def _same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.shape != b.shape or not is_inexact(a):
        return True  # buffers that only share a name, or counters
    narrow = max(a.real.dtype, b.real.dtype, key=lambda kind: torch.finfo(kind).eps)
    first, second = (to_array(converted(t, None, narrow)) for t in (a, b))
    return np.array_equal(first, second, equal_nan=True)
